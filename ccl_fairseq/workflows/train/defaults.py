"""Every number that `ccl train` chooses for the user. docs/train.md says which of them rest on measured runs."""

from collections import namedtuple
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ...core.settings import flag
from ...data.slots import SLOTS
from ...errors import CCLError, note
from ...kernels import cpu
from ...llm.trainer.trainer_settings import TRANSLATOR_ALPHA
from ...machine import count_cores
from .choices import ARCHITECTURE, LENGTHS, TUNING_CHOICES, Choices, Overrides, TuningChoices

# A new model's defaults. The last row applies whose `megabytes` of training text and whose `work` the run has.
# Work is the minutes times the cores or GPUs. `epochs` is the most that are worth training.
Row = namedtuple(
    "Row",
    "megabytes work method vocab_size encoder_layers decoder_layers width ffn_width heads batch_tokens lr dropout "
    "alpha epochs",
)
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
# The same for speech. Here `megabytes` are hours of audio, and a batch counts frames of 10 ms.
SPEECH_ROWS = [
        #   hours work  method    vocab  enc dec width  ffn heads  batch   lr  dropout alpha epochs
        Row(0,   0,     "staged", 300,    6,  2,  128,  512,  4,  3_000,  5e-3,  0.1,   2,   300),
        Row(1,   0,     "staged", 1_000,  6,  2,  128,  512,  4,  8_000,  5e-3,  0.1,   2,   300),
        Row(2,   200,   "staged", 1_000,  9,  3,  192,  768,  4,  8_000,  4e-3,  0.15,  2,   300),
        Row(30,  2_000, "staged", 4_000,  12, 4,  256,  1024, 4,  32_000, 2e-3,  0.1,   1,   100),
]
# fmt: on
CORES_IN_A_GPU = 30  # for the work of a speech model
WORK_FOR_TWO_VIEWS = 10  # for each hour of audio. With less, a model gains more from twice the updates
SPECAUGMENT = {"freq_mask_N": 2, "freq_mask_F": 15, "time_mask_N": 4, "time_mask_T": 20, "time_mask_p": 0.06}
SPEED_CHANGE, FRAMES_IN_A_TOKEN = 0.1, 4
# The time that a run takes at most if the user gives no length, from so many megabytes on.
MINUTES = {0: 30, 15: 240, 200: 1_440}
EVERY_ROW: Overrides = {"optimizer": "muon", "weight_decay": 0.1, "warmup": 0.1, "average": 0.05}
EVERY_ROW |= {"max_length": 250, "label_smoothing": 0.1, "validations": 10}
EVERY_ROW |= {"beam": 5, "length_penalty": None, "no_repeat": None, "clause_words": None}
# The staged curriculum has a word table under so many megabytes. It lengthens the sources, which measure a batch.
MEGABYTES_WITH_WORD_TABLE, BATCH_WITH_WORD_TABLE = 15, 2
WITH_WORD_TABLE = {"dropout": 0.1, "label_smoothing": 0.05}  # on a CPU
# The finished model chooses these in turn on validation pairs, starting from the first value of each. Beside a value is
# its head start in points of chrF: a small set is noisy, and a limit on repeats also forbids the rare right one.
SEARCHES: dict[str, dict[Any, float]] = {
    "clause_words": {1: 0.5, 3: 0, 0: 0},
    "length_penalty": {1.25: 0, 1.0: 0, 1.5: 0, 2.0: 0, 3.0: 0},
    "no_repeat": {3: 0, 6: 0, 0: 0.5},
}
COST_OF_LOOPS = 50  # in those points, if every line repeated itself. BLEU and chrF hardly notice that
FEWEST_HARD_PAIRS = 100  # of a direction, to choose them on
# Processes each repeat the optimiser's step and wait for the slowest batch, and threads share only the products.
MOST_THREADS_OF_A_PROCESS = 16
FEWEST_TOKENS_OF_A_PROCESS = {"cpu": 512, "cuda": 4_096}  # with fewer, another process saves less than it costs
MOST_TOKENS_OF_A_STEP = 8_192  # a process sums the gradients of several steps for a larger batch
LETTERS_IN_VOCABULARY = 150  # a script with more gets a subword more for each

# Under --from. The first stages are for a model that knows nothing.
FINE_TUNING = {"method": "rdrop", "epochs": 30}
FINE_TUNING_RATE = 1 / 3
REPLAY = 5.0  # pairs of the earlier model for each new one

HELD_OUT_SHARE = 0.03  # of each direction's pairs, for each split
FEWEST_HELD_OUT = 100  # or a tenth of a corpus that is too small for that
MOST_HELD_OUT = {"valid": 500, "test": 1_000}

