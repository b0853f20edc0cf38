"""The `TrainingBackend` for a model that fairseq-train makes."""

import math
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import torch

from ...core.pacer import Pacer
from ...core.recipes import Budget, staged
from ...core.settings import flag
from ...data.provenance import digest_of_files
from ...errors import CCLError, note
from ...files.atomic import atomic_file
from ...files.lines import read_lines
from ...limits import MAX_SUBWORDS_TO_ALIGN
from ..model.folder import ModelFolder
from . import fairseq_command
from .choices import FAIRSEQ_CHOICES, Choices, Overrides, stored_choices
from .defaults import Hardware, choose
from .fairseq_command import FairseqCommand
from .preparing import describe_text, prepare, tags_for
from .speed_trial import Speed, Watcher, for_trial, time_trial
from .splits import Splits

_PADDING = 1.15  # a batch is measured by the longer side of its longest pair
_COSTLY_PARTS = ("views", "swapped", "subword_dropout")  # the last two lengthen the sentences


@dataclass
class FairseqBackend:
    start: ModelFolder | None
    choices_class: type[Choices] = Choices

    def choose(self, splits: Splits, overrides: Overrides) -> Choices:
        if others := overrides.keys() - FAIRSEQ_CHOICES:
            raise CCLError(f"{flag(min(others))} is for a pretrained model; name one with --from, or drop that choice.")
        earlier = self.start.read_record() if self.start else None
        if earlier and (new := [each for each in splits.directions if list(each) not in earlier["pairs"]]):
            note(f"The model of --from was not trained on {'-'.join(new[0])}, so its subwords may suit that badly.")
        text = describe_text(splits.pairs["train"])
        return choose(
            text, Hardware.detect(), overrides, stored_choices(Choices, earlier["choices"], {}) if earlier else None
        )

    def start_digest(self) -> str:
        return digest_of_files([self.start.checkpoint] if self.start else [])

    def record_fields(self, splits: Splits) -> dict[str, Any]:
        return {"tagged": bool(tags_for(splits.directions, self.start))}

    def prepare(
        self, splits: Splits, folder: ModelFolder, choices: Choices, overrides: Overrides
    ) -> tuple[dict[str, Any], Choices]:
        entries = prepare(splits, folder, choices, tags_for(splits.directions, self.start), self.start)
        size = 4 + sum(1 for _ in read_lines(next(folder.data.glob("dict.*.txt"))))  # with fairseq's special symbols
        if size < overrides.get("vocab_size", 0):
            note(f"The text is too small for --vocab-size {choices.vocab_size}, so it has {size:,} subwords.")
        return entries, replace(choices, vocab_size=size)

    def describe(self, choices: Choices) -> str:
        layers = f"{choices.encoder_layers}+{choices.decoder_layers}"
        return f"{choices.vocab_size:,} subwords, {layers} layers of width {choices.width}"

    def updates_per_epoch(self, folder: ModelFolder, choices: Choices) -> int:
        report = self.command(folder, choices).manifest["splits"]["train"]
        return math.ceil(_PADDING * (report["subwords"] / 2 + report["kept"]) / choices.batch_tokens)

    def measure_speed(self, folder: ModelFolder, choices: Choices, seconds: float) -> Speed:
        trial = replace(self.command(folder, for_trial(choices)), save_dir=folder.run.with_name("trial"))

        def run(watch: Watcher, seconds: float) -> None:
            flags = ["--no-save", "--log-interval", "1", "--stop-time-hours", f"{seconds / 3600:.6f}"]
            fairseq_command.run_fairseq(trial, watch, flags)

        return time_trial(run, trial.save_dir, trial.updates, seconds)

    def with_stage_costs(self, folder: ModelFolder, choices: Choices, epochs: float) -> Choices:
        record, report = folder.read_record(), self.command(folder, choices).manifest["splits"]["train"]
        can_swap = not record["tagged"] and report["subwords"] <= MAX_SUBWORDS_TO_ALIGN
        parts = staged(Budget(epochs, record["counts"]["train"], self.start is not None, can_swap))
        flags = [f"{flag('ccl_' + name)} {parts[name]}" for name in _COSTLY_PARTS if name in parts]
        return replace(choices, fairseq_flags=" ".join([*flags, choices.fairseq_flags]))

    def train(
        self,
        folder: ModelFolder,
        save_dir: Path,
        choices: Choices,
        label: str,
        pilot: Path | None = None,
        watch: Watcher | None = None,
        pacer: Pacer | None = None,
    ) -> None:
        command = replace(self.command(folder, choices), save_dir=save_dir, pilot=pilot, pacer=pacer)
        fairseq_command.train(command, label, watch)

    def finish(self, folder: ModelFolder) -> None:
        """Write the model of the last checkpoint, whose weights are the running average."""
        write_model(folder.run / fairseq_command.LAST_CHECKPOINT, folder.checkpoint)

    def restore_start(self, folder: ModelFolder, choices: Choices) -> Choices:
        assert self.start is not None
        earlier = stored_choices(Choices, self.start.read_record()["choices"], {})
        write_model(self.start.checkpoint, folder.checkpoint)
        return replace(choices, length_penalty=earlier.length_penalty, no_repeat=earlier.no_repeat)

    def validation_bleu(self, readings: list[float]) -> float:
        return readings[-1]

    def command(self, folder: ModelFolder, choices: Choices) -> FairseqCommand:
        """Return the fairseq-train command for the folder's run."""
        return FairseqCommand(folder.data, folder.run, choices, self.start.checkpoint if self.start else None)


def write_model(checkpoint: Path, model: Path) -> None:
    """Write a checkpoint without what only resuming needs, and without the paths of this machine."""
    from ...compat.checkpoints import plain_state, read_saved  # loads fairseq

    state = read_saved(checkpoint)
    state.pop("last_optimizer_state", None)
    state.get("task_state", {}).pop("ccl", None)
    state |= {key: _without_folders(value) for key, value in state.items() if key not in ("model", "task_state")}
    with atomic_file(model) as draft, draft.open("wb") as file:
        torch.save(plain_state(state), file)


def _without_folders(value: Any) -> Any:
    """Return settings in which each path is cut down to its last part."""
    if isinstance(value, str):
        return PurePath(value).name if "/" in value else value
    if isinstance(value, list):
        return list(map(_without_folders, value))
    if isinstance(value, dict | Namespace):
        entries = value if isinstance(value, dict) else vars(value)
        entries.update({key: _without_folders(each) for key, each in entries.items()})
    return value
