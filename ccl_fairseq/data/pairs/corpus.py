"""Reading a corpus's pairs, whatever its format."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ...errors import CCLError, note
from ...files.lines import read_lines
from ...limits import MAX_TEXT_CHARACTERS
from ..options import Layout
from .sides import Direction, Sides, language_named
from .spreadsheets import table_units, workbook_units
from .structured import gettext_units, json_units, tmx_units, xliff_units

_PUNCTUATION = re.compile(r"[\s!-/:-@\[-`{-~¡«»¿\u2000-\u206f\u3000-\u3003\uff01\uff0c\uff1f]+")
_LANGUAGE_TAG = re.compile(r"[a-z]{2}(?:[-_][A-Z]{2})?")  # a column of these, with no header, looks like one
_READERS = {
    **dict.fromkeys([".tsv", ".csv"], table_units),
    **dict.fromkeys([".xlsx", ".xlsm"], workbook_units),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], json_units),
    **dict.fromkeys([".xliff", ".xlf", ".sdlxliff", ".mqxliff", ".mxliff"], xliff_units),
    **dict.fromkeys([".po", ".pot"], gettext_units),
    ".tmx": tmx_units,
}
_UNREAD_ENDINGS = (".mo", ".xls", ".ods", ".numbers", ".parquet", ".zip", ".tar", ".tgz", ".bz2", ".xz")

_Form = Callable[[str], str]  # what each text is passed through


class Pair(NamedTuple):
    """A sentence and its translation, either of which may be empty, and where they were read."""

    source: str
    target: str
    direction: Direction
    file: str  # or the prefix of two parallel files
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"


def tidy(text: str) -> str:
    """Compose a text's accents (NFC), and make each run of white space one space."""
    tidied = " ".join(unicodedata.normalize("NFC", text).split())
    return text if tidied == text else tidied  # so that memory holds it once


def _is_prefix(name: str | Path, directions: Sequence[Direction]) -> bool:
    """Return whether a name is read as the prefix of two parallel files. So is a missing file, or one side's name."""
    langs = {lang for direction in directions for lang in direction}
    is_one_side = str(name).removesuffix(".gz").endswith(tuple(f".{lang}" for lang in langs))
    return is_one_side or not Path(name).is_file() or any(find_file(name, lang) for lang in langs)


def read_pairs(
    name: str | Path, directions: Sequence[Direction], layout: Layout | None = None, *, as_written: bool = False
) -> Iterator[Pair]:
    """Yield a corpus's pairs in each of the directions that it holds, passed through `tidy` unless `as_written`."""
    sides, form = Sides(tuple(directions), layout or Layout()), str if as_written else tidy
    if not _is_prefix(name, directions):
        return _read_pairs_by_file_type(Path(name), sides, form)
    if Path(name).is_file() and Path(name).suffix.lower() in _READERS:
        note(f"{name} is taken for the prefix of the parallel files beside it, and is not read; else rename those.")
    return _read_parallel_files(str(name), directions, form)


def files_of(names: Iterable[str | Path], endings: Iterable[str]) -> Iterator[Path]:
    """Yield the files that these corpora may be read from: the names themselves, and those with one of the endings."""
    suffixes = ["", *(f".{ending}{packed}" for ending in endings for packed in ("", ".gz"))]
    return filter(Path.is_file, (Path(f"{name}{suffix}") for name in names for suffix in suffixes))


def find_file(prefix: str | Path, ending: str) -> Path | None:
    """Return whichever of PREFIX.ENDING and PREFIX.ENDING.gz exists, or None."""
    plain, zipped = Path(f"{prefix}.{ending}"), Path(f"{prefix}.{ending}.gz")
    if plain.exists() and zipped.exists():
        raise CCLError(f"Both {plain} and {zipped} exist; move one away, so that it is clear which to read.")
    return next(filter(Path.exists, (plain, zipped)), None)


def _read_parallel_files(prefix: str, directions: Sequence[Direction], form: _Form) -> Iterator[Pair]:
    held = [direction for direction in directions if all(find_file(prefix, lang) for lang in direction)]
    if not held and Path(prefix).suffix.lower() in _READERS and not Path(prefix).is_file():
        raise CCLError(f"{prefix} is not a file; check its name. A corpus is read several times, so no pipe will do.")
    for direction in held or directions:
        paths = [path for lang in direction if (path := find_file(prefix, lang))]
        if lang := next((lang for lang in direction if not find_file(prefix, lang)), None):
            name = f"{prefix}.{lang}"
            raise CCLError(f"Neither {name} nor {name}.gz exists; a prefix is the path without its .{lang} ending.")
        for line, (source, target) in enumerate(_aligned_lines(paths), 1):
            yield Pair(form(source), form(target), direction, prefix, line)


