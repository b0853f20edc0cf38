"""Doing a plan's runs, several at a time if asked."""

import multiprocessing
import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from ...errors import CCLError
from ...files.signals import exit_on_termination
from ..train.fairseq_command import end_with_parent
from .plan import Job, Plan, Result
from .results import write_result

Runner = Callable[[Job, Result | None], Result]  # gets the pilot's result too; with several jobs it is pickled
_Starter = Callable[[Runner, Job, Result | None], Future[Result]]


def run_all(plan: Plan, arms: Collection[str], run: Runner, jobs: int, folder: Path) -> list[str]:
    """Until nothing is due, with each result into the folder. Gives the runs that failed.

    One that fails holds up only those that need it.
    """
    running: dict[Future[Result], str] = {}
    failed: list[str] = []
    with _starter(jobs) as start:
        while True:
            for job in plan.due(arms):
                if len(running) < jobs and job.name not in (*running.values(), *failed):
                    print(f"{'Testing' if job.name in plan.results else 'Running'} {job.name}.", flush=True)
                    running[start(run, job, plan.results[job.pilot] if job.pilot else None)] = job.name
            if not running:
                return failed
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name = running.pop(future)
                try:
                    plan.results[name] = future.result()
                    write_result(folder, name, plan.results[name])
                except CCLError as error:
                    print(f"{name}: {error}", flush=True)
                    failed.append(name)
                    if plan.failed is not None:
                        plan.failed.add(name)


@contextmanager
def _starter(jobs: int) -> Iterator[_Starter]:
    """Processes and not threads, since a run of the Trainer draws on its process's random numbers."""
    if jobs == 1:
        yield _run_here
        return
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), end_with_parent) as pool:
        try:
            yield lambda *task: pool.submit(_run_there, *task)
        except BrokenExecutor:
            raise CCLError(
                "A run was killed, as for want of memory; run the command again with fewer --jobs."
            ) from None
        except BaseException:  # or the pool would wait for the runs to end
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _run_here(run: Runner, job: Job, pilot: Result | None) -> Future[Result]:
    future = Future[Result]()
    try:
        future.set_result(run(job, pilot))
    except CCLError as error:
        future.set_exception(error)
    return future


def _run_there(run: Runner, job: Job, pilot: Result | None) -> Result:
    try:
        with exit_on_termination():  # so that the commands which it started end too
            return run(job, pilot)
    except (KeyboardInterrupt, SystemExit):  # the pool would keep this process for another run
        os._exit(1)
