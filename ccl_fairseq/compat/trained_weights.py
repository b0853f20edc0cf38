"""Under --ccl-average a checkpoint's model is the average, which every decoder then uses. Training needs the other."""

import functools
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from fairseq import checkpoint_utils
from fairseq.trainer import Trainer


def resume_from(trained_weights: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """They must be in the model before the optimiser is built, which in 16 bits copies them."""
    original = Trainer.load_checkpoint

    @functools.wraps(original)
    def load_checkpoint(trainer: Any, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any) -> Any:
        read = checkpoint_utils.load_checkpoint_to_cpu

        def read_trained(*args: Any, **kwargs: Any) -> dict[str, Any]:
            state = read(*args, **kwargs)
            if not reset_optimizer:  # a new run starts from the average
                state["model"].update(trained_weights(state))
            return state

        with patch.object(checkpoint_utils, "load_checkpoint_to_cpu", read_trained):
            return original(trainer, filename, reset_optimizer, *args, **kwargs)

    Trainer.load_checkpoint = load_checkpoint
