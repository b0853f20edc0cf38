"""Making --eval-bleu give the BLEU of `ccl score`, under any translation task, for a folder that `ccl prepare` wrote.

fairseq's own scores subwords unless told otherwise, against references with <unk> in them, by a tokeniser that
cannot split Chinese. It also adds up counts by batch, and whether text is tokenised shows only in the whole of it.
"""

import logging
import unicodedata
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.distributed import utils as distributed_utils
from fairseq.logging import metrics
from fairseq.logging.meters import MetersDict
from fairseq.tasks.speech_to_text import SpeechToTextTask
from fairseq.tasks.translation import EVAL_BLEU_ORDER, TranslationTask
from sacrebleu import BLEU
from torch import Tensor

from ..data.prepared_folder import BPE_CODES, read_manifest, read_references, subword_model_in
from ..errors import exit_on_error
from ..evaluation.scores.metrics import guess_tokenizer, scoring_language
from .guards import task_folder
from .patching import Function, around

logger = logging.getLogger(__name__)

_SPLIT_KEY = "ccl_split"
_NEVER_MATCHED = "UNKNOWNTOKENINREF"  # as in fairseq
_BPE_NAMES = ("subword_nmt", "@@ ", "@@")
# fairseq logs no BLEU of its own for these.
_NO_COUNTS = SimpleNamespace(sys_len=0, ref_len=0, counts=[0] * EVAL_BLEU_ORDER, totals=[0] * EVAL_BLEU_ORDER)


class ValidationBleu:
    """Scores a split's translations. `joining` is the --post-process that turns its subwords into text."""

    def __init__(self, split: str, references: list[str], lang: str, dictionary: Dictionary, joining: str) -> None:
        self._lang, self._dictionary, self._joining = lang, dictionary, joining
        self.references = self._detokenize_lines(references)
        self.tokenizer = guess_tokenizer(lang, split, self.references)
        self._bleu = BLEU(force=True, tokenize=self.tokenizer)

    def decode(self, tokens: Tensor) -> str:
        return unicodedata.normalize("NFC", self._dictionary.string(tokens.int().cpu(), self._joining))

    def score(self, translations: Mapping[int, str]) -> float:
        """Return the corpus BLEU of the translations, which are keyed by their sentences' ids."""
        references = [self.references[index] for index in translations]
        return self._bleu.corpus_score(self._detokenize_lines(list(translations.values())), [references]).score

    def _detokenize_lines(self, lines: list[str]) -> list[str]:
        from ..evaluation.scores.text import SentenceFile  # Moses is slow to import, and only --eval-bleu needs it

        return SentenceFile("The validation text", self._lang, lines).natural


def _find_scorer(task: Any, split: str) -> ValidationBleu | None:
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
    scorer = ValidationBleu(split, references, scoring_language(cfg.target_lang), dictionary, joinings[0])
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


class _NamedPairs(LanguagePairDataset):
    """A dataset whose batches name their split, which fairseq does not tell a task when it validates."""

    def __init__(self, pairs: LanguagePairDataset, split: str) -> None:
        self.__dict__.update(vars(pairs))
        self._split = split

    def collater(self, samples: list[dict[str, Any]], *args: Any, **kwargs: Any) -> dict[str, Any]:
        batch = super().collater(samples, *args, **kwargs)
        return {**batch, _SPLIT_KEY: self._split} if batch else batch


class _BleuMeter:
    """Collects a validation's translations and scores them. As a derived meter, it is in no checkpoint."""

    def __init__(self) -> None:
        self._scorer: ValidationBleu | None = None
        self._by_index: dict[int, str] = {}
        self._score: float | None = 0.0  # fairseq asks for it at every line of its log

    def add(self, scorer: ValidationBleu, translations: Mapping[int, str]) -> None:
        if scorer is not self._scorer:
            self._scorer, self._by_index = scorer, {}
        # A rank's dummy batch is the split's first over again, so by index it counts once.
        self._by_index.update(translations)
        self._score = None

    def __call__(self, _: MetersDict) -> float:
        if self._score is None and self._scorer is not None:
            self._score = round(self._scorer.score(self._by_index), 2)
        return self._score or 0.0


