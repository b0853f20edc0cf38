"""The record of what a checkpoint was trained on, its comparison with other data, and the digests in it.

A record maps each aspect, such as "vocabulary", to named facts, which are digests, words or lists of numbers.
"""

import hashlib
import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import CCLError
from ..files.records import check_format

logger = logging.getLogger(__name__)

KEY, FORMAT = "ccl_trained_on", 1
ACCEPT_VARIABLE = "CCL_ACCEPT_OTHER"

Facts = dict[str, str | list[float]]
Record = dict[str, Facts]

_NEW_RUN = "resume on the run's own, or start a new run from its model with --finetune-from-model and a new --save-dir"
REMEDIES = {
    "vocabulary": "give the run's own folder, or prepare this text with --vocabulary-from that folder "
    "(for speech, with its --subword-model and --dictionary)",
    "languages": "give the run's own -s, -t and folder",
    "features": "give features of the kind that it was trained on",
    "data": _NEW_RUN,
    "validation": _NEW_RUN,
    "difficulty": f"the file is read only when a run starts, so {_NEW_RUN}",
}
OF_A_MODEL = ("vocabulary", "languages", "features")

# Features made again on other hardware differ by rounding, and those of another input by far more.
_ROUNDING = 0.02
_BLOCK_BYTES, _MOST_BLOCKS = 1 << 20, 512
_SAMPLED_INPUTS, _SAMPLED_VALUES = 64, 8


def record_in(checkpoint: Mapping[str, Any], name: object) -> Record:
    """Return a checkpoint's record of the data that it was trained on, which is empty without the plugin."""
    record = dict(checkpoint.get(KEY) or {"format": FORMAT})
    check_format(f"The record of the data in {name}", record.pop("format", None), FORMAT)
    return record


def as_entry(record: Record) -> dict[str, Any]:
    """Return the record of a run's data as an entry for the top level of a checkpoint."""
    return {KEY: {"format": FORMAT, **record}} if record else {}


def difference(trained_on: Record, given: Record, aspect: str) -> str | None:
    """Name the first fact of `aspect`, such as "vocabulary", on which two records of data differ, or return None."""
    ours = given.get(aspect, {})
    for name, theirs in trained_on.get(aspect, {}).items():
        if name in ours and not _equal_up_to_rounding(theirs, ours[name]):
            are_words = aspect in ("languages", "features")
            return f"{name} ({theirs} against {ours[name]})" if are_words else name
    return None


def check_agreement(
    name: object, trained_on: Record, given: Record, aspects: Iterable[str], remedy: str | None = None
) -> None:
    """Refuse data that differs in any of these aspects from what the checkpoint `name` was trained on."""
    for aspect in aspects:
        if found := difference(trained_on, given, aspect):
            refuse(aspect, f"{name} was trained with another {found}", remedy)


def refuse(aspect: str, fault: str, remedy: str | None = None) -> None:
    """Raise CCLError for a difference, or only warn if CCL_ACCEPT_OTHER names its aspect."""
    accepted = os.environ.get(ACCEPT_VARIABLE, "").replace(",", " ").split()
    if unknown := sorted(set(accepted) - REMEDIES.keys()):
        raise CCLError(f"{ACCEPT_VARIABLE} takes any of {', '.join(REMEDIES)}, and not {unknown[0]}.")
    if aspect not in accepted:
        setting = f"{ACCEPT_VARIABLE}={','.join([*accepted, aspect])}"
        raise CCLError(f"{fault}; {remedy or REMEDIES[aspect]}. If you mean it, set {setting} in the environment.")
    logger.warning("%s, which %s accepts.", fault, ACCEPT_VARIABLE)


def _equal_up_to_rounding(first: str | list[float], second: str | list[float]) -> bool:
    if isinstance(first, str) or isinstance(second, str) or len(first) != len(second):
        return first == second
    return math.dist(first, second) <= _ROUNDING * math.hypot(*first)


def digest_of_texts(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(f"{text}\n".encode())
    return digest.hexdigest()


def digest_of_files(paths: Iterable[Path]) -> str:
    """Hash the files' bytes in order, whatever their names. Of a file over 512 MB, only a sample is read."""
    return digest_of_blocks(paths, _BLOCK_BYTES, _MOST_BLOCKS)


def digest_of_blocks(paths: Iterable[Path], block_bytes: int, most_blocks: int) -> str:
    """Hash each file's size and at most `most_blocks` evenly spaced blocks of it."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(f"{size}\n".encode())
        with path.open("rb") as file:
            for block in evenly_spaced(-(-size // block_bytes), most_blocks):
                file.seek(block * block_bytes)
                digest.update(file.read(block_bytes))
    return digest.hexdigest()


def sample_values(items: Sequence[Any], load: Callable[[Any], Any]) -> list[float]:
    """Return a few values of a few items' arrays. Features can take hundreds of gigabytes, and differ by rounding."""
    arrays = (load(items[index]).ravel() for index in evenly_spaced(len(items), _SAMPLED_INPUTS))
    return [float(flat[index]) for flat in arrays for index in evenly_spaced(len(flat), _SAMPLED_VALUES)]


def evenly_spaced(count: int, most: int) -> list[int]:
    """Return at most `most` evenly spaced indices below `count`, with the first and the last among them."""
    taken = min(count, most)
    return [round(index * ((count - 1) / max(1, taken - 1))) for index in range(taken)]
