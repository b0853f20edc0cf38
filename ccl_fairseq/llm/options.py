"""The options of `ccl finetune` and `ccl generate`. Light to import, for --help."""

import math
from dataclasses import dataclass
from pathlib import Path

from ..errors import CCLError

DEFAULT_MAX_LENGTH = 512


@dataclass
class FinetuneOptions:
    model: str
    data: Path
    valid: Path | None = None
    language_pair: str | None = None
    template: str = "auto"
    max_length: int | None = None
    dtype: str = "float32"
    single_view: bool = False
    lora_rank: int | None = None
    lora_alpha: float | None = None
    lora_dropout: float | None = None

    def __post_init__(self) -> None:
        _check_positive(self, "max_length", "lora_rank", "lora_alpha")
        if self.lora_rank is None and (self.lora_alpha, self.lora_dropout) != (None, None):
            raise CCLError("--lora_alpha and --lora_dropout need --lora_rank, which turns LoRA on.")
        if not 0 <= (self.lora_dropout or 0) < 1:
            raise CCLError(f"--lora_dropout must be at least 0 and under 1, not {self.lora_dropout}.")


@dataclass
class DecodingOptions:
    beam: int = 1
    temperature: float | None = None
    max_new_tokens: int = 256
    batch_size: int = 8
    seed: int = 42

    def __post_init__(self) -> None:
        _check_positive(self, "beam", "temperature", "max_new_tokens", "batch_size")


def _check_positive(options: object, *names: str) -> None:
    for name in names:
        value = getattr(options, name)
        if value is not None and not 0 < value < math.inf:
            raise CCLError(f"--{name} must be above 0, not {value}.")
