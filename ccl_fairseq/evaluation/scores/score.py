"""`ccl score`: reading systems' files and references, checking that they belong together, and scoring them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sacrebleu import BLEU, CHRF

from ...errors import CCLError
from ..options import ScoreOptions
from .comet import comet_scores
from .faithfulness import Shares, count_shares
from .metrics import Column, choose_tokenizer, mean_column, parse_pair, require_tokenizer, sacrebleu_column
from .text import SentenceFile, line_numbers, read_hypotheses, read_sentences

# Real translations' lengths correlate with their references' at 0.8 or more, and shuffled ones' at about 0.
_LEAST_CORRELATION, _LEAST_LINES = 0.3, 100
_LEAST_CHRF = 30  # unrelated sentences of one language score about 20
_FEW_SENTENCES = 100


def _match_lengths(texts: Sequence[SentenceFile]) -> None:
    """Refuse a file of another length than the first, unless dropping blank last lines makes them all equal."""
    lengths, end = {len(text.lines) for text in texts}, max(text.last_text_line for text in texts)
    for text in texts:
        if len(lengths) > 1 and end <= min(lengths):
            text.lines = text.lines[:end]
        if len(text.lines) != len(texts[0].lines):
            raise CCLError(
                f"{text.name} has {len(text.lines):,} lines and {texts[0].name} has {len(texts[0].lines):,}; "
                "each sentence needs one line, even if empty."
            )


def _mismatch_notes(system: SentenceFile, reference: SentenceFile, lowercase: bool) -> list[str]:
    """Return notes on what would lower the system's score for another reason than its quality."""
    pairs = [(ours.strip(), theirs.strip()) for ours, theirs in zip(system.natural, reference.natural, strict=True)]
    notes = []
    if empty := line_numbers(theirs and not ours for ours, theirs in pairs):
        notes.append(f"{system.name} has no translation in {empty}; that counts against it.")
    if empty := line_numbers(ours and not theirs for ours, theirs in pairs):
        notes.append(f"{reference.name} has no reference in {empty}.")
    if not lowercase and system.is_lower_cased != reference.is_lower_cased:
        lower, cased = (system, reference) if system.is_lower_cased else (reference, system)
        notes.append(f"{lower.name} is in lower case and {cased.name} is not; --lowercase makes BLEU ignore case.")
    if not _lengths_correlate(*zip(*pairs, strict=True)):
        notes.append(f"The lengths of the lines in {system.name} do not follow {reference.name}'s; are they in order?")
    return notes


def say_the_same(lines: Sequence[str], references: Sequence[str]) -> bool:
    """Tell from a sample whether two lists hold the same sentences, whatever their case and tokenisation."""
    step = 1 + len(lines) // _LEAST_LINES
    overlap = CHRF(lowercase=True).corpus_score(lines[::step], [references[::step]]).score
    return overlap >= _LEAST_CHRF and _lengths_correlate(lines, references)


def _lengths_correlate(lines: Sequence[str], references: Sequence[str]) -> bool:
    if len(lines) < _LEAST_LINES:
        return True
    try:
        return statistics.correlation(list(map(len, lines)), list(map(len, references))) >= _LEAST_CORRELATION
    except statistics.StatisticsError:  # one side's lines all have the same length, which shows nothing
        return True


@dataclass
class Scores:
    """The systems' scores on a whole set, or on one bucket of it."""

    systems: list[str]
    sentences: int
    columns: list[Column]
    notes: list[list[str]]  # for each system, what a reader of its figures should know
    shares: list[Shares]  # for each system
    buckets: list["Scores"] = field(default_factory=list)
    name: str = ""  # a bucket's
    means: dict[str, float | None] = field(default_factory=dict)  # a bucket's CL loss, and each of its features

    @property
    def all_notes(self) -> list[str]:
        """The notes of every system and bucket, each once."""
        return list(dict.fromkeys(note for each in (self, *self.buckets) for own in each.notes for note in own))


