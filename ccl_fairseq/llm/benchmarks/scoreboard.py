"""A model's benchmark results: stored in results.json, and printed as a row of the paper's Table 1."""

import hashlib
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from ...core.settings import flag
from ...errors import CCLError
from ...files.records import read_record, write_record
from .alpaca_eval import describe_judgement, judge_shell_lines
from .catalogue import BENCHMARKS, Benchmark

FORMAT = 1
RESULTS = "results.json"
_MODEL_FILES = ("*.safetensors", "*.bin", "*.jinja", "*config.json", "tokenizer*")

# One benchmark's score, and how it was measured: an entry under "tasks" in results.json. AlpacaEval's score is None
# until it is judged.
TaskResult = dict[str, Any]


class Scoreboard:
    """The results of one model under one set of options, which are kept in the folder `out`."""

    def __init__(self, out: Path, model: str, settings: dict[str, Any]) -> None:
        self.out, self.model, self._settings, self._digest = out, model, settings, _model_digest(Path(model))
        self.tasks: dict[str, TaskResult] = {}

    def load(self, any_model: bool = False) -> None:
        """Take over the stored results, if there are any. Refuse those of another model or other settings."""
        if not (path := self.out / RESULTS).exists():
            return
        stored = read_record(path, FORMAT)
        try:
            model, digest, settings = stored["model"], stored["model_digest"], dict(stored["settings"])
            self.tasks = stored["tasks"]
            self.as_table()  # fails on a missing key, or a score that is no number
        except (AttributeError, KeyError, TypeError, ValueError):
            raise CCLError(f"{path} is damaged; choose another --out.") from None
        if not any_model and (digest or model) != (self._digest or self.model):
            which = "an earlier state of" if model == self.model else "another model,"
            raise CCLError(f"{self.out} holds results of {which} {model}; choose another --out.")
        for name, value in self._settings.items():
            if (earlier := settings.get(name)) != value:
                how = f"with {flag(name)} {earlier}".removesuffix(" True") if earlier else f"without {flag(name)}"
                raise CCLError(f"{self.out} holds results made {how}; do the same, or choose another --out.")
        self.model, self._digest, self._settings = model, digest, settings

    def as_record(self) -> dict[str, Any]:
        tasks = {name: task | {"full": _is_full(BENCHMARKS[name], task)} for name, task in self.tasks.items()}
        scores = [task["score"] for task in tasks.values() if task["score"] is not None]
        record = {"format": FORMAT, "model": self.model, "model_digest": self._digest, "settings": self._settings}
        return record | {"tasks": tasks, "average": fmean(scores) if len(scores) == len(BENCHMARKS) else None}

    def write(self) -> None:
        write_record(self.out / RESULTS, self.as_record(), FORMAT)

    def as_table(self) -> str:
        """Return the row of scores, and under it what each was measured on."""
        record = self.as_record()
        scores = {name: task["score"] for name, task in self.tasks.items() if task["score"] is not None}
        partial = {name for name in scores if not record["tasks"][name]["full"]}
        row = {each.column: _format_score(scores.get(name), name in partial) for name, each in BENCHMARKS.items()}
        row = {"Model": self.model, **row, "Average": _format_score(record["average"], bool(partial))}
        lines = [tabulate([row], "keys", disable_numparse=True), ""]
        if partial:
            lines.append("* Not a full score: items were left out, or prompts or answers were cut short.")
        lines += [f"{each.column}: {_describe(each, self.tasks.get(name))}" for name, each in BENCHMARKS.items()]
        if "alpaca_eval" in self.tasks.keys() - scores.keys():
            lines += ["", "AE needs the official judge, on OpenAI's paid API:", judge_shell_lines(self.model, self.out)]
        return "\n".join(lines)


def _is_full(benchmark: Benchmark, task: TaskResult) -> bool:
    """Tell whether a score is of the whole benchmark, with nothing cut short."""
    uncut = task["new_tokens"] == benchmark.new_tokens and not task["truncated_prompts"]
    return uncut and (task["judgement"]["judged"] if task["judgement"] else task["items"]) == benchmark.full_size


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


def _format_score(score: float | None, partial: bool) -> str:
    return "-" if score is None else f"{score:.1f}{'*' * partial}"


def _describe(benchmark: Benchmark, task: TaskResult | None) -> str:
    """Say how a benchmark was measured and on what, with its notes on lines of their own."""
    if task is None:
        return "not run; it needs --run-code." if benchmark.name == "humaneval" else "not run."
    how = f"{benchmark.measure}, {task['shots']}-shot, {'chat template' if task['chat_template'] else 'plain text'}"
    if task["new_tokens"]:
        how += f", up to {task['new_tokens']:,} new tokens"
    items = f"{task['items']:,} of {benchmark.full_size:,} items, from {task['data']}"
    if benchmark.parts:
        items += f"; {benchmark.parts}: {', '.join(task['parts']) if len(task['parts']) <= 9 else len(task['parts'])}"
    judged = [describe_judgement(task["judgement"])] if task["judgement"] else []
    return "\n  ".join([f"{how}; {items}.", *task["notes"], *judged])
