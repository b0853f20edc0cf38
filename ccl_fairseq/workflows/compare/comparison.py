"""The whole of `ccl compare`. The same command goes on from what its folder holds."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.settings import flag
from ...data.augment.cipher import find_views
from ...data.options import TextOptions
from ...data.text.prepare import prepare_text
from ...errors import CCLError, note
from ...files.atomic import write_text_atomically
from ...files.records import write_record
from ..model.folder import ModelFolder
from ..train.choices import ARCHITECTURE, FAIRSEQ_CHOICES, Overrides, parse_choice
from ..train.corpus_files import Backend
from ..train.out_folder import FolderKind, Record, files_in, run_folder
from ..train.pipeline import MODEL_FOLDER, TrainingJob
from ..train.splits import Splits
from .arms import UNTUNED, Arm, RunPlanner, Tries, define_arms, last_value
from .fairseq_arms import ArmBackend, DataFolder
from .outcome import Outcome
from .result_files import read_results
from .running import Runner, link_folder, run_all

FORMAT = 1
RECORD, TABLES, REPORT = "ccl_compare.json", "tables.md", "report.html"
_OWN_FILES = re.compile(  # besides those that `ccl train` knows in prepared/ and in each run's folder
    r"tables\.md|report\.html|results/[^/]+_seed-\d+\.json|prepared/(ccl_model\.json|cipher/data/cipher/.*\.(bin|idx))"
    r"|runs/[^/]+/(ccl_model\.json|output\.log|timing\.json|pilot\.jsonl)"
)


def _own_files(out: Path, _: Record) -> list[Path]:
    """Return the files and links that `ccl compare` wrote in a folder."""
    prepared = ModelFolder(out / "prepared")
    record = prepared.read_record() if prepared.exists() else {"pairs": []}
    folders = (*out.glob("runs/*_seed-*"), prepared.path / "cipher", prepared.path)
    files = [path for folder in folders if not folder.is_symlink() for path in MODEL_FOLDER.own_files(folder, record)]
    return files + [path for path in files_in(out) if _OWN_FILES.fullmatch(path.relative_to(out).as_posix())]


def _has_saved(out: Path, arm: str = "*") -> bool:
    """Return whether a run, or one of this arm, has a result or a checkpoint."""
    return any(out.glob(f"results/{arm}_*.json")) or any(map(MODEL_FOLDER.has_saved, out.glob(f"runs/{arm}_*")))


_FOLDER = FolderKind("ccl compare", RECORD, FORMAT, _own_files, _has_saved, lambda out, _: (out / TABLES).exists())


@dataclass
class Comparison:
    """A request to compare arms. `arms`, `definitions`, `seeds` and `jobs` may grow between commands on one folder."""

    backend: Backend
    splits: Splits
    data: DataFolder | None  # in the place of a corpus
    cipher_data: DataFolder | None
    out: Path
    overrides: Overrides
    monolingual: Sequence[Path]
    base_flags: str
    arms: Sequence[str]
    definitions: Mapping[str, str]  # of --arm
    tries: Tries
    equal: str  # "time" or "updates"
    seeds: int
    jobs: int
    overwrite: bool

    def run(self) -> None:
        """Do the runs that have no result yet, and write the tables and the report."""
        defined, names = define_arms(self.definitions), {*self.arms, *self.definitions}
        wanted = {name: arm for name, arm in defined.items() if name in names | {defined[each].pilot for each in names}}
        overrides = self._choices_shared_by_all_arms()
        self._check(wanted, overrides)
        of_an_arm = max(self.seeds, math.prod(map(len, self.tries.values())))  # the most that can run at once
        self.jobs = min(self.jobs, of_an_arm * sum(not arm.pilot for arm in wanted.values()))
        backend, given = self.backend, [*overrides, *self.tries]
        if not backend.is_pretrained:  # under --base-flags the rate need not fall to 0, so the last may not be the best
            backend = ArmBackend(backend.earlier, bool(self.base_flags), self.data, self.base_flags, given)
        folder = ModelFolder(self.out / "prepared")
        job = TrainingJob(self.splits, folder, overrides, backend, self.monolingual, self.overwrite)
        new = job.new_record()
        if lacking := self.tries.keys() - new["choices"].keys():
            raise CCLError(f"{flag(min(lacking))} is not a choice for a pretrained model; drop it from --try.")
        request = new["request"] | {"--try": self.tries, "--base-flags": self.base_flags or None}
        request |= {
            "--equal": None if self.equal == "time" else self.equal,
            "the data": self.data and self.data.digest(),
        }
        request |= {"--cipher-data": self.cipher_data and self.cipher_data.digest()}
        inputs = job.inputs + [
            Path(each) for each in (backend.start, self.cipher_data and self.cipher_data.path) if each
        ]
        with run_folder(self.out, _FOLDER, request, self.overwrite, inputs) as (out, saved):
            if out != self.out and not self.overwrite and _has_saved(self.out):  # it may now have fewer arms or seeds
                raise CCLError(f"{out} is to replace the runs in {self.out}; give --overwrite again, or delete it.")
            job.folder, record = ModelFolder(out / "prepared"), saved or {"request": request}
            self._record_definitions(out, record, wanted)
            runner = self._prepare(job, new, record, wanted)
            self._set_lengths(out, runner, record, wanted)
            planner = RunPlanner(runner.arms, self.tries, self.seeds, read_results(out / "results"))
            arms = [*wanted, *[UNTUNED] * self._can_score_model_before_tuning()]
            run_all(planner, arms, runner, self.jobs, out / "results")
            outcome = Outcome(planner, record.get("seconds"), job.folder)
            write_text_atomically(out / TABLES, text := outcome.as_markdown())
            outcome.write_report(out / REPORT)
            print(f"\n{text}")
            if failed := ", ".join(planner.missing()):  # here, so that only a whole comparison replaces an earlier one
                raise CCLError(f"These runs failed, as told above: {failed}. The same command tries them again.")
        print(f"This is also in {self.out / TABLES}, and the report is {self.out / REPORT}.")

    def _choices_shared_by_all_arms(self) -> Overrides:
        if both := self.tries.keys() & self.overrides.keys():
            note(f"--try has values for {flag(min(both))}, so the single one that is given is not used.")
        if own := self.overrides.keys() & {"method", "seed"}:
            note(f"Each run has its own method and seed, and does not use the file's {' or '.join(sorted(own))}.")
        return {name: value for name, value in self.overrides.items() if name not in ("method", "seed", *self.tries)}

    def _check(self, wanted: Mapping[str, Arm], overrides: Overrides) -> None:
        """Refuse flags that contradict each other, before anything is written."""
        if self.equal == "updates" and ("minutes" in overrides or not overrides.keys() & {"updates", "epochs"}):
            raise CCLError("--equal updates takes its length from --updates or --epochs, and not from --minutes.")
        if self.backend.is_pretrained and (self.base_flags or any(arm.flags for arm in wanted.values())):
            raise CCLError("fairseq does not tune a pretrained model; drop --arm, --base-flags and the cipher arms.")
        if self.base_flags and (idle := overrides.keys() & {*ARCHITECTURE[1:], "optimizer", "batch_tokens"}):
            raise CCLError(f"--base-flags would ignore {flag(min(idle))}; give fairseq's own flag for it there.")
        has_cipher = any(arm.uses_cipher for arm in wanted.values())
        if has_cipher and overrides.get("word_table") == "on":
            raise CCLError("The cipher arms cannot have a word table, as the others would; drop them, or --word-table.")
        if self.data is None:
            if has_cipher and (self.backend.start or self.splits.directions[1:]):
                raise CCLError("The cipher is for one direction and a new vocabulary; drop its arms, or --from.")
            return
        if idle := overrides.keys() - (set(FAIRSEQ_CHOICES) - {"vocab_size", "max_length"}):
            raise CCLError(f"{self.data.path} is prepared already, so {flag(min(idle))} would be ignored; drop it.")
        enciphered = self.cipher_data or self.data
        if enciphered.splits.digest() != self.data.splits.digest():
            raise CCLError(
                f"{enciphered.path} has other validation or test pairs than {self.data.path}; prepare both alike."
            )
        if has_cipher:
            find_views(enciphered.path, "train", *enciphered.direction)

    def _prepare(self, job: TrainingJob, new: Record, record: Record, wanted: Mapping[str, Arm]) -> Runner:
        """Prepare the corpus or link to the data folder, likewise for the cipher, and return what runs the arms."""
        folder, cipher = job.folder, ModelFolder(job.folder.path / "cipher")
        prepared = job.prepare(folder.read_record() if folder.exists() else new)
        if self.data:
            link_folder(folder.data, self.data.path.resolve())
            link_folder(cipher.data, (self.cipher_data or self.data).path.resolve())
        choices: Any = job.backend.choices_class(**prepared["choices"])
        if not cipher.data.exists() and any(arm.uses_cipher for arm in wanted.values()):
            source, target = prepared["pairs"][0]
            options = TextOptions(source, target, choices.vocab_size, max_length=choices.max_length, cipher_keys=[1])
            prefixes = {split: folder.corpus / split for split in prepared["counts"]}
            prepare_text(prefixes, cipher.data, options, may_shrink=True)
        if "minutes" in self.overrides and "epochs" not in self.overrides:  # the usual most epochs would end sooner
            choices = replace(choices, epochs=None)
        if tokens := last_value("--max-tokens", self.base_flags):  # for the length of an epoch
            steps = parse_choice("updates", last_value("--update-freq", self.base_flags) or 1) * choices.processes
            choices = replace(choices, batch_tokens=parse_choice("batch_tokens", tokens) * steps)
        choices = replace(choices, threads=self.overrides.get("threads", max(1, choices.threads // self.jobs)))
        arms = define_arms(record["arms"])
        return Runner(job.backend, folder, job.splits, choices, arms, record["updates"], self.jobs)

    def _record_definitions(self, out: Path, record: Record, wanted: Mapping[str, Arm]) -> None:
        """Store each arm's flags. They may change until the arm has saved something, so that a typo can be mended."""
        stored, updates = record.setdefault("arms", {}), record.setdefault("updates", {})
        for name in wanted:
            if (text := self.definitions.get(name, "")) != stored.get(name, ""):
                if _has_saved(out, name):
                    then = stored.get(name) or "no flags of its own"
                    raise CCLError(f"In {out}, {name} was run with {then}; repeat that, or give the arm another name.")
                updates.pop(name, None)
            stored[name] = text
        write_record(out / RECORD, record, FORMAT)

    def _set_lengths(self, out: Path, runner: Runner, record: Record, wanted: Mapping[str, Arm]) -> None:
        """Give each new arm its number of updates in the record, which then stays."""
        updates = record["updates"]
        if new := [name for name, arm in wanted.items() if not (name in updates or arm.pilot or arm.own_updates)]:
            if self.equal == "updates":
                in_epoch = runner.backend.updates_per_epoch(runner.prepared, runner.choices)
                updates |= dict.fromkeys(new, runner.choices.most_updates(in_epoch))
            else:
                record["seconds"], measured = runner.fill_equal_time(new, record.get("seconds"))
                updates |= measured
        write_record(out / RECORD, record, FORMAT)
        lengths = ", ".join(f"{runner.planned_updates_of_arm(name):,} for {name}" for name in wanted)
        time = f"Each run trains for about {record['seconds'] / 60:.3g} minutes. " if "seconds" in record else ""
        print(f"{time}The updates are {lengths}.")

    def _can_score_model_before_tuning(self) -> bool:
        if not self.backend.is_pretrained:
            return False
        if not (has_all := all(map(self.backend.start_knows, self.splits.directions))):
            note("The model cannot be asked for a language that it lacks, so it has no score before tuning.")
        return has_all
