"""Running one benchmark through lm-evaluation-harness. HumanEval and AlpacaEval have task files of their own here."""

import logging
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import datasets
import lm_eval.tasks
import torch
from lm_eval.api.task import ConfigurableTask
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks._yaml_loader import load_yaml  # TaskManager would index thousands of files first

from ...errors import CCLError
from ..models import load_for_inference
from ..records.prompts import choose_template
from .catalogue import TYDIQA_LANGUAGES, Benchmark, BenchmarkOptions
from .local_data import LocalData, Splits
from .scoreboard import TaskResult

_HARNESS = Path(lm_eval.tasks.__file__).parent
SEED = 1234

logging.getLogger("lm_eval").setLevel(logging.ERROR)  # it warns of deliberate choices, and of cuts that we count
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
    """Return a task for each subject, BBH task or language: all from the hub, or those that `data` has."""
    files = _task_yaml_files(benchmark.name)

    def task(part: str, **config: Any) -> PromptedTask:
        return PromptedTask(config=load_yaml(files[part]) | {"num_fewshot": benchmark.shots, **config})

    if data is None:
        try:
            return {part: task(part) for part in files}
        except (OSError, ValueError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise CCLError(f"Cannot get {benchmark.name} from the hub ({cause}); give --data FOLDER.") from None
    if unknown := sorted(data.parts.keys() - files.keys()):
        raise CCLError(f"{data.folder} has {unknown[0]}, which is not one of {benchmark.column}'s {benchmark.parts}.")
    return {part: task(part, custom_dataset=_make_dataset_loader(splits)) for part, splits in data.parts.items()}


def _task_yaml_files(name: str) -> dict[str, Path]:
    if name == "mmlu":
        return {path.stem.removeprefix("mmlu_"): path for path in sorted(_HARNESS.glob("mmlu/default/mmlu_*.yaml"))}
    if name == "bbh":
        return {path.stem: path for path in sorted(_HARNESS.glob("bbh/cot_fewshot/[a-z]*.yaml"))}
    if name == "gsm8k":
        return {name: _HARNESS / "gsm8k/gsm8k-cot.yaml"}
    if name == "tydiqa":
        return {language: _HARNESS / f"tydiqa/tydiqa_goldp_{code}.yaml" for language, code in TYDIQA_LANGUAGES.items()}
    return {name: Path(__file__).with_name(f"{name}.yaml")}


def _make_dataset_loader(splits: Splits) -> Callable[..., Any]:
    return lambda **_: datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()})


class HarnessModel(HFLM):
    """A model for the harness, loaded and checked as for `ccl generate`."""

    def __init__(self, name: str, batch_size: int, dtype: str | None = None) -> None:
        model, tokenizer = load_for_inference(name, dtype)
        if model.main_input_name != "input_ids":
            raise CCLError(f"{name} reads speech, and the benchmarks are text; give a language model.")
        self.is_chat_model = tokenizer.chat_template is not None
        choose_template(tokenizer, "auto")
        super().__init__(model, tokenizer=tokenizer, batch_size=batch_size)

    def tok_decode(self, tokens: Any, skip_special_tokens: bool = True) -> str:
        """Keep a continuation's first space. SentencePiece drops it, which would misindent LLaMA's Python."""
        decode = partial(super().tok_decode, skip_special_tokens=skip_special_tokens)
        if isinstance(tokens, int):
            return decode(tokens)
        start = self.tokenizer.encode("a", add_special_tokens=False)
        return decode(start + tokens).removeprefix(decode(start))

    def _model_generate(self, context: Any, max_length: int, **settings: Any) -> Any:
        if self.backend == "seq2seq":  # the harness counts the prompt, of which a decoder holds nothing
            max_length -= context.shape[1] - 1
        return super()._model_generate(context, max_length, **settings)

    def as_instruction(self, prompt: str) -> str:
        """Put the prompt into the chat template as the user's turn."""
        return self.apply_chat_template([{"role": "user", "content": prompt}])

    def as_instruction_with_cue(self, prompt: str) -> str:
        """Make the shots one user turn and open the reply with the last line ("Answer:"), as open-instruct does."""
        question = prompt.rstrip().rpartition("\n")[0]
        opening = self.as_instruction(question.rstrip())
        return opening + ("" if opening[-1].isspace() else " ") + prompt[len(question) + 1 :]


def run_benchmark(
    model: HarnessModel, benchmark: Benchmark, tasks: dict[str, PromptedTask], options: BenchmarkOptions
) -> tuple[TaskResult, list[dict[str, Any]]]:
    """Return the benchmark's result, and a record of each item."""
    wrap = model.as_instruction if benchmark.name == "alpaca_eval" else None
    if benchmark.shots and model.is_chat_model and not options.no_chat_template:
        wrap = model.as_instruction_with_cue
    new_tokens = min(benchmark.new_tokens, options.max_new_tokens or benchmark.new_tokens, model.max_length // 2)
    for task in tasks.values():
        task.wrap = wrap
        task.set_fewshot_seed(SEED)
        if new_tokens:
            task.config.generation_kwargs["max_gen_toks"] = new_tokens
    torch.manual_seed(SEED)  # for each benchmark, so that a resumed run samples as an unbroken one does
    samples = evaluate(
        model, {"tasks": tasks}, limit=options.limit, bootstrap_iters=0, confirm_run_unsafe_code=options.run_code
    )["samples"]
    answered = {part: [each for each in samples[part] if each["filter"] == benchmark.answer_filter] for part in tasks}
    by_part = {part: [_as_item_record(part, each, benchmark) for each in items] for part, items in answered.items()}
    records = [record for part in by_part.values() for record in part]
    parts = {part: {"score": _mean_score(items), "items": len(items)} for part, items in by_part.items()}
    room = model.max_length - (new_tokens if model.backend == "causal" else 0)
    truncated = sum(len(model.tok_encode(record["prompt"])) > room for record in records)
    cut = f"lost their beginning: the model's context of {model.max_length:,} tokens leaves them {room:,}"
    result = {
        "score": _mean_score(list(parts.values()) if benchmark.mean_of_parts else records),
        "items": len(records),
        "parts": parts,
        "shots": benchmark.shots,
        "chat_template": wrap is not None,
        "new_tokens": new_tokens,
        "truncated_prompts": truncated,
        "batch_size": options.batch_size,
        "lm_eval": version("lm-eval"),
        "judgement": None,
        "notes": [f"{truncated:,} of {len(records):,} prompts {cut}."] if truncated else [],
    }
    return result, records


def _as_item_record(part: str, sample: dict[str, Any], benchmark: Benchmark) -> dict[str, Any]:
    score = sample.get(benchmark.metric)
    return {
        "part": part,
        "item": sample["doc"],
        "prompt": sample["arguments"][0][0],
        # The generated texts, or for MMLU the log-probability of each letter.
        "outputs": sample["resps"][0] if benchmark.new_tokens else [choice[0][0] for choice in sample["resps"]],
        "score": None if score is None else 100 * float(score),
    }


def _mean_score(scored: list[dict[str, Any]]) -> float | None:
    scores = [each["score"] for each in scored]
    return None if None in scores else fmean(scores)
