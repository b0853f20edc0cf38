"""Every number that `ccl train` chooses for the user. docs/train.md says which of them rest on measured runs."""

from dataclasses import replace
from typing import NamedTuple

from ...core.settings import flag
from ...errors import CCLError
from .choices import ARCHITECTURE, LENGTHS, Choices, Overrides
from .hardware import Hardware


class Row(NamedTuple):
    """The last row applies whose `megabytes` of training text and whose `work` the run has.

    Work is the minutes times the cores or GPUs. `epochs` is the most that are worth training.
    """

    megabytes: float
    work: float
    method: str
    vocab_size: int
    encoder_layers: int
    decoder_layers: int
    width: int
    ffn_width: int
    heads: int
    batch_tokens: int
    lr: float
    dropout: float
    alpha: float
    epochs: int


# fmt: off
ROWS = {
    "cpu": [
        #   MB   work   method    vocab  enc dec width  ffn heads  batch   lr  dropout alpha epochs
        Row(0,   0,     "staged", 1_000,  2,  2,  128,  256,  4,  1_024,  1e-2,  0.2,   2.5, 100),
        Row(0.3, 0,     "staged", 2_000,  2,  2,  128,  256,  4,  1_024,  1e-2,  0.2,   2.5, 100),
        Row(1,   0,     "staged", 4_000,  2,  2,  128,  256,  4,  1_024,  1e-2,  0.1,   2.5, 100),
        Row(3,   240,   "staged", 6_000,  4,  4,  128,  256,  4,  2_048,  1e-2,  0.2,   2.5, 100),
        Row(15,  2_000, "staged", 8_000,  4,  3,  256,  1024, 4,  4_096,  2e-3,  0.1,   1,   60),
    ],
    "cuda": [
        Row(0,   0,     "staged", 1_000,  2,  2,  128,  256,  4,  1_024,  1e-2,  0.2,   2.5, 100),
        Row(0.3, 0,     "staged", 2_000,  4,  4,  128,  256,  4,  2_048,  1e-2,  0.2,   2.5, 200),
        Row(1,   0,     "staged", 4_000,  4,  4,  128,  256,  4,  4_096,  1e-2,  0.2,   2.5, 200),
        Row(3,   0,     "staged", 6_000,  4,  4,  256,  1024, 4,  4_096,  2e-3,  0.3,   2,   150),
        Row(15,  60,    "staged", 10_000, 6,  6,  512,  1024, 4,  8_192,  1e-3,  0.3,   3,   100),
        Row(200, 480,   "rdrop",  32_000, 6,  6,  512,  2048, 8,  32_768, 1e-3,  0.1,   1,   30),
    ],
}
# fmt: on
# The time that a run takes at most if the user gives no length, from so many megabytes on.
MINUTES = {0: 30, 15: 240, 200: 1_440}
EVERY_ROW: Overrides = {
    "max_length": 250,
    "label_smoothing": 0.1,
    "warmup": 0.1,
    "average": 0.05,
    "validations": 10,
    "beam": 5,
    "length_penalty": None,
    "no_repeat": None,
}
EVERY_ROW |= {"optimizer": "muon", "weight_decay": 0.1}
# The finished model tries each of these on the validation set.
NO_REPEATS, LENGTH_PENALTIES = (0, 3, 6), (1.0, 1.5, 2.0, 3.0)
PENALTY_AT_FIRST = 2.0  # while it tries the former
LEAST_GAIN_OF_NO_REPEAT = 0.5  # in BLEU plus chrF, since it also forbids the rare repeat that is right
# Processes each repeat the optimiser's step and wait for the slowest batch, and threads share only the products.
MOST_THREADS_OF_A_PROCESS = 16
MOST_TOKENS_OF_A_STEP = 8_192  # a process sums the gradients of several steps for a larger batch
LETTERS_IN_VOCABULARY = 150  # a script with more gets a subword more for each

# Under --from. The first stages are for a model that knows nothing.
FINE_TUNING = {"method": "rdrop", "epochs": 30}
FINE_TUNING_RATE = 1 / 3

HELD_OUT_SHARE = 0.03  # of each direction's pairs, for each split
FEWEST_HELD_OUT = 100  # or a tenth of a corpus that is too small for that
MOST_HELD_OUT = {"valid": 500, "test": 1_000}

# Shares of --minutes.
TIME_PLANNED = 0.96  # the rest is for error in the measured speed
TIME_OF_TRIAL = 0.01
TIME_OF_VALIDATIONS = 0.06
TIME_OF_REVERSE_MODEL = 0.3
TIME_OF_BACK_TRANSLATING = 0.1
MOST_BACK_TRANSLATIONS = 4  # for each real pair


class Text(NamedTuple):
    """What the table needs to know of the training text."""

    megabytes: float
    letters: int  # different ones


def choose(text: Text, hardware: Hardware, overrides: Overrides, earlier: Choices | None = None) -> Choices:
    """`earlier` are the choices of the model that the run starts from. `pacing` turns the length into updates."""
    device = overrides.get("device", "cuda" if hardware.gpus else "cpu")
    processes = hardware.gpus if device == "cuda" else max(1, hardware.cores // MOST_THREADS_OF_A_PROCESS)
    processes = overrides.get("processes", processes or 1)
    minutes = overrides.get("minutes") or next(MINUTES[size] for size in reversed(MINUTES) if text.megabytes >= size)
    work = minutes * (processes if device == "cuda" else hardware.cores)
    row = [row for row in ROWS[device] if text.megabytes >= row.megabytes and work >= row.work][-1]

    values = {name: value for name, value in row._asdict().items() if name not in ("megabytes", "work")}
    values |= EVERY_ROW | {"minutes": minutes, "updates": None, "seed": 1, "fairseq_flags": ""}
    values |= {"device": device, "processes": processes, "threads": max(1, hardware.cores // processes)}
    values["vocab_size"] += max(0, text.letters - LETTERS_IN_VOCABULARY)
    values["precision"] = hardware.precision_on(device)
    if earlier is not None:
        values |= FINE_TUNING | {"lr": FINE_TUNING_RATE * earlier.lr} | _architecture(earlier, overrides)
    if overrides.keys() & {"epochs", "updates"}:
        values |= dict.fromkeys(LENGTHS)
    choices = replace(Choices(**values), **overrides)
    choices.check()
    return choices


def _architecture(earlier: Choices, overrides: Overrides) -> Overrides:
    kept = {name: getattr(earlier, name) for name in ARCHITECTURE}
    for name, value in kept.items():
        if overrides.get(name, value) != value:
            raise CCLError(f"The model of --from has {flag(name)} {value}, which cannot change; drop that choice.")
    return kept


def held_out_pairs(pairs: int, split: str) -> int:
    return min(MOST_HELD_OUT[split], max(round(HELD_OUT_SHARE * pairs), min(FEWEST_HELD_OUT, pairs // 10)))
