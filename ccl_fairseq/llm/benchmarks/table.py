"""A row of Table 1, and under it what each figure was measured on."""

from pathlib import Path

from tabulate import tabulate

from .alpaca_eval import describe_judgement, how_to_judge
from .catalogue import BENCHMARKS, Benchmark
from .results import Results, TaskResult


def as_table(results: Results, out: Path) -> str:
    scores = {name: task.score for name, task in results.tasks.items() if task.score is not None}
    partial = {name for name in scores if not results.is_full(name)}
    row = [results.model, *(_cell(scores.get(name), name in partial) for name in BENCHMARKS)]
    row.append(_cell(results.average, bool(partial)))
    headers = ["Model", *(benchmark.column for benchmark in BENCHMARKS.values()), "Average"]
    lines = [tabulate([row], headers, disable_numparse=True), ""]
    if partial:
        lines.append("* Not a full score: items were left out, or prompts or answers were cut short.")
    for name, benchmark in BENCHMARKS.items():
        if task := results.tasks.get(name):
            lines.append(f"{benchmark.column}: {_signature(benchmark, task)}")
            lines += [f"  {note}" for note in task.notes]
            if task.judgement:
                lines.append(f"  {describe_judgement(task.judgement)}")
        else:
            lines.append(f"{benchmark.column}: not run{'; it needs --run-code' * (name == 'humaneval')}.")
    if "alpaca_eval" in results.tasks.keys() - scores.keys():
        lines += ["", "AE needs the official judge, which calls OpenAI's paid API:", how_to_judge(results.model, out)]
    return "\n".join(lines)


def _cell(score: float | None, partial: bool) -> str:
    return "-" if score is None else f"{score:.1f}{'*' * partial}"


def _signature(benchmark: Benchmark, task: TaskResult) -> str:
    settings = [benchmark.measure, f"{task.shots}-shot", "chat template" if task.chat_template else "plain text"]
    if task.new_tokens:
        settings.append(f"up to {task.new_tokens:,} new tokens")
    items = f"{task.items:,} of {benchmark.full_size:,} items, from {task.data}"
    if benchmark.parts:
        items += f"; {benchmark.parts}: {', '.join(task.parts) if len(task.parts) <= 9 else len(task.parts)}"
    return f"{', '.join(settings)}; {items}."
