"""Running the benchmarks that a results folder still lacks."""

import json
from collections.abc import Callable
from pathlib import Path

from ...errors import CCLError
from ...files.atomic import write_text_atomically
from ...huggingface import require_extra
from .alpaca_eval import read_judgement, write_outputs
from .catalogue import BENCHMARKS, BenchmarkOptions
from .local_data import LocalData, read_benchmark
from .results import RESULTS, Results, open_results, read_results

_RUNS_CODE = "HumanEval runs Python that the model wrote, with no sandbox"


def default_folder(model: str) -> Path:
    return Path("benchmarks", Path(model).resolve().name)


def run_benchmarks(model: str, out: Path, options: BenchmarkOptions, note: Callable[[str], None]) -> Results:
    require_extra("ccl benchmark", "benchmark")
    settings = {name: getattr(options, name) for name in ("limit", "max_new_tokens", "no_chat_template", "dtype")}
    results = open_results(out, model, settings)
    names = [name for name in BENCHMARKS if name in (options.tasks or BENCHMARKS)]
    if "humaneval" in names and "humaneval" not in results.tasks and not options.run_code:
        if options.tasks:
            raise CCLError(f"{_RUNS_CODE}; add --run-code to allow that, or leave it out of --tasks.")
        note(f"{_RUNS_CODE}, so it is left out; --run-code allows it.")
        names.remove("humaneval")
    data = {name: read_benchmark(options.data, name) if options.data else None for name in names}
    done = [name for name in names if name in results.tasks]
    for name in done:
        local = data.pop(name)
        if results.tasks[name].data_digest != (local.digest if local else None):
            raise CCLError(
                f"{out} holds {name} on other data, from {results.tasks[name].data}; "
                "give the same --data, or choose another --out."
            )
    if done:
        note(f"{out} already has {', '.join(done)}.")
    if data:
        _add_benchmarks(results, model, data, out, options, note)
    return results


def _add_benchmarks(
    results: Results,
    model_name: str,
    data: dict[str, LocalData | None],
    out: Path,
    options: BenchmarkOptions,
    note: Callable[[str], None],
) -> None:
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
            write_outputs(out, model_name, [(each["item"]["instruction"], each["outputs"][0]) for each in records])
        results.tasks[name] = result
        results.write(out)


def add_judgement(annotations: Path, out: Path) -> Results:
    results = read_results(out) if (out / RESULTS).exists() else None
    if results is None or "alpaca_eval" not in results.tasks:
        raise CCLError(f"{out} has no AlpacaEval answers; give the --out that they were written to.")
    task = results.tasks["alpaca_eval"]
    task.score, task.judgement = read_judgement(annotations, out)
    results.write(out)
    return results
