"""Fitting the work to this machine's processor: its features, C compiled for it, its allocator and its sorting.

Choices follow the processor's description. One made by timing would not repeat when a run resumes.
"""

import ctypes
import functools
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.measures import Sorter
from ..files.atomic import atomic_file

logger = logging.getLogger(__name__)

# Fast math, which some compilers default to, would undo exp's rounding and lose the NaNs that fp16 training looks for.
_FLAGS = ["-O3", "-march=native", "-fno-fast-math", "-fno-trapping-math", "-fopenmp", "-shared", "-fPIC"]
_X86_FLAGS = ["-mprefer-vector-width=512"]
_HEADERS = [Path(__file__).with_name(name) for name in ("exp.h", "real.h")]
# The defines under which real.h reads each type.
DTYPES = {torch.float32: (), torch.bfloat16: ("BF16",)}
_C_NUMBERS: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_double}
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # mallopt's names for its settings
_CPUINFO = Path("/proc/cpuinfo")
_IDENTITY = ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU implementer", "CPU part")


@functools.cache
def description() -> dict[str, str]:
    """Return the processor's model and features, as Linux lists them for the first core."""
    first = _CPUINFO.read_text().partition("\n\n")[0] if _CPUINFO.exists() else ""
    pairs = (line.partition(":") for line in first.splitlines())
    return {"machine": platform.machine()} | {
        key.strip(): value.strip() for key, _, value in pairs if key.strip() in _IDENTITY
    }


def multiplies_bf16() -> bool:
    """Return whether the processor has AMX or AVX-512 bf16. Without, bf16 products are far slower than fp32 ones."""
    return "_bf16" in description().get("flags", "")


def reuse_large_blocks() -> None:
    """Make glibc keep large freed blocks for reuse.

    It would return each one over 32 MB, and pay a fault for each page of the next. MALLOC_ variables override this.
    """
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)


def load_library(source: Path, purpose: str, *defines: str) -> ctypes.CDLL | None:
    """Compile a C file for this processor, or take it from the cache, and load it. Warn and return None on failure."""
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *_X86_FLAGS * (platform.machine() == "x86_64")]
    command += [f"-D{name}" for name in defines]
    # A cluster's machines share a home folder, so the name holds the processor too.
    key = repr((command, [path.read_text() for path in (source, *_HEADERS)], description(), platform.libc_ver()))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ccl-fairseq"
    kept = cache / f"{source.stem}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    with suppress(OSError):
        return ctypes.CDLL(str(kept))
    try:
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, kept.name)
            arguments = ["-I", Path(__file__).parent, source, "-o", built, "-lm"]
            subprocess.run([*command, *map(str, arguments)], check=True, capture_output=True, text=True)
            _copy_to_cache(built, kept)
            return ctypes.CDLL(str(built))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).strip().splitlines()[0]
        logger.warning("The C code for %s could not be built (%s), so slower PyTorch code runs.", purpose, cause)
        return None


def call(function: Any, *arguments: Tensor | int | float | None) -> None:
    """Call a C function with the number of threads, and then these as pointers, int64_t and double."""
    function(*[_C_NUMBERS.get(type(each), _address)(each) for each in (torch.get_num_threads(), *arguments)])


def _address(tensor: Any) -> ctypes.c_void_p:
    if tensor is not None and not tensor.is_contiguous():
        raise ValueError("The C code takes only contiguous tensors.")
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())


def _copy_to_cache(built: Path, kept: Path) -> None:
    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(kept) as draft:
            draft.write_bytes(built.read_bytes())
    except (OSError, ValueError) as error:
        logger.info("%s cannot be written (%s), so each process compiles anew.", kept.parent, error)


class FastSorter(Sorter):
    """Sorts on a CPU with numpy, which is many times faster than torch there and makes no indices."""

    def ascending(self, values: Tensor) -> Tensor:
        return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else super().ascending(values)

    def order(self, values: Tensor) -> Tensor:
        return torch.from_numpy(values.numpy().argsort()) if values.is_cpu else super().order(values)
