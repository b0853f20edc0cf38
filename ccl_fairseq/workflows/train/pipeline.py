"""The whole of `ccl train`. Each step leaves its result in the folder, and the same command goes on from there."""

import glob
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.history import read_history
from ...core.pacer import Pacer
from ...core.plan import resolve_t_max
from ...core.settings import CCLSettings, flag
from ...data.pairs.corpus import Pair
from ...data.provenance import digest_of_texts
from ...errors import CCLError, note
from ...files.atomic import naming_write_errors
from ...llm.tuning import MODEL_FILES
from ..model.folder import FORMAT, RECORD, ModelFolder
from . import defaults
from .back_translation import back_translate, read_monolingual, reversed_splits, screen_monolingual, without_leaks
from .choices import Overrides, stored_choices, write_choices
from .corpus_files import Backend
from .earlier_model import as_held_out_in, with_replay
from .fairseq_backend import FairseqBackend
from .fairseq_command import LAST_CHECKPOINT
from .final_scores import check_scorable, choose_search_settings, is_worse, open_translator, score_models
from .out_folder import FolderKind, Record, files_in, run_folder
from .progress import progress_bar
from .splits import EARLIER, HELD_OUT, Splits, count_characters
from .summary import beam_warnings, describe_corpus, describe_scores, write_report

_SAVED = (LAST_CHECKPOINT, "trainer_state.json")  # what a run has once it has saved


def _own_files(folder: Path, record: Record) -> list[Path]:
    """Return the files that `ccl train` wrote in a folder, which it knows by their names."""
    lang = "({})".format("|".join(["src", "tgt", *(re.escape(each) for pair in record["pairs"] for each in pair)]))
    split, is_pretrained = "(train|valid|test|sample|earlier)", "pretrained" in record
    of_fairseq = rf"ccl_data\.json|dict\.{lang}\.txt|{split}\.({lang}-{lang}\.{lang}\.(bin|idx)|ref\.{lang})"
    of_fairseq += r"|kept_lines\.txt|filtered_lines\.tsv|sentencepiece\.bpe\.model|word_table\.json"
    of_fairseq += rf"|config_st\.yaml|spm_st\.(model|txt)|{split}_st\.(tsv|ref|src|\d+\.zip)|{split}\.images"
    of_model = rf"ccl_finetune\.json|{MODEL_FILES}" if is_pretrained else "(?!)"
    names = [
        r"model\.pt|report\.html|choices\.yaml|findings\.tsv",
        r"features\.h5(\.partial/([0-9a-f]{32}\.h5|settings\.json|joined))?",
        rf"corpus(/({split}(\.{lang}|\.images|-origins\.tsv)|seen\.txt))?",  # in `ccl compare` this and data are links
        rf"data(/{split}\.jsonl)?" if is_pretrained else f"data(/({of_fairseq}))?",
        rf"(before/)?translations/{split}\.{lang}-{lang}\.(src|ref|hyp)",
        f"model/({of_model})",
        rf"(run|pilot|trial)/({of_model}|checkpoint(_last|_best|_\d+_\d+|\d+)\.pt(\.tmp)?|checkpoint-\d+/.*"
        r"|ccl_(history|validation)\.jsonl|ccl_implausible\.tsv|ccl_length\.json|train\.log|fairseq-command\.sh"
        r"|trainer_state\.json|training_args\.bin|_model\.tmp/.*|(_lock/)?\.ccl_lock)",
    ]
    ours = re.compile(rf"(reverse/)?({'|'.join(names)})|reverse/(ccl_model\.json|\.ccl_lock)")
    return [path for path in files_in(folder) if ours.fullmatch(path.relative_to(folder).as_posix())]


def _has_checkpoint(folder: Path) -> bool:
    saved = (any(folder.glob(f"{part}/**/{name}")) for part in ("run", "pilot", "reverse") for name in _SAVED)
    return ModelFolder(folder).is_trained or any(saved)


MODEL_FOLDER = FolderKind(
    "ccl train", RECORD, FORMAT, _own_files, _has_checkpoint, lambda _, record: "scores" in record
)


def has_positive_gap(pilot: Path) -> bool:
    """Return whether a pilot's save folder or history can give the paper's curriculum its T_max."""
    try:
        settings = read_history(pilot)[-1]["settings"]
        units = {f"ccl_{name}": settings[name] for name in ("reduction", "divergence") if name in settings}
        return resolve_t_max(CCLSettings(ccl_t_max=str(pilot), **units)) > 0
    except CCLError:
        return False


