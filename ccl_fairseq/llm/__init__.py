"""CCL in transformers: the Trainer, fine-tuning, generation and benchmarks. Nothing here imports fairseq."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .trainer.ccl_trainer import CCLSeq2SeqTrainer, CCLTrainer, CCLTrainingArguments

__all__ = ["CCLSeq2SeqTrainer", "CCLTrainer", "CCLTrainingArguments"]


def __getattr__(name: str) -> Any:
    """On demand, since importing the Trainer takes seconds."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .trainer import ccl_trainer

    return getattr(ccl_trainer, name)
