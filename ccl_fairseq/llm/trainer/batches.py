"""Batches that carry their examples' ids, from any dataset and collator, and masks of their prompts and targets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from ...errors import CCLError
from ..records.tokenizing import IGNORED, TEXT_MASK

IDS = "ccl_ids"
# What a collator that packs says of its one row.
_PACKING_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx")

Batch = dict[str, Any]


class Numbered(NamedTuple):
    id: int
    example: Any


class NumberedDataset(Dataset[Numbered]):
    """Gives each example with its id beside it, where no choice of columns and no collator can lose it."""

    def __init__(self, examples: Any) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Numbered:
        return Numbered(int(index), self._examples[index])


class NumberingCollator:
    """Wraps a collator, and adds the ids and the text mask to its batches."""

    def __init__(self, collate: Callable[[list[Any]], Any]) -> None:
        self._collate = collate

    def __call__(self, items: list[Any]) -> Any:
        if not isinstance(items[0], Numbered):
            return self._collate([_without_text_mask(example) for example in items])
        ids, examples = zip(*items, strict=True)
        batch = {**self._collate([_without_text_mask(example) for example in examples]), IDS: torch.tensor(ids)}
        if not isinstance(batch.get("labels"), Tensor) or batch["labels"].dim() != 2:
            raise CCLError("CCL needs a target for each position; make the collator give labels [examples, positions].")
        if len(batch["labels"]) != len(ids) or "cu_seq_lens_q" in batch:
            batch = _unpacked(batch, examples)
        if isinstance(examples[0], Mapping) and TEXT_MASK in examples[0]:
            batch[TEXT_MASK] = _padded_like_input([example[TEXT_MASK] for example in examples], batch)
        return batch


def next_labels(batch: Batch, causal: bool) -> Tensor:
    """Return the target of the model's output at each position. A causal model predicts the next label."""
    return pad(batch["labels"][:, 1:], (0, 1), value=IGNORED) if causal else batch["labels"]


def target_mask(batch: Batch, causal: bool) -> Tensor:
    """Mark the positions whose output is in the loss."""
    return next_labels(batch, causal) != IGNORED


def prompt_mask(batch: Batch, causal: bool) -> Tensor:
    """Mark the input tokens that the targets are conditioned on, and that are no targets themselves."""
    present = _non_padding_mask(batch)
    if not causal:
        return present
    targets_to_come = target_mask(batch, causal).flip(1).cumsum(1).flip(1)
    return present & (batch["labels"] == IGNORED) & (targets_to_come > 0)


def _non_padding_mask(batch: Batch) -> Tensor:
    mask = batch.get("attention_mask")
    if mask is not None and mask.dim() != 2:
        raise CCLError(
            "CCL finds the padding in an attention_mask [examples, positions], and this one has another shape."
        )
    return torch.ones_like(batch["input_ids"], dtype=torch.bool) if mask is None else mask.bool()


def _unpacked(batch: Batch, examples: Sequence[Any]) -> Batch:
    """Split a packed row into a padded row for each example, which then has its own weight, view and score."""
    own = [torch.as_tensor(each.get("input_ids", []) if isinstance(each, Mapping) else []).long() for each in examples]
    lengths, joined, row = [len(each) for each in own], torch.cat(own), batch.get("input_ids")
    shape, end = batch["labels"].shape, len(joined)
    is_joined = (
        isinstance(row, Tensor)
        and row.shape == _non_padding_mask(batch).shape == shape
        and row[:, :end].tolist() == [joined.tolist()]
    )
    # A row of the dataset may itself be packed, and its parts must not come to see each other.
    positions = batch.get("position_ids", torch.arange(end)[None])[0, :end]
    restarts = ((part.diff() != 1).any() for part in (positions.split(lengths) if is_joined else ()))
    if not is_joined or (batch["labels"][0, end:] != IGNORED).any() or any(restarts):
        raise CCLError(
            "The collator packs examples in a way that cannot be undone, and each needs its own weight; "
            "pad them, or join them whole and in order as DataCollatorWithFlattening does."
        )
    kept = {key: value for key, value in batch.items() if key not in _PACKING_KEYS}
    for key, value in {**kept, "attention_mask": torch.ones(shape, dtype=torch.long)}.items():
        if isinstance(value, Tensor) and value.shape[:2] == shape:
            rows = list(value[0, :end].split(lengths))
            kept[key] = pad_sequence(rows, batch_first=True, padding_value=IGNORED if key == "labels" else 0)
    return kept


def _without_text_mask(example: Any) -> Any:
    if isinstance(example, Mapping) and TEXT_MASK in example:
        return {key: value for key, value in example.items() if key != TEXT_MASK}
    return example


def _padded_like_input(masks: list[Any], batch: Batch) -> Tensor:
    """Pad the text masks on whichever side the collator padded input_ids."""
    present = _non_padding_mask(batch)
    padded = torch.zeros_like(present)
    for row, places, mask in zip(padded, present, masks, strict=True):
        if len(mask) not in (len(row), places.sum()):
            raise CCLError(
                f"An example has {places.sum()} input_ids and {len(mask)} in {TEXT_MASK}; give one for each."
            )
        row[slice(None) if len(mask) == len(row) else places] = torch.as_tensor(mask, dtype=torch.bool)
    return padded
