"""The stages that change a batch of text: recombining and reversing pairs, dropping glosses, sampling subwords."""

import functools
import logging
from typing import Any

import numpy as np
import torch
from fairseq.data import LanguagePairDataset
from torch import Tensor

from ..compat.guards import task_folder
from ..core.batch_plan import ALIGNED_PARTS, BatchPlan
from ..criterions.net_inputs import ordinary_types
from ..data.alignment import Array, Sentences, joined, joined_ranges, select
from ..data.augment.phrases import Spelling
from ..data.augment.recombining import Rates, Recombiner
from ..data.augment.subword_dropout import WORD_START, SubwordDropout, read_subword_dropout
from ..data.prepared_folder import read_manifest
from ..limits import MAX_SUBWORDS_TO_ALIGN

logger = logging.getLogger(__name__)


class TextStages:
    """Changes each batch as it is trained on, so that no loader needs to know the update, the epoch or the rank."""

    def __init__(self, task: Any) -> None:
        self._task, self._cfg, self._padding = task, task.cfg, task.source_dictionary.pad()
        self._folder = task_folder(task.cfg)
        self._manifest = read_manifest(self._folder) or {}
        self.has_glosses = bool(self._manifest.get("word_table"))

    def obstacle_to(self, part: str) -> str | None:
        """Return why this data cannot have a part of the stages, or None if it can."""
        pairs = self._task._ccl_training_set
        if part == "subword_dropout":
            is_missing = any(sampler is None for sampler in self._subword_samplers)
            return f"{self._folder} holds no BPE model, as ccl prepare text writes one" if is_missing else None
        if part == "reversed" and self._task.source_dictionary != self._task.target_dictionary:
            return "the two languages have different dictionaries"
        if part == "unglossed":
            return None if self.has_glosses else f"{self._folder} was prepared without --word-table"
        if part in ALIGNED_PARTS and not isinstance(pairs, LanguagePairDataset):
            return "the training set is not a plain LanguagePairDataset"
        if part in ALIGNED_PARTS and self._cfg.load_alignments:
            return "the batches carry alignments of their own"
        tags, prefix = self._manifest.get("tags"), self._manifest.get("source_prefix")
        if ((tags or self.has_glosses) and part == "reversed") or (prefix and part != "drop_implausible"):
            return "the sources start with a tag or a prefix, or have glosses"
        if part == "reversed":
            return None
        if not hasattr(pairs, "tgt_sizes"):
            return "the training set is not one of sentence pairs"
        if (pairs.src_sizes - 1).sum() + (pairs.tgt_sizes - 1).sum() > MAX_SUBWORDS_TO_ALIGN:
            return f"the corpus has over {MAX_SUBWORDS_TO_ALIGN:,} subwords, which is too many to align"
        return None

    def apply_plan(self, sample: dict[str, Any], plan: BatchPlan) -> dict[str, Any]:
        """Return the batch with its text changed as the plan says."""
        random = np.random.default_rng(int(torch.randint(2**62, ())))  # fairseq seeds torch at each update
        device = sample["target"].device
        source, target = self._strip_padding(sample["net_input"]["src_tokens"]), self._strip_padding(sample["target"])
        limits = (self._cfg.max_source_positions, self._cfg.max_target_positions)
        if any(rates := Rates(plan.chunked, plan.swapped, plan.stand_ins)):
            source, target = self._recombine(sample["id"].cpu().numpy(), [source, target], rates, random, limits)
        if plan.unglossed:
            is_bare = random.random(len(source[1])) < plan.unglossed
            source = self._drop_glosses(source, is_bare, plan.unglossed / 2, random)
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

    def unglossed_sides(self) -> list[Sentences]:
        """Return the training set's sources and targets, without glosses and end symbols."""
        source, target = self._training_sides()
        return [self._drop_glosses(source, np.ones(len(source[1]), bool), 0, np.random.default_rng(0)), target]

    def _training_sides(self) -> list[Sentences]:
        pairs = self._task._ccl_training_set
        items = (pairs[index] for index in range(len(pairs)))
        rows = [[item[side].numpy()[:-1].astype(np.int32) for side in ("source", "target")] for item in items]
        return [joined(side) for side in zip(*rows, strict=True)]

    def _drop_glosses(self, source: Sentences, is_bare: Array, rate: float, random: np.random.Generator) -> Sentences:
        """Return the sources with no gloss in the rows `is_bare`, and with others dropped at `rate`."""
        (tokens, lengths), in_gloss = source, self._spelling.in_gloss(source)
        row, word = np.arange(len(lengths)).repeat(lengths), (~in_gloss).cumsum()
        is_dropped = in_gloss & (is_bare[row] | (random.random(len(tokens) + 1) < rate)[word])
        is_dropped &= tokens != self._task.source_dictionary.eos()
        return tokens[~is_dropped], np.bincount(row[~is_dropped], minlength=len(lengths))

    def _recombine(
        self, ids: Array, sides: list[Sentences], rates: Rates, random: np.random.Generator, limits: tuple[int, int]
    ) -> list[Sentences]:
        """Return the batch with synthetic pairs in place of its own. A pair that would outgrow the limits stays."""
        chosen, end = np.arange(len(ids)), self._task.source_dictionary.eos()
        for tag, members, recombiner in self._recombiners:
            if not len(rows := np.flatnonzero(members[ids] >= 0)):
                continue
            made = recombiner.make(members[ids[rows]], rates, random)
            made = [_framed(side, start, end) for side, start in zip(made, (tag, tag[:0]), strict=True)]
            fits = (made[0][1] <= limits[0]) & (made[1][1] <= limits[1])
            chosen[rows[fits]] = len(sides[0][1]) + np.flatnonzero(fits)
            sides = list(map(_one_after_other, sides, made))
        return [select(side, chosen) for side in sides]

    @functools.cached_property
    def _recombiners(self) -> list[tuple[Array, Array, Recombiner]]:
        """Align the pairs of each target language. Every rank, and a run that resumes, finds the same phrases.

        Each entry has the subwords of the language's tag, and each training pair's number among its pairs, or -1.
        """
        (tokens, lengths), target = self._training_sides()
        dictionaries, tags = (self._task.source_dictionary, self._task.target_dictionary), self._manifest.get("tags")
        # A wrong pair's phrases are rare ones, and so would be drawn the most.
        is_usable = (lengths > 2 * bool(tags)) & (target[1] > 0) & (self._task.sieve.kept if self._task.sieve else True)
        starts, found = lengths.cumsum() - lengths, []
        spelled_tags = [[dictionaries[0].index(each) for each in (WORD_START, tag)] for tag in tags or ()]
        for tag in np.array(spelled_tags or [[]], int):
            is_member = is_usable & (tokens.take(starts + 1, mode="clip") == tag[1] if tags else True)
            if not len(rows := np.flatnonzero(is_member)):
                continue
            source = tokens[joined_ranges(starts[rows] + len(tag), lengths[rows] - len(tag))], lengths[rows] - len(tag)
            recombiner = Recombiner([source, select(target, rows)], [each.symbols for each in dictionaries])
            logger.info("%d different phrase pairs were found in %d pairs.", recombiner.different, len(rows))
            found.append((tag, np.where(is_member, is_member.cumsum() - 1, -1), recombiner))
        return found

    @functools.cached_property
    def _spelling(self) -> Spelling:
        return Spelling(self._task.source_dictionary.symbols)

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


def _framed(sentences: Sentences, start: Array, end: int) -> Sentences:
    """Return the sentences with the tokens `start` before each, and `end` after it."""
    tokens, lengths = sentences
    sizes = lengths + len(start) + 1
    framed, firsts = np.full(sizes.sum(), end), sizes.cumsum() - sizes
    framed[firsts[:, None] + np.arange(len(start))] = start
    framed[joined_ranges(firsts + len(start), lengths)] = tokens
    return framed, sizes


def _exchange_marked_sides(source: Sentences, target: Sentences, is_reversed: Array) -> tuple[Sentences, Sentences]:
    both, pairs = _one_after_other(source, target), np.arange(len(is_reversed))
    return select(both, pairs + len(pairs) * is_reversed), select(both, pairs + len(pairs) * ~is_reversed)


def _one_after_other(first: Sentences, second: Sentences) -> Sentences:
    return np.append(first[0], second[0]), np.append(first[1], second[1])