@dataclass
class TrainingJob:
    """Trains a model on the splits, into a folder."""

    splits: Splits
    folder: ModelFolder
    overrides: Overrides
    backend: Backend
    monolingual: Sequence[Path] = ()
    overwrite: bool = False
    started: float = field(default_factory=time.time)  # the minutes count from here

    @property
    def inputs(self) -> list[Path]:
        """The user's files that the run reads."""
        paths = [*map(Path, {pair.file for pairs in self.splits.pairs.values() for pair in pairs})]  # or prefixes
        sides = (path for each in paths for path in each.parent.glob(f"{glob.escape(each.name)}.*"))
        return [*self.monolingual, *paths, *sides]

    def run(self) -> Record:
        """Do whichever steps are not done yet, and return the folder's record."""
        record, out = self.new_record(), self.folder
        place = run_folder(out.path, MODEL_FOLDER, record["request"], self.overwrite, self.inputs)
        with naming_write_errors(out.path), place as (path, saved):
            self.folder = ModelFolder(path)
            self.prepare(saved or record, may_sample=True)
            if not self.folder.is_trained:
                self._train_and_write_model()
            elif "scores" in self._record:
                print(f"{path} is trained already.")
            if "scores" not in self._record:
                self._score()
        self.folder = out
        write_report(out)
        print(*describe_scores(self._record), *beam_warnings(out, self._record), sep="\n")
        return self._record

    def new_record(self) -> Record:
        """Return the record of a new run, or refuse what cannot be trained. It writes nothing."""
        out, backend = self.folder.path, self.backend
        if ":" in str(out) and not backend.is_pretrained:
            raise CCLError(f"fairseq takes a colon for a list of folders, so it cannot use {out}; change --out.")
        if backend.start and (start := Path(backend.start)).exists() and start.resolve().is_relative_to(out.resolve()):
            raise CCLError("--from is read until training ends, so --out must be another folder.")
        if self.folder.exists() and not self.overwrite:
            self.splits = as_held_out_in(self.folder, self.splits)
        check_scorable(self.splits)
        unpaired, findings = read_monolingual(self.monolingual, self.splits) if self.monolingual else ([], [])
        self._unpaired, self._findings = screen_monolingual(unpaired, self.splits)
        self._findings += findings
        choices: Any = backend.choose(self.splits, self.overrides)
        if self.monolingual:
            check_scorable(reverse := reversed_splits(self.splits))
            back = reverse.directions[0]
            if backend.is_pretrained and not choices.new_languages and not backend.start_knows(back):
                raise CCLError(f"--monolingual needs a model for {'-'.join(back)} too, and that of --from is not one.")
        request = {
            "the pairs": self.splits.digest(),
            "--monolingual": digest_of_texts(pair.target for pair in unpaired),
            "--from": backend.start_digest(),
            **{flag(name): value for name, value in self.overrides.items() if name != "threads"},
        }
        record = {"pairs": list(map(list, self.splits.directions)), "choices": asdict(choices), "request": request}
        record |= {"held_out": list(self.splits.held_out), "held_out_by": "sentence"}
        return record | backend.record_fields(self.splits)

    def prepare(self, record: Record, may_sample: bool = False) -> Record:
        """Do all that comes before training, given a new or a saved record, and return the record as it then is."""
        choices = stored_choices(self.backend.choices_class, record["choices"], self.overrides)
        self._record = record | {"choices": asdict(choices)}
        earlier = None if self.splits.media else self.backend.earlier  # its folder has neither audio nor photographs
        self._sets = with_replay(self.splits, earlier, choices.replay) if earlier else self.splits
        if may_sample and choices.minutes:
            rate = defaults.VALIDATED_IN_A_MINUTE["pretrained" if self.backend.is_pretrained else "new"]
            self._sets = self._sets.with_sample(rate * choices.minutes)
        if "counts" not in record:
            defaults.Hardware.detect().check(choices)
            if earlier and not self.backend.is_pretrained:  # so that a damaged model is refused before the training
                open_translator(earlier.path, earlier.read_record()["pairs"][0], choices)
            self.folder.path.mkdir(exist_ok=True)
            self._update_record()
            synthetic, leaks = without_leaks(self._back_translate(), self._sets)
            pairs = self._sets.pairs | {"train": self._sets.pairs["train"] + synthetic}
            findings = self.splits.findings + self._findings + leaks
            splits = replace(self._sets, pairs=pairs, findings=findings, back_translated=len(synthetic))
            self._refuse_users_files_in(self.folder.corpus, self.folder.data)
            entries, choices = self.backend.prepare(splits, self.folder, choices)
            if (size := getattr(choices, "vocab_size", 0)) < (wanted := self.overrides.get("vocab_size", 0)):
                note(f"The text is too small for --vocab-size {wanted}, so it has {size:,} subwords.")
            replayed = len(self._sets.pairs["train"]) - len(self.splits.pairs["train"])
            self._update_record(**entries, back_translated=len(synthetic), replayed=replayed, choices=asdict(choices))
        print(*describe_corpus(self._record), sep="\n")
        if self._record["findings"]:
            print(f"{self.folder.findings} lists those lines.")
        return self._record

    @property
    def _choices(self) -> Any:
        return self.backend.choices_class(**self._record["choices"])

    def _update_record(self, **entries: Any) -> None:
        self._record |= entries
        self.folder.write_record(self._record)

    def _time_at(self, share: float) -> float | None:
        """Return the time at which this share of --minutes has passed, or None without that limit."""
        return self._choices.minutes and self.started + 60 * self._choices.minutes * share - defaults.SECONDS_OF_REPORT

    def _refuse_users_files_in(self, *parts: Path) -> None:
        """Refuse to write subfolders anew while they hold a file that is not ours."""
        found = {path for part in parts for path in files_in(part)}
        if others := found.difference(_own_files(self.folder.path, self._record)):
            raise CCLError(f"ccl train must write the folder that holds your file {min(others)}; move the file away.")

    def _back_translate(self) -> list[Pair]:
        """Train a model for the other direction, and return the monolingual text as pairs with its translations."""
        if not self._unpaired:
            return []
        minutes, splits = self._choices.minutes, reversed_splits(self.splits)
        print(f"First, a model for {'-'.join(splits.directions[0])} is trained, to back-translate.")
        own = {"minutes": max(0.1, defaults.TIME_OF_REVERSE_MODEL * minutes)} if minutes else {}
        backend = self.backend if self.backend.is_pretrained else FairseqBackend()
        job = TrainingJob(splits, ModelFolder(self.folder.reverse), self.overrides | own, backend)
        job.run()
        translator = open_translator(job.folder.path, splits.directions[0], job._choices)
        pairs = back_translate(translator, self._unpaired, minutes and defaults.TIME_OF_BACK_TRANSLATING * 60 * minutes)
        print(f"Now the model for {'-'.join(self.splits.directions[0])} is trained.")
        return pairs

    def _train_and_write_model(self) -> None:
        folder, choices = self.folder, self._choices
        in_epoch = self.backend.updates_per_epoch(folder, choices)
        deadline = None if choices.updates else self._time_at(defaults.TIME_PLANNED)
        choices = replace(choices, updates=choices.most_updates(in_epoch))
        write_choices(folder.choices, choices)
        length = f"{choices.updates:,} updates (about {choices.updates / in_epoch:,.1f} epochs)"
        length = f"the updates that fit into {choices.minutes:g} minutes, up to {length}," if deadline else length
        print(f"Chose --method {choices.method}, {self.backend.describe(choices)}, and {length} on {choices.device}.")
        print(f"{folder.choices} has every choice.")
        pilot = folder.pilot if choices.method == "ccl" else None
        if pilot:
            halfway = deadline and (time.time() + deadline) / 2
            updates = self._train_until(halfway, pilot, replace(choices, method="rdrop"), "Training the pilot")
            choices = replace(choices, updates=updates)
            if not has_positive_gap(pilot):
                raise CCLError(
                    "The pilot has no positive gap to take T_max from; train longer, or use --method staged."
                )
        choices = replace(choices, updates=self._train_until(deadline, folder.run, choices, "Training", pilot))
        self._update_record(choices=asdict(choices))
        if self.backend.is_pretrained:
            self._refuse_users_files_in(folder.tuned)
        self.backend.finish(folder)

    def _train_until(
        self, deadline: float | None, save_dir: Path, choices: Any, label: str, pilot: Path | None = None
    ) -> int:
        """Train for the choices' updates, or for fewer to meet a deadline, and return how many the run has."""
        pacer = None
        if deadline:
            valid, test, earlier = (count_characters(self._sets.scored(split)) for split in (*HELD_OUT, EARLIER))
            cost = (2 if self.backend.start else 1) * (valid + test + earlier) / max(
                1, valid
            ) + defaults.COST_OF_SEARCHES
            most = defaults.TIME_OF_SCORING * 60 * choices.minutes
            pacer = Pacer(str(save_dir), deadline, choices.updates, choices.warmup, choices.validations, cost, most)
            choices = replace(choices, updates=pacer.updates)
        with progress_bar(label, choices.updates, pacer) as show:
            self.backend.train(self.folder, save_dir, choices, show, pilot, pacer)
        return pacer.saved_updates() if pacer else choices.updates

    def _score(self) -> None:
        """Choose how to search, and score the model beside the one that it started from. Keep the better of them."""
        folder, start, deadline = self.folder, self.backend.start, self._time_at(defaults.TIME_OF_LAST_SCORE)
        choices = choose_search_settings(folder, self._sets, self._choices, deadline)
        scores, before = score_models(folder, self._sets, choices, self.backend, deadline)
        entries: Record = {"scores": scores} | ({"scores_before": before} if start else {})
        if start and is_worse(scores, before, ("valid", EARLIER) if choices.replay else ("valid",)):
            choices = self.backend.restore_start(folder, choices)
            for path in folder.before.translations.glob("*.hyp"):
                if (rejected := folder.translations / path.name).exists():
                    rejected.write_bytes(path.read_bytes())
            entries |= {"scores": before, "scores_rejected": scores, "kept_start": True}
        write_choices(folder.choices, choices)
        self._update_record(choices=asdict(choices), **entries)
