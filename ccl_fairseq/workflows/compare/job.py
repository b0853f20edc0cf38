"""The whole of `ccl compare`. The same command goes on from what its folder holds."""

import json
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.settings import flag
from ...errors import CCLError, note
from ...files.atomic import write_text_atomically
from ...files.json_values import read_json_object
from ...files.lock import hold_folder, release_folder
from ..model.folder import ModelFolder
from ..train.base_model import BaseModel
from ..train.choices import Overrides
from ..train.defaults import Hardware
from ..train.pipeline import TrainingJob, check_place, differences, remove_folders
from ..train.splits import Splits
from .arms import ARMS, METHODS, UNTUNED, Tries, options_for
from .cost import equal_lengths
from .outcome import Outcome
from .plan import Plan
from .results import read_results
from .running import Runner
from .scheduling import run_all

FORMAT = 1
RECORD, TABLES, REPORT = "ccl_compare.json", "tables.md", "report.html"
OF_EACH_RUN = ("method", "seed")


@dataclass
class Comparison:
    """`arms`, `seeds` and `jobs` may change between two commands on one folder."""

    splits: Splits
    out: Path
    overrides: Overrides = field(default_factory=dict)
    start: ModelFolder | BaseModel | None = None
    monolingual: Sequence[Path] = ()
    tries: Tries = field(default_factory=dict)
    arms: Sequence[str] = tuple(METHODS)
    seeds: int = 3
    jobs: int = 1
    overwrite: bool = False

    def run(self) -> Plan:
        """Gives the plan, with its results."""
        job = TrainingJob(
            self.splits, ModelFolder(self.out / "prepared"), self._shared_overrides(), self.start, self.monolingual
        )
        new = job.new_record()
        if lacking := self.tries.keys() - new["choices"].keys():
            raise CCLError(f"{flag(min(lacking))} is not a choice for a pretrained model; drop it from --try.")
        check_place(self.out, RECORD, "ccl compare", self.start)
        hold_folder(self.out)
        try:
            record = self._resume_or_begin(new["request"] | {"--try": self.tries})
            prepared = job.prepare(new)
            choices = self._shared_choices(job.backend.choices_class(**prepared["choices"]))
            if "updates" not in record:
                Hardware.detect().check(choices)
                self._save(record := record | equal_lengths(job.backend, job.folder, choices))
            lengths = ", ".join(f"{record['updates'][arm]:,} of {arm}" for arm in METHODS if arm in self.arms)
            print(f"Each run trains for about {record['seconds'] / 60:.3g} minutes. In updates, that is {lengths}.")
            results = read_results(self.out / "results")
            plan = Plan(ARMS, options_for(self.tries), self.seeds, results, operator.itemgetter("valid_bleu"), set())
            base = self.start if isinstance(self.start, BaseModel) else None
            arms = [*self.arms, *[UNTUNED] * (base is not None and self._has_every_language(base))]
            if any(plan.due(arms)):
                Hardware.detect().check(choices)
            runs = self.out / "runs"
            runner = Runner(
                job.backend, base, job.folder, runs, choices, record["updates"], self.splits, self.jobs == 1
            )
            failed = run_all(plan, arms, runner, self.jobs, self.out / "results")
            outcome = Outcome(plan, record["seconds"], job.folder)
            write_text_atomically(self.out / TABLES, text := outcome.as_text())
            outcome.write_report(self.out / REPORT)
        finally:
            release_folder(self.out)
        print(f"\n{text}\nThis is also in {self.out / TABLES}, and the report is {self.out / REPORT}.")
        chosen_without = {job.name for arm in ARMS if plan.finals(arm) for job in plan.candidates(arm)}
        chosen_without -= {job.name for arm in ARMS for job in plan.finals(arm)}
        if passed_over := [name for name in failed if name in chosen_without]:
            note(f"These runs failed, so their arms chose among the other settings: {', '.join(passed_over)}.")
        if failed := [name for name in failed if name not in chosen_without]:
            raise CCLError(f"These runs failed, as told above: {', '.join(failed)}. The same command tries them again.")
        return plan

    def _shared_overrides(self) -> Overrides:
        if both := self.tries.keys() & self.overrides.keys():
            note(f"--try has values for {flag(min(both))}, so the single one that is given is not used.")
        if own := self.overrides.keys() & OF_EACH_RUN:
            note(f"Each run has its own method and seed, so the file's {' and '.join(sorted(own))} is not used.")
        return {name: value for name, value in self.overrides.items() if name not in (*OF_EACH_RUN, *self.tries)}

    def _shared_choices(self, choices: Any) -> Any:
        if "minutes" in self.overrides and "epochs" not in self.overrides:  # the table's most epochs would end sooner
            choices = replace(choices, epochs=None)
        return replace(choices, threads=self.overrides.get("threads", max(1, choices.threads // self.jobs)))

    def _has_every_language(self, base: BaseModel) -> bool:
        if not (has_all := base.known_among(self.splits.directions) == self.splits.directions):
            note("The model cannot be asked for a language that it lacks, so it has no score before tuning.")
        return has_all

    def _resume_or_begin(self, request: dict[str, Any]) -> dict[str, Any]:
        parts = [self.out / name for name in ("results", "runs", "prepared")]
        if (path := self.out / RECORD).exists():
            saved = read_json_object(path)
            if saved.get("format") != FORMAT:
                raise CCLError(f"{path} has format {saved.get('format')!r} and this release reads {FORMAT}; upgrade.")
            changed = differences(then := saved.get("request", {}), request)
            if not changed and not self.overwrite:
                return saved
            if then and any(map(Path.exists, parts[:2])) and not self.overwrite:
                raise CCLError(
                    f"{self.out} holds a comparison that differs in {changed[0]}; repeat its command to resume it, "
                    "choose another --out, or give --overwrite to start anew."
                )
            self._save({"request": {}})  # so that nothing resumes from half of the old one
            remove_folders(*parts)
            for name in (TABLES, REPORT):
                (self.out / name).unlink(missing_ok=True)
        self._save(record := {"request": request})
        return record

    def _save(self, record: dict[str, Any]) -> None:
        write_text_atomically(self.out / RECORD, json.dumps({"format": FORMAT, **record}, indent=2) + "\n")
