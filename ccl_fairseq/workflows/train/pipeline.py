"""The whole of `ccl train`. Each step leaves its result in the folder, and the same command goes on from there."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core.settings import flag
from ...data.pairs.reading import Pair
from ...data.provenance import digest_of_texts
from ...errors import CCLError
from ...files.atomic import recover_folder
from ...files.lock import FILE_NAME as LOCK
from ...files.lock import hold_folder, release_folder
from ..model.folder import RECORD, ModelFolder
from .back_translation import back_translate, read_monolingual, reversed_splits
from .base_model import BaseModel
from .choices import Overrides, write_choices
from .defaults import TIME_OF_BACK_TRANSLATING, TIME_OF_REVERSE_MODEL, Hardware
from .fairseq_backend import FairseqBackend
from .fairseq_command import LAST_CHECKPOINT
from .final_scores import choose_search_settings, open_translator, score_base, score_model
from .pacing import fit, most_updates, trial_seconds
from .splits import Finding, Splits
from .summary import beam_warnings, describe_corpus, describe_scores, write_report
from .training_backend import TrainingBackend

_SAVED = (LAST_CHECKPOINT, "trainer_state.json")  # what a run has once it has saved


@dataclass
class TrainingJob:
    """Train a model on splits, into a folder."""

    splits: Splits
    folder: ModelFolder
    overrides: Overrides = field(default_factory=dict)
    start: ModelFolder | BaseModel | None = None
    monolingual: Sequence[Path] = ()
    overwrite: bool = False
    started: float = field(default_factory=time.monotonic)  # the minutes count from here

    @cached_property
    def backend(self) -> TrainingBackend[Any]:
        if not isinstance(self.start, BaseModel):
            return FairseqBackend(self.start)
        from .transformers_backend import TransformersBackend  # imports the Trainer

        return TransformersBackend(self.start, self.splits.clips)

    def run(self) -> dict[str, Any]:
        """Gives the folder's record."""
        record = self.new_record()
        check_place(self.folder.path, RECORD, "ccl train", self.start)
        hold_folder(self.folder.path)
        try:
            self.prepare(record)
            if isinstance(self.start, BaseModel) and "scores_before" not in self._record:
                self._save(scores_before=score_base(self.folder.before, self.splits, self._choices, self.start))
            if not self.folder.is_trained:
                self._train()
            elif "scores" in self._record:
                print(f"{self.folder.path} is trained already.")
            if "scores" not in self._record:
                choices = choose_search_settings(self.folder, self.splits, self._choices)
                write_choices(self.folder.choices, choices)
                self._save(choices=asdict(choices), scores=score_model(self.folder, self.splits, choices))
            write_report(self.folder)
        finally:
            release_folder(self.folder.path)
        print(*describe_scores(self._record), *beam_warnings(self.folder, self._record), sep="\n")
        return self._record

    def new_record(self) -> dict[str, Any]:
        """It writes nothing, and refuses what cannot be trained."""
        self._unpaired = read_monolingual(self.monolingual, self.splits) if self.monolingual else ([], [])
        choices = self.backend.choose(self.splits, self.overrides)
        if self.monolingual and isinstance(self.start, BaseModel) and not choices.new_languages:
            back = self.splits.directions[0][::-1]
            if not self.start.known_among([back]):
                raise CCLError(f"--monolingual needs a model for {'-'.join(back)} too, and that of --from is not one.")
        request = {
            "the pairs": self.splits.digest(),
            "--monolingual": digest_of_texts(pair.target for pair in self._unpaired[0]),
            "--from": self.backend.start_digest(),
            **{flag(name): value for name, value in self.overrides.items() if name != "threads"},
        }
        pairs, held_out = list(map(list, self.splits.directions)), list(self.splits.held_out)
        record = {"pairs": pairs, "choices": asdict(choices), "held_out": held_out, "request": request}
        return record | self.backend.record_fields(self.splits)

    def prepare(self, new_record: dict[str, Any]) -> dict[str, Any]:
        """All that comes before training. Gives the record as it then is."""
        self._record = self._resume_or_begin(new_record)
        if "counts" not in self._record:
            unpaired, findings = self._unpaired
            self._prepare(self._back_translations(unpaired), findings)
        print(*describe_corpus(self._record), sep="\n")
        if self._record["findings"]:
            print(f"{self.folder.findings} lists those lines.")
        return self._record

    @property
    def _choices(self) -> Any:
        return self.backend.choices_class(**self._record["choices"])

    def _save(self, **entries: Any) -> None:
        self._record |= entries
        self.folder.write_record(self._record)

    def _resume_or_begin(self, record: dict[str, Any]) -> dict[str, Any]:
        folder = self.folder
        if folder.exists():
            saved = folder.read_record()
            changed = differences(then := saved.get("request", {}), record["request"])
            if not changed and not self.overwrite:
                if "threads" in self.overrides:
                    saved["choices"]["threads"] = self.overrides["threads"]
                return saved
            has_trained = folder.is_trained or any(any(folder.path.rglob(name)) for name in _SAVED)
            if then and has_trained and not self.overwrite:
                raise CCLError(
                    f"{folder.path} holds a run that differs in {changed[0]}; repeat its command to resume it, "
                    "choose another --out, or give --overwrite to start anew."
                )
            folder.write_record({**record, "request": {}})  # so that nothing resumes from half of the old run
            _clear(folder)
        Hardware.detect().check(self.backend.choices_class(**record["choices"]))
        folder.path.mkdir(exist_ok=True)
        folder.write_record(record)
        return record

    def _back_translations(self, unpaired: list[Pair]) -> list[Pair]:
        if not unpaired:
            return []
        minutes, splits = self._choices.minutes, reversed_splits(self.splits)
        print(f"First, a model for {'-'.join(splits.directions[0])} is trained, to back-translate.")
        overrides = self.overrides | ({"minutes": TIME_OF_REVERSE_MODEL * minutes} if minutes else {})
        reverse = ModelFolder(self.folder.reverse)
        start = self.start if isinstance(self.start, BaseModel) else None
        choices = self.backend.choices_class(**TrainingJob(splits, reverse, overrides, start).run()["choices"])
        seconds = minutes and TIME_OF_BACK_TRANSLATING * 60 * minutes
        pairs = back_translate(open_translator(reverse.path, splits.directions[0], choices), unpaired, seconds)
        print(f"Now the model for {'-'.join(self.splits.directions[0])} is trained.")
        return pairs

    def _prepare(self, synthetic: list[Pair], findings: list[Finding]) -> None:
        splits = replace(self.splits, pairs=dict(self.splits.pairs), findings=self.splits.findings + findings)
        splits.pairs["train"] = splits.pairs["train"] + synthetic
        entries, choices = self.backend.prepare(splits, self.folder, self._choices, self.overrides)
        self._save(**entries, back_translated=len(synthetic), choices=asdict(choices))

    def _train(self) -> None:
        folder, kind = self.folder, self.backend
        Hardware.detect().check(self._choices)
        in_epoch = kind.updates_per_epoch(folder, self._choices)
        choices = self._with_length(in_epoch)
        self._save(choices=asdict(choices))
        write_choices(folder.choices, choices)
        print(
            f"Chose --method {choices.method}, {kind.describe(choices)}, and {choices.updates:,} updates (about "
            f"{choices.updates / in_epoch:,.1f} epochs) on {choices.device}. {folder.choices} has every choice."
        )
        if choices.method == "ccl":
            kind.train(folder, folder.pilot, replace(choices, method="rdrop"), "Training the pilot")
        kind.train(folder, folder.run, choices, "Training", folder.pilot if choices.method == "ccl" else None)
        kind.finish(folder)

    def _with_length(self, in_epoch: int) -> Any:
        choices = self._choices
        longest = replace(choices, updates=most_updates(choices, in_epoch))
        if choices.updates is not None or choices.minutes is None:
            return longest
        speed = self.backend.measure_speed(self.folder, longest, trial_seconds(60 * choices.minutes))
        scored = self.backend.cost_of_scoring(self.folder, choices)
        return fit(choices, speed, time.monotonic() - self.started, longest.updates, scored)


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The names in which two requests differ."""
    return [name for name in {**now, **then} if then.get(name) != now.get(name)]


def check_place(path: Path, record: str, command: str, start: ModelFolder | BaseModel | None) -> None:
    """`record` is the file by which the command knows a folder of its own."""
    if ":" in str(path) and not isinstance(start, BaseModel):
        raise CCLError(f"fairseq takes a colon for a list of folders, so it cannot use {path}; change --out.")
    if start and start.path.exists() and start.path.resolve().is_relative_to(path.resolve()):
        raise CCLError("--from is read until training ends, so --out must be another folder.")
    ours = (LOCK, f".{record}.")  # what a start that was killed leaves
    is_free = not path.exists() or (path.is_dir() and all(each.name.startswith(ours) for each in path.iterdir()))
    if not is_free and not (path / record).is_file():
        raise CCLError(f"{path} exists and was not made by {command}; choose another --out.")


def remove_folders(*folders: Path) -> None:
    for folder in folders:
        recover_folder(folder)
        if folder.exists():
            shutil.rmtree(folder)


def _clear(folder: ModelFolder) -> None:
    """Only what `ccl train` writes."""
    for file in (folder.checkpoint, folder.report, folder.choices, folder.findings):
        file.unlink(missing_ok=True)
    remove_folders(folder.tuned, folder.run, folder.pilot, folder.reverse, folder.data, folder.corpus)
    remove_folders(folder.translations, folder.before.path)
