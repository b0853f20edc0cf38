"""`ccl benchmark`: running the benchmarks that a results folder still lacks."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...errors import CCLError, note
from ...files.atomic import atomic_file
from ...files.lock import locked_folder
from ...files.signals import uninterrupted
from ...huggingface import require_extra
from . import alpaca_eval
from .catalogue import BENCHMARKS, BenchmarkOptions
from .local_data import LocalData, read_benchmark
from .scoreboard import Scoreboard

_RUNS_CODE = "HumanEval runs Python that the model wrote, with no sandbox"


def run_benchmarks(model_name: str, out: Path, options: BenchmarkOptions) -> Scoreboard:
    """Score the model on each chosen benchmark that `out` has no result for, and save after each."""
    require_extra("ccl benchmark", "benchmark")
    settings = {name: getattr(options, name) for name in ("limit", "max_new_tokens", "no_chat_template", "dtype")}
    board = Scoreboard(out, model_name, settings)
    board.load()
    data = _data_to_run(board, options)
    if not data:
        return board
    from .harness import HarnessModel, load_tasks, run_benchmark

    # All data first, so that a fault in the last benchmark does not wait for the others to run.
    tasks = {name: load_tasks(BENCHMARKS[name], local) for name, local in data.items()}
    with locked_folder(out):
        board.load()  # another run may have ended meanwhile
        names = [name for name in data if name not in board.tasks]
        if taken := [path for name in names for path in _detail_files(out, name) if path.exists()]:
            raise CCLError(f"{taken[0]} is not among the results in {out}; move it, or choose another --out.")
        model = HarnessModel(model_name, options.batch_size, options.dtype)
        for name in names:
            note(f"Running {name}.")
            task, records = run_benchmark(model, BENCHMARKS[name], tasks.pop(name), options)
            if local := data[name]:
                task.update(data=str(local.folder), data_digest=local.digest, notes=task["notes"] + local.notes)
            board.tasks[name] = {"data": "the hub", "data_digest": None} | task
            _save(board, name, records)
    return board


def add_judgement(model_name: str, annotations: Path, out: Path) -> Scoreboard:
    """Put the win rate from the judge's annotations into the results in `out`."""
    board = Scoreboard(out, model_name, {})
    with locked_folder(out):
        board.load(any_model=not Path(model_name).is_dir())  # it may be gone by the time that its answers are judged
        if (task := board.tasks.get("alpaca_eval")) is None:
            raise CCLError(f"{out} has no AlpacaEval answers; give the --out that they were written to.")
        task["score"], task["judgement"] = alpaca_eval.read_judgement(annotations, out)
        board.write()
    return board


def _detail_files(out: Path, name: str) -> list[Path]:
    """Return the files that a benchmark writes beside results.json."""
    return [out / f"{name}_items.jsonl", *([out / alpaca_eval.OUTPUTS] if name == "alpaca_eval" else [])]


def _save(board: Scoreboard, name: str, records: list[dict[str, Any]]) -> None:
    """Write a finished benchmark's files and results.json, all or none."""
    texts = ["".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)]
    if name == "alpaca_eval":
        texts.append(alpaca_eval.outputs_for_judge(board.model, records))
    with uninterrupted(), ExitStack() as drafts:
        for path, text in zip(_detail_files(board.out, name), texts, strict=True):
            drafts.enter_context(atomic_file(path)).write_text(text, encoding="utf-8")
        board.write()


def _data_to_run(board: Scoreboard, options: BenchmarkOptions) -> dict[str, LocalData | None]:
    """Return the data of each benchmark still to run, or None for the hub's. Refuse other data for a finished one."""
    names = [name for name in BENCHMARKS if name in (options.tasks or BENCHMARKS)]
    if "humaneval" in names and "humaneval" not in board.tasks and not options.run_code:
        if options.tasks:
            raise CCLError(f"{_RUNS_CODE}; add --run-code to allow that, or leave it out of --tasks.")
        note(f"{_RUNS_CODE}, so it is left out; --run-code allows it.")
        names.remove("humaneval")
    elif options.run_code and "humaneval" not in names:
        note("--run-code has no effect without humaneval in --tasks.")
    data = {name: read_benchmark(options.data, name) if options.data else None for name in names}
    for name in (name for name in names if name in board.tasks):
        local, digest, source = data.pop(name), board.tasks[name].get("data_digest"), board.tasks[name]["data"]
        if digest != (local and local.digest):
            raise CCLError(f"{board.out} holds {name} on other data, from {source}; give that, or another --out.")
        note(f"{board.out} already has {name}.")
    return data
