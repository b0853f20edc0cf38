"""The options of the commands that run a model, and their checks. Light to import, for --help."""

from dataclasses import dataclass, field
from pathlib import Path

from ..data.speech.clip_lists import TableLayout
from ..errors import CCLError

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aiff", ".m4a")  # of an input that is a recording
DEFAULT_MAX_LENGTH = 512
DTYPES = ("float32", "bfloat16", "float16")
DTYPE_HELP = "precision to load the weights in (default: as they were saved on a GPU, float32 on a CPU)"
MAX_SEED = 2**32 - 1  # numpy's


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
    save_dtype: str | None = None
    add_language: list[str] | None = field(default=None, kw_only=True)
    dropout: float | None = field(default=None, kw_only=True)
    layout: TableLayout = field(default=TableLayout(), kw_only=True)

    def __post_init__(self) -> None:
        check_range("max_length", self.max_length, 1, 2**31 - 1)
        check_range("lora_rank", self.lora_rank, 1, 2**14)
        check_range("lora_alpha", self.lora_alpha, 1e-6, 10**6)
        if self.lora_rank is None and (self.lora_alpha, self.lora_dropout) != (None, None):
            raise CCLError("--lora_alpha and --lora_dropout need --lora_rank, which turns LoRA on.")
        for name in ("lora_dropout", "dropout"):
            if not 0 <= (getattr(self, name) or 0) < 1:
                raise CCLError(f"--{name} must be at least 0 and under 1, not {getattr(self, name)}.")


@dataclass
class DecodingOptions:
    beam: int = 1
    temperature: float | None = None
    max_new_tokens: int = 256
    batch_size: int = 8
    seed: int = 42
    dtype: str | None = None

    def __post_init__(self) -> None:
        check_range("beam", self.beam, 1, 1024)
        check_range("temperature", self.temperature, 1e-20, 1e20)  # a logit divided by it must fit in fp32
        check_range("max_new_tokens", self.max_new_tokens, 1, 2**24)
        check_range("batch_size", self.batch_size, 1, 2**24)
        check_range("seed", self.seed, -(2**63), 2**64 - 1)  # torch's


def check_range(name: str, value: float | None, lowest: float, highest: float) -> None:
    """Refuse a flag's value if it is given and lies outside the range."""
    if value is not None and not lowest <= value <= highest:
        raise CCLError(f"--{name} must lie between {lowest:,} and {highest:,}, not {value}.")


def choose_device(name: str) -> str:
    """Return torch's device for --device, and refuse a GPU that is not there."""
    import torch

    if name.startswith("cuda") and (torch.device(name).index or 0) >= torch.cuda.device_count():
        raise CCLError(f"torch finds no GPU {name}; pass --device cpu.")
    return name if name != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
