"""Doing the runs that are due, each in a folder that is also one of `ccl train`. A step that is done is skipped."""

import io
import json
import math
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sacrebleu import BLEU

from ...errors import CCLError
from ...evaluation.scores.metrics import guess_tokenizer, scoring_language
from ...evaluation.scores.text import SentenceFile
from ...files.atomic import naming_write_errors, write_text_atomically
from ...files.json_values import read_json_object
from ...files.lines import read_lines
from ...files.signals import exit_on_termination
from ..model.folder import ModelFolder
from ..train.choices import write_choices
from ..train.corpus_files import Backend
from ..train.defaults import Hardware
from ..train.fairseq_command import end_with_parent
from ..train.final_scores import choose_search_settings, score, score_models
from ..train.pipeline import has_positive_gap
from ..train.progress import progress_bar
from ..train.splits import Splits
from .arms import BUILT_IN, UNTUNED, Arm, PlannedRun, Result, RunPlanner
from .fairseq_arms import ArmBackend
from .result_files import MODEL, make_system, read_curves, write_result

_TRIAL_SHARE, _TRIAL_SECONDS = 0.05, (5, 60)  # of a run's time; at least and at most
_FEWEST_IN_TRIAL, _COLD_UPDATES = {"cpu": 8, "cuda": 50}, 2  # the first updates compile and allocate
_COMPILING = 20  # an update that takes so many times the median has compiled, as when the views change
_YARDSTICK = "plain rdrop"  # its updates are stored too, for the arms that a later command adds

RunFunction = Callable[[PlannedRun, Result | None], Result]  # gets the pilot's result too


class _TrialEnded(Exception):
    pass