SECONDS_OF_REPORT = 2  # kept free for what follows the scoring
# Shares of --minutes.
TIME_PLANNED = 0.98  # when the scoring is meant to end
TIME_OF_SCORING = 0.1  # the most that is kept free for it
TIME_OF_LAST_SCORE = 1.04  # what has not been translated by then is left out of the scores
TIME_OF_REVERSE_MODEL = 0.3
TIME_OF_BACK_TRANSLATING = 0.1
MOST_BACK_TRANSLATIONS = 4  # for each real pair
VALIDATED_IN_A_MINUTE = {"new": 3_000, "pretrained": 1_000}  # characters of the validation sample, for each minute
COST_OF_SEARCHES = 3  # choosing how to search, as a multiple of one validation

# Each pretrained family's defaults. Runs of t5-small (docs/results.md) set T5's, and the rest are usual values.
TUNING_ROWS: dict[str, Overrides] = {
    "T5": {"method": "baseline", "lr": 3e-4, "lr_with_lora": 1e-3, "batch_size": 16},
    "Whisper": {"method": "rdrop", "lr": 1e-5, "lr_with_lora": 5e-4, "batch_size": 8},
    "others": {"method": "rdrop", "lr": 5e-5, "lr_with_lora": 5e-4, "batch_size": 16},
}
EVERY_TUNING_ROW: Overrides = {"alpha": TRANSLATOR_ALPHA, "label_smoothing": 0.0, "weight_decay": 0.0, "warmup": 0.1}
EVERY_TUNING_ROW |= {"epochs": 10, "validations": 5, "beam": 5, "seed": 1, "replay": REPLAY}
EVERY_TUNING_ROW |= {"minutes": None, "updates": None, "dropout": None, "lora_rank": None, "add_language": ""}
MAX_LENGTH = 256


class Hardware(NamedTuple):
    """The cores and GPUs that there are to train on."""

    cores: int
    gpus: int = 0
    has_bf16: bool = False  # on every GPU
    cores_have_bf16: bool = False

    @classmethod
    def detect(cls) -> "Hardware":
        """Return this machine's hardware, as limited by a CPU quota, OMP_NUM_THREADS and CUDA_VISIBLE_DEVICES."""
        gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        has_bf16 = all(torch.cuda.get_device_capability(gpu)[0] >= 8 for gpu in gpus)
        return cls(min(torch.get_num_threads(), count_cores()), len(gpus), has_bf16, cpu.multiplies_bf16())

    def check(self, choices: Choices | TuningChoices) -> None:
        """Refuse a run that needs more GPUs than there are, since fairseq would silently use the CPU."""
        processes = choices.processes if isinstance(choices, Choices) else 1
        if choices.device == "cuda" and self.gpus < processes:
            raise CCLError(
                f"This run is for {processes} GPU(s) and torch sees {self.gpus}; "
                "run it where they are, or start it anew with --device cpu or fewer --processes."
            )


class TextSize(NamedTuple):
    """The size of the training text, and how many different letters it has."""

    megabytes: float
    letters: int
    has_spaces: bool = True  # between the words of both languages, as a word table needs


