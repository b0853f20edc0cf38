"""Which runs are due, given the results so far. An arm is one method of training."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Result = dict[str, Any]  # what a run's result file holds
Settings = dict[str, float | str]  # what is tried, by name


class Arm(NamedTuple):
    label: str
    twin: str | None = None  # the vanilla CL arm that it takes its settings from
    takes_t_max: bool = False  # from its twin's run of the same seed
    one_seed: bool = False


@dataclass(frozen=True)
class Job:
    arm: str
    settings: Settings
    seed: int
    is_final: bool = False  # only such a run ever sees the test set
    pilot: str | None = None

    @property
    def name(self) -> str:
        parts = (f"{flag.removeprefix('ccl-')}-{value}" for flag, value in self.settings.items())
        return "_".join([self.arm, *parts, f"seed-{self.seed}"])


@dataclass
class Plan:
    arms: Mapping[str, Arm]
    options: Mapping[str, list[Settings]]  # by arm, those that validation chooses among
    seeds: int
    results: dict[str, Result]  # by the job's name
    valid_bleu: Callable[[Result], float]
    failed: set[str] | None = None  # with a set here, an arm chooses without the settings whose run failed

    def candidates(self, arm: str) -> list[Job]:
        """The first seed under each setting, or none while the twin's own are open."""
        twin = self.arms[arm].twin
        inherited = {} if twin is None else self.chosen(twin)
        options = [] if inherited is None else [inherited | own for own in self.options.get(arm, [{}])]
        return [self._job(arm, settings, 1, is_final=False) for settings in options]

    def chosen(self, arm: str) -> Settings | None:
        """The candidate with the best validation BLEU, once all have one."""
        jobs = self.candidates(arm)
        if len(jobs) == 1:
            return jobs[0].settings
        # Once tested it stays chosen, even if it was trained again for that and came out a little lower.
        if tested := [job for job in jobs if self._is_tested(job.name)]:
            return tested[0].settings
        jobs = [job for job in jobs if job.name in self.results or job.name not in (self.failed or ())]
        if not jobs or any(job.name not in self.results for job in jobs):
            return None
        return max(jobs, key=lambda job: self.valid_bleu(self.results[job.name])).settings

    def finals(self, arm: str) -> list[Job]:
        settings = self.chosen(arm)
        seeds = range(1, 2 if self.arms[arm].one_seed else self.seeds + 1)
        return [] if settings is None else [self._job(arm, settings, seed, is_final=True) for seed in seeds]

    def tested(self, arm: str) -> dict[int, Result]:
        """By seed."""
        return {job.seed: self.results[job.name] for job in self.finals(arm) if self._is_tested(job.name)}

    def due(self, arms: Collection[str]) -> Iterator[Job]:
        """Those that can start now, the most needed first: choices, then seed by seed, then the one-seed arms."""
        wanted = [name for name in self.arms if name in arms or any(self.arms[other].twin == name for other in arms)]
        jobs = [job for arm in wanted for job in self.finals(arm) or self.candidates(arm)]
        for job in sorted(jobs, key=lambda job: (self.arms[job.arm].one_seed, job.seed, job.arm == "baseline")):
            is_done = self._is_tested(job.name) if job.is_final else job.name in self.results
            if not is_done and not self.is_skipped(job) and (job.pilot is None or self._is_tested(job.pilot)):
                yield job

    def is_skipped(self, job: Job) -> bool:
        """It was found that it cannot be run."""
        return "skipped" in self.results.get(job.name, ())

    def _is_tested(self, name: str) -> bool:
        return "test" in self.results.get(name, ())

    def _job(self, arm: str, settings: Settings, seed: int, is_final: bool) -> Job:
        twin = self.arms[arm].twin
        pilot = Job(twin, self.chosen(twin) or {}, seed).name if twin and self.arms[arm].takes_t_max else None
        return Job(arm, settings, seed, is_final, pilot)
