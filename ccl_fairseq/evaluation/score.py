"""`ccl score`: from users' files to a column of figures for each metric."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sacrebleu import BLEU, CHRF

from ..errors import CCLError
from ..files import read_lines
from .alignment import check_count, mismatches
from .comet import comet_scores
from .hypotheses import read_hypotheses
from .languages import choose_tokenizer, parse_pair
from .measures import Column, mean_column, sacrebleu_column
from .text import Text

_FEW_SENTENCES = 100


class Scores(NamedTuple):
    systems: list[str]
    sentences: int
    columns: list[Column]
    notes: list[list[str]]  # for each system, what a reader of its figures should know


def score_files(
    hypotheses: Sequence[Path],
    references: Sequence[Path],
    language_pair: str,
    *,
    source: Path | None = None,
    lowercase: bool = False,
    tokenizer: str | None = None,
    compound_split: bool = False,
    comet_model: str | None = None,
) -> Scores:
    if comet_model is not None and (source is None or len(references) > 1):
        raise CCLError("COMET reads the source and one reference; give --src, and --ref once.")
    source_lang, lang = parse_pair(language_pair)
    refs = [Text(str(path), lang, list(read_lines(path))) for path in references]
    if not "".join(refs[0].lines).strip():
        raise CCLError(f"{refs[0].name} holds no text.")
    systems = [Text(str(path), lang, read_hypotheses(path, len(refs[0].lines))) for path in hypotheses]
    sources = [] if source is None else [Text(str(source), source_lang, list(read_lines(source)))]
    for text in (*refs, *systems, *sources):
        check_count(text, refs[0])

    tokenizer = tokenizer or choose_tokenizer(lang, refs[0].name, refs[0].natural)
    columns = _standard_columns(systems, refs, tokenizer, lowercase)
    if compound_split:
        columns.append(_compound_split_column(systems, refs))
    shared_notes = [note for ref in refs for note in ref.notes]
    if any(ref.is_tokenized for ref in refs):
        shared_notes.append("A detokenised reference is not the original, so sacreBLEU on that one would differ.")
    if len(systems) > 1 and len(refs[0].lines) < _FEW_SENTENCES:
        shared_notes.append(f"With fewer than {_FEW_SENTENCES} sentences, a bootstrap overstates significance.")
    if comet_model is not None:
        signature, scores = comet_scores(comet_model, sources[0].natural, refs[0].natural, [s.natural for s in systems])
        columns.append(mean_column("comet", "COMET", signature, scores))
        shared_notes += sources[0].notes
        shared_notes += [
            f"COMET is sensitive to case, and {text.name} is in lower case."
            for text in (*sources, *refs, *systems)
            if text.is_lower_cased
        ][:1]
    notes = [[*shared_notes, *system.notes, *mismatches(system, refs[0], lowercase)] for system in systems]
    return Scores([system.name for system in systems], len(refs[0].lines), columns, notes)


def _standard_columns(systems: list[Text], refs: list[Text], tokenizer: str, lowercase: bool) -> list[Column]:
    references, translations = [ref.natural for ref in refs], [system.natural for system in systems]
    if tokenizer not in BLEU.TOKENIZERS:
        raise CCLError(f"--tokenize must be one of {', '.join(BLEU.TOKENIZERS)}, not {tokenizer!r}.")
    try:
        bleu = BLEU(lowercase, force=True, tokenize=tokenizer, references=references)
    except RuntimeError:
        if not tokenizer.endswith("-mecab"):
            raise
        raise CCLError(f"The {tokenizer} tokeniser is missing; run: pip install 'sacrebleu[{tokenizer[:2]}]'") from None
    chrf = CHRF(lowercase=lowercase, references=references)
    # The label must be true of text that came lower-cased too.
    case = " (lower-cased)" if lowercase or all(text.is_lower_cased for text in (*refs, *systems)) else ""
    return [
        sacrebleu_column("bleu", f"BLEU{case}", bleu, translations),
        sacrebleu_column("chrf", f"chrF{case}", chrf, translations),
    ]


def _compound_split_column(systems: list[Text], refs: list[Text]) -> Column:
    """Equals fairseq-score, which neither tokenises nor smooths."""
    references = [ref.compound_split for ref in refs]
    bleu = BLEU(lowercase=True, force=True, tokenize="none", smooth_method="none", references=references)
    label = "BLEU (tokenised, lower-cased, compound-split)"
    column = sacrebleu_column("bleu_compound_split", label, bleu, [system.compound_split for system in systems])
    return column._replace(signature=f"input:moses+compound-split|{column.signature}")
