"""Every number that `ccl train` chooses for a pretrained model.

Runs of t5-small (docs/results.md) set alpha, and T5's method and rate. The rest are usual values.
"""

from typing import NamedTuple

from ...core.settings import flag
from ...errors import CCLError
from ...llm.trainer.settings import TRANSLATOR_ALPHA
from .choices import LENGTHS, OF_TUNING, Overrides, TuningChoices
from .hardware import Hardware


class Row(NamedTuple):
    method: str
    lr: float
    lr_with_lora: float
    batch_size: int
    epochs: int  # under --minutes, the most


# fmt: off
ROWS = {
    #               method      lr    with LoRA  batch  epochs
    "T5":      Row("baseline",  3e-4,  1e-3,      16,    10),
    "Whisper": Row("rdrop",     1e-5,  5e-4,       8,    10),
    "others":  Row("rdrop",     5e-5,  5e-4,      16,    10),
}
# fmt: on
EVERY_ROW: Overrides = {"alpha": TRANSLATOR_ALPHA, "label_smoothing": 0.0, "weight_decay": 0.0, "warmup": 0.1}
EVERY_ROW |= {"validations": 5, "beam": 5}
MAX_LENGTH = 256


def choose_tuning(family: str, positions: int | None, hardware: Hardware, overrides: Overrides) -> TuningChoices:
    """`positions` are the most subwords that the model can take."""
    if others := overrides.keys() - OF_TUNING:
        remedy = "give --batch-size, in sentences" if "batch_tokens" in others else "drop that choice"
        name = "batch_tokens" if "batch_tokens" in others else min(others)
        raise CCLError(f"{flag(name)} is not a choice for a pretrained model; {remedy}.")
    values = ROWS.get(family, ROWS["others"])._asdict() | EVERY_ROW
    with_lora = values.pop("lr_with_lora")
    values |= {"lr": with_lora} if "lora_rank" in overrides else {}
    values |= {"method": "rdrop"} if "alpha" in overrides else {}  # one view would ignore it
    values |= dict.fromkeys(LENGTHS if "updates" in overrides else ("minutes", "updates"))
    device = overrides.get("device", "cuda" if hardware.gpus else "cpu")
    # T5's activations overflow in fp16.
    values |= {"device": device, "precision": "bf16" if device == "cuda" and hardware.has_bf16 else "fp32"}
    values |= {"max_length": min(MAX_LENGTH, positions or MAX_LENGTH), "threads": hardware.cores, "seed": 1}
    values |= {"dropout": None, "lora_rank": None, "add_language": ""}
    choices = TuningChoices(**values | overrides)
    if choices.precision == "fp16" and choices.device == "cpu":
        raise CCLError("--precision fp16 is for a GPU; on a CPU use fp32 or bf16.")
    if choices.dropout == 0 and choices.method != "baseline" and family != "Whisper" and not choices.lora_rank:
        raise CCLError("Without dropout the two views are the same; raise --dropout above 0.")
    if choices.max_length > (positions or choices.max_length):
        raise CCLError(f"The model has {positions} positions; give a --max-length of at most that.")
    return choices