@dataclass(frozen=True)
class Runner:
    """Times, trains and tests the arms on one prepared corpus. It is pickled for a run in another process."""

    backend: Backend
    prepared: ModelFolder
    splits: Splits
    choices: Any  # that all runs share
    arms: Mapping[str, Arm]
    updates: Mapping[str, int]  # by arm
    jobs: int = 1  # runs at a time

    def data_for(self, arm: Arm) -> ModelFolder:
        """Return the folder of the arm's prepared data. The ciphertexts have a vocabulary of their own."""
        return ModelFolder(self.prepared.path / "cipher") if arm.uses_cipher else self.prepared

    def planned_updates_of_arm(self, name: str) -> int:
        return self.arms[name].own_updates or self.updates[self.arms[name].pilot or name]

    def fill_equal_time(self, names: Collection[str], seconds: float | None) -> tuple[float, dict[str, int]]:
        """Time a few updates of each arm. Return a run's seconds, and the updates of each arm that fill them.

        `seconds` are those of an earlier command. The load may have changed since, so R-Drop is timed again.
        """
        print("Measuring the speed.", flush=True)
        most = self.choices.most_updates(in_epoch := self.backend.updates_per_epoch(self.prepared, self.choices))
        limit = 60 * (self.choices.minutes or math.inf)
        trial_seconds = min(max(_TRIAL_SHARE * limit, _TRIAL_SECONDS[0]), _TRIAL_SECONDS[1])
        most_in_trial = max(most, _FEWEST_IN_TRIAL[self.choices.device])
        with _run_starter(self.jobs) as start:

            def time_under_load(*trial: Any) -> tuple[float, int]:
                """Time as many copies at once as there will be runs, since those slow each other down."""
                copies = [start(self.time_trial, *trial) for _ in range(self.jobs)]
                costs, updates = zip(*(each.result() for each in copies), strict=True)
                return statistics.mean(costs), min(updates)

            two_views, timed = time_under_load(BUILT_IN["rdrop"], most_in_trial, 0, trial_seconds)
            one_view, _ = time_under_load(BUILT_IN["baseline"], timed)  # on the same batches
            budget = min(limit, most * one_view)
            if seconds:
                budget = (self.updates.get(_YARDSTICK) or self.updates["rdrop"]) * two_views
            epochs = 2 * budget / (one_view + two_views) / in_epoch  # stages have one view or two
            arms = {_YARDSTICK: BUILT_IN["rdrop"], **{name: self.arms[name] for name in names}}
            costs = {BUILT_IN["rdrop"]: two_views, BUILT_IN["baseline"]: one_view}
            costs |= {arm: time_under_load(arm, timed, epochs)[0] for arm in arms.values() if arm not in costs}
        return seconds or round(budget, 3), {name: max(1, round(budget / costs[arm])) for name, arm in arms.items()}

    def time_trial(self, arm: Arm, updates: int, epochs: float = 0, seconds: float = math.inf) -> tuple[float, int]:
        """Train an arm for so many updates or seconds. Return the seconds of one update, and how many it made."""
        # The run is planned one update longer, since a run's last update also measures the validation set.
        folder, choices = (self.data_for(arm), replace(self._arm_choices(arm), updates=updates + 1, validations=1))
        if isinstance(self.backend, ArmBackend):
            choices = self.backend.for_trial(folder, choices, epochs)
        save_dir = Path(tempfile.mkdtemp(prefix="ccl-trial-"))  # a failure leaves it, for its log
        stopwatch, done = Stopwatch(save_dir / "timing.json"), 0

        def watch(is_validation: bool, values: dict[str, float]) -> None:
            nonlocal done
            if (done := int(values["num_updates"])) >= _COLD_UPDATES:
                stopwatch(is_validation, values)
            if done >= updates or (done >= _FEWEST_IN_TRIAL[choices.device] and sum(stopwatch.usual_laps()) > seconds):
                raise _TrialEnded

        with suppress(_TrialEnded), redirect_stdout(io.StringIO()):
            self.backend.train(folder, save_dir, choices, watch)
        shutil.rmtree(save_dir, ignore_errors=True)
        if not (laps := stopwatch.usual_laps()):
            raise CCLError("fairseq-train logged no update to time; give --equal updates, or fewer flags of its.")
        return statistics.mean(laps), done

    @exit_on_termination()  # so that in a worker, too, the commands which it started end with it
    def __call__(self, run: PlannedRun, pilot: Result | None) -> Result:
        """Do what is left of a run, and return its result."""
        folder = ModelFolder(self.prepared.path.with_name("runs") / run.name)
        folder.path.mkdir(parents=True, exist_ok=True)
        with (
            naming_write_errors(folder.path),
            (folder.path / "output.log").open("a", 1, "utf-8") as log,
            redirect_stdout(log),
            redirect_stderr(sys.stderr if self.jobs == 1 else log),
        ):
            test = self.splits.only("test")
            if run.arm == UNTUNED:
                scores, _ = score_models(folder, test, self.choices, model=self.backend.start)
                found = {"test": _count_matches(folder, scores, test)}
            else:
                found = self._train_and_test(run, pilot, folder, test)
        return {"arm": run.arm, "seed": run.seed, "text": test.digest(), **found}

    def _arm_choices(self, arm: Arm) -> Any:
        own = {"fairseq_flags": f"{self.choices.fairseq_flags} {arm.flags}".strip()} if arm.flags else {}
        return replace(self.choices, method=arm.method, **own)

    def _train_and_test(self, run: PlannedRun, pilot: Result | None, folder: ModelFolder, test: Splits) -> Result:
        arm, updates = self.arms[run.arm], self.planned_updates_of_arm(run.arm)
        choices = replace(self._arm_choices(arm), **run.settings, seed=run.seed, updates=updates)
        history = folder.path / "pilot.jsonl" if pilot else None
        if pilot and history:  # from the result file, which outlives the pilot's own folder
            write_text_atomically(history, "".join(json.dumps(row) + "\n" for row in pilot["history"]))
            if not has_positive_gap(history):
                return {"skipped": f"its pilot, {run.pilot}, has no positive gap to take T_max from"}
        record, stopwatch = self.prepared.read_record(), Stopwatch(folder.path / "timing.json")
        record |= {"choices": asdict(choices), "request": {"having been made by": "ccl compare"}}
        for link, shared in ((folder.data, self.data_for(arm).data), (folder.corpus, self.prepared.corpus)):
            link_folder(link, Path(os.path.relpath(shared, folder.path)))  # so that the comparison may be moved
        if not folder.is_trained:
            folder.write_record(record)
            write_choices(folder.choices, choices)
            with progress_bar(run.name, updates, watch=stopwatch) as show:
                self.backend.train(folder, folder.run, choices, show, history)
            self.backend.finish(folder)
        result: Result = {"choices": asdict(choices), "pilot": run.pilot, "seconds": stopwatch.seconds_for(updates)}
        result |= read_curves(folder.run)
        readings = [row["valid_bleu"] for row in result["validations"]]
        result["valid_bleu"] = max(readings) if self.backend.keeps_best else readings[-1]
        if not run.is_final:
            return result
        if isinstance(self.backend, ArmBackend) and (data := self.backend.data_folder) and data.is_plain:
            name, found = "-".join(data.direction), data.translate_test_set(folder.checkpoint, choices)
            scores = {name: {"test": score(test.pairs["test"], found, folder.translated("test", name))}}
        else:
            choices = choose_search_settings(folder, self.splits, choices)
            scores, _ = score_models(folder, test, choices)
        write_choices(folder.choices, choices)
        folder.write_record(record | {"choices": asdict(choices), "scores": scores})
        return result | {"choices": asdict(choices), "test": _count_matches(folder, scores, test)}


