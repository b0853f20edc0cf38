"""The six benchmarks, with the paper's shots and open-instruct's lengths, and the options of `ccl benchmark`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from ...core.settings import setting
from ..options import DTYPE_HELP, DTYPES, check_range


@dataclass(frozen=True)
class Benchmark:
    name: str
    column: str  # Table 1's heading
    measure: str
    metric: str  # the harness's name for the measure, and the filter that finds the answer
    shots: int
    new_tokens: int  # 0 where nothing is generated
    full_size: int  # items in the official release
    answer_filter: str = "none"
    parts: str = ""  # what it is divided into
    mean_of_parts: bool = False  # else of items


BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark("mmlu", "MMLU", "accuracy", "acc", 5, 0, 14_042, parts="subjects"),
        Benchmark("bbh", "BBH", "exact match", "exact_match", 3, 512, 6_511, "get-answer", "tasks", mean_of_parts=True),
        Benchmark("gsm8k", "GSM", "exact match", "exact_match", 8, 512, 1_319, "flexible-extract"),
        Benchmark("tydiqa", "TyDiQA", "F1", "f1", 1, 50, 5_077, parts="languages", mean_of_parts=True),
        Benchmark("humaneval", "CodeX", "pass@10", "pass_at_10", 0, 512, 164, "all-samples"),
        Benchmark("alpaca_eval", "AE", "win rate", "bypass", 0, 2_048, 805),
    )
}

TYDIQA_LANGUAGES = {
    "arabic": "ar",
    "bengali": "bn",
    "english": "en",
    "finnish": "fi",
    "indonesian": "id",
    "korean": "ko",
    "russian": "ru",
    "swahili": "sw",
    "telugu": "te",
}


@dataclass
class BenchmarkOptions:
    tasks: list[str] | None = setting(None, "some of %(choices)s (default: all)", "TASK", nargs="+", choices=BENCHMARKS)
    data: Path | None = setting(None, "read the benchmarks from here, not from the Hugging Face hub", "FOLDER")
    limit: int | None = setting(None, "score only the first N items of each subject, task or language", "N")
    max_new_tokens: int | None = setting(None, "cut every answer at N tokens", "N")
    no_chat_template: bool = setting(False, "give few-shot prompts as plain text to a chat model too")
    run_code: bool = setting(False, "run the model's Python for HumanEval, with your rights and no sandbox")
    batch_size: int = setting(4, "prompts at a time", "N")
    dtype: str | None = setting(None, DTYPE_HELP, choices=DTYPES)

    def __post_init__(self) -> None:
        for name in ("limit", "max_new_tokens", "batch_size"):
            check_range(name.replace("_", "-"), getattr(self, name), 1, sys.maxsize)
