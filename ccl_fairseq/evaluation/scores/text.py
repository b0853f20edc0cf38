"""Reading references and translations, and bringing their text into the form that each metric expects."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ...data.text import moses
from ...errors import CCLError, note
from ...files.json_values import object_in_line
from ...files.lines import read_lines

# S is the source, T the target, H a hypothesis, and D that hypothesis after fairseq's post-processing.
_FAIRSEQ_LINE = re.compile(r"([STHD])-(\d{1,18})(?:\t(.*))?", re.DOTALL)
_SCORE = re.compile(r"-?(\d+\.\d+(e-\d+)?|inf|nan)(\t|$)")
_MARKUP = re.compile(r"<\?xml |<(refset|tstset|srcset|mteval|dataset)\b|<seg id=")
_JSON_ARRAY = re.compile(r'\[\s*(\{\s*"|"[^"]*"\s*[,\]]).*\]', re.DOTALL)
_BPE_JOINT = re.compile(r"(?<=\S)@@(?: |$)")
_WORD_START = "\u2581"  # SentencePiece's
_STOP = re.compile(r"(?<![.\d])([.,\u3002\uff0c])(?: |$)")
_SPACED_STOP = re.compile(r"(?<= )[.,\u3002\uff0c](?: |$)")
_MOSES_MARK = re.compile(r" &apos;\w| @-@ ")
_COMPOUND = re.compile(r"(\S)-(\S)")
_HAN_GAP = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uffef]) +| +(?=[\u3000-\u9fff\uff00-\uffef])")


def read_sentences(path: Path) -> list[str]:
    """Read a sentence a line, and refuse JSON and XML, whose keys and tags would be scored."""
    lines = list(read_lines(path))
    written = [line.strip() for line in lines if line.strip()]
    if written and (
        all(map(object_in_line, written)) or _JSON_ARRAY.fullmatch("".join(written[:3] + written[3:][-1:]))
    ):
        raise CCLError(f"{path} holds JSON; give plain text, a sentence a line, as ccl generate writes without --json.")
    if written and _MARKUP.match(written[0]):
        raise CCLError(f"{path} holds XML or SGML; give plain text, a sentence a line.")
    if len(written) > 1 and all("\t" in line and not _FAIRSEQ_LINE.match(line) for line in written):
        note(f"Every line of {path} holds a tab, as a table's does; the whole line is taken for the sentence.")
    return lines


def read_hypotheses(path: Path, expected: int, *, blank_at_end: int = 0) -> list[str]:
    """Read translations from a plain file, or from fairseq-generate's output for `expected` references."""
    lines = read_sentences(path)
    tagged = [(found[1], int(found[2]), found[3] or "") for line in lines if (found := _FAIRSEQ_LINE.fullmatch(line))]
    kinds = {kind for kind, _, text in tagged if kind in "HD" and _SCORE.match(text)}
    if kinds:
        last = max(index for _, index, _ in tagged)
        return _best_in_order(
            path, tagged, "D" if "D" in kinds else "H", min(expected, max(expected - blank_at_end, last + 1))
        )
    if any("| fairseq_cli.generate |" in line for line in lines):
        raise CCLError(
            f"{path} is fairseq-generate's log but holds no translation; run it to its end, without --quiet."
        )
    if lines and all("\t" in line and _SCORE.match(line) for line in lines):
        raise CCLError(f"Each line of {path} starts with a model's score; give fairseq-generate's whole output.")
    return lines


def _best_in_order(path: Path, tagged: list[tuple[str, int, str]], kind: str, expected: int) -> list[str]:
    """Return each sentence's best hypothesis in the order of the ids, and refuse missing or repeated ones."""
    best: dict[int, str] = {}
    previous = None
    repeated = [index for index, count in Counter(i for tag, i, _ in tagged if tag == "S").items() if count > 1]
    for index, text in ((index, text) for tag, index, text in tagged if tag == kind):
        # Under --nbest a sentence's hypotheses follow each other, the best first.
        if index in best and index != previous:
            repeated.append(index)
        best.setdefault(index, text.partition("\t")[2])
        previous = index
    if repeated:
        raise CCLError(f"{path} translates sentence {repeated[0]} twice, as two runs in one file do; give one run.")
    if max(best) >= expected:
        raise CCLError(
            f"{path} has sentence ids up to {max(best):,} and the reference has {expected:,} lines; "
            "give the reference of the split that was translated."
        )
    if missing := sorted(set(range(expected)) - best.keys()):
        raise CCLError(
            f"{path} lacks {len(missing):,} of the reference's {expected:,} sentences (ids {listed(missing)}); check "
            "that the reference is this split's, and run fairseq-generate to its end with --user-dir ccl_fairseq "
            "and without --skip-invalid-size-inputs-valid-test."
        )
    return [best[index] for index in range(expected)]


def listed(numbers: list[int]) -> str:
    """Return the first five numbers, for a message."""
    return ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")


@dataclass
class SentenceFile:
    """A file's sentences, with their subwords joined. `notes` tells of each conversion that bears on a score."""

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
        """The number of the last line that is not blank, counting from 1, or 0 if there is none."""
        return max((number for number, line in enumerate(self.lines, 1) if line.strip()), default=0)

    @cached_property
    def natural(self) -> list[str]:
        """The lines as a person writes them, for sacreBLEU's own tokenisers, chrF and COMET."""
        if not self.is_tokenized:
            return self.lines
        if self.lang in ("zh", "ja"):
            return [_HAN_GAP.sub("", moses.detokenize(line, self.lang)) for line in self.lines]
        return [moses.detokenize(line, self.lang) for line in self.lines]

    @cached_property
    def compound_split(self) -> list[str]:
        """The lines as IWSLT14 papers score them: Moses tokens in lower case, split at hyphens."""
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
    """Return whether most full stops and commas stand apart. French spaces ? and !, so those say nothing."""
    stops = sum(len(_STOP.findall(line)) for line in lines)
    spaced = sum(len(_SPACED_STOP.findall(line)) for line in lines)
    return 2 * spaced > stops if stops else any(map(_MOSES_MARK.search, lines))


def line_numbers(conditions: Iterable[object]) -> str:
    """Name the lines for which the condition holds, as in "2 lines (3, 17)", or return ""."""
    numbers = [number for number, holds in enumerate(conditions, 1) if holds]
    if len(numbers) < 2:
        return "".join(f"line {number}" for number in numbers)
    return f"{len(numbers):,} lines ({listed(numbers)})"
