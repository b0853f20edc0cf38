"""The stages that change a batch of text: swapping phrases, reversing pairs, and sampling subwords."""

import functools
import logging
from typing import Any

import numpy as np
import torch
from fairseq.data import LanguagePairDataset
from torch import Tensor

from ..compat.guards import task_folder
from ..core.batch_plan import BatchPlan
from ..criterions.net_inputs import ordinary_types
from ..data.alignment import Array, Sentences, joined
from ..data.augment.phrase_swaps import PhraseSwaps, find_phrases, word_starts
from ..data.augment.subword_dropout import SubwordDropout, read_subword_dropout
from ..data.prepared_folder import read_manifest
from ..limits import MAX_SUBWORDS_TO_ALIGN

logger = logging.getLogger(__name__)


class TextStages:
    """Changes each batch as it is trained on, so that no loader needs to know the update, the epoch or the rank."""

    def __init__(self, task: Any) -> None:
        self._task, self._cfg, self._padding = task, task.cfg, task.source_dictionary.pad()
        self._folder = task_folder(task.cfg)

    def obstacle_to(self, part: str) -> str | None:
        """Return why this data cannot have a part of the stages, or None if it can."""
        pairs = self._task._ccl_training_set
        if part == "subword_dropout":
            is_missing = any(sampler is None for sampler in self._subword_samplers)
            return f"{self._folder} holds no BPE model, as ccl prepare text writes one" if is_missing else None
        if part == "reversed" and self._task.source_dictionary != self._task.target_dictionary:
            return "the two languages have different dictionaries"
        if part == "swapped" and not isinstance(pairs, LanguagePairDataset):
            return "the training set is not a plain LanguagePairDataset"
        if part == "swapped" and self._cfg.load_alignments:
            return "the batches carry alignments of their own"
        manifest = read_manifest(self._folder) or {}
        if part != "drop_implausible" and (manifest.get("tags") or manifest.get("source_prefix")):
            return "the sources start with a tag or a prefix"
        if part == "reversed":
            return None
        if not hasattr(pairs, "tgt_sizes"):
            return "the training set is not one of sentence pairs"
        if (pairs.src_sizes - 1).sum() + (pairs.tgt_sizes - 1).sum() > MAX_SUBWORDS_TO_ALIGN:
            return f"the corpus has over {MAX_SUBWORDS_TO_ALIGN:,} subwords, which is too many to align"
        return None

    def apply_plan(self, sample: dict[str, Any], plan: BatchPlan) -> dict[str, Any]:
        """Return the batch with the plan's shares of swapped phrases, reversed pairs and sampled subwords."""
        random = np.random.default_rng(int(torch.randint(2**62, ())))  # fairseq seeds torch at each update
        device = sample["target"].device
        source, target = self._strip_padding(sample["net_input"]["src_tokens"]), self._strip_padding(sample["target"])
        limits = (self._cfg.max_source_positions, self._cfg.max_target_positions)
        if plan.swapped:
            source, target = self._swaps.swap(
                sample["id"].cpu().numpy(), (source, target), plan.swapped, random, limits
            )
        if plan.reversed:
            fits = np.maximum(source[1], target[1]) <= min(limits)
            source, target = _exchange_marked_sides(source, target, (random.random(len(fits)) < plan.reversed) & fits)
        if plan.subword_dropout:
            source, target = (
                sampler.sample(*side, plan.subword_dropout, random, limit)
                for sampler, side, limit in zip(self._subword_samplers, (source, target), limits, strict=True)
            )
        shifted = (np.roll(target[0], 1), target[1])  # each sentence's end symbol starts the next
        net_input = {
            "src_tokens": self._pad_into_batch(source, self._cfg.left_pad_source, device),
            "src_lengths": torch.from_numpy(source[1]).to(device),
            "prev_output_tokens": self._pad_into_batch(shifted, self._cfg.left_pad_target, device),
        }
        changed = {"target": self._pad_into_batch(target, self._cfg.left_pad_target, device), "ntokens": len(target[0])}
        return {**sample, **changed, "net_input": {**sample["net_input"], **net_input}}

    def training_sides(self) -> list[Sentences]:
        """Return the training set's sources and targets, without their end symbols."""
        pairs = self._task._ccl_training_set
        items = (pairs[index] for index in range(len(pairs)))
        rows = [[item[side].numpy()[:-1].astype(np.int32) for side in ("source", "target")] for item in items]
        return [joined(side) for side in zip(*rows, strict=True)]

    @functools.cached_property
    def _swaps(self) -> PhraseSwaps:
        """Find the phrases that can be swapped. Every rank, and a run that resumes, finds the same ones."""
        pairs, sides = self._task._ccl_training_set, self.training_sides()
        if self._task.sieve is not None:  # a wrong pair's phrases are rare ones, and so would be drawn the most
            kept = self._task.sieve.kept
            sides = [(tokens[kept.repeat(lengths)], lengths * kept) for tokens, lengths in sides]
        starts = [word_starts(sides[0], pairs.src_dict.symbols), word_starts(sides[1], pairs.tgt_dict.symbols)]
        phrases = find_phrases(sides, starts)
        swaps, share = PhraseSwaps(sides, phrases), phrases.lengths[1].sum() / max(1, len(sides[1][0]))
        logger.info("%d different phrase pairs can be swapped, in %.0f%% of the targets.", swaps.different, 100 * share)
        return swaps

    @functools.cached_property
    def _subword_samplers(self) -> tuple[Any, Any]:
        source, target = self._task.source_dictionary, self._task.target_dictionary
        first = self._read_subword_sampler(source)
        return first, first if source == target else self._read_subword_sampler(target)

    def _read_subword_sampler(self, dictionary: Any) -> SubwordDropout | None:
        is_ordinary = ordinary_types(dictionary, torch.device("cpu"))[0].tolist()
        symbols = [dictionary[index] if ordinary else None for index, ordinary in enumerate(is_ordinary)]
        return read_subword_dropout(self._folder, symbols)

    def _strip_padding(self, batch: Tensor) -> Sentences:
        tokens = batch.cpu().numpy()
        is_real = tokens != self._padding
        return tokens[is_real], is_real.sum(1)

    def _pad_into_batch(self, sentences: Sentences, on_the_left: bool, device: torch.device) -> Tensor:
        tokens, lengths = sentences
        width = lengths.max() + -lengths.max() % self._cfg.required_seq_len_multiple
        is_real = np.arange(width)[:: -1 if on_the_left else 1] < lengths[:, None]
        batch = np.full(is_real.shape, self._padding)
        batch[is_real] = tokens
        return torch.from_numpy(batch).to(device)


def _exchange_marked_sides(source: Sentences, target: Sentences, is_reversed: Array) -> tuple[Sentences, Sentences]:
    pairs = np.arange(len(is_reversed))
    # A sentence's key is its row, and the new targets' keys come after all the new sources'.
    keys = [
        np.repeat(pairs + len(pairs) * after, side[1])
        for side, after in ((source, is_reversed), (target, ~is_reversed))
    ]
    tokens = np.concatenate([source[0], target[0]])[np.concatenate(keys).argsort(kind="stable")]
    source_lengths, target_lengths = np.where(is_reversed, (target[1], source[1]), (source[1], target[1]))
    return (tokens[: source_lengths.sum()], source_lengths), (tokens[source_lengths.sum() :], target_lengths)
