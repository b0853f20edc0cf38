"""How much a pair's two sides tell a model about each other."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import LanguagePairDataset
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from ...criterions.base import ConsistencyCriterion, ConsistencyCriterionConfig
from ...data.filter.plausibility import Gains
from ...data.subwords import END_ID
from ...data.subwords.sentence_pieces import read_sentence_pieces
from ...tasks.scoring import Scorer
from ..model.finding import Checkpoint
from ..model.loading import load_checkpoint
from ..train.choices import Choices

OTHERS = 2  # sentences that each side is compared with
_CHUNK_PAIRS, _BATCH_PAIRS = 20_000, 48


def gains_of(texts: Sequence[tuple[str, str]], checkpoint: Checkpoint, choices: Choices, label: str) -> Gains:
    """Each pair's mean `source_gains`, over both directions. NaN if it met no different pair."""
    loaded = load_checkpoint(checkpoint)
    criterion = ConsistencyCriterion(ConsistencyCriterionConfig(sentence_avg=False), loaded.task)
    scorer = Scorer(loaded.model.to(choices.device), criterion, choices.seed, None)
    encode, dictionary = read_sentence_pieces(loaded.subword_model).encode, loaded.task.source_dictionary
    gains = np.full(len(texts), np.nan, np.float32)
    rows = np.random.default_rng(choices.seed).permutation(len(texts))
    interval = 0.5 if sys.stderr.isatty() else 30
    with tqdm(desc=label, total=2 * len(texts), unit=" sentences", mininterval=interval, delay=1) as bar:
        for chunk in _parts(rows, _CHUNK_PAIRS):
            sources, targets = (
                [torch.tensor([*ids[: choices.max_length], END_ID]) for ids in encode(side)]
                for side in zip(*(texts[row] for row in chunk), strict=True)
            )
            both = [_one_way(scorer, dictionary, *sides, bar) for sides in ((sources, targets), (targets, sources))]
            gains[chunk] = torch.cat(both).nanmean(0).numpy()
    return gains


def _one_way(scorer: Scorer, dictionary: Any, sources: list[Tensor], targets: list[Tensor], bar: Any) -> Tensor:
    """(OTHERS, pairs). The other sources are about as long as a pair's own, so a wrong pair gains 0 at any length."""
    lengths = [np.array(list(map(len, side))) for side in (sources, targets)]
    dataset = LanguagePairDataset(sources, lengths[0], dictionary, targets, lengths[1], dictionary)
    gains = torch.full((OTHERS, len(sources)), torch.nan)
    for batch in _parts(np.lexsort(lengths[::-1]), _BATCH_PAIRS):
        for turn in range(OTHERS):
            for ids, values in scorer.source_gains(dataset, [batch], turn):
                gains[turn, ids.cpu()] = values.float().cpu()
        bar.update(len(batch))
    return gains


def _parts(rows: NDArray[Any], most: int) -> list[NDArray[Any]]:
    """Of even sizes, so that no pair is left alone in the last."""
    return np.array_split(rows, math.ceil(len(rows) / most))
