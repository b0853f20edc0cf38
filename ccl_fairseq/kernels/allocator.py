"""The C library's allocator, in training on a CPU."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # mallopt's names for its settings


def reuse_large_blocks() -> None:
    """glibc returns each block over 32 MB to the kernel, and pays a fault for each page of the next one.

    Two views in one batch cross that size where one does not. A user's own MALLOC_ variables are left in force.
    """
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
