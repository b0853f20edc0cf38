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
    return digest_of_blocks(paths, _BLOCK_BYTES, _MOST_BLOCKS)


def digest_of_blocks(paths: Iterable[Path], block_bytes: int, most_blocks: int) -> str:
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(f"{size}\n".encode())
        with path.open("rb") as file:
            for block in evenly_spaced(-(-size // block_bytes), most_blocks):
                file.seek(block * block_bytes)
                digest.update(file.read(block_bytes))
    return digest.hexdigest()


def evenly_spaced(count: int, most: int) -> list[int]:
    """Indices below `count`, the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
