"""What a batch of text becomes under its plan: some pairs reversed, and the subwords drawn afresh."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils
from torch import Tensor

from ..core.batch_plan import BatchPlan
from ..criterions.inputs import ordinary_types
from ..data.folder import read_manifest
from ..data.merges import read_subword_dropout
from ..data.subword_dropout import Array, SubwordDropout

Sentences = tuple[Array, Array]  # the tokens end to end, and the lengths


class TextStages:
    """It works on each batch as it is trained on, so no loader needs to know the update, the epoch or the rank."""

    def __init__(self, task: Any) -> None:
        self._task, self._cfg, self._padding = task, task.cfg, task.source_dictionary.pad()
        self._folder = Path(utils.split_paths(task.cfg.data)[0])

    def obstacle_to_sampling(self) -> str | None:
        if self._samplers[0] is None or self._samplers[1] is None:
            return f"{self._folder} holds no BPE model, as ccl prepare text writes one"
        return None

    def obstacle_to_reversing(self) -> str | None:
        if self._task.source_dictionary != self._task.target_dictionary:
            return "the two languages have different dictionaries"
        manifest = read_manifest(self._folder) or {}
        return (
            "the sources start with a tag or a prefix"
            if manifest.get("tags") or manifest.get("source_prefix")
            else None
        )

    def staged(self, sample: dict[str, Any], plan: BatchPlan) -> dict[str, Any]:
        random, device = _seeded_by_torch(), sample["target"].device
        source, target = self._unpadded(sample["net_input"]["src_tokens"]), self._unpadded(sample["target"])
        limits = (self._cfg.max_source_positions, self._cfg.max_target_positions)
        if plan.reversed:
            fits = np.maximum(source[1], target[1]) <= min(limits)
            source, target = _exchanged(source, target, (random.random(len(fits)) < plan.reversed) & fits)
        if plan.subword_dropout:
            rates = np.full(len(source[1]), plan.subword_dropout)
            source, target = (
                sampler.sample(*side, rates, random, limit)
                for sampler, side, limit in zip(self._samplers, (source, target), limits, strict=True)
            )
        shifted = (np.roll(target[0], 1), target[1])  # each sentence's end symbol starts the next
        net_input = {
            "src_tokens": self._padded(source, self._cfg.left_pad_source, device),
            "src_lengths": torch.from_numpy(source[1]).to(device),
            "prev_output_tokens": self._padded(shifted, self._cfg.left_pad_target, device),
        }
        changed = {"target": self._padded(target, self._cfg.left_pad_target, device), "ntokens": len(target[0])}
        return {**sample, **changed, "net_input": {**sample["net_input"], **net_input}}

    def resegmented(self, sources: Tensor, rates: Tensor) -> Tensor:
        """Another segmentation of each source, at its own rate."""
        drawn = self._samplers[0].sample(
            *self._unpadded(sources), rates.cpu().numpy(), _seeded_by_torch(), self._cfg.max_source_positions
        )
        return self._padded(drawn, self._cfg.left_pad_source, sources.device)

    @functools.cached_property
    def _samplers(self) -> tuple[Any, Any]:
        source, target = self._task.source_dictionary, self._task.target_dictionary
        first = self._read_sampler(source)
        return first, first if source == target else self._read_sampler(target)

    def _read_sampler(self, dictionary: Any) -> SubwordDropout | None:
        is_ordinary = ordinary_types(dictionary, torch.device("cpu"))[0].tolist()
        symbols = [dictionary[index] if ordinary else None for index, ordinary in enumerate(is_ordinary)]
        return read_subword_dropout(self._folder, symbols)

    def _unpadded(self, batch: Tensor) -> Sentences:
        tokens = batch.cpu().numpy()
        is_real = tokens != self._padding
        return tokens[is_real], is_real.sum(1)

    def _padded(self, sentences: Sentences, on_the_left: bool, device: torch.device) -> Tensor:
        tokens, lengths = sentences
        width = lengths.max() + -lengths.max() % self._cfg.required_seq_len_multiple
        is_real = np.arange(width)[:: -1 if on_the_left else 1] < lengths[:, None]
        batch = np.full(is_real.shape, self._padding)
        batch[is_real] = tokens
        return torch.from_numpy(batch).to(device)


def _seeded_by_torch() -> np.random.Generator:
    """fairseq seeds torch at each update, and a probe at each batch."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def _exchanged(source: Sentences, target: Sentences, is_reversed: Array) -> tuple[Sentences, Sentences]:
    pairs = np.arange(len(is_reversed))
    # A sentence's key is its row, and the new targets' keys come after all the new sources'.
    keys = [
        np.repeat(pairs + len(pairs) * after, side[1])
        for side, after in ((source, is_reversed), (target, ~is_reversed))
    ]
    tokens = np.concatenate([source[0], target[0]])[np.concatenate(keys).argsort(kind="stable")]
    source_lengths, target_lengths = np.where(is_reversed, (target[1], source[1]), (source[1], target[1]))
    return (tokens[: source_lengths.sum()], source_lengths), (tokens[source_lengths.sum() :], target_lengths)
