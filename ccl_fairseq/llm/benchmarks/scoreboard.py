"""A model's benchmark results: stored in results.json, and printed as a row of the paper's Table 1."""

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from ...core.settings import flag, from_mapping
from ...errors import CCLError
from ...files.records import read_record, write_record
from .alpaca_eval import describe_judgement, judging_commands
from .catalogue import BENCHMARKS, Benchmark

FORMAT = 1
RESULTS = "results.json"
_MODEL_FILES = ("*.safetensors", "*.bin", "*.jinja", "*config.json", "tokenizer*")


@dataclass
class TaskResult:
    """One benchmark's score, and how it was measured."""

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
class Scoreboard:
    """The results of one model under one set of options."""

    model: str
    model_digest: str | None  # None for a model from the hub
    settings: dict[str, Any]
    tasks: dict[str, TaskResult] = field(default_factory=dict)

    @classmethod
    def empty(cls, model: str, settings: dict[str, Any]) -> "Scoreboard":
        return cls(model, _model_digest(Path(model)), settings)

    def resumed_from(self, out: Path, any_model: bool = False) -> "Scoreboard":
        """Return the results stored in `out`, or this one if there are none. Refuse another model's or settings'."""
        if not (out / RESULTS).exists():
            return self
        stored = _read_scoreboard(out / RESULTS)
        if not any_model and (stored.model_digest or stored.model) != (self.model_digest or self.model):
            which = "an earlier state of" if stored.model == self.model else "another model,"
            raise CCLError(f"{out} holds results of {which} {stored.model}; choose another --out.")
        for name, value in self.settings.items():
            if (earlier := stored.settings.get(name)) != value:
                how = f"with {flag(name)} {earlier}".removesuffix(" True") if earlier else f"without {flag(name)}"
                raise CCLError(f"{out} holds results made {how}; do the same, or choose another --out.")
        return stored

    @property
    def average(self) -> float | None:
        scores = [task.score for task in self.tasks.values() if task.score is not None]
        return fmean(scores) if len(scores) == len(BENCHMARKS) else None

    def is_full(self, name: str) -> bool:
        """Tell whether a score is of the whole benchmark, with nothing cut short."""
        task, benchmark = self.tasks[name], BENCHMARKS[name]
        uncut = task.new_tokens == benchmark.new_tokens and not task.truncated_prompts
        return uncut and (task.judgement["judged"] if task.judgement else task.items) == benchmark.full_size

    def as_record(self) -> dict[str, Any]:
        tasks = {name: asdict(task) | {"full": self.is_full(name)} for name, task in self.tasks.items()}
        return {"format": FORMAT, **asdict(self), "tasks": tasks, "average": self.average}

    def write(self, out: Path) -> None:
        write_record(out / RESULTS, self.as_record(), FORMAT)


def _read_scoreboard(path: Path) -> Scoreboard:
    record = read_record(path, FORMAT)
    try:
        tasks = {name: from_mapping(TaskResult, task) for name, task in record["tasks"].items()}
        board = Scoreboard(record["model"], record["model_digest"], dict(record["settings"]), tasks)
        board.as_record()  # fails on an unknown benchmark, or a score that is no number
        return board
    except (AttributeError, KeyError, TypeError):
        raise CCLError(f"{path} is damaged; choose another --out.") from None


def _model_digest(folder: Path) -> str | None:
    """Return a digest of a model folder's content, or None for a model on the hub. Names and dates prove nothing."""
    if not folder.is_dir():
        return None
    digest = hashlib.sha256()
    for path in sorted({path for pattern in _MODEL_FILES for path in folder.glob(pattern) if path.is_file()}):
        with path.open("rb") as file:
            while block := file.read(1 << 24):
                digest.update(block)
    return digest.hexdigest()


def as_table(results: Scoreboard, out: Path) -> str:
    """Return the row of scores, and under it what each was measured on."""
    scores = {name: task.score for name, task in results.tasks.items() if task.score is not None}
    partial = {name for name in scores if not results.is_full(name)}
    row = [results.model, *(_format_score(scores.get(name), name in partial) for name in BENCHMARKS)]
    row.append(_format_score(results.average, bool(partial)))
    headers = ["Model", *(benchmark.column for benchmark in BENCHMARKS.values()), "Average"]
    lines = [tabulate([row], headers, disable_numparse=True), ""]
    if partial:
        lines.append("* Not a full score: items were left out, or prompts or answers were cut short.")
    for name, benchmark in BENCHMARKS.items():
        if task := results.tasks.get(name):
            lines.append(f"{benchmark.column}: {_describe_measurement(benchmark, task)}")
            lines += [f"  {note}" for note in task.notes]
            if task.judgement:
                lines.append(f"  {describe_judgement(task.judgement)}")
        else:
            lines.append(f"{benchmark.column}: not run{'; it needs --run-code' * (name == 'humaneval')}.")
    if "alpaca_eval" in results.tasks.keys() - scores.keys():
        lines += [
            "",
            "AE needs the official judge, on OpenAI's paid API:",
            judging_commands(results.model, out),
        ]
    return "\n".join(lines)


def _format_score(score: float | None, partial: bool) -> str:
    return "-" if score is None else f"{score:.1f}{'*' * partial}"


def _describe_measurement(benchmark: Benchmark, task: TaskResult) -> str:
    settings = [benchmark.measure, f"{task.shots}-shot", "chat template" if task.chat_template else "plain text"]
    if task.new_tokens:
        settings.append(f"up to {task.new_tokens:,} new tokens")
    items = f"{task.items:,} of {benchmark.full_size:,} items, from {task.data}"
    if benchmark.parts:
        items += f"; {benchmark.parts}: {', '.join(task.parts) if len(task.parts) <= 9 else len(task.parts)}"
    return f"{', '.join(settings)}; {items}."
