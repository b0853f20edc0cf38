"""A parallel corpus: two line-aligned text files."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ...errors import CCLError
from ...files.lines import read_lines


@dataclass(frozen=True)
class Corpus:
    source: Path
    target: Path
    lines: int
    characters: int

    @classmethod
    def open(cls, prefix: str | Path, source_lang: str, target_lang: str) -> "Corpus":
        """Find PREFIX.LANG or PREFIX.LANG.gz and read both sides through, so that any fault shows at once."""
        source, target = _find(prefix, source_lang), _find(prefix, target_lang)
        first, second = _measure(source), _measure(target)
        # Blank lines after the end of one side are no sentences, if the texts end in the same line.
        if first.lines != second.lines and first.last_text_line != second.last_text_line:
            raise CCLError(
                f"{source} has {first.lines:,} lines and {target} has {second.lines:,}; "
                "lines with the same number must be a pair."
            )
        if not first.characters or not second.characters:
            raise CCLError(f"{target if first.characters else source} holds no text.")
        lines = first.lines if first.lines == second.lines else first.last_text_line
        return cls(source, target, lines, first.characters + second.characters)

    def pairs(self, activity: str | None) -> Iterator[tuple[str, str]]:
        """`activity` labels the progress bar, if there is to be one."""
        pairs = zip(
            *(itertools.islice(_sentences(side), self.lines) for side in (self.source, self.target)), strict=True
        )
        yield from tqdm(pairs, activity, self.lines, unit=" pairs", mininterval=1, delay=1, disable=not activity)

    def pairs_as_written(self) -> Iterator[tuple[str, str]]:
        source, target = (read_lines(side, compose=False) for side in (self.source, self.target))
        return itertools.islice(zip(source, target, strict=False), self.lines)

    def source_characters(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for sentence in tqdm(_sentences(self.source), "Counting letters", self.lines, mininterval=1, delay=1):
            counts.update(sentence)
        return counts


def find_file(prefix: str | Path, ending: str) -> Path | None:
    """PREFIX.ENDING or PREFIX.ENDING.gz"""
    plain, zipped = Path(f"{prefix}.{ending}"), Path(f"{prefix}.{ending}.gz")
    if plain.exists() and zipped.exists():
        raise CCLError(f"Both {plain} and {zipped} exist; move one away, so that it is clear which to read.")
    return next(filter(Path.exists, (plain, zipped)), None)


def _find(prefix: str | Path, lang: str) -> Path:
    if path := find_file(prefix, lang):
        return path
    name = f"{prefix}.{lang}"
    raise CCLError(f"Neither {name} nor {name}.gz exists; a prefix is the path without its .{lang} ending.")


def _sentences(path: Path) -> Iterator[str]:
    """Each run of white space, tabs and no-break spaces too, becomes one space."""
    return (" ".join(line.split()) for line in read_lines(path))


class _Size(NamedTuple):
    lines: int
    last_text_line: int
    characters: int


def _measure(path: Path) -> _Size:
    lines = last_text_line = characters = 0
    for sentence in tqdm(_sentences(path), f"Checking {path.name}", unit=" lines", mininterval=1, delay=1):
        lines += 1
        characters += len(sentence)
        if sentence:
            last_text_line = lines
    return _Size(lines, last_text_line, characters)
