"""Packing a padded batch's real tokens into the rows of one matrix, and calling layers.c on such rows."""

import ctypes
import functools
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..cpu import DTYPES, call, load_library


class Packing:
    """Maps a padded batch, `is_real` [sentences, width], to a row for each token, filled up to a `multiple`."""

    def __init__(self, is_real: Tensor, multiple: int = 1) -> None:
        self.sentences, self.width = is_real.shape
        sentence, position = is_real.nonzero(as_tuple=True)
        self.tokens = len(sentence)
        sentence, self.positions = (
            pad(each, (0, -self.tokens % multiple)).contiguous() for each in (sentence, position)
        )
        self.rows = len(sentence)
        self.starts = pad(is_real.sum(1).cumsum(0), (1, 0))
        self.places = sentence * self.width + self.positions
        # fairseq's layers put time first, and dropout deals its random bits out in that order.
        self.places_by_time = self.positions * self.sentences + sentence

    def pack(self, padded: Tensor) -> Tensor:
        """Return [sentences, width, features] as a matrix with a row for each real token, and the filler rows."""
        return padded.flatten(0, 1).index_select(0, self.places)

    def unpack(self, rows: Tensor) -> Tensor:
        """Return the rows as [sentences, width, features], with zeros at the padding."""
        padded = rows.new_zeros(self.sentences * self.width, rows.shape[1])
        padded.index_copy_(0, self.places[: self.tokens], rows[: self.tokens])
        return padded.view(self.sentences, self.width, -1)


@functools.cache
def library(dtype: torch.dtype) -> ctypes.CDLL | None:
    """Return layers.c compiled for this dtype, or None without a compiler."""
    return load_library(Path(__file__).with_name("layers.c"), "the Transformer's layers", *DTYPES[dtype])


def call_c(name: str, dtype: torch.dtype, *arguments: Tensor | int | float | None) -> None:
    call(getattr(library(dtype), name), *arguments)
