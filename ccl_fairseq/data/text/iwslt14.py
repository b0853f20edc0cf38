"""The IWSLT14 release, as the lower-cased Moses text that papers since Ranzato et al. (2016) train and test on."""

import re
import shutil
import tarfile
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import CCLError
from ...files.atomic import atomic_folder, naming_write_errors
from ...files.lines import read_lines
from ...limits import MAX_ARCHIVE_BYTES
from ..pairs.corpus import Corpus
from ..prepared_folder import FILTERED_LINES, check_destination, write_manifest
from .moses import tokenize

_LANGS = ("de", "en")
_TEST_SETS = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
_TEST_FILES = [[f"IWSLT14.{name}.de-en.{lang}.xml" for lang in _LANGS] for name in _TEST_SETS]
_TRAIN = "train.tags.de-en"
_TRAIN_FILES = [f"{_TRAIN}.{lang}" for lang in _LANGS]
_RELEASE_FILES = {name for names in (*_TEST_FILES, _TRAIN_FILES) for name in names}

_VALID_EVERY, _MAX_WORDS, _MAX_RATIO = 23, 175, 1.5

# The release's XML is not well formed (it has bare ampersands), but it keeps one element to a line.
_SEGMENT = re.compile(r"<seg\b[^>]*>(.*)</seg>")
# Titles and descriptions are translated, and count as sentences. Later releases add the last three tags.
_METADATA = re.compile(r"<(url|talkid|keywords|speaker|reviewer|translator)\b")
_SENTENCE_TAG = re.compile(r"</?(title|description)>")

_Sides = tuple[str, ...]


def prepare_iwslt14(release: Path, out: Path, overwrite: bool = False) -> tuple[dict[str, int], Counter[str]]:
    """Write the splits of de-en.tgz or its folder, and return the pairs in each and the filtered ones by reason.

    Without the train.tags files, there is only the test set.
    """
    check_destination(out, overwrite)
    reasons: Counter[str] = Counter()
    with _unpacked(release) as source, atomic_folder(out) as folder:
        splits = {"test": [pair for names in _TEST_FILES for pair in _read_test_pairs(source, names)]}
        if any((source / name).exists() for name in _TRAIN_FILES):
            splits = {"train": [], "valid": [], **splits}
            filtered = ["line\treason\n"]
            for number, pair in _read_numbered_train_pairs(source):
                if reason := _reason_to_drop_pair(pair):
                    reasons[reason] += 1
                    filtered.append(f"{number}\t{reason}\n")
                else:
                    position = len(splits["train"]) + len(splits["valid"]) + 1
                    splits["train" if position % _VALID_EVERY else "valid"].append(pair)
            (folder / FILTERED_LINES).write_text("".join(filtered))
        for split, pairs in splits.items():
            for side, lang in enumerate(_LANGS):
                text = "".join(f"{pair[side].lower()}\n" for pair in pairs)
                (folder / f"{split}.{lang}").write_text(text, encoding="utf-8")
        sizes = {split: len(pairs) for split, pairs in splits.items()}
        write_manifest(folder, {"corpus": "iwslt14", "pairs": sizes, "filtered": reasons})
    return sizes, reasons


@contextmanager
def _unpacked(release: Path) -> Iterator[Path]:
    """Yield the folder of the release's files, unpacking an archive into a temporary one."""
    with tempfile.TemporaryDirectory(prefix=f"{release.name}.") as scratch:
        if release.is_dir():
            folder = release / "de-en" if (release / "de-en").is_dir() else release
        else:
            folder = Path(scratch)
            with naming_write_errors(folder):
                _extract(release, folder)
        if missing := [name for names in _TEST_FILES for name in names if not (folder / name).exists()]:
            raise CCLError(f"{release} lacks {missing[0]}; give the release's de-en.tgz, or the folder it unpacks to.")
        yield folder


def _extract(archive: Path, folder: Path) -> None:
    """Unpack the release's files. Only the known names are written, so the archive decides no path."""
    try:
        with tarfile.open(archive) as tar:
            size = 0
            for member in tar:
                if (size := size + member.size + tarfile.BLOCKSIZE) > MAX_ARCHIVE_BYTES:
                    raise CCLError(f"{archive} unpacks to over {MAX_ARCHIVE_BYTES:,} bytes, the limit; give de-en.tgz.")
                name = Path(member.name).name
                if name in _RELEASE_FILES and (packed := tar.extractfile(member)):
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(packed, file)
    except (tarfile.TarError, EOFError, zlib.error):
        raise CCLError(f"{archive} is not a whole tar archive; download de-en.tgz again.") from None


def _read_test_pairs(folder: Path, names: list[str]) -> Iterator[_Sides]:
    german, english = (list(_read_seg_texts(folder / name)) for name in names)
    if len(german) != len(english) or not german:
        counts = f"{names[0]} has {len(german):,} segments and {names[1]} has {len(english):,}"
        raise CCLError(f"{counts}; unpack the release again.")
    for pair in zip(german, english, strict=True):
        # The standard preparation straightens apostrophes here, and not in the training text.
        yield tuple(map(tokenize, (sentence.replace("\u2019", "'") for sentence in pair), _LANGS))


def _read_seg_texts(path: Path) -> Iterator[str]:
    for number, line in enumerate(read_lines(path), 1):
        if (start := line.find("<seg ")) < 0:
            continue
        if (found := _SEGMENT.match(line, start)) is None or "<seg " in found[1]:
            raise CCLError(f"{path}, line {number}, does not hold one whole <seg>; give the file as it was released.")
        yield found[1]


def _read_numbered_train_pairs(folder: Path) -> Iterator[tuple[int, _Sides]]:
    for number, pair in enumerate(Corpus([folder / _TRAIN], _LANGS).pairs("Tokenising"), 1):
        is_metadata = {bool(_METADATA.match(line)) for line in pair}
        if len(is_metadata) > 1:
            raise CCLError(f"Line {number} of {' and '.join(_TRAIN_FILES)} is a tag in one only; they are misaligned.")
        if is_metadata == {False}:
            yield number, tuple(map(tokenize, (_SENTENCE_TAG.sub("", line) for line in pair), _LANGS))


def _reason_to_drop_pair(pair: _Sides) -> str | None:
    shorter, longer = sorted(len(sentence.split()) for sentence in pair)
    if shorter == 0:
        return "a side is empty"
    if longer > _MAX_WORDS:
        return f"a side has over {_MAX_WORDS} words"
    if longer > _MAX_RATIO * shorter:
        return f"a side is over {_MAX_RATIO} times as long as the other"
    return None
