"""`ccl benchmark`: running the benchmarks that a results folder still lacks."""

import json
from pathlib import Path

from ...errors import CCLError, note
from ...files.atomic import write_text_atomically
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
    board = Scoreboard.empty(model_name, settings).resumed_from(out)
    data = _data_to_run(board, out, options)
    if not data:
        return board
    from .harness import HarnessModel, load_tasks, run_benchmark

    # All data first, so that a fault in the last benchmark does not wait for the others to run.
    tasks = {name: load_tasks(BENCHMARKS[name], local) for name, local in data.items()}
    model = HarnessModel(model_name, options.batch_size, options.dtype)
    out.mkdir(parents=True, exist_ok=True)
    for name, local in data.items():
        note(f"Running {name}.")
        result, records = run_benchmark(model, BENCHMARKS[name], tasks.pop(name), options)
        if local:
            result.data, result.data_digest = str(local.folder), local.digest
            result.notes += local.notes
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        write_text_atomically(out / f"{name}_items.jsonl", "".join(lines))
        if name == "alpaca_eval":
            write_text_atomically(out / alpaca_eval.OUTPUTS, alpaca_eval.outputs_for_judge(model_name, records))
        board.tasks[name] = result
        board.write(out)
    return board


def add_judgement(model_name: str, annotations: Path, out: Path) -> Scoreboard:
    """Put the win rate from the judge's annotations into the results in `out`."""
    # The model itself may be gone by the time that its answers are judged.
    board = Scoreboard.empty(model_name, {}).resumed_from(out, any_model=not Path(model_name).is_dir())
    if (task := board.tasks.get("alpaca_eval")) is None:
        raise CCLError(f"{out} has no AlpacaEval answers; give the --out that they were written to.")
    task.score, task.judgement = alpaca_eval.read_judgement(annotations, out)
    board.write(out)
    return board


def _data_to_run(board: Scoreboard, out: Path, options: BenchmarkOptions) -> dict[str, LocalData | None]:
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
        local, done = data.pop(name), board.tasks[name]
        if done.data_digest != (local and local.digest):
            raise CCLError(f"{out} holds {name} on other data, from {done.data}; give that, or choose another --out.")
        note(f"{out} already has {name}.")
    return data