def choose(text: TextSize, hardware: Hardware, overrides: Overrides, earlier: Choices | None = None) -> Choices:
    """Return a fairseq model's choices: the user's, and the table's for the rest. `earlier` are those of --from."""
    device = overrides.get("device", "cuda" if hardware.gpus else "cpu")
    available = hardware.gpus if device == "cuda" else hardware.cores // MOST_THREADS_OF_A_PROCESS
    available = overrides.get("processes", available or 1)
    minutes = overrides.get("minutes") or next(MINUTES[size] for size in reversed(MINUTES) if text.megabytes >= size)
    for row in reversed(ROWS[device]):
        helpful = overrides.get("batch_tokens", row.batch_tokens) // FEWEST_TOKENS_OF_A_PROCESS[device] or 1
        processes = overrides.get("processes", min(available, helpful))
        work = minutes * (processes if device == "cuda" else hardware.cores)
        if text.megabytes >= row.megabytes and work >= row.work:
            break
    if device == "cuda" and processes < available:
        note(f"The batches are too small for {available} GPUs, so a run takes {processes}; --processes changes that.")

    values = {name: value for name, value in row._asdict().items() if name not in ("megabytes", "work")}
    values |= EVERY_ROW | {"minutes": minutes, "updates": None, "seed": 1, "fairseq_flags": "", "replay": REPLAY}
    values |= {"device": device, "processes": processes, "threads": max(1, hardware.cores // available)}
    values["vocab_size"] += max(0, text.letters - LETTERS_IN_VOCABULARY)
    has_bf16, slower = (hardware.has_bf16, "fp16") if device == "cuda" else (hardware.cores_have_bf16, "fp32")
    values["precision"] = "bf16" if has_bf16 else slower
    is_worth_a_table = overrides.get("method", row.method) == "staged" and text.megabytes < MEGABYTES_WITH_WORD_TABLE
    word_table = earlier.word_table if earlier else "on" if is_worth_a_table and text.has_spaces else "off"
    values["word_table"] = overrides.get("word_table", word_table)
    if values["word_table"] == "on":
        values |= WITH_WORD_TABLE if device == "cpu" else {}
        values["batch_tokens"] *= BATCH_WITH_WORD_TABLE
        values["vocab_size"] += len(SLOTS) + 1
    if earlier is not None:
        values |= FINE_TUNING | {"lr": FINE_TUNING_RATE * earlier.lr}
        for name in ARCHITECTURE:
            values[name] = size = getattr(earlier, name)
            if overrides.get(name, size) != size:
                raise CCLError(f"The model of --from has {flag(name)} {size}, which cannot change; drop that choice.")
    if overrides.keys() & {"epochs", "updates"}:
        values |= dict.fromkeys(LENGTHS)
    choices = replace(Choices(**values), **overrides)
    choices.check()
    return choices


def choose_for_speech(
    hours: float, letters: int, hardware: Hardware, overrides: Overrides, earlier: Choices | None = None
) -> Choices:
    """Return a speech model's choices. `letters` are the different ones in its translations."""
    if overrides.get("max_length") not in (None, EVERY_ROW["max_length"]):  # which a run's own choices.yaml has
        raise CCLError("--max-length is for text, and a clip may last 30 seconds; drop that choice.")
    if overrides.get("clause_words"):
        raise CCLError("--clause-words is for text; drop that choice.")
    plain = choose(TextSize(0, letters), hardware, overrides, earlier)
    cores = CORES_IN_A_GPU * plain.processes if plain.device == "cuda" else hardware.cores
    work = cores * (plain.minutes or MINUTES[0])
    values = [row for row in SPEECH_ROWS if hours >= row.megabytes and work >= row.work][-1]._asdict()
    values["vocab_size"] += max(0, letters - LETTERS_IN_VOCABULARY)
    values |= {"method": "baseline"} if work < WORK_FOR_TWO_VIEWS * hours and "alpha" not in overrides else {}
    kept = {"megabytes", "work", *overrides, *([*ARCHITECTURE, "lr", *FINE_TUNING] if earlier else [])}
    kept |= {"epochs"} if "updates" in overrides else set()
    choices = replace(plain, **{name: value for name, value in values.items() if name not in kept})
    choices.check()
    return choices


def held_out_pairs(pairs: int, split: str) -> int:
    """Return how many of a direction's pairs to hold out for a split."""
    return min(MOST_HELD_OUT[split], max(round(HELD_OUT_SHARE * pairs), min(FEWEST_HELD_OUT, pairs // 10)))


def choose_tuning(family: str, positions: int | None, hardware: Hardware, overrides: Overrides) -> TuningChoices:
    """Return a pretrained model's choices. `positions` are the most subwords that it can take."""
    if "batch_tokens" in overrides:
        raise CCLError("--batch-tokens is not a choice for a pretrained model; give --batch-size, in sentences.")
    if others := overrides.keys() - TUNING_CHOICES:
        raise CCLError(f"{flag(min(others))} is not a choice for a pretrained model; drop that choice.")
    values = TUNING_ROWS.get(family, TUNING_ROWS["others"]) | EVERY_TUNING_ROW
    with_lora = values.pop("lr_with_lora")
    values |= {"lr": with_lora} if "lora_rank" in overrides else {}
    values |= {"method": "rdrop"} if "alpha" in overrides else {}  # one view would ignore it
    values |= {"epochs": None} if "updates" in overrides else {}
    device = overrides.get("device", "cuda" if hardware.gpus else "cpu")
    # T5's activations overflow in fp16.
    values |= {"device": device, "precision": "bf16" if device == "cuda" and hardware.has_bf16 else "fp32"}
    values |= {"max_length": min(MAX_LENGTH, positions or MAX_LENGTH), "threads": hardware.cores}
    choices = TuningChoices(**values | overrides)
    choices.check()
    if choices.dropout == 0 and choices.method != "baseline" and family != "Whisper" and not choices.lora_rank:
        raise CCLError("Without dropout the two views are the same; raise --dropout above 0.")
    if choices.max_length > (positions or choices.max_length):
        raise CCLError(f"The model has {positions} positions; give a --max-length of at most that.")
    return choices