class Translations:
    """Systems' files and their references, read and checked once, to be scored whole or in parts."""

    def __init__(self, hypotheses: Sequence[Path], options: ScoreOptions, names: Sequence[str] | None = None) -> None:
        if options.comet is not None and (options.src is None or len(options.ref) > 1):
            raise CCLError("COMET reads the source and one reference; give --src, and --ref once.")
        source_lang, lang = parse_pair(options.language_pair)
        self.references = [SentenceFile(str(path), lang, read_sentences(path)) for path in options.ref]
        first = self.references[0]
        if not first.last_text_line:
            raise CCLError(f"{first.name} holds no text.")
        blanks = len(first.lines) - first.last_text_line
        self.systems = [
            SentenceFile(str(path), lang, read_hypotheses(path, len(first.lines), blank_at_end=blanks))
            for path in hypotheses
        ]
        self._sources = [SentenceFile(str(path), source_lang, read_sentences(path)) for path in [options.src] if path]
        _match_lengths([*self.references, *self.systems, *self._sources])
        self._options, self._names = options, list(names or map(str, hypotheses))
        self._tokenizer = options.tokenize or choose_tokenizer(lang, first.name, first.natural)
        if self._tokenizer not in BLEU.TOKENIZERS:
            raise CCLError(f"--tokenize must be one of {', '.join(BLEU.TOKENIZERS)}, not {self._tokenizer!r}.")
        require_tokenizer(self._tokenizer)

    def scores(self, rows: Sequence[int] | None = None) -> Scores:
        """Score these sentences, counting from 0, or all of them."""
        rows = range(len(self.references[0].lines)) if rows is None else rows
        lowercase, texts = self._options.lowercase, (self.systems, self.references)
        # The label must be true of text that came lower-cased too.
        is_lower = lowercase or all(text.is_lower_cased for text in (*self.systems, *self.references))
        case = " (lower-cased)" if is_lower else ""
        natural = [[[text.natural[row] for row in rows] for text in side] for side in texts]
        columns = [
            sacrebleu_column("bleu", f"BLEU{case}", BLEU(lowercase, force=True, tokenize=self._tokenizer), *natural),
            sacrebleu_column("chrf", f"chrF{case}", CHRF(lowercase=lowercase), *natural),
        ]
        if self._options.compound_split:  # as fairseq-score computes it, with no smoothing
            split = [[[text.compound_split[row] for row in rows] for text in side] for side in texts]
            bleu = BLEU(lowercase=True, force=True, tokenize="none", smooth_method="none")
            label = "BLEU (tokenised, lower-cased, compound-split)"
            column = sacrebleu_column("bleu_compound_split", label, bleu, *split)
            columns.append(column._replace(signature=f"input:moses+compound-split|{column.signature}"))
        if self._options.comet is not None:
            signature, scores = self._comet_sentence_scores
            columns.append(mean_column("comet", "COMET", signature, [[each[row] for row in rows] for each in scores]))
        notes = self._notes_by_system
        if len(self.systems) > 1 and len(rows) < _FEW_SENTENCES:
            few = f"With fewer than {_FEW_SENTENCES} sentences, a bootstrap overstates significance."
            notes = [[*each, few] for each in notes]
        sources = [text.natural[row] for text in self._sources for row in rows]
        shares = [count_shares(system, natural[1][0], sources) for system in natural[0]]
        return Scores(self._names, len(rows), columns, notes, shares)

    @cached_property
    def _comet_sentence_scores(self) -> tuple[str, list[list[float]]]:
        texts = (self._sources[0].natural, self.references[0].natural, [each.natural for each in self.systems])
        return comet_scores(str(self._options.comet), *texts)

    @cached_property
    def _notes_by_system(self) -> list[list[str]]:
        refs, systems = self.references, self.systems
        shared = [note for ref in refs for note in ref.notes]
        if any(ref.is_tokenized for ref in refs):
            shared.append("A detokenised reference is not the original, so sacreBLEU on that one would differ.")
        if self._options.comet is not None:
            shared += self._sources[0].notes
            shared += [
                f"COMET is sensitive to case, and {text.name} is in lower case."
                for text in (*self._sources, *refs, *systems)
                if text.is_lower_cased
            ][:1]
        return [
            [*shared, *system.notes, *_mismatch_notes(system, refs[0], self._options.lowercase)] for system in systems
        ]