@around(TranslationTask, "load_dataset")
@exit_on_error()
def _load_split_with_references(original: Function, task: Any, split: str, *args: Any, **kwargs: Any) -> None:
    original(task, split, *args, **kwargs)
    if task.cfg.eval_bleu and (scorer := _find_scorer(task, split)):
        _bleu_scorers_by_split(task)[split] = scorer
        vars(task).setdefault("_ccl_unchecked", {})[split] = task.datasets[split].tgt
        task.datasets[split] = _NamedPairs(task.datasets[split], split)


@around(TranslationTask, "_inference_with_bleu")
def _translate_valid_batch(original: Function, task: Any, generator: Any, sample: dict[str, Any], model: Any) -> Any:
    _drop_changed_splits(task)
    if sample.get(_SPLIT_KEY) not in _bleu_scorers_by_split(task):
        return original(task, generator, sample, model)
    translate_for_bleu(task, generator, sample, model)
    return _NO_COUNTS


def add_scorer(task: Any, split: str, references: list[str], lang: str) -> dict[str, str]:
    """Have a split of a speech task scored, and return the entries that its batches must carry for that."""
    scorer = ValidationBleu(split, references, scoring_language(lang), task.target_dictionary, "sentencepiece")
    _bleu_scorers_by_split(task)[split] = scorer
    return {_SPLIT_KEY: split}


def translate_for_bleu(task: Any, generator: Any, sample: dict[str, Any], model: Any) -> dict[str, int]:
    """Translate a validation batch for its scorer, and return the entry that marks its log as such."""
    scorer = _bleu_scorers_by_split(task)[sample[_SPLIT_KEY]]
    ids, beams = sample["id"].tolist(), task.inference_step(generator, [model], sample, prefix_tokens=None)
    translations = {index: scorer.decode(beam[0]["tokens"]) for index, beam in zip(ids, beams, strict=True)}
    if isinstance(task, TranslationTask) and task.cfg.eval_bleu_print_samples:
        logger.info("example hypothesis: %s", translations[ids[0]])
        logger.info("example reference: %s", scorer.references[ids[0]])
    vars(task).setdefault("_ccl_translated", []).append((sample[_SPLIT_KEY], translations))
    return {"_bleu_sys_len": 0}


def _log_bleu(original: Function, task: Any, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
    original(task, logging_outputs, criterion)
    # The outputs have been shared by now, so all ranks agree on this.
    if not _bleu_scorers_by_split(task) or not any("_bleu_sys_len" in log for log in logging_outputs):
        return
    for split, translations in _gather_from_ranks(vars(task).pop("_ccl_translated", [])):
        for meters in metrics.get_active_aggregators():
            if "bleu" not in meters:
                meters.add_meter("bleu", MetersDict._DerivedMeter(_BleuMeter()), priority=20)
            if isinstance(meters["bleu"].fn, _BleuMeter):
                meters["bleu"].fn.add(_bleu_scorers_by_split(task)[split], translations)


for _task in (TranslationTask, SpeechToTextTask):
    around(_task, "reduce_metrics")(_log_bleu)


def _bleu_scorers_by_split(task: Any) -> dict[str, ValidationBleu]:
    return vars(task).setdefault("_ccl_scorers", {})


def _drop_changed_splits(task: Any) -> None:
    """Leave a split to fairseq if a subclass has changed it, since its ids then name other references."""
    for split, targets in vars(task).pop("_ccl_unchecked", {}).items():
        dataset = task.datasets[split]
        is_as_loaded = (
            len(dataset) == len(targets)
            and _SPLIT_KEY in dataset.collater([dataset[0]])
            and all(torch.equal(dataset[index]["target"], targets[index]) for index in range(len(targets)))
        )
        if not is_as_loaded:
            logger.warning("The task has changed %s since loading it, so its BLEU is fairseq's own after all.", split)
            del _bleu_scorers_by_split(task)[split]


def _gather_from_ranks(own: list[Any]) -> list[Any]:
    if (group := distributed_utils.get_data_parallel_group()) is None:
        return own
    gathered: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, own, group)
    return [item for items in gathered for item in items]
