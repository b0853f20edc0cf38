"""A pretrained translator that the transformers Trainer tunes, as a `TrainingBackend`."""

import math
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...data.pairs.reading import Pair
from ...data.speech.clip import Clip
from ...errors import CCLError
from ...files.atomic import atomic_folder
from ...llm.families.encoding import PairEncoder
from ...llm.families.examples import as_sentence
from ...llm.families.family import Family
from ...llm.models import context_length
from ...llm.provenance import weights_digest
from ...llm.trainer.checkpoints import TRAINER_STATE, last_checkpoint, saved_update
from ...llm.translators.tuning import as_pairs, family_to_tune
from ..model.folder import ModelFolder
from .base_model import BaseModel, read_prepared, write_prepared
from .choices import Overrides, TuningChoices
from .defaults import Hardware, choose_tuning
from .fairseq_command import LOG, Watcher, progress_bar
from .pacing import Speed, for_trial, time_trial
from .preparing import account_for, write_corpus
from .splits import Finding, Splits
from .tuning import Tuning

_OF_A_RUN = (".ccl_lock", "ccl_history*", "ccl_validation*", TRAINER_STATE, LOG)
_NOT_OF_THE_MODEL = shutil.ignore_patterns(*_OF_A_RUN, "checkpoint-*", "training_args.bin", "_*")


@dataclass
class TransformersBackend:
    base: BaseModel
    clips: Mapping[str, Clip]
    choices_class: type[TuningChoices] = TuningChoices

    def choose(self, splits: Splits, overrides: Overrides) -> TuningChoices:
        positions = context_length(family_to_tune(self.base.name).config)
        choices = choose_tuning(self.base.family, positions, Hardware.detect(), overrides)
        family = family_to_tune(self.base.name, choices.new_languages)
        with as_sentence():
            for direction in splits.directions:
                family.direction(*direction)
        return choices

    def digest(self) -> str:
        return weights_digest(Path(self.base.name)) or self.base.name

    def entries(self, splits: Splits) -> dict[str, Any]:
        base = {"name": self.base.title, "family": self.base.family, "reads_speech": self.base.reads_speech}
        return {"tagged": False, "pretrained": base}

    def prepare(
        self, splits: Splits, folder: ModelFolder, choices: TuningChoices, overrides: Overrides
    ) -> tuple[dict[str, Any], TuningChoices]:
        _, parts = write_corpus(splits, folder, with_tags=len(splits.directions) > 1)
        family = family_to_tune(self.base.name, choices.new_languages)
        unfit = list(self._unfit(parts["train"], family, choices.max_length))
        left_out = {finding.pair for finding in unfit}
        parts["train"] = [pair for pair in parts["train"] if pair not in left_out]
        if not parts["train"]:
            raise CCLError(f"No training pair is left, since for {unfit[0].pair.place} and the rest {unfit[0].what}.")
        write_prepared(folder, parts)
        counts = {split: len(pairs) for split, pairs in parts.items()}
        return account_for(folder, counts, splits.findings + unfit), choices

    def _unfit(self, pairs: list[Pair], family: Family, max_length: int) -> Iterator[Finding]:
        """The Trainer would cut such a text, and so teach the model to leave a part out."""
        from ...data.speech.audio import clip_seconds

        encoder = PairEncoder(family)
        window = family.processor.feature_extractor.chunk_length if family.reads_speech else 0
        for direction in dict.fromkeys(pair.direction for pair in pairs):
            own = [pair for pair in pairs if pair.direction == direction]
            examples = as_pairs({direction: self._examples([pair[:2] for pair in own])}, "train", family)
            for pair, example in zip(own, examples, strict=True):
                encoded = encoder.for_training(example, max_length)
                if window and not 0 < clip_seconds(self.clips[pair.source]) <= window:
                    yield Finding(pair, "train", f"the clip is empty, or over the model's {window} seconds", True)
                elif encoded.prompt_tokens_cut or encoded.response_tokens_cut:
                    yield Finding(pair, "train", f"a side has over {max_length} subwords (--max-length)", True)

    def in_words(self, choices: TuningChoices) -> str:
        tuned = f"LoRA adapters of rank {choices.lora_rank}" if choices.lora_rank else "all the weights"
        return f"{tuned} at a rate of {choices.lr:g}, batches of {choices.batch_size}"

    def updates_per_epoch(self, folder: ModelFolder, choices: TuningChoices) -> int:
        return math.ceil(folder.read_record()["counts"]["train"] / choices.batch_size)

    def measure_speed(self, folder: ModelFolder, choices: TuningChoices, seconds: float) -> Speed:
        trial = self._tuning(folder, folder.run.with_name("trial"), for_trial(choices))
        return time_trial(trial.run, trial.save_dir, trial.updates, seconds)

    def with_stage_costs(self, folder: ModelFolder, choices: TuningChoices, epochs: float) -> TuningChoices:
        return choices  # its stages are the same at any length

    def cost_of_scoring(self, folder: ModelFolder, choices: TuningChoices) -> float:
        """A validation is greedy, and each further beam adds about half of that."""
        counts = folder.read_record()["counts"]
        return (1 + choices.beam) / 2 * (1 + counts.get("test", 0) / counts["valid"])

    def train(
        self,
        folder: ModelFolder,
        save_dir: Path,
        choices: TuningChoices,
        label: str,
        pilot: Path | None = None,
        watch: Watcher | None = None,
    ) -> None:
        tuning, last = self._tuning(folder, save_dir, choices, pilot), last_checkpoint(save_dir)
        print(f"{'Resuming' if last else label} with the transformers Trainer, whose log is {save_dir / LOG}.")
        with progress_bar(label, (last and saved_update(last)) or 0, tuning.updates, watch) as show:
            tuning.run(show)

    def finish(self, folder: ModelFolder) -> None:
        """The checkpoints then go, since each is three times the model's size."""
        with atomic_folder(folder.tuned) as draft:
            shutil.copytree(folder.run, draft, ignore=_NOT_OF_THE_MODEL, dirs_exist_ok=True)
        for path in [*folder.run.iterdir(), *folder.pilot.glob("*")]:
            if not any(map(path.match, _OF_A_RUN)):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def validation_bleu(self, readings: list[float]) -> float:
        return max(readings)

    def _tuning(self, folder: ModelFolder, save_dir: Path, choices: TuningChoices, pilot: Path | None = None) -> Tuning:
        train, valid = (
            {direction: self._examples(pairs) for direction, pairs in read_prepared(folder, split).items()}
            for split in ("train", "valid")
        )
        return Tuning(self.base.name, train, valid, save_dir, choices, pilot, self.base.reads_speech)

    def _examples(self, pairs: list[tuple[str, str]]) -> list[tuple[str, str]] | list[Clip]:
        return [self.clips[name]._replace(translation=text) for name, text in pairs] if self.clips else pairs
