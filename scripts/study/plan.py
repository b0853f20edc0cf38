"""The arms, and which runs are due given the results so far."""

import statistics
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from scales import Scale, Settings

Result = dict[str, Any]  # what a run's result file holds


class Arm(NamedTuple):
    label: str
    flags: str
    twin: str | None = None  # the vanilla CL arm that it takes its settings from, and is compared with
    takes_t_max: bool = False
    one_seed: bool = False


_RDROP = "--task ccl_translation --criterion ccl_rdrop"
_CIPHER = "--task ccl_translation --criterion ccl_cipherdaug"
ARMS = {
    "baseline": Arm("Baseline", "--task translation --criterion label_smoothed_cross_entropy"),
    "rdrop": Arm("R-Drop", f"{_RDROP} --ccl-schedule off"),
    "rdrop-ccl": Arm("R-Drop + CCL, the paper's", _RDROP, "rdrop", True),
    "rdrop-linear": Arm("R-Drop + CCL, our defaults", f"{_RDROP} --ccl-schedule linear", "rdrop"),
    "rdrop-length": Arm("R-Drop + CCL by length", f"{_RDROP} --ccl-difficulty length", "rdrop", True, True),
    "rdrop-nll": Arm("R-Drop + CCL by NLL", f"{_RDROP} --ccl-difficulty nll", "rdrop", True, True),
    "rdrop-shuffled": Arm("R-Drop + CCL, weights shuffled", f"{_RDROP} --ccl-shuffle-weights", "rdrop", True, True),
    "cipherdaug": Arm("Cipher", f"{_CIPHER} --ccl-schedule off", one_seed=True),
    "cipherdaug-ccl": Arm("Cipher + CCL, the paper's", _CIPHER, "cipherdaug", True, True),
}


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
    scale: Scale
    seeds: int
    results: Mapping[str, Result]

    def candidates(self, arm: str) -> list[Job]:
        """The first seed under each setting, or none while the twin's own are open."""
        twin = ARMS[arm].twin
        inherited = {} if twin is None else self.chosen(twin)
        options = [] if inherited is None else [inherited | own for own in self.scale.candidates.get(arm, [{}])]
        return [self._job(arm, settings, 1, is_final=False) for settings in options]

    def chosen(self, arm: str) -> Settings | None:
        """The candidate with the best validation BLEU, once all have one."""
        jobs = self.candidates(arm)
        if len(jobs) == 1:
            return jobs[0].settings
        # Once tested it stays chosen, even if it was trained again for that and came out a little lower.
        if tested := [job for job in jobs if self._is_tested(job.name)]:
            return tested[0].settings
        if not jobs or any(job.name not in self.results for job in jobs):
            return None
        return max(jobs, key=lambda job: valid_bleu(self.results[job.name])).settings

    def finals(self, arm: str) -> list[Job]:
        settings = self.chosen(arm)
        seeds = range(1, 2 if ARMS[arm].one_seed else self.seeds + 1)
        return [] if settings is None else [self._job(arm, settings, seed, is_final=True) for seed in seeds]

    def tested(self, arm: str) -> dict[int, Result]:
        """By seed."""
        return {job.seed: self.results[job.name] for job in self.finals(arm) if self._is_tested(job.name)}

    def due(self, arms: Collection[str]) -> Iterator[Job]:
        """Those that can start now, the most needed first: choices, then seed by seed, then the one-seed arms."""
        wanted = [name for name in ARMS if name in arms or any(ARMS[other].twin == name for other in arms)]
        jobs = [job for arm in wanted for job in self.finals(arm) or self.candidates(arm)]
        for job in sorted(jobs, key=lambda job: (ARMS[job.arm].one_seed, job.seed, job.arm == "baseline")):
            is_done = self._is_tested(job.name) if job.is_final else job.name in self.results
            if not is_done and (job.pilot is None or self._is_tested(job.pilot)):
                yield job

    def _is_tested(self, name: str) -> bool:
        return "test" in self.results.get(name, ())

    def _job(self, arm: str, settings: Settings, seed: int, is_final: bool) -> Job:
        twin = ARMS[arm].twin
        pilot = Job(twin, self.chosen(twin) or {}, seed).name if twin and ARMS[arm].takes_t_max else None
        return Job(arm, settings, seed, is_final, pilot)


def valid_bleu(result: Result) -> float:
    """The mean of its five best readings, since one alone is mostly luck."""
    return statistics.mean(sorted(row["valid_bleu"] for row in result["validations"])[-5:])


def varied_flags(scale: Scale) -> set[str]:
    """Those that tell runs apart. Given for all, one would make runs of different names the same."""
    of_arms = {word for arm in ARMS.values() for word in arm.flags.split() if word.startswith("--")}
    tried = {f"--{flag}" for options in scale.candidates.values() for settings in options for flag in settings}
    return {"--seed", "--ccl-t-max", *of_arms, *tried}
