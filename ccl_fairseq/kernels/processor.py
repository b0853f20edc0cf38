"""What this machine's processor can do. A choice made by timing would not repeat when a run resumes."""

import functools
import platform
from pathlib import Path

_CPUINFO = Path("/proc/cpuinfo")
_LASTING = ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU implementer", "CPU part")


@functools.cache
def description() -> dict[str, str]:
    """What Linux says of the first core."""
    first = _CPUINFO.read_text().partition("\n\n")[0] if _CPUINFO.exists() else ""
    pairs = (line.partition(":") for line in first.splitlines())
    return {"machine": platform.machine()} | {
        key.strip(): value.strip() for key, _, value in pairs if key.strip() in _LASTING
    }


def multiplies_bf16() -> bool:
    """With AMX or AVX-512 bf16. Elsewhere torch's bf16 products are many times slower than its fp32 ones."""
    return "_bf16" in description().get("flags", "")
