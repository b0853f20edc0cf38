"""One file's sentences, brought into the form that each metric expects."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ... import moses
from .hypotheses import listed

_BPE_JOINT = re.compile(r"(?<=\S)@@(?: |$)")
_WORD_START = "\u2581"  # SentencePiece's
_STOP = re.compile(r"(?<![.\d])([.,\u3002\uff0c])(?: |$)")
_SPACED_STOP = re.compile(r"(?<= )[.,\u3002\uff0c](?: |$)")
_MOSES_MARK = re.compile(r" &apos;\w| @-@ ")
_COMPOUND = re.compile(r"(\S)-(\S)")
_HAN_GAP = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uffef]) +| +(?=[\u3000-\u9fff\uff00-\uffef])")


@dataclass
class Text:
    """`notes` tells of each conversion, and of anything else that bears on a score."""

    name: str
    lang: str
    lines: list[str]
    notes: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._join_subwords()
        self.is_tokenized = _looks_tokenized(self.lines)
        if self.is_tokenized:
            self.notes.append(f"{self.name} is tokenised, so it was detokenised by Moses's rules for {self.lang}.")

    @property
    def last_text_line(self) -> int:
        """Counting from 1, and 0 if all are blank."""
        return max((number for number, line in enumerate(self.lines, 1) if line.strip()), default=0)

    @cached_property
    def natural(self) -> list[str]:
        """As a person writes it: for sacreBLEU's own tokenisers, chrF and COMET."""
        if not self.is_tokenized:
            return self.lines
        if self.lang in ("zh", "ja"):
            return [_HAN_GAP.sub("", moses.detokenize(line, self.lang)) for line in self.lines]
        return [moses.detokenize(line, self.lang) for line in self.lines]

    @cached_property
    def compound_split(self) -> list[str]:
        """As IWSLT14 papers score it: Moses tokens in lower case, with a hyphen inside a word as a token."""
        tokenized = self.lines if self.is_tokenized else (moses.tokenize(line, self.lang) for line in self.lines)
        return [_COMPOUND.sub(r"\1 ##AT##-##AT## \2", moses.unescape(line).lower()) for line in tokenized]

    @cached_property
    def is_lower_cased(self) -> bool:
        return any(line.islower() for line in self.lines) and all(line == line.lower() for line in self.lines)

    def _join_subwords(self) -> None:
        written = sum(bool(line.strip()) for line in self.lines)
        if 2 * sum(line.lstrip().startswith(_WORD_START) for line in self.lines) > written:
            self.lines = [line.replace(" ", "").replace(_WORD_START, " ").strip() for line in self.lines]
            self.notes.append(f"{self.name} is in SentencePiece pieces, which were joined.")
        elif 100 * sum(bool(_BPE_JOINT.search(line)) for line in self.lines) > written:
            self.lines = [_BPE_JOINT.sub("", line) for line in self.lines]
            self.notes.append(f"{self.name} is in BPE pieces (@@), which were joined.")
        if marked := line_numbers(_WORD_START in line or _BPE_JOINT.search(line) for line in self.lines):
            self.notes.append(f"{self.name} has subword marks, left as they are, in {marked}.")
        if split := line_numbers("##AT##-##AT##" in line for line in self.lines):
            self.lines = [line.replace(" ##AT##-##AT## ", "-") for line in self.lines]
            self.notes.append(f"{self.name} has split compounds, which were joined, in {split}.")
        if unknown := line_numbers("<unk>" in line for line in self.lines):
            self.notes.append(f"{self.name} has <unk> in {unknown}.")


def _looks_tokenized(lines: list[str]) -> bool:
    """Whether most full stops and commas stand apart from their word. French spaces ? and !, so those say nothing."""
    stops = sum(len(_STOP.findall(line)) for line in lines)
    spaced = sum(len(_SPACED_STOP.findall(line)) for line in lines)
    return 2 * spaced > stops if stops else any(map(_MOSES_MARK.search, lines))


def line_numbers(conditions: Iterable[object]) -> str:
    """Such as "2 lines (3, 17)", or "" if the condition holds for none."""
    numbers = [number for number, holds in enumerate(conditions, 1) if holds]
    if len(numbers) < 2:
        return "".join(f"line {number}" for number in numbers)
    return f"{len(numbers):,} lines ({listed(numbers)})"
