"""Reading a parallel corpus: two text files whose lines with the same number are a pair."""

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
    """Two parallel files that have been checked and measured."""

    source: Path
    target: Path
    lines: int
    characters: int
    encoding: str | None = None

    @classmethod
    def open(cls, prefix: str | Path, source_lang: str, target_lang: str, encoding: str | None = None) -> "Corpus":
        """Find PREFIX.LANG or PREFIX.LANG.gz and read both sides through, so that any fault shows at once."""
        source, target = _require_file(prefix, source_lang), _require_file(prefix, target_lang)
        first, second = _measure(source, encoding), _measure(target, encoding)
        # Blank lines after the end of one side are no sentences, if the texts end in the same line.
        if first.lines != second.lines and first.last_text_line != second.last_text_line:
            raise CCLError(
                f"{source} has {first.lines:,} lines and {target} has {second.lines:,}; "
                "lines with the same number must be a pair."
            )
        if not first.characters or not second.characters:
            raise CCLError(f"{target if first.characters else source} holds no text.")
        lines = first.lines if first.lines == second.lines else first.last_text_line
        return cls(source, target, lines, first.characters + second.characters, encoding)

    def pairs(self, activity: str | None, as_written: bool = False) -> Iterator[tuple[str, str]]:
        """Yield the pairs, tidied unless `as_written`. `activity` labels the progress bar, if there is to be one."""
        sides = (_sentences(side, self.encoding, as_written) for side in (self.source, self.target))
        pairs = zip(*(itertools.islice(side, self.lines) for side in sides), strict=True)
        yield from tqdm(pairs, activity, self.lines, unit=" pairs", mininterval=1, delay=1, disable=not activity)

    def source_characters(self) -> Counter[str]:
        sentences = tqdm(_sentences(self.source, self.encoding), "Counting letters", self.lines, mininterval=1, delay=1)
        return Counter(itertools.chain.from_iterable(sentences))


def find_file(prefix: str | Path, ending: str) -> Path | None:
    """Return whichever of PREFIX.ENDING and PREFIX.ENDING.gz exists, or None."""
    plain, zipped = Path(f"{prefix}.{ending}"), Path(f"{prefix}.{ending}.gz")
    if plain.exists() and zipped.exists():
        raise CCLError(f"Both {plain} and {zipped} exist; move one away, so that it is clear which to read.")
    return next(filter(Path.exists, (plain, zipped)), None)


def _require_file(prefix: str | Path, lang: str) -> Path:
    if path := find_file(prefix, lang):
        return path
    name = f"{prefix}.{lang}"
    raise CCLError(f"Neither {name} nor {name}.gz exists; a prefix is the path without its .{lang} ending.")


def _sentences(path: Path, encoding: str | None, as_written: bool = False) -> Iterator[str]:
    """Yield a file's lines, with each run of white space as one space unless `as_written`."""
    lines = read_lines(path, compose=not as_written, encoding=encoding)
    return lines if as_written else (" ".join(line.split()) for line in lines)


class _Size(NamedTuple):
    lines: int
    last_text_line: int
    characters: int


def _measure(path: Path, encoding: str | None) -> _Size:
    lines = last_text_line = characters = 0
    for sentence in tqdm(_sentences(path, encoding), f"Checking {path.name}", unit=" lines", mininterval=1, delay=1):
        lines += 1
        characters += len(sentence)
        if sentence:
            last_text_line = lines
    return _Size(lines, last_text_line, characters)
