"""The arms of a comparison, the settings that they try, and which runs are due. Light to import, for --help."""

import itertools
import math
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core.settings import check_choice, flag
from ...errors import CCLError, quoted
from ...limits import MAX_SETTINGS_TRIED
from ..train.choices import parse_choice

Result = dict[str, Any]  # what a run's result file holds
Settings = dict[str, float]  # one combination of the values of --try
Tries = Mapping[str, list[float]]


class Arm(NamedTuple):
    """One way of training: a method of `ccl train`, and further flags for fairseq-train."""

    label: str
    method: str
    flags: str = ""
    pilot: str | None = None  # the arm whose settings, flags and T_max it takes

    @property
    def own_updates(self) -> int:
        """The length that its flags give it, or 0."""
        return int(last_value("--max-update", self.flags) or 0)

    @property
    def uses_cipher(self) -> bool:
        return last_value("--criterion", self.flags) == "ccl_cipherdaug"


BUILT_IN = {
    "baseline": Arm("Baseline", "baseline"),
    "rdrop": Arm("R-Drop", "rdrop"),
    "ccl": Arm("The paper's curriculum", "ccl", pilot="rdrop"),
    "staged": Arm("Staged", "staged"),
    "cipherdaug": Arm("CipherDAug", "rdrop", "--criterion ccl_cipherdaug"),
    "cipherdaug-ccl": Arm("CipherDAug with the paper's curriculum", "ccl", pilot="cipherdaug"),
    "framemask": Arm("Frame masking", "rdrop", "--criterion ccl_framemask"),
    "framemask-ccl": Arm("Frame masking with the paper's curriculum", "ccl", pilot="framemask"),
}
DEFAULT_ARMS = ("baseline", "rdrop", "ccl", "staged")
UNTUNED = "untuned"  # a pretrained model as it is
# The choices that change neither the prepared data nor the cost of an update, with their flags in fairseq-train.
TRIABLE = {"lr": "--lr", "alpha": "--ccl-alpha", "dropout": "--dropout", "label_smoothing": "--label-smoothing"}
TRIABLE |= {"weight_decay": "--weight-decay", "warmup": "--warmup-updates", "average": "--ccl-average"}


def last_value(name: str, flags: str) -> str | None:
    """Return the value that fairseq would use for a flag, or None if the flags do not set it."""
    return next(reversed(re.findall(rf"(?<!\S){name}[ =](\S+)", flags)), None)


def parse_flags(text: str, owner: str, also_refused: Iterable[str] = ()) -> str:
    """Return a user's flags for fairseq-train in one spelling, and refuse those that the comparison must set."""
    try:
        flags = shlex.join(shlex.split(text))
    except ValueError:
        raise CCLError(f"{owner} has a quotation mark that is not closed.") from None
    if taken := [name for name in ("--seed", "--save-dir", *also_refused) if last_value(name, flags)]:
        raise CCLError(f"ccl compare sets {taken[0]} for each run; drop it from {owner}.")
    if not re.fullmatch(r"[1-9]\d{0,8}", last_value("--max-update", flags) or "1"):
        raise CCLError(f"The --max-update of {owner} must be a whole number above 0.")
    return flags


def parse_definitions(texts: Iterable[str]) -> dict[str, str]:
    """Return the text of each --arm NAME=TEXT by its name, which must be fit for a path and a table."""
    definitions: dict[str, str] = {}
    for text in texts:
        name, equals, flags = text.partition("=")
        if not equals or not re.fullmatch(r"[^\W_][\w.+-]{0,39}", name := name.strip().lower()) or name == UNTUNED:
            example = "as in --arm 'cutoff=--ccl-view cutoff'"
            raise CCLError(f"--arm takes a name of letters and digits and then flags, {example}, not {quoted(text)}.")
        if name in definitions:
            raise CCLError(f"--arm defines {name} twice; give each arm a name of its own.")
        definitions[name] = parse_flags(flags, f"--arm {name}")
    return definitions


def define_arms(definitions: Mapping[str, str]) -> dict[str, Arm]:
    """Return the built-in arms and the user's, whose flags may follow the name of the arm that they add to."""
    arms = {UNTUNED: Arm("Before tuning", "baseline"), **BUILT_IN}
    for name, text in definitions.items():
        like, flags = name if name in BUILT_IN else "rdrop", text
        if text[:1] not in "-":
            like, _, flags = text.partition(" ")
            check_choice("arm", like, [name] if name in BUILT_IN else BUILT_IN)
        arm = BUILT_IN[like]
        arms[name] = arm._replace(label=arm.label if name == like else name, flags=f"{arm.flags} {flags}".strip())
    return {
        name: arm._replace(flags=f"{arms[arm.pilot].flags} {arm.flags}".strip()) if arm.pilot else arm
        for name, arm in arms.items()
    }


