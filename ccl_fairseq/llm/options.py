"""The options of the commands that run a model, and their checks. Light to import, for --help."""

from dataclasses import KW_ONLY, MISSING, dataclass, field
from pathlib import Path

from ..core.settings import setting
from ..data.speech.clip_lists import TableLayout
from ..errors import CCLError

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aiff", ".m4a")  # of an input that is a recording
DEFAULT_MAX_LENGTH = 512
DTYPES = ("float32", "bfloat16", "float16")
DTYPE_HELP = "precision to load the weights in (default: as they were saved on a GPU, float32 on a CPU)"
MAX_SEED = 2**32 - 1  # numpy's


@dataclass
class FinetuneOptions:
    model: str = setting(MISSING, "a model's name on the Hugging Face hub, or its folder")
    data: Path = setting(MISSING, "Alpaca records, chats or ALMA's pairs, in JSON. For Whisper, a table of clips")
    valid: Path | None = setting(None, "validation records (default: a tenth of --data is held out)")
    language_pair: str | None = setting(None, "train in this direction only (default: both)", "SRC-TGT", short="-l")
    template: str = setting("auto", "auto is the model's own, else Alpaca's", choices=("auto", "alpaca", "chat"))
    max_length: int | None = setting(None, f"truncate an example to N tokens (default: {DEFAULT_MAX_LENGTH})", "N")
    dtype: str = setting("float32", "precision of the weights", choices=("float32", "bfloat16"))
    single_view: bool = setting(False, "plain tuning, for a baseline: no second view and no curriculum")
    lora_rank: int | None = setting(None, "tune LoRA adapters on all linear layers, and merge them at the end", "R")
    lora_alpha: float | None = setting(None, "the adapters' scale (default: twice the rank)", "A")
    lora_dropout: float | None = setting(None, "the adapters' dropout (default: 0.05)", "P")
    save_dtype: str | None = setting(None, "precision of the final model only (default: --dtype)", choices=DTYPES)
    _: KW_ONLY
    add_language: list[str] | None = setting(
        None, "teach a translator a language, starting from a related one; repeatable", "CODE[=LIKE]", action="append"
    )
    dropout: float | None = setting(None, "a translator's dropout (default: the model's own)", "P")
    layout: TableLayout = field(default_factory=TableLayout)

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
    beam: int = setting(1, "search with N beams; 1 is greedy", "N")
    temperature: float | None = setting(None, "sample at this temperature (default: no sampling)", "T")
    max_new_tokens: int = setting(256, "cut every answer at N tokens", "N")
    batch_size: int = setting(8, "inputs to answer at a time", "N")
    seed: int = setting(42, "the seed of sampling")
    dtype: str | None = setting(None, DTYPE_HELP, choices=DTYPES)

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
