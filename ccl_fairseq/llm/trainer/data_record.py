"""What a run trains on, kept in its checkpoints so that it cannot resume on anything else.

The curriculum knows an example by its place in the training set, so the order counts too.

MERGED: A checkpoint of adapters leaves out the model beneath them. A sample of that tells it from another.
"""

import itertools
import logging
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import CCLError
from ..provenance import has_vocabulary, vocabulary_digest
from ..records.prompts import as_ids
from .batches import IGNORED, Batch
from .scoring import Scorer

logger = logging.getLogger(__name__)

FORMAT = 1
# An example has a checksum for each: the first two after the collator, and the last before it.
_PARTS = ("input_ids", "labels", "tokens")
# Before a refusal, examples are read 64 x 64 times more. That shows an augmentation of even one in 200 readings.
_READINGS = _READ_TOGETHER = 64


class DataRecord:
    """`saved` is what `state_dict` gave. Show it every batch of the training set, in order, with `add`."""

    def __init__(self, config: Any, tokenizer: Any, saved: dict[str, Any] | None) -> None:
        if saved is not None and saved["format"] != FORMAT:
            raise CCLError(
                f"The checkpoint's record of its data has format {saved['format']!r} and this release reads "
                f"{FORMAT}; upgrade ccl-fairseq."
            )
        self._tokenizer, self._saved = tokenizer, saved
        self._vocabulary = None if tokenizer is None else vocabulary_digest(tokenizer)
        self._padding: list[int] = saved["padding"] if saved else _padding_ids(config, tokenizer)
        self._checksums: list[Tensor] = []

    def add(self, examples: Sequence[Any], batch: Batch) -> None:
        self._checksums.append(self._checksums_of(examples, batch))

    def state_dict(self) -> dict[str, Any]:
        checksums = torch.cat(self._checksums)
        return {"format": FORMAT, "vocabulary": self._vocabulary, "padding": self._padding, "checksums": checksums}

    def check_against_saved(self, scorer: Scorer, dataset: Any) -> None:
        checksums = torch.cat(self._checksums)
        if self._saved is None or len(checksums) != len(self._saved["checksums"]):
            return  # the curriculum refuses another size
        vocabulary = self._saved["vocabulary"]
        if vocabulary and self._tokenizer is not None and not has_vocabulary(self._tokenizer, vocabulary):
            raise CCLError(
                "The checkpoint was trained with another tokeniser; resume with the run's own, "
                "or start a new run from its model."
            )
        differs = checksums != self._saved["checksums"]
        if not differs[:, :2].any():
            return
        for part, name in enumerate(_PARTS):
            changed = differs[:, part].nonzero()[:, 0].tolist()
            if changed and not self._is_random(scorer, dataset, changed, part, checksums):
                raise CCLError(
                    f"The checkpoint was trained on another training set, or on this one in another order: "
                    f"{len(changed):,} of {len(checksums):,} examples have other {name}, the first at index "
                    f"{changed[0]}. Resume with the run's own data, or start a new run from its model."
                )
        logger.warning(
            "The training set changes from one reading to the next, so only its steady parts were compared with "
            "the checkpoint's."
        )

    def _is_random(self, scorer: Scorer, dataset: Any, changed: list[int], part: int, checksums: Tensor) -> bool:
        indices = list(itertools.islice(itertools.cycle(changed), _READ_TOGETHER))
        readings = (self._checksums_of(*scorer.read(dataset, indices, seed)) for seed in range(_READINGS))
        return any(not torch.equal(reading[:, part], checksums[indices, part]) for reading in readings)

    def _checksums_of(self, examples: Sequence[Any], batch: Batch) -> Tensor:
        """[examples, parts]. Speech is left out, since its features differ in their last bits between machines."""
        labels = batch["labels"].cpu().numpy()
        inputs = batch.get("input_ids", batch["labels"][:, :0]).cpu()
        mask = batch.get("attention_mask")
        if mask is not None and mask.shape == inputs.shape:
            inputs = inputs.where(mask.cpu().bool(), IGNORED)
        rows = zip(inputs.numpy(), labels, map(_own_tokens, examples), strict=True)
        return torch.from_numpy(np.array([list(map(self._checksum, row)) for row in rows], np.uint32).view(np.int32))

    def _checksum(self, tokens: Any) -> int:
        for padding in (IGNORED, *self._padding):
            tokens = tokens[tokens != padding]
        return zlib.crc32(tokens.astype("<i8").tobytes())


def _own_tokens(example: Any) -> Any:
    """They tell examples apart even under a collator that draws both the inputs and the labels at random."""
    tokens = example.get("input_ids") if isinstance(example, Mapping) else None
    if isinstance(tokens, Tensor):
        tokens = tokens.cpu()
    try:
        return np.asarray(() if tokens is None else tokens, np.int64).ravel()
    except (TypeError, ValueError):  # they have a form that only their collator knows
        return np.empty(0, np.int64)


def _padding_ids(config: Any, tokenizer: Any) -> list[int]:
    """What a collator may pad with, mask or no mask."""
    holders = (config.get_text_config(), tokenizer)
    pad, eos = (
        [index for holder in holders for index in as_ids(getattr(holder, name, None))]
        for name in ("pad_token_id", "eos_token_id")
    )
    return sorted({*(pad or [0]), *eos})


_MATRICES, _VALUES = 16, 64
_ROW = 8  # past the embedding of padding, which is 0 in many models
_PLAIN_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def sample_frozen_weights(model: Any) -> dict[str, Tensor]:
    """Sharded and quantised matrices are left out."""
    frozen = [
        (name, weight)
        for name, weight in model.named_parameters()
        if type(weight) is nn.Parameter and not (weight.requires_grad or weight.is_meta)
        if weight.dtype in _PLAIN_DTYPES and weight.dim() == 2 and len(weight) > _ROW
    ]
    spread = frozen[:: max(1, len(frozen) // _MATRICES)]
    return {name: weight[_ROW, :_VALUES].to("cpu", torch.float32, copy=True) for name, weight in spread}


def check_frozen_weights(sample: dict[str, Tensor], saved: dict[str, Tensor]) -> None:
    """The same model in another precision passes."""
    for name in sorted(sample.keys() & saved.keys()):
        if sample[name].shape != saved[name].shape or not sample[name].allclose(saved[name], rtol=1e-2, atol=1e-6):
            raise CCLError(
                f"The checkpoint was trained on another base model, whose {name} differs; "
                "resume with the run's own, or start a new run."
            )
