"""The `TrainingBackend` for a model that fairseq-train makes."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.recipes import Budget, staged
from ...core.settings import flag
from ...data.provenance import digest_of_files
from ...errors import CCLError, note
from ...files.lines import read_lines
from ...limits import MAX_SUBWORDS_TO_ALIGN
from ..average import average_checkpoints
from ..model.folder import ModelFolder
from . import fairseq_command
from .choices import FAIRSEQ_CHOICES, Choices, Overrides
from .defaults import Hardware, choose
from .fairseq_command import FairseqCommand
from .final_scores import searches_to_choose
from .pacing import NO_TIME_LIMIT, Speed, Watcher, for_trial, time_trial
from .preparing import describe_text, prepare, tags_for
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
        return choose(text, Hardware.detect(), overrides, Choices(**earlier["choices"]) if earlier else None)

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
        training = self.command(folder, choices)
        speed = time_fairseq(training, seconds)
        if choices.method != "staged" or self.start or not choices.minutes or speed.updates >= training.updates:
            return speed
        # That was the first stage alone, and the others have another speed. So squeeze them all into as many updates.
        epochs = min(training.updates, 60 * choices.minutes / speed.update) / self.updates_per_epoch(folder, choices)
        squeezed = self.with_stage_costs(folder, replace(choices, updates=speed.updates), epochs)
        return time_fairseq(self.command(folder, squeezed), NO_TIME_LIMIT)

    def with_stage_costs(self, folder: ModelFolder, choices: Choices, epochs: float) -> Choices:
        record, report = folder.read_record(), self.command(folder, choices).manifest["splits"]["train"]
        can_swap = not record["tagged"] and report["subwords"] <= MAX_SUBWORDS_TO_ALIGN
        parts = staged(Budget(epochs, record["counts"]["train"], self.start is not None, can_swap))
        flags = [f"{flag('ccl_' + name)} {parts[name]}" for name in _COSTLY_PARTS if name in parts]
        return replace(choices, fairseq_flags=" ".join([*flags, choices.fairseq_flags]))

    def cost_of_scoring(self, folder: ModelFolder, choices: Choices) -> float:
        """CTranslate2 searches a beam in about the time of fairseq's greedy search."""
        splits = self.command(folder, choices).manifest["splits"]
        scored = sum(report["subwords"] for split, report in splits.items() if split != "train")
        return scored / max(1, splits["valid"]["subwords"]) + searches_to_choose(choices)

    def train(
        self,
        folder: ModelFolder,
        save_dir: Path,
        choices: Choices,
        label: str,
        pilot: Path | None = None,
        watch: Watcher | None = None,
    ) -> None:
        fairseq_command.train(replace(self.command(folder, choices), save_dir=save_dir, pilot=pilot), label, watch)

    def finish(self, folder: ModelFolder) -> None:
        """Write the last checkpoint, whose weights are the running average, without what only resuming needs."""
        average_checkpoints([folder.run / fairseq_command.LAST_CHECKPOINT], folder.checkpoint)

    def validation_bleu(self, readings: list[float]) -> float:
        return readings[-1]

    def command(self, folder: ModelFolder, choices: Choices) -> FairseqCommand:
        return FairseqCommand(folder.data, folder.run, choices, self.start.checkpoint if self.start else None)


def time_fairseq(training: FairseqCommand, seconds: float) -> Speed:
    """Run the first seconds of the training, and one validation, in a folder that is then removed."""
    trial = replace(training, save_dir=training.save_dir.with_name("trial"), choices=for_trial(training.choices))

    def run(watch: Watcher, seconds: float) -> None:
        fairseq_command.run_fairseq(
            trial, watch, ["--no-save", "--log-interval", "1", "--stop-time-hours", f"{seconds / 3600:.6f}"]
        )

    return time_trial(run, trial.save_dir, trial.updates, seconds)
