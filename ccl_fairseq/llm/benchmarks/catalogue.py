"""The six benchmarks, with the paper's shots and open-instruct's lengths, and the options of `ccl benchmark`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from ..options import check_range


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
    tasks: list[str] | None = None
    data: Path | None = None
    limit: int | None = None
    max_new_tokens: int | None = None
    no_chat_template: bool = False
    run_code: bool = False
    batch_size: int = 4
    dtype: str | None = None

    def __post_init__(self) -> None:
        for name in ("limit", "max_new_tokens", "batch_size"):
            check_range(name.replace("_", "-"), getattr(self, name), 1, sys.maxsize)
