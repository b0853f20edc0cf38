"""From a corpus's name to its pairs, whatever its format."""

import itertools
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ...errors import CCLError, note
from ..options import Layout
from .json_pairs import record_units
from .parallel import Corpus, find_file
from .sides import Direction, Sides
from .spreadsheets import table_units
from .tmx import tmx_units

_PUNCTUATION = re.compile(r"[\s!-/:-@\[-`{-~¡«»¿\u2000-\u206f\u3000-\u3003\uff01\uff0c\uff1f]+")
_READERS = {".tmx": tmx_units, **dict.fromkeys([".json", ".jsonl", ".ndjson"], record_units)}
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".zip", ".tar", ".tgz", ".bz2", ".xz")


class Pair(NamedTuple):
    """A side may be empty."""

    source: str
    target: str
    direction: Direction
    file: str  # or the prefix of two parallel files
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"


def tidy(text: str) -> str:
    """As `Corpus` cleans a line."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_prefix(name: str | Path, directions: Sequence[Direction]) -> bool:
    """Also if there is no such file, or if it is one side's, since `Corpus` says what is wrong with those."""
    langs = {lang for direction in directions for lang in direction}
    is_one_side = str(name).removesuffix(".gz").endswith(tuple(f".{lang}" for lang in langs))
    return is_one_side or not Path(name).is_file() or any(find_file(name, lang) for lang in langs)


def read_pairs(
    name: str | Path, directions: Sequence[Direction], layout: Layout | None = None, *, as_written: bool = False
) -> Iterator[Pair]:
    """A corpus's pairs, in each of the directions that it holds. Every line or record gives at least one.

    Their texts are `tidy`, unless they are wanted `as_written`.
    """
    if is_prefix(name, directions):
        if Path(name).is_file() and Path(name).suffix.lower() in (".tsv", ".csv", *_READERS):
            note(f"{name} is taken for the prefix of the parallel files beside it, and is not read; else rename those.")
        return _of_parallel_files(str(name), directions, as_written)
    return _of_one_file(Path(name), Sides(tuple(directions), layout or Layout()), as_written)


def _of_parallel_files(prefix: str, directions: Sequence[Direction], as_written: bool) -> Iterator[Pair]:
    held = [direction for direction in directions if all(find_file(prefix, lang) for lang in direction)]
    if not held and Path(prefix).suffix.lower() in (".tsv", ".csv", *_READERS) and not Path(prefix).is_file():
        raise CCLError(f"{prefix} is not a file; check its name. A corpus is read several times, so no pipe will do.")
    for direction in held or directions:
        corpus = Corpus.open(prefix, *direction)
        for line, texts in enumerate(corpus.pairs_as_written() if as_written else corpus.pairs(None), 1):
            yield Pair(*texts, direction, prefix, line)


def _of_one_file(path: Path, sides: Sides, as_written: bool) -> Iterator[Pair]:
    ending, name = Path(path.name.lower().removesuffix(".gz")).suffix, str(path)
    if ending in _NOT_TEXT:
        raise CCLError(f"{path} is a {ending} file; unpack it, or save it as CSV in UTF-8.")
    with_letters: set[str] = set()
    present: set[str] = set()
    for line, texts in _READERS.get(ending, table_units)(path, sides):
        texts = texts if as_written else {lang: tidy(text) for lang, text in texts.items()}
        with_letters.update(lang for lang in texts.keys() - with_letters if any(map(str.isalpha, texts[lang])))
        held = [direction for direction in sides.directions if texts.keys() >= set(direction)]
        present.update(*held)
        for direction in held or sides.directions[:1]:
            yield Pair(texts.get(direction[0], ""), texts.get(direction[1], ""), direction, name, line)
    if not present:
        raise CCLError(f"{path} holds no sentence pairs.")
    if wordless := sorted(present - with_letters):
        raise CCLError(f"{path} has no words in what is read as {wordless[0]}; name the right two with --columns.")


class Corpora:
    """Several corpora in a row, with the methods of a `Corpus`. Opening reads them through, so faults show at once."""

    def __init__(self, names: Sequence[str | Path], direction: Direction, layout: Layout | None = None) -> None:
        self._names, self._direction, self._layout = names, direction, layout
        self._lines: list[tuple[str, array[int]]] = []
        self.characters = 0
        for pair in tqdm(self._read(), "Checking", unit=" pairs", mininterval=1, delay=1):
            if not self._lines or self._lines[-1][0] != pair.file:
                self._lines.append((pair.file, array("q")))
            self._lines[-1][1].append(pair.line)
            self.characters += len(pair.source) + len(pair.target)
        self.lines = sum(len(lines) for _, lines in self._lines)

    def pairs(self, activity: str) -> Iterator[tuple[str, str]]:
        pairs = ((pair.source, pair.target) for pair in self._read())
        yield from tqdm(pairs, activity, self.lines, unit=" pairs", mininterval=1, delay=1)

    def source_characters(self) -> Counter[str]:
        return Counter(itertools.chain.from_iterable(source for source, _ in self.pairs("Counting letters")))

    def places(self) -> Iterator[str]:
        return (f"{file}, line {line}" for file, lines in self._lines for line in lines)

    def _read(self) -> Iterator[Pair]:
        return (pair for name in self._names for pair in read_pairs(name, [self._direction], self._layout))


def sentence_key(text: str) -> str:
    """Sentences that differ only in case, spaces and punctuation count as one."""
    return _PUNCTUATION.sub("", text.casefold()) or text
