"""The settings of a run, declared once for the flags, the YAML file and the record. Light to import, for --help."""

import math
import shlex
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from ...core.settings import check_choice, flag
from ...errors import CCLError, quoted
from ...files.atomic import write_text_atomically
from ...files.field_names import bare, misspelling_of
from ...files.yaml_lists import read_yaml_mapping
from ...limits import MAX_CLAUSE_WORDS, MAX_LENGTH_PENALTY, MAX_NO_REPEAT

Overrides = dict[str, Any]  # the choices that the user made
ARCHITECTURE = ("vocab_size", "encoder_layers", "decoder_layers", "width", "ffn_width", "heads", "word_table")
LENGTHS = ("minutes", "epochs", "updates")


def _number(kind: type, least: float, most: float, description: str) -> Any:
    """Declare a choice that is a number within a range."""
    return field(metadata={"kind": kind, "range": (least, most), "help": description})


def _word(description: str, *words: str) -> Any:
    """Declare a choice that is one of these words, or any text if there are none."""
    return field(metadata={"kind": str, "words": words, "help": description})


@dataclass(frozen=True)
class _SharedChoices:
    """The choices that a new model and a pretrained one both have."""

    method: str = _word(
        "staged is the staged curriculum, ccl the paper's, rdrop two views with no curriculum, and baseline one view",
        *("staged", "rdrop", "ccl", "baseline"),
    )
    minutes: float | None = _number(float, 0.1, 1e6, "fit the whole command into this time")
    epochs: float | None = _number(float, 0.001, 1e5, "about this many passes over the corpus, or fewer for --minutes")
    updates: int | None = _number(int, 1, 1e9, "exactly this many updates, however long they take")
    max_length: int = _number(int, 1, 1000, "leave out training pairs with more subwords than this on a side")
    alpha: float = _number(float, 0, 100, "the factor on the penalty for disagreement between the views")
    label_smoothing: float = _number(float, 0, 0.9, "the label smoothing")
    weight_decay: float = _number(float, 0, 10, "the weight decay, as a factor on the learning rate")
    lr: float = _number(float, 1e-9, 1, "the highest learning rate, which then falls linearly to 0")
    warmup: float = _number(float, 0, 0.9, "the share of the updates in which the rate rises")
    validations: int = _number(int, 1, 10_000, "how often to validate and save; less often if --minutes is short")
    beam: int = _number(int, 1, 100, "the beam for the final scores and for back-translation")
    seed: int = _number(int, 0, 1e9, "the seed of training; the held-out pairs do not depend on it")
    device: str = _word("where to train", "cpu", "cuda")
    threads: int = _number(int, 1, 1024, "threads of each process; the one choice that a resumed run may change")
    precision: str = _word("the arithmetic of training", "fp32", "bf16", "fp16")
    replay: float = _number(float, 0, 1000, "under --from, the earlier model's pairs to train on for each new one")

    def check(self) -> None:
        """Refuse values that do not go together."""
        if self.precision == "fp16" and self.device == "cpu":
            raise CCLError("--precision fp16 is for a GPU; on a CPU use fp32 or bf16.")

    def most_updates(self, in_epoch: int) -> int:
        """Return the run's length if time is no limit."""
        return self.updates or (math.ceil(self.epochs * in_epoch) if self.epochs else 10**6)


@dataclass(frozen=True)
class Choices(_SharedChoices):
    """The settings of a model that fairseq trains."""

    vocab_size: int = _number(int, 5, 1e6, "subwords for all the languages together; fewer if the text is too small")
    encoder_layers: int = _number(int, 1, 100, "the encoder's layers")
    decoder_layers: int = _number(int, 1, 100, "the decoder's layers")
    width: int = _number(int, 4, 16_384, "the size of the embeddings")
    ffn_width: int = _number(int, 1, 65_536, "the size of the feed-forward layers")
    heads: int = _number(int, 1, 256, "attention heads")
    dropout: float = _number(float, 0, 0.9, "the dropout, which also makes the two views differ")
    optimizer: str = _word(
        "muon (with Adam for the embeddings), or adam alone, which wants a lower --lr", "muon", "adam"
    )
    word_table: str = _word("whether each source word is followed by its likeliest translation", "on", "off")
    average: float = _number(float, 0, 1, "the share of the updates that the average of the weights reaches back")
    batch_tokens: int = _number(int, 16, 1e7, "subwords, or 10 ms frames of speech, in an update over all processes")
    length_penalty: float | None = _number(
        float, 0, MAX_LENGTH_PENALTY, "a higher one gives longer translations; it is chosen on the validation set"
    )
    no_repeat: int | None = _number(
        int, 0, MAX_NO_REPEAT, "no translation repeats a run of N subwords, or with 0 any may; it is chosen likewise"
    )
    clause_words: int | None = _number(
        int,
        0,
        MAX_CLAUSE_WORDS,
        "a clause of N words or more is translated by itself; chosen likewise with a word table",
    )
    processes: int = _number(int, 1, 256, "GPUs to use, or processes on a CPU")
    fairseq_flags: str = _word("more flags for fairseq-train, in quotation marks, as in '--clip-norm 1'")

    def check(self) -> None:
        super().check()
        if self.width % self.heads or self.width % 2:
            raise CCLError(f"--width must be even and a multiple of --heads, not {self.width} for {self.heads} heads.")
        if not self.dropout and self.method != "baseline":
            raise CCLError("Without dropout the two views are the same; raise --dropout above 0.")


