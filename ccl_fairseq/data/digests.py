"""Short stand-ins for content, to tell later whether it is still the same."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

_BLOCK_BYTES, _MOST_BLOCKS = 1 << 20, 512


def digest_of_texts(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(f"{text}\n".encode())
    return digest.hexdigest()


def digest_of_files(paths: Iterable[Path]) -> str:
    """Of their bytes in order, whatever their names. A file of over 512 MB gives its size and evenly spaced blocks."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(f"{size}\n".encode())
        with path.open("rb") as file:
            for block in evenly_spaced(-(-size // _BLOCK_BYTES), _MOST_BLOCKS):
                file.seek(block * _BLOCK_BYTES)
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()


def evenly_spaced(count: int, most: int) -> list[int]:
    """Indices below `count`, the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
