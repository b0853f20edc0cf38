"""Loading layers.c, and calling it on tensors."""

import ctypes
import functools
from pathlib import Path

import torch
from torch import Tensor

from ..compiler import DTYPES, load_library


@functools.cache
def library(dtype: torch.dtype) -> ctypes.CDLL | None:
    return load_library(Path(__file__).with_name("layers.c"), "the Transformer's layers", *DTYPES[dtype])


def call(name: str, dtype: torch.dtype, *arguments: Tensor | int | float | None) -> None:
    """Tensors must be contiguous. An int is passed as int64_t, and a float as a double."""

    def converted(value: Tensor | int | float | None) -> object:
        if isinstance(value, int | float):
            return ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_double(value)
        return ctypes.c_void_p(None if value is None else value.view(-1).data_ptr())

    getattr(library(dtype), name)(*map(converted, arguments))
