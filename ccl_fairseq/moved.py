"""Modules that have moved since a release. Their old names give the very same modules."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "core.dropout": "kernels.dropout",
    "core.fused_loss": "kernels.fused_loss",
    "core.head": "kernels.head",
    "core.products": "kernels.products",
    "core.row_work": "kernels.row_work",
    "core.row_work.gpu": "kernels.row_work.gpu",
    "core.row_work.native": "kernels.row_work.native",
    "core.row_work.portable": "kernels.row_work.portable",
    "evaluation.alignment": "evaluation.scores.alignment",
    "evaluation.average": "workflows.average",
    "evaluation.buckets": "evaluation.difficulty.buckets",
    "evaluation.comet": "evaluation.scores.comet",
    "evaluation.comet_worker": "evaluation.scores.comet_worker",
    "evaluation.convergence": "evaluation.runs.convergence",
    "evaluation.diagnosis": "evaluation.runs.diagnosis",
    "evaluation.difficulty": "evaluation.difficulty.scoring",
    "evaluation.difficulty_table": "evaluation.difficulty.table",
    "evaluation.fairseq_log": "evaluation.runs.fairseq_log",
    "evaluation.hypotheses": "evaluation.scores.hypotheses",
    "evaluation.languages": "evaluation.scores.languages",
    "evaluation.measures": "evaluation.scores.measures",
    "evaluation.runs": "evaluation.runs.reading",
    "evaluation.score": "evaluation.scores.score",
    "evaluation.table": "evaluation.scores.table",
    "evaluation.text": "evaluation.scores.text",
    "llm.arguments": "llm.tuning.arguments",
    "llm.batches": "llm.trainer.batches",
    "llm.dataset": "llm.records.dataset",
    "llm.encoding": "llm.records.encoding",
    "llm.finetune": "llm.tuning.finetune",
    "llm.head": "llm.trainer.head",
    "llm.loss": "llm.trainer.loss",
    "llm.output_folder": "llm.tuning.output_folder",
    "llm.prompts": "llm.records.prompts",
    "llm.records": "llm.records.reading",
    "llm.resuming": "llm.trainer.resuming",
    "llm.run": "llm.trainer.run",
    "llm.scoring": "llm.trainer.scoring",
    "llm.sentences": "workflows.difficulty_of_records",
    "llm.settings": "llm.trainer.settings",
    "llm.substitution": "llm.trainer.second_view",
    "llm.trainer": "llm.trainer.ccl_trainer",
    "tasks.allocator": "kernels.allocator",
    "tasks.cipher_dataset": "datasets.cipher",
    "tasks.dataset_checks": "datasets.checks",
    "tasks.image_dataset": "datasets.images",
    "tasks.sentences": "workflows.difficulty_of_split",
    "tasks.speech_dataset": "datasets.speech",
    "tasks.speedups": "kernels.fairseq_layers",
}


def keep_old_names() -> None:
    # First, or Python would load a second copy of each module in a package that has moved.
    sys.meta_path.insert(0, _OldNames())


def names_of_former_module(package: str) -> Callable[[str], Any]:
    """The `__getattr__` of a package that has taken a module's name."""

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return [each for each in vars(_import_moved(package)) if not each.startswith("_")]
        # `from package import submodule` asks here first, and the former module may be slow to import.
        if name.startswith("__") or importlib.util.find_spec(f"{package}.{name}"):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(_import_moved(package), name)

    return __getattr__


def _import_moved(old_name: str) -> ModuleType:
    return importlib.import_module(f".{MOVED[old_name.partition('.')[2]]}", __package__)


class _OldNames(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        package, _dot, old = name.partition(".")
        if package != __package__ or old not in MOVED or MOVED[old].startswith(f"{old}."):
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _import_moved(module.__name__)