def parse_tries(texts: Iterable[str]) -> Tries:
    """Return the values of each --try NAME=VALUE,VALUE by its name."""
    tries: dict[str, list[float]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        if (name := name.strip().replace("-", "_").lower()) not in TRIABLE or not values:
            names = ", ".join(flag(each)[2:] for each in TRIABLE)
            raise CCLError(f"--try takes one of {names} and its values, as in lr=1e-4,3e-4, not {quoted(text)}.")
        tries[name] = sorted({*tries.get(name, ()), *(parse_choice(name, value) for value in values.split(","))})
    if alone := [name for name, values in tries.items() if len(values) == 1]:
        raise CCLError(f"--try has one value for {alone[0]}; add another after a comma, or give {flag(alone[0])}.")
    if math.prod(map(len, tries.values())) > MAX_SETTINGS_TRIED:
        raise CCLError(f"--try has over {MAX_SETTINGS_TRIED} combinations, the limit, and each is a run of each arm.")
    return dict(sorted(tries.items()))


class PlannedRun(NamedTuple):
    """One arm under one combination of settings and one seed."""

    arm: str
    settings: Settings
    seed: int
    is_final: bool = False  # only such a run ever sees the test set
    pilot: str | None = None  # that run's name

    @property
    def name(self) -> str:
        return "_".join([self.arm, *(f"{key}-{value}" for key, value in self.settings.items()), f"seed-{self.seed}"])


@dataclass
class RunPlanner:
    """Works out from the results so far which settings each arm has chosen, and which runs can start."""

    arms: Mapping[str, Arm]
    tries: Tries
    seeds: int
    results: dict[str, Result]  # by the run's name
    failed: list[str] = field(default_factory=list)  # in this command; an arm chooses without their settings

    def candidates(self, arm: str) -> list[PlannedRun]:
        """Return the arm's first seed under each combination of the settings that make a difference to it."""
        about = self.arms[arm]
        names = [name for name in self.tries if not (arm == UNTUNED or last_value(TRIABLE[name], about.flags))]
        names = [name for name in names if (name, about.method) != ("alpha", "baseline")]
        combinations = itertools.product(*(self.tries[name] for name in names))
        runs = [] if about.pilot else [PlannedRun(arm, dict(zip(names, each, strict=True)), 1) for each in combinations]
        if runs and _run_had_one_view(self.results.get(runs[0].name)):  # then alpha changes nothing
            alpha = runs[0].settings.get("alpha")
            return [run for run in runs if run.settings.get("alpha") == alpha or run.name in self.results]
        return runs

    def chosen(self, arm: str) -> Settings | None:
        """Return the settings with the best validation BLEU, or None while a candidate has no result."""
        if pilot := self.arms[arm].pilot:
            return self.chosen(pilot)
        runs = self.candidates(arm)
        # Once tested it stays chosen, even if it was trained again for that and came out a little lower.
        if settled := [run for run in runs if len(runs) == 1 or self._has_test_scores(run.name)]:
            return settled[0].settings
        runs = [run for run in runs if run.name in self.results or run.name not in self.failed]
        if not runs or any(run.name not in self.results for run in runs):
            return None
        return max(runs, key=lambda run: self.results[run.name]["valid_bleu"]).settings

    def finals(self, arm: str) -> list[PlannedRun]:
        """Return a run of the chosen settings for each seed."""
        if (settings := self.chosen(arm)) is None:
            return []
        pilot, seeds = self.arms[arm].pilot, range(1, 2 if arm == UNTUNED else self.seeds + 1)
        return [PlannedRun(arm, settings, n, True, pilot and PlannedRun(pilot, settings, n).name) for n in seeds]

    def tested(self, arm: str) -> dict[int, Result]:
        """Return the results of the arm's runs that have test scores, by seed."""
        return {run.seed: self.results[run.name] for run in self.finals(arm) if self._has_test_scores(run.name)}

    def missing(self) -> list[str]:
        """Return the failed runs that the results lack, as opposed to settings that an arm could choose without."""
        chosen = {run.name for arm in self.arms for run in self.finals(arm) or self.candidates(arm)}
        return [name for name in self.failed if name in chosen]

    def due(self, arms: Collection[str]) -> Iterator[PlannedRun]:
        """Yield the runs of these arms that can start now, seed by seed."""
        runs = [run for arm in self.arms if arm in arms for run in self.finals(arm) or self._open_candidates(arm)]
        for run in sorted(runs, key=lambda run: (run.arm == UNTUNED, run.seed, run.arm == "baseline")):
            result = self.results.get(run.name, {})
            is_done = "skipped" in result or ("test" in result if run.is_final else result)
            if not is_done and run.name not in self.failed and (run.pilot is None or self._has_test_scores(run.pilot)):
                yield run

    def _open_candidates(self, arm: str) -> list[PlannedRun]:
        """Return the candidates, but hold back the other alphas until the first run shows whether it has two views."""
        runs = self.candidates(arm)
        if not runs or runs[0].name in (*self.results, *self.failed):
            return runs
        return [run for run in runs if run.settings.get("alpha") == runs[0].settings.get("alpha")]

    def _has_test_scores(self, name: str) -> bool:
        return "test" in self.results.get(name, ())


def _run_had_one_view(result: Result | None) -> bool:
    if result is None or not result.get("history"):  # a stock criterion keeps no history
        return result is not None
    return (result["history"][-1]["settings"].get("stages") or {}).get("curves", {}).get("views") == "1"
