"""Another scorer for --eval-bleu, under every translation task.

fairseq's own scores subwords unless told otherwise, against references with <unk> in them, by a tokeniser that
cannot split Chinese. It also adds up counts by batch, and whether text is tokenised shows only in the whole of it.
"""

import functools
import logging
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Protocol

import torch
import torch.distributed as dist
from fairseq.data import LanguagePairDataset
from fairseq.distributed import utils as distributed_utils
from fairseq.logging import metrics
from fairseq.logging.meters import MetersDict
from fairseq.tasks.translation import EVAL_BLEU_ORDER, TranslationTask
from torch import Tensor

from ..errors import exit_on_error

logger = logging.getLogger(__name__)

_SPLIT_KEY = "ccl_split"
# fairseq logs no BLEU of its own for these.
_NO_COUNTS = SimpleNamespace(sys_len=0, ref_len=0, counts=[0] * EVAL_BLEU_ORDER, totals=[0] * EVAL_BLEU_ORDER)


class SplitScorer(Protocol):
    def decode(self, tokens: Tensor) -> str: ...

    def reference(self, index: int) -> str: ...

    def score(self, translations: Mapping[int, str]) -> float:
        """Of the sentences with these indices."""


class _NamedPairs(LanguagePairDataset):
    """Its batches name their split, which fairseq does not tell a task when it validates."""

    def __init__(self, pairs: LanguagePairDataset, split: str) -> None:
        self.__dict__.update(vars(pairs))
        self._split = split

    def collater(self, samples: list[dict[str, Any]], *args: Any, **kwargs: Any) -> dict[str, Any]:
        batch = super().collater(samples, *args, **kwargs)
        return {**batch, _SPLIT_KEY: self._split} if batch else batch


class _Translations:
    """The function of a derived meter, so no checkpoint holds it."""

    def __init__(self) -> None:
        self._scorer: SplitScorer | None = None
        self._by_index: dict[int, str] = {}
        self._score: float | None = 0.0  # fairseq asks for it at every line of its log

    def add(self, scorer: SplitScorer, translations: Mapping[int, str]) -> None:
        if scorer is not self._scorer:
            self._scorer, self._by_index = scorer, {}
        # A rank's dummy batch is the split's first over again, so by index it counts once.
        self._by_index.update(translations)
        self._score = None

    def __call__(self, _: MetersDict) -> float:
        if self._score is None and self._scorer is not None:
            self._score = round(self._scorer.score(self._by_index), 2)
        return self._score or 0.0


def score_validation_by(find_scorer: Callable[[Any, str], SplitScorer | None]) -> None:
    """`find_scorer` gets a task and a split that it has just loaded. None leaves that split to fairseq."""
    load, infer, reduce = (
        getattr(TranslationTask, name) for name in ("load_dataset", "_inference_with_bleu", "reduce_metrics")
    )

    @functools.wraps(load)
    @exit_on_error()
    def load_dataset(task: Any, split: str, *args: Any, **kwargs: Any) -> None:
        load(task, split, *args, **kwargs)
        if task.cfg.eval_bleu and (scorer := find_scorer(task, split)):
            _scorers(task)[split] = scorer
            vars(task).setdefault("_ccl_unchecked", {})[split] = task.datasets[split].tgt
            task.datasets[split] = _NamedPairs(task.datasets[split], split)

    @functools.wraps(infer)
    def _inference_with_bleu(task: Any, generator: Any, sample: dict[str, Any], model: Any) -> Any:
        _drop_changed_splits(task)
        if sample.get(_SPLIT_KEY) not in _scorers(task):
            return infer(task, generator, sample, model)
        scorer, ids = _scorers(task)[sample[_SPLIT_KEY]], sample["id"].tolist()
        beams = task.inference_step(generator, [model], sample, prefix_tokens=None)
        translations = {index: scorer.decode(beam[0]["tokens"]) for index, beam in zip(ids, beams, strict=True)}
        if task.cfg.eval_bleu_print_samples:
            logger.info("example hypothesis: %s", translations[ids[0]])
            logger.info("example reference: %s", scorer.reference(ids[0]))
        vars(task).setdefault("_ccl_translated", []).append((sample[_SPLIT_KEY], translations))
        return _NO_COUNTS

    @functools.wraps(reduce)
    def reduce_metrics(task: Any, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        reduce(task, logging_outputs, criterion)
        # The outputs have been shared by now, so all ranks agree on this.
        if _scorers(task) and any("_bleu_sys_len" in log for log in logging_outputs):
            for split, translations in _of_all_ranks(vars(task).pop("_ccl_translated", [])):
                _log(_scorers(task)[split], translations)

    TranslationTask.load_dataset, TranslationTask.reduce_metrics = load_dataset, reduce_metrics
    TranslationTask._inference_with_bleu = _inference_with_bleu


def _scorers(task: Any) -> dict[str, SplitScorer]:
    return vars(task).setdefault("_ccl_scorers", {})


def _drop_changed_splits(task: Any) -> None:
    """A subclass may have filtered or rebuilt a split since it was loaded. Its ids then name other references."""
    for split, targets in vars(task).pop("_ccl_unchecked", {}).items():
        dataset = task.datasets[split]
        is_as_loaded = (
            len(dataset) == len(targets)
            and _SPLIT_KEY in dataset.collater([dataset[0]])
            and all(torch.equal(dataset[index]["target"], targets[index]) for index in range(len(targets)))
        )
        if not is_as_loaded:
            logger.warning("The task has changed %s since loading it, so its BLEU is fairseq's own after all.", split)
            del _scorers(task)[split]


def _of_all_ranks(own: list[Any]) -> list[Any]:
    if (group := distributed_utils.get_data_parallel_group()) is None:
        return own
    gathered: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, own, group)
    return [item for items in gathered for item in items]


def _log(scorer: SplitScorer, translations: Mapping[int, str]) -> None:
    for meters in metrics.get_active_aggregators():
        if "bleu" not in meters:
            meters.add_meter("bleu", MetersDict._DerivedMeter(_Translations()), priority=20)
        if isinstance(meters["bleu"].fn, _Translations):
            meters["bleu"].fn.add(scorer, translations)
