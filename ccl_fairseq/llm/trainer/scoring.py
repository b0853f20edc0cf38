"""Passes over a dataset that do not train: its survey, the validation probe, and prescoring."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ...core.batch_plan import PROBE_UPDATE
from ...core.loss import SentenceLosses
from ...core.probe import batch_seed, probing
from .batches import IDS, Batch, NumberedDataset, next_labels, prompt_mask, target_mask
from .loss import SecondView, TwoViewLoss

_SURVEY_BATCH = 64


class Survey(NamedTuple):
    """Counts of tokens, one for each example."""

    target: Tensor
    prompt: Tensor
    replaceable: Tensor


class Scorer:
    """Builds its own batches: the Trainer's loaders draw from training's random stream, and repeat examples."""

    def __init__(self, trainer: Any, loss: TwoViewLoss) -> None:
        self._trainer, self._loss = trainer, loss
        self._collate = trainer._get_collator_with_removed_columns(trainer.data_collator)

    def batch(self, dataset: Any, start: int, size: int) -> Batch:
        return self.read(dataset, range(start, min(start + size, len(dataset))), start)[1]

    def read(self, dataset: Any, indices: Sequence[int], seed: int) -> tuple[list[Any], Batch]:
        """The examples, and their batch."""
        numbered = NumberedDataset(dataset)
        with torch.random.fork_rng([]):  # a collator may draw too
            torch.default_generator.manual_seed(seed)
            items = [numbered[index] for index in indices]
            return [item.example for item in items], self._collate(items)

    def first_batch(self, dataset: Any) -> Batch:
        return self._trainer._prepare_inputs(self.batch(dataset, 0, self._trainer.args.per_device_eval_batch_size))

    def survey(
        self, dataset: Any, substitution: SecondView | None, show: Callable[[list[Any], Batch], None] | None = None
    ) -> Survey:
        """`show` is given each batch, which spares it a pass of its own."""
        causal, counts = not self._trainer.model.config.is_encoder_decoder, []
        for start in range(0, len(dataset), _SURVEY_BATCH):
            examples, batch = self.read(dataset, range(start, min(start + _SURVEY_BATCH, len(dataset))), start)
            if show is not None:
                show(examples, batch)
            target = target_mask(batch, causal).sum(1)
            prompt = prompt_mask(batch, causal).sum(1) if "input_ids" in batch else torch.zeros_like(target)
            replaceable = 0 * prompt
            if substitution and substitution.reads_text and prompt.any():
                replaceable = substitution.replaceable(batch).sum(1)
            counts.append(torch.stack([target, prompt, replaceable]))
        return Survey(*torch.cat(counts, 1))

    def sentence_pairs(self, dataset: Any) -> Iterator[tuple[Tensor, Tensor]]:
        """Each example's prompt, or its speech, and its target."""
        causal = not self._trainer.model.config.is_encoder_decoder
        for index in range(len(dataset)):
            batch = self.batch(dataset, index, 1)
            source = batch[self._trainer.model.main_input_name][0]
            if "input_ids" in batch:
                source = batch["input_ids"][prompt_mask(batch, causal)]
            yield source, next_labels(batch, causal)[target_mask(batch, causal)]

    def score(self, dataset: Any, name: str) -> Iterator[tuple[Tensor, SentenceLosses]]:
        """This rank's share. All ranks take as many steps, as a sharded model needs."""
        args = self._trainer.args
        size = args.per_device_eval_batch_size
        steps = math.ceil(len(dataset) / (size * args.world_size))
        for step in tqdm(range(steps), name, leave=False, disable=args.disable_tqdm or args.process_index > 0):
            start = (step * args.world_size + args.process_index) * size
            is_spare = start >= len(dataset)
            batch = self._trainer._prepare_inputs(self.batch(dataset, 0 if is_spare else start, size))
            losses = self.score_batch(batch)
            if not is_spare:
                yield batch[IDS], losses

    def score_batch(self, batch: Batch) -> SentenceLosses:
        model = self._trainer.model  # under DDP the bare one, which waits for no other rank
        with probing(model, batch_seed(self._trainer.args.seed, batch[IDS])):
            return self._loss(model, batch, PROBE_UPDATE)[1]
