"""Building our C for this very processor, once for each machine."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import torch

from ..files import atomic_file
from .processor import description

logger = logging.getLogger(__name__)

# Fast math, which some compilers default to, would undo exp's rounding and lose the NaNs that fp16 training looks for.
_FLAGS = ["-O3", "-march=native", "-fno-fast-math", "-fno-trapping-math", "-fopenmp", "-shared", "-fPIC"]
_X86_FLAGS = ["-mprefer-vector-width=512"]
_HEADERS = [Path(__file__).with_name(name) for name in ("exp.h", "real.h")]
# The defines under which real.h reads each type.
DTYPES = {torch.float32: (), torch.bfloat16: ("BF16",)}


def load_library(source: Path, purpose: str, *defines: str) -> ctypes.CDLL | None:
    """None, with a warning, if it cannot be built."""
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *_X86_FLAGS * (platform.machine() == "x86_64")]
    command += [f"-D{name}" for name in defines]
    # A cluster's machines share a home folder, so the name holds the processor too.
    key = repr((command, [path.read_text() for path in (source, *_HEADERS)], description(), platform.libc_ver()))
    kept = _cache_folder() / f"{source.stem}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    with suppress(OSError):
        return ctypes.CDLL(str(kept))
    try:
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, kept.name)
            arguments = ["-I", Path(__file__).parent, source, "-o", built, "-lm"]
            subprocess.run([*command, *map(str, arguments)], check=True, capture_output=True, text=True)
            _keep(built, kept)
            return ctypes.CDLL(str(built))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).strip().splitlines()[0]
        logger.warning("The C code for %s could not be built (%s), so slower PyTorch code runs.", purpose, cause)
        return None


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ccl-fairseq"


def _keep(built: Path, kept: Path) -> None:
    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(kept) as draft:
            draft.write_bytes(built.read_bytes())
    except (OSError, ValueError) as error:
        logger.info("%s cannot be written (%s), so each process compiles anew.", kept.parent, error)
