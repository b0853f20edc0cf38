"""Validation BLEU as `ccl score` gives it, for a folder that `ccl prepare` wrote."""

import logging
import unicodedata
from collections.abc import Mapping
from typing import Any

from fairseq.data import Dictionary
from sacrebleu import BLEU
from torch import Tensor

from ..data.prepared_folder import BPE_CODES, read_manifest, read_references, subword_model_in
from ..evaluation.scores.metrics import guess_tokenizer, language_of
from .host import task_folder

logger = logging.getLogger(__name__)

_NEVER_MATCHED = "UNKNOWNTOKENINREF"  # as in fairseq
_BPE_NAMES = ("subword_nmt", "@@ ", "@@")


class ValidationBleu:
    """Scores a split's translations. `joining` is the --post-process that turns its subwords into text."""

    def __init__(self, split: str, references: list[str], lang: str, dictionary: Dictionary, joining: str) -> None:
        self._lang, self._dictionary, self._joining = lang, dictionary, joining
        self.references = self._detokenized(references)
        self.tokenizer = guess_tokenizer(lang, split, self.references)
        self._bleu = BLEU(force=True, tokenize=self.tokenizer)

    def decode(self, tokens: Tensor) -> str:
        return unicodedata.normalize("NFC", self._dictionary.string(tokens.int().cpu(), self._joining))

    def score(self, translations: Mapping[int, str]) -> float:
        references = [self.references[index] for index in translations]
        return self._bleu.corpus_score(self._detokenized(list(translations.values())), [references]).score

    def _detokenized(self, lines: list[str]) -> list[str]:
        from ..evaluation.scores.text import SentenceFile  # Moses is slow to import, and only --eval-bleu needs it

        return SentenceFile("The validation text", self._lang, lines).natural


def find_scorer(task: Any, split: str) -> ValidationBleu | None:
    """Return our scorer for a loaded split, or None if the folder or a flag calls for fairseq's own."""
    cfg, pairs, dictionary = task.cfg, task.datasets[split], task.target_dictionary
    folder = task_folder(cfg)
    model = subword_model_in(folder)
    if split == cfg.train_subset or pairs.tgt is None or model is None or read_manifest(folder) is None:
        return None
    joinings = _BPE_NAMES if model.name == BPE_CODES else ("sentencepiece",)
    if flag := _flag_asking_for_stock_bleu(cfg, joinings):
        logger.warning("With %s, BLEU on %s is fairseq's own; drop it for the BLEU of ccl score.", flag, split)
        return None
    references = read_references(folder, split, cfg.target_lang)
    if references is None or len(references) != len(pairs):
        targets = (pairs.tgt[index] for index in range(len(pairs)))
        references = [dictionary.string(target, joinings[0], unk_string=_NEVER_MATCHED) for target in targets]
        logger.warning(
            "%s holds no references for %s, so BLEU is taken against its subwords, joined. %d of its sentences have "
            "<unk>, which makes that differ from ccl score. Running ccl prepare again stores the references.",
            folder,
            split,
            sum(_NEVER_MATCHED in line for line in references),
        )
    scorer = ValidationBleu(split, references, language_of(cfg.target_lang), dictionary, joinings[0])
    logger.info("BLEU on %s is computed as by ccl score, with the %s tokeniser.", split, scorer.tokenizer)
    return scorer


def _flag_asking_for_stock_bleu(cfg: Any, joinings: tuple[str, ...]) -> str | None:
    if cfg.eval_tokenized_bleu:
        return "--eval-tokenized-bleu"
    if cfg.eval_bleu_detok != "space":
        return f"--eval-bleu-detok {cfg.eval_bleu_detok}"
    if cfg.eval_bleu_remove_bpe not in (None, *joinings):
        return f"--eval-bleu-remove-bpe {cfg.eval_bleu_remove_bpe!r}, which does not join this folder's subwords"
    return None