def link_folder(link: Path, target: Path) -> None:
    """Make or renew a link to a folder, if that exists. A copy that stands in the link's place stays."""
    if link.is_symlink():
        link.unlink()
    link.parent.mkdir(exist_ok=True)
    if (link.parent / target).exists() and not link.exists():
        link.symlink_to(target)


def _count_matches(folder: ModelFolder, scores: dict[str, Any], test: Splits) -> dict[str, Result]:
    """Return a result's "test" from the folder's translations. Several directions count as one test set."""
    pairs, tokenised = list[tuple[str, str]](), list[tuple[str, str]]()
    for direction in sorted({pair.direction for pair in test.pairs["test"]}):
        lang, files = scoring_language(direction[1]), folder.translated("test", "-".join(direction))
        references, translations = (SentenceFile(str(path), lang, list(read_lines(path))).natural for path in files[1:])
        tokenize = BLEU(tokenize=guess_tokenizer(lang, "test", references)).tokenizer
        pairs += zip(translations, references, strict=True)
        tokenised += zip(map(tokenize, translations), map(tokenize, references), strict=True)
    by_direction = {name: each["test"] for name, each in scores.items()}
    return {MODEL: {"by_direction": by_direction, **make_system(pairs, tokenised)}}


class Stopwatch:
    """A `Watcher` that times a run's updates, without its starts, validations and saves. It goes on after a resume."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.timed = read_json_object(path) if path.exists() else {"seconds": 0.0, "updates": 0}
        self._last: tuple[float, float] | None = None  # an update, and when it ended
        self._laps: list[float] = []  # the seconds of an update, from each entry to the next

    def __call__(self, is_validation: bool, values: dict[str, float]) -> None:
        update, now = values["num_updates"], time.monotonic()
        if is_validation:
            self._last = None
            write_text_atomically(self._path, json.dumps(self.timed))
        elif self._last is None or update > self._last[0]:
            if self._last is not None:
                self.timed["updates"] += update - self._last[0]
                self.timed["seconds"] += now - self._last[1]
                self._laps.append((now - self._last[1]) / (update - self._last[0]))
            self._last = update, now

    def usual_laps(self) -> list[float]:
        """Return the seconds of each update since the start, but for those that compiled, which a long run outgrows."""
        longest = _COMPILING * statistics.median(self._laps or [0])
        return [lap for lap in self._laps if lap < longest]

    def seconds_for(self, updates: int) -> float | None:
        """Return the time of so many updates at the measured speed, or None if no update could be timed."""
        return updates * self.timed["seconds"] / self.timed["updates"] if self.timed["updates"] else None


def run_all(planner: RunPlanner, arms: Collection[str], function: RunFunction, jobs: int, folder: Path) -> None:
    """Do runs until none is due, and write each result into the folder. A failure holds up only its dependants."""
    running: dict[Future[Result], str] = {}
    with _run_starter(jobs) as start:
        while True:
            for run in planner.due(arms):
                if len(running) < jobs and run.name not in running.values():
                    print(f"{'Testing' if run.name in planner.results else 'Running'} {run.name}.", flush=True)
                    running[start(function, run, planner.results[run.pilot] if run.pilot else None)] = run.name
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name = running.pop(future)
                try:
                    planner.results[name] = future.result()
                    write_result(folder, name, planner.results[name])
                except CCLError as error:
                    print(f"{name}: {error}", flush=True)
                    planner.failed.append(name)


@contextmanager
def _run_starter(jobs: int) -> Iterator[Callable[..., Future[Any]]]:
    """Yield a function that starts a run. Threads would not do, since the Trainer uses its process's random numbers."""
    if jobs == 1:
        yield _run_in_this_process
        return
    others, context = set(multiprocessing.active_children()), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, context, _start_worker, (context.Value("i"), jobs, Hardware.detect().gpus)) as pool:
        try:
            yield pool.submit
        except BrokenExecutor:
            raise CCLError("A run was killed, as for want of memory; run it again with fewer --jobs.") from None
        except BaseException:  # or the pool would wait for the runs to end
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _start_worker(taken: Any, jobs: int, gpus: int) -> None:
    """Tie a worker to its parent, and list the GPUs for it from the first that the earlier workers have not `taken`."""
    end_with_parent()
    with taken.get_lock():
        first, taken.value = taken.value, taken.value + max(1, gpus // jobs)
    if gpus > 1:
        names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names[(first + n) % gpus] for n in range(gpus))


def _run_in_this_process(function: Callable[..., Any], *args: Any) -> Future[Any]:
    future = Future[Any]()
    try:
        future.set_result(function(*args))
    except CCLError as error:
        future.set_exception(error)
    return future
