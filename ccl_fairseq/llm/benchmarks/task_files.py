"""A benchmark's tasks: the harness's own where it has them, and ours for HumanEval and AlpacaEval."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import lm_eval.tasks
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml  # TaskManager would index thousands of files first

from ...errors import CCLError
from .catalogue import TYDIQA_LANGUAGES, Benchmark
from .local_data import LocalData, Splits

_HARNESS = Path(lm_eval.tasks.__file__).parent

datasets.disable_progress_bars()  # the harness filters TyDiQA anew at each use: ten bars for a language


class PromptedTask(ConfigurableTask):
    """A task whose whole prompt, shots and all, goes through `wrap`.

    The harness's own chat mode would make the description a system message and end the user's turn with "Answer:".
    """

    wrap: Callable[[str], str] | None = None

    def fewshot_context(self, *args: Any, **kwargs: Any) -> str:
        prompt = super().fewshot_context(*args, **kwargs)
        return self.wrap(prompt) if self.wrap else prompt


def load_tasks(benchmark: Benchmark, data: LocalData | None) -> dict[str, PromptedTask]:
    """A task for each subject, BBH task or language: all from the hub, or those that `data` has."""
    files = _task_files(benchmark.name)
    if data is None:
        try:
            return {part: PromptedTask(config=_config(path, benchmark)) for part, path in files.items()}
        except (OSError, ValueError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise CCLError(f"Cannot get {benchmark.name} from the hub ({cause}); give --data FOLDER.") from None
    if unknown := sorted(data.parts.keys() - files.keys()):
        raise CCLError(f"{data.folder} has {unknown[0]}, which is not one of {benchmark.column}'s {benchmark.parts}.")
    return {
        part: PromptedTask(config=_config(files[part], benchmark) | {"custom_dataset": _loader(splits)})
        for part, splits in data.parts.items()
    }


def _task_files(name: str) -> dict[str, Path]:
    if name == "mmlu":
        return {path.stem.removeprefix("mmlu_"): path for path in sorted(_HARNESS.glob("mmlu/default/mmlu_*.yaml"))}
    if name == "bbh":
        return {path.stem: path for path in sorted(_HARNESS.glob("bbh/cot_fewshot/[a-z]*.yaml"))}
    if name == "gsm8k":
        return {name: _HARNESS / "gsm8k/gsm8k-cot.yaml"}
    if name == "tydiqa":
        return {language: _HARNESS / f"tydiqa/tydiqa_goldp_{code}.yaml" for language, code in TYDIQA_LANGUAGES.items()}
    return {name: Path(__file__).with_name(f"{name}.yaml")}


def _config(path: Path, benchmark: Benchmark) -> dict[str, Any]:
    return load_yaml(path) | {"num_fewshot": benchmark.shots}


def _loader(splits: Splits) -> Callable[..., Any]:
    return lambda **_: datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()})