@dataclass(frozen=True)
class TuningChoices(_SharedChoices):
    """The settings for tuning a pretrained model."""

    dropout: float | None = field(kw_only=True)  # None is the model's own
    batch_size: int = _number(int, 1, 100_000, "sentences or clips in an update")
    lora_rank: int | None = _number(int, 1, 16_384, "tune LoRA adapters of this rank, and merge them at the end")
    add_language: str = _word("languages that the model lacks, with commas between, each as CODE or CODE=LIKE")

    @property
    def new_languages(self) -> list[str]:
        """The languages of --add-language, as a list."""
        return " ".join(shlex.split(self.add_language)).replace(",", " ").split()


CHOICE_METADATA = {
    each.name: each.metadata for kind in (Choices, TuningChoices) for each in fields(kind) if each.metadata
}
FAIRSEQ_CHOICES, TUNING_CHOICES = ([each.name for each in fields(kind)] for kind in (Choices, TuningChoices))


def parse_choice(name: str, text: object) -> Any:
    """Return a choice's value from the text of a flag or a file, or raise CCLError."""
    about = CHOICE_METADATA[name]
    if about["kind"] is str:
        if about["words"]:
            check_choice(name, text := str(text).lower(), about["words"])
        try:
            return shlex.join(shlex.split(str(text)))
        except ValueError:
            raise CCLError(f"{flag(name)} has a quotation mark that is not closed.") from None
    (least, most), kind = about["range"], about["kind"]
    try:
        if least <= (value := float(str(text))) <= most and value == kind(value):
            return kind(value)
    except ValueError:
        pass
    sort = "a whole number" if kind is int else "a number"
    raise CCLError(f"{flag(name)} must be {sort} from {least:g} to {most:,.10g}, not {quoted(str(text))}.")


def gather_overrides(
    flags: Mapping[str, Any], config: Path | None = None, known: Collection[str] = FAIRSEQ_CHOICES
) -> Overrides:
    """Return the user's choices. Flags win over the file, and any length among them replaces the file's."""
    given = {name: parse_choice(name, value) for name, value in flags.items()}
    in_file = _read_config_file(config, known) if config else {}
    if given.keys() & set(LENGTHS):
        in_file = {name: value for name, value in in_file.items() if name not in LENGTHS}
    overrides = in_file | given
    if "updates" in overrides and (other := overrides.keys() & {"minutes", "epochs"}):
        raise CCLError(f"--updates fixes the run's length, and would ignore {flag(min(other))}; drop one.")
    return overrides


def stored_choices(kind: type, stored: Mapping[str, Any], overrides: Overrides) -> Any:
    """Return a record's choices, each one checked, since they become flags and anyone may have written the record.

    Flags for fairseq can name code to run, so they come only from the user's own command.
    """
    values = {"replay": 0, "word_table": "off", "clause_words": None, **stored, "fairseq_flags": ""}
    values |= {name: overrides[name] for name in ("fairseq_flags", "threads") if name in overrides}
    try:
        named = {each.name: values[each.name] for each in fields(kind)}
        return kind(**named | {name: parse_choice(name, value) for name, value in named.items() if value is not None})
    except (CCLError, KeyError) as error:
        raise CCLError(f"The choices in ccl_model.json are not as ccl train wrote them: {error}") from None


def write_choices(path: Path, choices: Choices | TuningChoices) -> None:
    """Write the choices as a file for --config, with the length in updates."""
    chosen = asdict(choices) | {"minutes": None, "epochs": None}
    values = {name: parse_choice(name, value) for name, value in chosen.items() if value is not None}
    write_text_atomically(path, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def _read_config_file(path: Path, known: Collection[str]) -> Overrides:
    names, overrides = {bare(name): name for name in known}, Overrides()
    for key, text in read_yaml_mapping(path).items():
        if (name := names.get(bare(key))) is None:
            meant = misspelling_of(key, names.values())
            remedy = f"write {meant}" if meant else f"it takes {', '.join(names.values())}"
            raise CCLError(f"{path} has the key {quoted(key)}, which is no choice of ccl train; {remedy}.")
        if text is None or name in overrides:
            raise CCLError(f"{path} has several values for {name}; give one.")
        try:
            overrides[name] = parse_choice(name, text)
        except CCLError as error:
            raise CCLError(f"In {path}, {error}") from None
    return overrides
