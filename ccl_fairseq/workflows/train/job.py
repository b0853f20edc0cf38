"""The whole of `ccl train`. Each step leaves its result in the folder, and the same command goes on from there."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.settings import flag
from ...data.digests import digest_of_files, digest_of_texts
from ...data.pairs import Pair
from ...errors import CCLError, note
from ...files import read_lines, recover_folder
from ...run_lock import FILE_NAME as LOCK
from ...run_lock import hold_folder, release_folder
from ..average import average_checkpoints
from ..model_folder import RECORD, ModelFolder
from . import running
from .back_translation import back_translate, read_monolingual, reversed_splits
from .choices import Choices, Overrides, write_choices
from .command import Training
from .hardware import Hardware
from .outcome import corpus_in_words, scores_in_words, write_report
from .pacing import set_length, updates_per_epoch
from .preparing import describe_text, prepare, tags_for
from .scoring import open_translator, score_model
from .splits import Finding, Splits
from .table import TIME_OF_BACK_TRANSLATING, TIME_OF_REVERSE_MODEL, choose


@dataclass
class Job:
    """Train a model on splits, into a folder."""

    splits: Splits
    folder: ModelFolder
    overrides: Overrides = field(default_factory=dict)
    start: ModelFolder | None = None
    monolingual: Sequence[Path] = ()
    overwrite: bool = False
    started: float = field(default_factory=time.monotonic)  # the minutes count from here

    def run(self) -> dict[str, Any]:
        """Gives the folder's record."""
        unpaired, findings = read_monolingual(self.monolingual, self.splits) if self.monolingual else ([], [])
        tags, record = tags_for(self.splits.directions, self.start), self._new_record(unpaired)
        self._check_place()
        hold_folder(self.folder.path)
        try:
            self._record = self._resume_or_begin(record | {"tagged": bool(tags)})
            if "counts" not in self._record:
                self._prepare(self._back_translations(unpaired), findings, tags)
            print(*corpus_in_words(self._record), sep="\n")
            if self._record["findings"]:
                print(f"{self.folder.findings} lists those lines.")
            if not self.folder.checkpoint.exists():
                self._train()
            elif "scores" in self._record:
                print(f"{self.folder.path} is trained already.")
            if "scores" not in self._record:
                self._save(scores=score_model(self.folder, self.splits, self._choices))
            write_report(self.folder)
        finally:
            release_folder(self.folder.path)
        print(*scores_in_words(self._record), sep="\n")
        return self._record

    @property
    def _choices(self) -> Choices:
        return Choices(**self._record["choices"])

    def _save(self, **entries: Any) -> None:
        self._record |= entries
        self.folder.write_record(self._record)

    def _new_record(self, unpaired: list[Pair]) -> dict[str, Any]:
        earlier = self.start.read_record() if self.start else None
        if earlier and (new := [each for each in self.splits.directions if list(each) not in earlier["pairs"]]):
            note(f"The model of --from was not trained on {'-'.join(new[0])}, so its subwords may suit that badly.")
        text = describe_text(self.splits.pairs["train"])
        choices = choose(text, Hardware.here(), self.overrides, Choices(**earlier["choices"]) if earlier else None)
        request = {
            "the pairs": self.splits.digest(),
            "--monolingual": digest_of_texts(pair.target for pair in unpaired),
            "--from": digest_of_files([self.start.checkpoint] if self.start else []),
            **{flag(name): value for name, value in self.overrides.items() if name != "threads"},
        }
        pairs, held_out = list(map(list, self.splits.directions)), list(self.splits.held_out)
        return {"pairs": pairs, "choices": asdict(choices), "held_out": held_out, "request": request}

    def _check_place(self) -> None:
        path = self.folder.path
        if ":" in str(path):
            raise CCLError(f"fairseq takes a colon for a list of folders, so it cannot use {path}; change --out.")
        if self.start and self.start.path.resolve().is_relative_to(path.resolve()):
            raise CCLError("--from is read until training ends, so --out must be another folder.")
        ours = (LOCK, f".{RECORD}.")  # what a start that was killed leaves
        is_free = not path.exists() or (path.is_dir() and all(each.name.startswith(ours) for each in path.iterdir()))
        if not is_free and not self.folder.exists():
            raise CCLError(f"{path} exists and was not made by ccl train; choose another --out.")

    def _resume_or_begin(self, record: dict[str, Any]) -> dict[str, Any]:
        folder = self.folder
        if folder.exists():
            saved = folder.read_record()
            then, now = saved.get("request", {}), record["request"]
            changed = [name for name in {**now, **then} if then.get(name) != now.get(name)]
            if not changed and not self.overwrite:
                if "threads" in self.overrides:
                    saved["choices"]["threads"] = self.overrides["threads"]
                return saved
            has_trained = folder.checkpoint.exists() or any(folder.path.rglob(running.LAST_CHECKPOINT))
            if then and has_trained and not self.overwrite:
                raise CCLError(
                    f"{folder.path} holds a run that differs in {changed[0]}; repeat its command to resume it, "
                    "choose another --out, or give --overwrite to start anew."
                )
            folder.write_record({**record, "request": {}})  # so that nothing resumes from half of the old run
            _clear(folder)
        Hardware.here().check(Choices(**record["choices"]))
        folder.write_record(record)
        return record

    def _back_translations(self, unpaired: list[Pair]) -> list[Pair]:
        if not unpaired:
            return []
        minutes, splits = self._choices.minutes, reversed_splits(self.splits)
        print(f"First, a model for {'-'.join(splits.directions[0])} is trained, to back-translate.")
        overrides = self.overrides | ({"minutes": TIME_OF_REVERSE_MODEL * minutes} if minutes else {})
        reverse = ModelFolder(self.folder.reverse)
        choices = Choices(**Job(splits, reverse, overrides).run()["choices"])
        seconds = minutes and TIME_OF_BACK_TRANSLATING * 60 * minutes
        pairs = back_translate(open_translator(reverse, splits.directions[0], choices), unpaired, seconds)
        print(f"Now the model for {'-'.join(self.splits.directions[0])} is trained.")
        return pairs

    def _prepare(self, synthetic: list[Pair], findings: list[Finding], tags: list[str]) -> None:
        splits = replace(self.splits, pairs=dict(self.splits.pairs), findings=self.splits.findings + findings)
        splits.pairs["train"] = splits.pairs["train"] + synthetic
        entries = prepare(splits, self.folder, self._choices, tags, self.start)
        dictionary = next(self.folder.data.glob("dict.*.txt"))
        size = 4 + sum(1 for _ in read_lines(dictionary))  # with fairseq's special symbols
        if size < self.overrides.get("vocab_size", 0):
            note(f"The text is too small for --vocab-size {self._choices.vocab_size}, so it has {size:,} subwords.")
        self._save(**entries, back_translated=len(synthetic), choices=self._record["choices"] | {"vocab_size": size})

    def _train(self) -> None:
        folder = self.folder
        Hardware.here().check(self._choices)
        training = Training(folder.data, folder.run, self._choices, self.start.checkpoint if self.start else None)
        choices = set_length(training, self.started)
        training = replace(training, choices=choices)
        self._save(choices=asdict(choices))
        write_choices(folder.choices, choices)
        epochs = training.updates / updates_per_epoch(training.manifest["splits"]["train"], choices)
        print(
            f"Chose --method {choices.method}, {choices.vocab_size:,} subwords, {choices.encoder_layers}+"
            f"{choices.decoder_layers} layers of width {choices.width}, and {training.updates:,} updates "
            f"(about {epochs:,.1f} epochs) on {choices.device}. {folder.choices} has every choice."
        )
        if choices.method == "ccl":
            pilot = replace(training, save_dir=folder.pilot, choices=replace(choices, method="rdrop"))
            running.train(pilot, "Training the pilot")
            training = replace(training, pilot=folder.pilot)
        # The checkpoint's model is the running average already. This leaves out what only resuming needs.
        average_checkpoints([running.train(training)], folder.checkpoint)


def _clear(folder: ModelFolder) -> None:
    """Only what `ccl train` writes."""
    for file in (folder.checkpoint, folder.report, folder.choices, folder.findings):
        file.unlink(missing_ok=True)
    for part in (folder.run, folder.pilot, folder.reverse, folder.data, folder.corpus, folder.translations):
        recover_folder(part)
        if part.exists():
            shutil.rmtree(part)
