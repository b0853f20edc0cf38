"""Beam search by fairseq, for the models that CTranslate2 cannot run."""

import functools
import math
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from fairseq import utils
from torch import Tensor

from ...data.subwords import FIRST_ID
from ...errors import CCLError
from ..export.loading import Loaded
from .subword_backend import Batch, Pieces


class FairseqSearch:
    def __init__(self, loaded: Loaded, beam: int, device: str) -> None:
        self._device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)
        if self._device.type == "cuda" and (self._device.index or 0) >= torch.cuda.device_count():
            raise CCLError(f"torch finds no GPU {device}; pass --device cpu.")
        self._task, self._model = loaded.task, loaded.model.to(self._device)
        self._generator = self._task.build_generator([self._model], Namespace(beam=beam, unkpen=math.inf))

    def __call__(self, batches: Sequence[Batch], length_penalty: float, no_repeat: int) -> Iterator[list[Pieces]]:
        dictionary, self._generator.len_penalty = self._task.source_dictionary, length_penalty
        self._generator.repeat_ngram_blocker = functools.partial(_forbid_repeats, no_repeat) if no_repeat else None
        for sources, limit in batches:
            rows = [torch.tensor([*map(dictionary.index, pieces), dictionary.eos()]) for pieces in sources]
            dataset = self._task.build_dataset_for_inference(rows, list(map(len, rows)))
            batch = dataset.collater([dataset[index] for index in range(len(rows))])
            found = self.search(batch["net_input"], limit)
            yield [found[place] for place in batch["id"].argsort()]  # the collater sorts by length

    def search(self, net_input: dict[str, Tensor], limit: int) -> list[Pieces]:
        self._generator.max_len_b = limit
        batch: Any = utils.apply_to_sample(lambda tensor: tensor.to(self._device), {"net_input": net_input})
        found = self._task.inference_step(self._generator, [self._model], batch)
        symbols = self._task.target_dictionary.symbols
        return [[symbols[index] for index in best["tokens"].tolist() if index >= FIRST_ID] for best, *_ in found]


def _forbid_repeats(size: int, tokens: Tensor, log_probs: Tensor, _sources: int, _beam: int, step: int) -> Tensor:
    """The fork's own NGramRepeatBlock forbids nothing on a CPU: it reads the padding for the last subwords."""
    if step >= size:
        written = tokens[:, 1 : step + 1]
        runs = written.unfold(1, size, 1)
        rows, starts = (runs[..., :-1] == written[:, None, step + 1 - size :]).all(-1).nonzero(as_tuple=True)
        log_probs[rows, runs[rows, starts, -1]] = -math.inf
    return log_probs
