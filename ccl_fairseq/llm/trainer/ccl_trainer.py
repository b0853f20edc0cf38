"""CCL for any script that uses the transformers Trainer."""

import logging
import math
import pickle
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset, Subset
from transformers import Seq2SeqTrainer, TrainerCallback, TrainingArguments

from ...core.engine import check_state
from ...core.history import VALIDATION_SCORES
from ...data.difficulty_file import read_scaled_difficulties
from ...errors import CCLError
from ...files.atomic import atomic_file
from .batches import IDS, NumberedDataset, NumberingCollator, target_mask
from .resuming import ResumingTrainer
from .trainer_host import TrainerHost, first_validation_set
from .trainer_settings import TrainerSettings

STATE_FILE = "curriculum.pt"


@dataclass
class CCLTrainingArguments(TrainerSettings, TrainingArguments):
    """`TrainingArguments` with the ccl_* settings, for a script that takes them from its command line.

    Example:
        ```python
        (args,) = HfArgumentParser(CCLTrainingArguments).parse_args_into_dataclasses()
        CCLTrainer(model, args, collator, train, valid).train()
        ```
    """


class CCLTrainer(ResumingTrainer):
    """Trains on two views of each example, weighted by the curriculum. Evaluation is the stock single view.

    It takes the Trainer's arguments, and any field of `TrainerSettings` as a keyword or as a field of `args`.

    Example:
        ```python
        trainer = CCLTrainer(model, TrainingArguments("run"), collator, train, valid, ccl_alpha=0.5)
        trainer.train()
        ```
    """

    loss_is_scaled_for_ga = True
    check_resumed_data = True
    """Set it to False to resume on a training set that was changed on purpose, and has its examples in their places."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = [option.name for option in fields(TrainerSettings)]
        given = {name: kwargs.pop(name) for name in names if name in kwargs}
        super().__init__(*args, **kwargs)
        values = {name: getattr(self.args, name, getattr(TrainerSettings, name)) for name in names} | given
        if values["ccl_t_max"] is not None:
            values["ccl_t_max"] = str(values["ccl_t_max"])  # as a flag gives a number or a path
        self.ccl_settings = TrainerSettings(**values)
        self.ccl_settings.check()
        self._ccl_host: TrainerHost | None = None
        self.add_callback(_CurriculumCallback(self))
        show_log(self.args.should_log)
        self.ccl_settings.warn_of_idle_settings()

    def read_difficulty_file(self, path: Path) -> Tensor:
        """Return the file's difficulty for each example of the training set."""
        return torch.from_numpy(read_scaled_difficulties(path, len(self.train_dataset)))

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self._ccl_host is None or not model.training:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        if IDS not in inputs or num_items_in_batch is None or return_outputs:
            raise CCLError(
                "CCLTrainer needs its own training loader and its own call of compute_loss, for the examples' ids "
                "and the update's count of tokens; remove the subclass's get_train_dataloader or compute_loss."
            )
        # The ranks' gradients are averaged, and the count is already that of them all.
        return self._ccl_host.weighted_loss(model, inputs) * self.args.world_size / num_items_in_batch

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: torch.device) -> tuple[list[Any], Any]:
        """Return an update's batches and its count of target tokens, over all ranks and for any model."""
        batches, stock_count = super().get_batch_samples(epoch_iterator, num_batches, device)
        if not batches or IDS not in batches[0]:
            return batches, stock_count
        causal = not self.model.config.is_encoder_decoder
        tokens = sum(target_mask(batch, causal).sum().to(device) for batch in batches)
        return batches, self.accelerator.reduce(tokens, "sum").clamp(min=1)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._ccl_host is not None and "loss" in logs:
            logs.update(self._ccl_host.logged_values())
        super().log(logs, *args, **kwargs)

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the stock loader, with ids in training's batches. The Trainer has no public hook for that."""
        if kwargs.get("is_training"):
            self._check_model_and_data_are_supported()
            wrapped: Any = NumberedDataset(dataset)
        elif self.args.remove_unused_columns or isinstance(dataset, IterableDataset):
            return super()._get_dataloader(dataset, *args, **kwargs)
        else:
            wrapped = Subset(dataset, range(len(dataset)))  # a datasets.Dataset would bypass our collator
        sampler = kwargs["sampler_fn"](dataset)  # on the user's own dataset, whose columns it may read
        return super()._get_dataloader(wrapped, *args, **kwargs | {"sampler_fn": lambda _: sampler})

    def _evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Evaluate, and put the scores into the history. `on_evaluate` would come for other sets too."""
        metrics = super()._evaluate(*args, **kwargs)
        prefix, _ = first_validation_set(self.eval_dataset)
        named = {name: metrics.get(f"{prefix}_{name}") for name in VALIDATION_SCORES}
        if self._ccl_host and (scores := {name: score for name, score in named.items() if isinstance(score, Real)}):
            self._ccl_host.engine.after_validation(scores)
        return metrics

    def _get_collator_with_removed_columns(self, *args: Any, **kwargs: Any) -> Any:
        return NumberingCollator(super()._get_collator_with_removed_columns(*args, **kwargs))

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        """Save the curriculum too. `on_save` would come after the upload, and not at all on pre-emption."""
        super()._save_optimizer_and_scheduler(output_dir)
        if self._ccl_host is not None and self.args.should_save:
            with atomic_file(Path(output_dir, STATE_FILE)) as draft:
                torch.save(self._ccl_host.state_dict(), draft)

    def _check_model_and_data_are_supported(self) -> None:
        if not callable(getattr(self.model, "get_output_embeddings", None)):
            raise CCLError("CCLTrainer needs a transformers model with a language-model head, or a peft model of one.")
        _, valid = first_validation_set(self.eval_dataset)
        if isinstance(self.train_dataset, IterableDataset) or isinstance(valid, IterableDataset):
            raise CCLError("Iterable data has no stable ids for the curriculum; give datasets that can be indexed.")
        if self.compute_loss_func is not None:
            raise CCLError("CCL's loss would replace compute_loss_func in training; remove it.")
        if getattr(self.model.config.get_text_config(), "output_router_logits", False):
            raise CCLError("The router's auxiliary loss is not part of CCL's; set output_router_logits=False.")


class CCLSeq2SeqTrainer(CCLTrainer, Seq2SeqTrainer):
    """`CCLTrainer` for scripts that use `Seq2SeqTrainer`, which can generate when it evaluates.

    Example:
        ```python
        args = Seq2SeqTrainingArguments("run", predict_with_generate=True)
        CCLSeq2SeqTrainer(model, args, collator, train, valid, ccl_view="dropout").train()
        ```
    """


class _CurriculumCallback(TrainerCallback):
    """Starts the engine with the run, and tells it of the updates and the end."""

    def __init__(self, trainer: CCLTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, *_: Any, train_dataloader: Any, **__: Any) -> None:
        trainer, saved = self._trainer, None
        if not len(train_dataloader):
            raise CCLError("The training set gives no batch; give it more examples, or turn dataloader_drop_last off.")
        if trainer.resumed_checkpoint is not None:
            remedy = "resume from one that CCLTrainer wrote without save_only_model, or start a new run from its model"
            saved = check_state(read_curriculum_state(trainer.resumed_checkpoint), trainer.state.global_step, remedy)
        updates_in_epoch = math.ceil(len(train_dataloader) / trainer.args.gradient_accumulation_steps)
        trainer._ccl_host = TrainerHost(trainer, updates_in_epoch, saved)
        self._engine = trainer._ccl_host.engine

    def on_step_end(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
        # The Trainer evaluates and saves after this, so a checkpoint holds its update's row.
        self._engine.after_update(math.ceil(state.epoch), float(state.epoch).is_integer())

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        # A callback may have stopped the epoch midway. Later, the best model may have replaced the last.
        if self._engine.num_updates:
            self._engine.catch_up()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if 0 < self._engine.num_updates < self._trainer.state.max_steps:
            self._engine.stop_early()
        self._trainer._ccl_host = None


def read_curriculum_state(checkpoint: Path) -> dict[str, Any] | None:
    """Return the curriculum that a checkpoint holds, or None if it has none."""
    path = checkpoint / STATE_FILE
    try:
        return torch.load(path, map_location="cpu", weights_only=True) if path.is_file() else None
    except (EOFError, OSError, RuntimeError, pickle.UnpicklingError):
        raise CCLError(f"{path} is damaged; use an earlier checkpoint.") from None


def show_log(on_this_rank: bool) -> None:
    """Make the package's log visible, unless the script has set logging up itself."""
    package = logging.getLogger("ccl_fairseq")
    if package.level == logging.NOTSET:
        package.setLevel(logging.INFO if on_this_rank else logging.ERROR)
    if not package.hasHandlers():
        package.addHandler(logging.StreamHandler())
