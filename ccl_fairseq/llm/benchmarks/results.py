"""What a run has measured so far, kept in its folder.

MERGED: A row of Table 1, and under it what each figure was measured on.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from ...core.settings import flag, from_mapping
from ...errors import CCLError
from ...files.atomic import write_text_atomically
from .alpaca_eval import describe_judgement, how_to_judge
from .catalogue import BENCHMARKS, Benchmark
from .json_files import read_object

FORMAT = 1
RESULTS = "results.json"
_MODEL_FILES = ("*.safetensors", "*.bin", "*.jinja", "*config.json", "tokenizer*")


@dataclass
class TaskResult:
    score: float | None  # out of 100; None until AlpacaEval is judged
    items: int
    parts: dict[str, dict[str, Any]]  # the score and items of each subject, task or language
    shots: int
    chat_template: bool
    new_tokens: int
    truncated_prompts: int
    batch_size: int
    lm_eval: str
    data: str = "the hub"
    data_digest: str | None = None
    judgement: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class Results:
    model: str
    model_digest: str | None  # None for a model from the hub
    settings: dict[str, Any]
    tasks: dict[str, TaskResult] = field(default_factory=dict)

    @property
    def average(self) -> float | None:
        scores = [task.score for task in self.tasks.values() if task.score is not None]
        return fmean(scores) if len(scores) == len(BENCHMARKS) else None

    def is_full(self, name: str) -> bool:
        """Whether a score is of the whole benchmark, with nothing cut short."""
        task, benchmark = self.tasks[name], BENCHMARKS[name]
        uncut = task.new_tokens == benchmark.new_tokens and not task.truncated_prompts
        return uncut and (task.judgement["judged"] if task.judgement else task.items) == benchmark.full_size

    def as_record(self) -> dict[str, Any]:
        tasks = {name: asdict(task) | {"full": self.is_full(name)} for name, task in self.tasks.items()}
        return {"format": FORMAT, **asdict(self), "tasks": tasks, "average": self.average}

    def write(self, out: Path) -> None:
        write_text_atomically(out / RESULTS, json.dumps(self.as_record(), indent=2) + "\n")


def read_results(out: Path) -> Results:
    path = out / RESULTS
    record = read_object(path)
    if "format" not in record:
        raise CCLError(f"{path} was not written by ccl benchmark; choose another --out.")
    if record["format"] != FORMAT:
        raise CCLError(f"{path} has format {record['format']} and this release reads {FORMAT}; upgrade.")
    try:
        tasks = {name: from_mapping(TaskResult, task) for name, task in record["tasks"].items()}
        results = Results(record["model"], record["model_digest"], dict(record["settings"]), tasks)
        results.as_record()  # fails on a benchmark that is not ours, or a score that is no number
        return results
    except (AttributeError, KeyError, TypeError):
        raise CCLError(f"{path} is damaged; delete it, or choose another --out.") from None


def open_results(out: Path, model: str, settings: dict[str, Any]) -> Results:
    """The results in `out` if they are of this model and these settings, or none yet."""
    fresh = Results(model, _digest(Path(model)), settings)
    if not (out / RESULTS).exists():
        return fresh
    stored = read_results(out)
    if (stored.model_digest or stored.model) != (fresh.model_digest or model):
        which = f"an earlier state of {model}" if stored.model == model else f"another model, {stored.model}"
        raise CCLError(f"{out} holds results of {which}; choose another --out.")
    for name, value in settings.items():
        if (earlier := stored.settings.get(name)) != value:
            how = f"with {flag(name)}{'' if earlier is True else f' {earlier}'}" if earlier else f"without {flag(name)}"
            raise CCLError(f"{out} holds results made {how}; do the same, or choose another --out.")
    return stored


def _digest(folder: Path) -> str | None:
    """By content, since training again leaves a folder its name, and copying it changes its dates."""
    if not folder.is_dir():
        return None
    digest = hashlib.sha256()
    for path in sorted({path for pattern in _MODEL_FILES for path in folder.glob(pattern) if path.is_file()}):
        with path.open("rb") as file:
            while block := file.read(1 << 24):
                digest.update(block)
    return digest.hexdigest()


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
