"""A synthetic stand-in for the IWSLT14 release, in its layout."""

import tarfile

TEST_SETS = ["TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"]


def write_release(folder, train, test):
    """Write `folder`/de-en and return its archive. `train` and `test` map each language to its sentences."""
    files = folder / "de-en"
    files.mkdir(parents=True)
    for lang in ("de", "en"):
        title, *rest = train[lang]
        talk = ["<url>http://example.org/talk</url>", "<keywords>a, b</keywords>", "<talkid>1</talkid>"]
        (files / f"train.tags.de-en.{lang}").write_text("\n".join([*talk, f"<title>{title}</title>", *rest, ""]))
        for index, name in enumerate(TEST_SETS):
            segments = [f'<seg id="{n}"> {line} </seg>' for n, line in enumerate(test[lang][index::5], 1)]
            document = ["<mteval>", "<title>No segment</title>", *segments, "</mteval>"]
            (files / f"IWSLT14.{name}.de-en.{lang}.xml").write_text("\n".join(document))
    with tarfile.open(folder / "de-en.tgz", "w:gz") as archive:
        archive.add(files, "de-en")
    return folder / "de-en.tgz"


def write_release_with_a_gap(folder, corpus):
    train, test = (
        {ours: (corpus / f"{split}.{lang}").read_text().splitlines() for ours, lang in (("de", "xx"), ("en", "en"))}
        for split in ("train", "test")
    )
    # So short a pilot has no gap of its own to give, so every 23rd line, which goes to validation, is made long.
    train = {lang: [" ".join([line] * (1 if n % 23 else 8)) for n, line in enumerate(train[lang], 1)] for lang in train}
    return write_release(folder, train, test)
