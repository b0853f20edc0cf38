"""Batches that know their examples' ids, from any dataset and collator; and where their prompts and targets are."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import Dataset

from ...errors import CCLError

IGNORED = -100
IDS = "ccl_ids"
# An optional column as long as input_ids: true on the user's own text, and false on its template.
TEXT_MASK = "ccl_text_mask"

Batch = dict[str, Any]


class Numbered(NamedTuple):
    id: int
    example: Any


class NumberedDataset(Dataset[Numbered]):
    """The id travels beside the example, where neither the Trainer's choice of columns nor a collator can lose it."""

    def __init__(self, examples: Any) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Numbered:
        return Numbered(int(index), self._examples[index])


class NumberingCollator:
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
            raise CCLError("The collator packs examples into one row, and each needs its own weight; pad them instead.")
        if isinstance(examples[0], Mapping) and TEXT_MASK in examples[0]:
            batch[TEXT_MASK] = _padded_like_input([example[TEXT_MASK] for example in examples], batch)
        return batch


def next_labels(batch: Batch, causal: bool) -> Tensor:
    """[examples, positions]: the target of the model's output there. A causal model predicts the next label."""
    return pad(batch["labels"][:, 1:], (0, 1), value=IGNORED) if causal else batch["labels"]


def target_mask(batch: Batch, causal: bool) -> Tensor:
    """Where the model's output is in the loss."""
    return next_labels(batch, causal) != IGNORED


def prompt_mask(batch: Batch, causal: bool) -> Tensor:
    """Like input_ids: the tokens that the targets are conditioned on, and that are no targets themselves."""
    present = _present(batch)
    if not causal:
        return present
    targets_to_come = target_mask(batch, causal).flip(1).cumsum(1).flip(1)
    return present & (batch["labels"] == IGNORED) & (targets_to_come > 0)


def _present(batch: Batch) -> Tensor:
    mask = batch.get("attention_mask")
    if mask is not None and mask.dim() != 2:
        raise CCLError(
            "CCL finds the padding in an attention_mask [examples, positions], and this one has another shape."
        )
    return torch.ones_like(batch["input_ids"], dtype=torch.bool) if mask is None else mask.bool()


def _without_text_mask(example: Any) -> Any:
    if isinstance(example, Mapping) and TEXT_MASK in example:
        return {key: value for key, value in example.items() if key != TEXT_MASK}
    return example


def _padded_like_input(masks: list[Any], batch: Batch) -> Tensor:
    """On whichever side the collator padded."""
    present = _present(batch)
    padded = torch.zeros_like(present)
    for row, places, mask in zip(padded, present, masks, strict=True):
        if len(mask) not in (len(row), places.sum()):
            raise CCLError(
                f"An example has {places.sum()} input_ids and {len(mask)} in {TEXT_MASK}; give one for each."
            )
        row[slice(None) if len(mask) == len(row) else places] = torch.as_tensor(mask, dtype=torch.bool)
    return padded
