"""The whole of `ccl compare`. The same command goes on from what its folder holds."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.settings import flag
from ...data.augment.cipher_views import find_views
from ...data.options import TextOptions
from ...data.text.prepare import prepare_text
from ...errors import CCLError, note
from ...evaluation.scores.metrics import guess_tokenizer, language_of
from ...files.atomic import write_text_atomically
from ...files.lock import hold_folder, release_folder
from ...files.records import read_record, write_record
from ..model.folder import ModelFolder
from ..train.base_model import BaseModel
from ..train.choices import ARCHITECTURE, FAIRSEQ_CHOICES, Overrides, checked
from ..train.defaults import Hardware, TextSize, choose
from ..train.pacing import most_updates
from ..train.pipeline import TrainingJob, check_place, differences, remove_folders
from ..train.splits import Splits
from .arms import DEFAULT_ARMS, UNTUNED, Arm, RunPlanner, Tries, define_arms, last_value
from .fairseq_arms import ArmBackend, DataFolder
from .outcome import Outcome
from .result_files import read_results
from .running import Runner, link_folder, run_all

FORMAT = 1
RECORD, TABLES, REPORT = "ccl_compare.json", "tables.md", "report.html"
_BYTES_IN_A_SUBWORD = 4  # roughly, for choosing the model by a data folder's size


@dataclass
class Comparison:
    """A request to compare arms. `arms`, `definitions`, `seeds` and `jobs` may grow between commands on one folder."""

    data: Splits | DataFolder
    out: Path
    overrides: Overrides = field(default_factory=dict)
    start: ModelFolder | BaseModel | None = None
    monolingual: Sequence[Path] = ()
    cipher_data: DataFolder | None = None
    base_flags: str = ""
    arms: Sequence[str] = DEFAULT_ARMS
    definitions: Mapping[str, str] = field(default_factory=dict)  # of --arm
    tries: Tries = field(default_factory=dict)
    equal_updates: bool = False
    seeds: int = 3
    jobs: int = 1
    overwrite: bool = False

    def run(self) -> None:
        """Do the runs that have no result yet, and write the tables and the report."""
        defined = define_arms(self.definitions)
        names = {*self.arms, *self.definitions}
        wanted = {name: arm for name, arm in defined.items() if name in names | {defined[each].pilot for each in names}}
        overrides = self._shared_overrides()
        self._check(wanted, overrides)
        job, new = self._new_record(overrides)
        if lacking := self.tries.keys() - new["choices"].keys():
            raise CCLError(f"{flag(min(lacking))} is not a choice for a pretrained model; drop it from --try.")
        for _, target in new["pairs"]:  # fails now if its tokeniser is not installed
            guess_tokenizer(language_of(target), "test", [])
        request = new["request"] | {"--try": self.tries, "--base-flags": self.base_flags or None}
        request |= {"--equal": "updates" if self.equal_updates else None}
        request |= {"--cipher-data": self.cipher_data and self.cipher_data.digest()}
        check_place(self.out, RECORD, "ccl compare", self.start)
        hold_folder(self.out)
        try:
            record = self._resume_or_begin(request)
            self._record_definitions(self.out, record, wanted)
            runner = self._prepare(job, new, record, wanted)
            self._set_lengths(self.out, runner, record, wanted)
            planner = RunPlanner(runner.arms, self.tries, self.seeds, read_results(self.out / "results"))
            arms = [*wanted, *[UNTUNED] * self._can_score_untuned(job.splits)]
            if any(planner.due(arms)):
                Hardware.detect().check(runner.choices)
            run_all(planner, arms, runner, self.jobs, self.out / "results")
            outcome = Outcome(planner, record.get("seconds"), job.folder)
            write_text_atomically(self.out / TABLES, text := outcome.as_markdown())
            outcome.write_report(self.out / REPORT)
        finally:
            release_folder(self.out)
        print(f"\n{text}\nThis is also in {self.out / TABLES}, and the report is {self.out / REPORT}.")
        _report_failures(planner)

    def _shared_overrides(self) -> Overrides:
        if both := self.tries.keys() & self.overrides.keys():
            note(f"--try has values for {flag(min(both))}, so the single one that is given is not used.")
        if own := self.overrides.keys() & {"method", "seed"}:
            note(f"Each run has its own method and seed, so the file's {' and '.join(sorted(own))} is not used.")
        return {name: value for name, value in self.overrides.items() if name not in ("method", "seed", *self.tries)}

    def _check(self, wanted: Mapping[str, Arm], overrides: Overrides) -> None:
        """Refuse flags that contradict each other, before anything is written."""
        if self.equal_updates and ("minutes" in overrides or not overrides.keys() & {"updates", "epochs"}):
            raise CCLError("--equal updates takes its length from --updates or --epochs, and not from --minutes.")
        if isinstance(self.start, BaseModel) and (self.base_flags or any(arm.flags for arm in wanted.values())):
            raise CCLError("fairseq does not tune a pretrained model; drop --arm, --base-flags and the cipher arms.")
        if self.base_flags and (idle := overrides.keys() & {*ARCHITECTURE[1:], "optimizer", "batch_tokens"}):
            raise CCLError(f"--base-flags would ignore {flag(min(idle))}; give fairseq's own flag for it there.")
        has_cipher = any(arm.uses_cipher for arm in wanted.values())
        if isinstance(self.data, Splits):
            if has_cipher and (self.start or self.data.directions[1:]):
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

    def _new_record(self, overrides: Overrides) -> tuple[TrainingJob, dict[str, Any]]:
        """Return the job that prepares a corpus, and the record of the prepared data. Nothing is written."""
        data, folder = self.data, ModelFolder(self.out / "prepared")
        job = TrainingJob(
            data if isinstance(data, Splits) else data.splits, folder, overrides, self.start, self.monolingual
        )
        if isinstance(data, Splits):
            return job, job.new_record()
        size = TextSize(_BYTES_IN_A_SUBWORD * data.sizes["train"]["subwords"] / 1e6, 0)
        choices = replace(choose(size, Hardware.detect(), overrides), vocab_size=data.vocab_size)
        request = {"the data": data.digest(), "-s": data.direction[0], "-t": data.direction[1]}
        request |= {flag(name): value for name, value in overrides.items() if name != "threads"}
        record = {"pairs": [list(data.direction)], "choices": asdict(choices), "request": request, "tagged": False}
        counts = {split: sizes["kept"] for split, sizes in data.sizes.items()}
        return job, record | {"counts": counts, "held_out": [], "findings": []}

    def _prepare(
        self, job: TrainingJob, new: dict[str, Any], record: dict[str, Any], wanted: Mapping[str, Arm]
    ) -> Runner:
        """Prepare the corpus or link to the data folder, likewise for the cipher, and return what runs the arms."""
        folder, cipher = job.folder, ModelFolder(job.folder.path / "cipher")
        data = self.data if isinstance(self.data, DataFolder) else None
        if data:
            link_folder(folder.data, data.path.resolve())
            link_folder(cipher.data, (self.cipher_data or data).path.resolve())
            if not folder.exists():  # else its choices stay, whatever the hardware is now
                folder.write_record(new)
        prepared = folder.read_record() if data else job.prepare(new)
        choices = job.backend.choices_class(**prepared["choices"])
        if not cipher.data.exists() and any(arm.uses_cipher for arm in wanted.values()):
            source, target = prepared["pairs"][0]
            options = TextOptions(source, target, choices.vocab_size, max_length=choices.max_length, cipher_keys=[1])
            prefixes = {split: folder.corpus / split for split in prepared["counts"]}
            prepare_text(prefixes, cipher.data, options, may_shrink=True)
        if "minutes" in self.overrides and "epochs" not in self.overrides:  # the usual most epochs would end sooner
            choices = replace(choices, epochs=None)
        if tokens := last_value("--max-tokens", self.base_flags):  # for the length of an epoch
            steps = checked("updates", last_value("--update-freq", self.base_flags) or 1) * choices.processes
            choices = replace(choices, batch_tokens=checked("batch_tokens", tokens) * steps)
        choices = replace(choices, threads=self.overrides.get("threads", max(1, choices.threads // self.jobs)))
        start, backend, given = self.start, job.backend, [*self.overrides, *self.tries]
        if not isinstance(start, BaseModel):
            backend = ArmBackend(start, data_folder=data, base_flags=self.base_flags, given=given)
        base_model, arms = start if isinstance(start, BaseModel) else None, define_arms(record["arms"])
        return Runner(backend, folder, job.splits, choices, arms, record["updates"], base_model, data, self.jobs == 1)

    def _record_definitions(self, out: Path, record: dict[str, Any], wanted: Mapping[str, Arm]) -> None:
        """Store each arm's flags. They may change until the arm has saved something, so that a typo can be mended."""
        stored, updates = record.setdefault("arms", {}), record.setdefault("updates", {})
        for name in wanted:
            if (text := self.definitions.get(name, "")) != stored.get(name, ""):
                if any(out.glob(f"results/{name}_*.json")) or any(out.glob(f"runs/{name}_*/run/*.pt")):
                    then = stored.get(name) or "no flags of its own"
                    raise CCLError(f"In {out}, {name} was run with {then}; repeat that, or give the arm another name.")
                updates.pop(name, None)
            stored[name] = text

    def _set_lengths(self, out: Path, runner: Runner, record: dict[str, Any], wanted: Mapping[str, Arm]) -> None:
        """Give each new arm its number of updates in the record, which then stays."""
        updates = record["updates"]
        if new := [name for name, arm in wanted.items() if not (name in updates or arm.pilot or arm.own_updates)]:
            Hardware.detect().check(runner.choices)
            if self.equal_updates:
                in_epoch = runner.backend.updates_per_epoch(runner.prepared, runner.choices)
                updates |= dict.fromkeys(new, most_updates(runner.choices, in_epoch))
            else:
                record["seconds"], measured = runner.fill_equal_time(new, record.get("seconds"))
                updates |= measured
        write_record(out / RECORD, record, FORMAT)
        lengths = ", ".join(f"{runner.updates_of(name):,} for {name}" for name in wanted)
        time = f"Each run trains for about {record['seconds'] / 60:.3g} minutes. " if "seconds" in record else ""
        print(f"{time}The updates are {lengths}.")

    def _can_score_untuned(self, splits: Splits) -> bool:
        if not isinstance(self.start, BaseModel):
            return False
        if not (has_all := self.start.known_among(splits.directions) == splits.directions):
            note("The model cannot be asked for a language that it lacks, so it has no score before tuning.")
        return has_all

    def _resume_or_begin(self, request: dict[str, Any]) -> dict[str, Any]:
        parts = [self.out / name for name in ("results", "runs", "prepared")]
        if (path := self.out / RECORD).exists():
            saved = read_record(path, FORMAT)
            changed = differences(then := saved.get("request", {}), request)
            if not changed and not self.overwrite:
                return saved
            if then and any(map(Path.exists, parts[:2])) and not self.overwrite:
                raise CCLError(
                    f"{self.out} holds a comparison that differs in {changed[0]}; repeat its command to resume it, "
                    "choose another --out, or give --overwrite to start anew."
                )
            write_record(path, {"request": {}}, FORMAT)  # so that nothing resumes from half of the old one
            remove_folders(*parts)
            for name in (TABLES, REPORT):
                (self.out / name).unlink(missing_ok=True)
        write_record(path, record := {"request": request}, FORMAT)
        return record


def _report_failures(planner: RunPlanner) -> None:
    """Raise CCLError for the runs that failed, unless their arms could choose among other settings."""
    losers = {run.name for arm in planner.arms if planner.finals(arm) for run in planner.candidates(arm)}
    losers -= {run.name for arm in planner.arms for run in planner.finals(arm)}
    if passed_over := [name for name in planner.failed if name in losers]:
        note(f"These runs failed, so their arms chose among the other settings: {', '.join(passed_over)}.")
    if failed := [name for name in planner.failed if name not in losers]:
        raise CCLError(f"These runs failed, as told above: {', '.join(failed)}. The same command tries them again.")
