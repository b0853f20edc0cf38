"""A synthetic stand-in for the IWSLT14 release, in its layout."""

import tarfile

TEST_SETS = ["TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"]


def write_release(folder, train, test):
    """`train` and `test` map each language to its sentences. Gives the archive; `folder`/de-en has the files."""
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
