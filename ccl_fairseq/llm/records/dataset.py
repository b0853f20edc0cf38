"""A file of records as the Trainer's dataset."""

import hashlib
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from ...errors import CCLError
from ...evaluation.scores.hypotheses import listed
from ..trainer.batches import IGNORED
from .encoding import Encoded
from .reading import Conversation, Example, Speech, blaming

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1
AnyExample = TypeVar("AnyExample", bound=Example | Speech)


class Encodes(Protocol):
    unknown_token: int | None

    def for_training(self, example: Any, max_length: int, /) -> Encoded: ...


class EncodedDataset(Dataset[dict[str, Any]]):
    def __init__(
        self, path: Path, examples: Sequence[Example | Speech], encoder: Encodes, max_length: int, name: str
    ) -> None:
        self.records = [example.record for example in examples]
        self._encoded: list[Encoded] = []
        for example in examples:
            with blaming(path, example.record):
                self._encoded.append(encoder.for_training(example, max_length))
        name = f"{name}, from {path}"
        self._report(name, max_length, examples)
        self._report_unknown_tokens(name, encoder.unknown_token)

    def __len__(self) -> int:
        return len(self._encoded)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._encoded[index].columns

    def digest(self) -> str:
        digest = hashlib.sha256()
        for encoded in self._encoded:
            for column in encoded.columns.values():
                digest.update(column.tobytes())
        return digest.hexdigest()

    def _report(self, name: str, max_length: int, examples: Sequence[Example | Speech]) -> None:
        targets = sum(int((encoded.columns["labels"] != IGNORED).sum()) for encoded in self._encoded)
        logger.info(
            "%s: %d examples of %d records, with %d response tokens.", name, len(self), len({*self.records}), targets
        )
        if empty := [example.record for example in examples if _has_empty_text(example)]:
            logger.warning("%s: an empty text is kept as it is in record %s.", name, listed(sorted({*empty})))
        cuts = [(encoded.prompt_tokens_cut, encoded.response_tokens_cut) for encoded in self._encoded]
        if cut := [record for record, lost in zip(self.records, cuts, strict=True) if any(lost)]:
            logger.warning(
                "%s: %d of %d examples were truncated to --max_length %d (record %s), and lost %d prompt tokens "
                "and %d response tokens.",
                *(name, len(cut), len(self), max_length, listed(sorted({*cut})), *map(sum, zip(*cuts, strict=True))),
            )

    def _report_unknown_tokens(self, name: str, unknown: int | None) -> None:
        found = (any((each.columns[key] == unknown).any() for key in ("input_ids", "labels")) for each in self._encoded)
        if unknown is not None and (records := sorted({*itertools.compress(self.records, found)})):
            logger.warning(
                "%s: %d records have characters that the tokeniser lacks, which become its unknown token (record %s).",
                *(name, len(records), listed(records)),
            )


def hold_out(path: Path, examples: Sequence[AnyExample]) -> tuple[list[AnyExample], list[AnyExample]]:
    """A tenth of the records, whatever the run's seed, so that runs on one file can be compared.

    A translation pair's two directions stay on one side.
    """
    records = {example.record for example in examples}
    if len(records) < 2:
        raise CCLError(f"{path} has one record, so none can be held out for validation; give --valid.")
    shuffled = sorted(records, key=lambda record: hashlib.sha256(b"%d" % record).digest())
    held = set(shuffled[: max(1, round(_HELD_OUT_SHARE * len(records)))])
    train = [example for example in examples if example.record not in held]
    return train, [example for example in examples if example.record in held]


def padding_token(tokenizer: Any) -> int:
    return tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id


def pad_batch(examples: Sequence[dict[str, Any]], padding: int) -> dict[str, Tensor]:
    """On the right, whatever the tokeniser prefers, so that a token's position does not depend on its batch."""
    inputs, labels = ([torch.from_numpy(each[key]).long() for each in examples] for key in ("input_ids", "labels"))
    return {
        "input_ids": pad_sequence(inputs, batch_first=True, padding_value=padding),
        "attention_mask": pad_sequence([torch.ones_like(row) for row in inputs], batch_first=True),
        "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED),
    }


def _has_empty_text(example: Example | Speech) -> bool:
    if not isinstance(example, Conversation):
        return not (str(example.source).strip() and (example.response or "").strip())
    turns = (message for message in example.messages if message["role"] != "system")
    return not all(message["content"].strip() or "input" in message for message in turns)
