"""A checkpoint's record of its training set and base model, so that it cannot resume on others.

The curriculum knows an example by its index in the training set, so the order counts too.
"""

import itertools
import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import CCLError
from ..records.prompts import as_ids
from ..records.tokenizing import IGNORED
from .batches import Batch

logger = logging.getLogger(__name__)

FORMAT = 1
NEW_RUN = "resume with the run's own, or start a new run from its model"
# An example has a checksum for each: the first two after the collator, and the last before it.
_PARTS = ("input_ids", "labels", "tokens")
# Before a refusal, 64 changed examples are read 64 times, which shows an augmentation that acts once in 200 readings.
_READINGS = 64
_ROW = 8  # of a weight matrix: past the embedding of padding, which is 0 in many models

_Reader = Callable[[list[int], int], tuple[list[Any], Batch]]


def padding_ids(config: Any, tokenizer: Any) -> list[int]:
    """Return the ids that a collator may pad with, whether or not it gives a mask."""
    holders = (config.get_text_config(), tokenizer)
    pad, eos = (
        [index for holder in holders for index in as_ids(getattr(holder, name, None))]
        for name in ("pad_token_id", "eos_token_id")
    )
    return sorted({*(pad or [0]), *eos})


def checksums_of(examples: Sequence[Any], batch: Batch, padding: list[int]) -> Tensor:
    """Return [examples, parts] checksums of unpadded tokens. Audio has none: its last bits vary between machines."""

    def checksum(tokens: Any) -> int:
        for index in (IGNORED, *padding):
            tokens = tokens[tokens != index]
        return zlib.crc32(tokens.astype("<i8").tobytes())

    inputs, mask = batch.get("input_ids", batch["labels"][:, :0]).cpu(), batch.get("attention_mask")
    if mask is not None and mask.shape == inputs.shape:
        inputs = inputs.where(mask.cpu().bool(), IGNORED)
    rows = zip(inputs.numpy(), batch["labels"].cpu().numpy(), map(_uncollated_tokens, examples), strict=True)
    return torch.from_numpy(np.array([list(map(checksum, row)) for row in rows], np.uint32).view(np.int32))


def check_same_examples(checksums: Tensor, record: dict[str, Any], read: _Reader) -> None:
    """Refuse checksums other than the saved record's, except in a part that varies between readings.

    `read` returns the examples at some indices and their batch, under a seed.
    """
    saved = record["checksums"]
    if len(checksums) != len(saved) or torch.equal(checksums[:, :2], saved[:, :2]):
        return  # the curriculum refuses another size
    for part, name in enumerate(_PARTS):
        changed = (checksums != saved)[:, part].nonzero()[:, 0].tolist()
        sample = list(itertools.islice(itertools.cycle(changed), _READINGS))
        readings = (checksums_of(*read(sample, seed), record["padding"]) for seed in range(_READINGS))
        if changed and all(each[:, part].equal(checksums[sample, part]) for each in readings):
            raise CCLError(
                f"The checkpoint was trained on another training set, or on this one in another order: {len(changed):,}"
                f" of {len(checksums):,} examples have other {name}, the first at index {changed[0]}; {NEW_RUN}."
            )
    logger.warning("The training set changes from one reading to the next, so only its steady parts were compared.")


def sample_frozen_weights(model: Any) -> dict[str, Tensor]:
    """Return 64 values from each of about 16 frozen matrices, which identify the base model under adapters."""
    frozen = [
        (name, weight)
        for name, weight in model.named_parameters()
        if type(weight) is nn.Parameter and not (weight.requires_grad or weight.is_meta)  # neither sharded
        if weight.dtype in (torch.float32, torch.bfloat16, torch.float16)  # nor quantised
        if weight.dim() == 2 and len(weight) > _ROW
    ]
    spread = frozen[:: max(1, len(frozen) // 16)]
    return {name: weight[_ROW, :64].to("cpu", torch.float32, copy=True) for name, weight in spread}


def check_frozen_weights(sample: dict[str, Tensor], saved: dict[str, Tensor]) -> None:
    """Refuse another base model than the saved sample's. The same model in another precision passes."""
    for name in sorted(sample.keys() & saved.keys()):
        if sample[name].shape != saved[name].shape or not sample[name].allclose(saved[name], rtol=1e-2, atol=1e-6):
            raise CCLError(f"The checkpoint was trained on another base model, whose {name} differs; {NEW_RUN}.")


def _uncollated_tokens(example: Any) -> Any:
    """Return the example's own input_ids, which identify it even under a collator that draws at random."""
    tokens = example.get("input_ids", ()) if isinstance(example, Mapping) else ()
    try:
        return np.asarray(tokens.cpu() if isinstance(tokens, Tensor) else tokens, np.int64).ravel()
    except (TypeError, ValueError):  # they have a form that only their collator knows
        return np.empty(0, np.int64)
