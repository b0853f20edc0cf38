"""The settings of `ccl benchmark`."""

from dataclasses import dataclass
from pathlib import Path

from ...core.settings import flag
from ...errors import CCLError


@dataclass
class BenchmarkOptions:
    tasks: list[str] | None = None
    data: Path | None = None
    limit: int | None = None
    max_new_tokens: int | None = None
    no_chat_template: bool = False
    run_code: bool = False
    batch_size: int = 4
    dtype: str | None = None

    def __post_init__(self) -> None:
        for name in ("limit", "max_new_tokens", "batch_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise CCLError(f"{flag(name)} must be at least 1.")