def _aligned_lines(paths: list[Path]) -> Iterator[tuple[str, str]]:
    """Yield the lines of two files side by side, and refuse files that are empty or of different lengths."""
    files = [read_lines(path, compose=False) for path in paths]
    counts, last_text, blanks = [0, 0], [0, 0], list[tuple[str, str]]()
    for number, (source, target) in enumerate(itertools.zip_longest(*files), 1):
        if source is not None:
            counts[0], last_text[0] = number, number if source.strip() else last_text[0]
        if target is not None:
            counts[1], last_text[1] = number, number if target.strip() else last_text[1]
        if counts[0] == counts[1] and number in last_text:
            yield from blanks
            blanks.clear()
            yield source, target
        elif counts[0] == counts[1]:
            blanks.append((source, target))
    # Blank lines after the end of one side are no sentences, if the texts end in the same line.
    if counts[0] != counts[1] and last_text[0] != last_text[1]:
        raise CCLError(
            f"{paths[0]} has {counts[0]:,} lines and {paths[1]} has {counts[1]:,}; "
            "lines with the same number must be a pair."
        )
    if not all(last_text):
        raise CCLError(f"{paths[last_text.index(0)]} holds no text.")
    yield from blanks if counts[0] == counts[1] else ()


def _read_pairs_by_file_type(path: Path, sides: Sides, form: _Form) -> Iterator[Pair]:
    ending, name = Path(path.name.lower().removesuffix(".gz")).suffix, str(path)
    if ending in _UNREAD_ENDINGS:
        raise CCLError(f"{path} is a {ending} file; unpack it, or save it as CSV or xlsx.")
    with_words, present = set[str](), set[str]()
    held_by_langs: dict[tuple[str, ...], list[Direction]] = {}
    for line, texts in _READERS.get(ending, table_units)(path, sides):
        for lang, text in texts.items():
            if len(text) > MAX_TEXT_CHARACTERS:
                raise CCLError(f"{path}, line {line}, has over {MAX_TEXT_CHARACTERS:,} characters, the limit.")
            if lang not in with_words and _has_words(text, sides.layout):
                with_words.add(lang)
            texts[lang] = form(text)
        if (held := held_by_langs.get(langs := tuple(texts))) is None:
            held = held_by_langs[langs] = [each for each in sides.directions if texts.keys() >= set(each)]
            present.update(*held)
        for direction in held or sides.directions[:1]:
            yield Pair(texts.get(direction[0], ""), texts.get(direction[1], ""), direction, name, line)
    if not present:
        raise CCLError(f"{path} holds no sentence pairs.")
    if wordless := sorted(present - with_words):
        raise CCLError(f"{path} has no words in what is read as {wordless[0]}; name the right two with --columns.")


def _has_words(text: str, layout: Layout) -> bool:
    """Return whether a cell is more than a number or a language, with which a table without a header may start."""
    is_name = len(text) > 3 and text.isalpha() and text.istitle() and not layout.columns and language_named(text)
    return any(map(str.isalpha, text)) and not is_name and not _LANGUAGE_TAG.fullmatch(text)


class Corpus:
    """One or more files or prefixes, streamed as one corpus. Opening reads them through, so faults show at once."""

    def __init__(self, names: Sequence[str | Path], direction: Direction, layout: Layout | None = None) -> None:
        self._names, self._direction, self._layout = names, direction, layout
        self.is_one_prefix = len(names) == 1 and _is_prefix(names[0], [direction])
        self.lines = self.characters = 0
        for pair in self.read("Checking"):
            self.lines += 1
            self.characters += len(pair.source) + len(pair.target)

    def read(self, activity: str) -> Iterator[Pair]:
        """Yield each pair. `activity` labels the progress bar."""
        pairs = itertools.chain.from_iterable(read_pairs(name, [self._direction], self._layout) for name in self._names)
        return iter(tqdm(pairs, activity, self.lines or None, unit=" pairs", mininterval=1, delay=1))

    def pairs(self, activity: str) -> Iterator[tuple[str, str]]:
        """Yield each source and target."""
        return (pair[:2] for pair in self.read(activity))


def sentence_key(text: str) -> str:
    """Return a key that is equal for sentences that differ only in case, spaces and punctuation."""
    return _PUNCTUATION.sub("", text.casefold()) or text
