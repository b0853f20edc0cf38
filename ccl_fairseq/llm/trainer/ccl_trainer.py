"""CCL for any script that uses the transformers Trainer."""

import logging
import math
import pickle
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset, Subset
from transformers import Seq2SeqTrainer, TrainerCallback, TrainingArguments

from ...core.progress import check_state
from ...data.difficulty_file import read_scaled_difficulties
from ...errors import CCLError
from ...files.atomic import atomic_file
from .argument_checks import check_parallelism
from .batches import IDS, NumberedDataset, NumberingCollator, target_mask
from .resuming import ResumingTrainer
from .run import Run, first_validation_set
from .settings import TrainerSettings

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
        self._ccl_run: Run | None = None
        self.add_callback(_CurriculumCallback(self))
        show_log(self.args.should_log)
        self.ccl_settings.warn_of_idle_settings()

    def read_difficulty_file(self, path: Path) -> Tensor:
        """A score for each example of the training set."""
        return torch.from_numpy(read_scaled_difficulties(path, len(self.train_dataset)))

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self._ccl_run is None or not model.training:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        if IDS not in inputs or num_items_in_batch is None or return_outputs:
            raise CCLError(
                "CCLTrainer needs its own training loader and its own call of compute_loss, for the examples' ids "
                "and the update's count of tokens; remove the subclass's get_train_dataloader or compute_loss."
            )
        # The ranks' gradients are averaged, and the count is already that of them all.
        return self._ccl_run.weighted_loss(model, inputs) * self.args.world_size / num_items_in_batch

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: torch.device) -> tuple[list[Any], Any]:
        """With the target tokens of one view in the whole update, whatever the model and the arguments are."""
        batches, stock_count = super().get_batch_samples(epoch_iterator, num_batches, device)
        if not batches or IDS not in batches[0]:
            return batches, stock_count
        causal = not self.model.config.is_encoder_decoder
        tokens = sum(target_mask(batch, causal).sum().to(device) for batch in batches)
        return batches, self.accelerator.reduce(tokens, "sum").clamp(min=1)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._ccl_run is not None and "loss" in logs:
            logs.update(self._ccl_run.logged_values())
        super().log(logs, *args, **kwargs)

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("is_training"):
            self._check_supported()
            wrapped: Any = NumberedDataset(dataset)
        elif self.args.remove_unused_columns or isinstance(dataset, IterableDataset):
            return super()._get_dataloader(dataset, *args, **kwargs)
        else:
            wrapped = Subset(dataset, range(len(dataset)))  # a datasets.Dataset would bypass our collator
        sampler = kwargs["sampler_fn"](dataset)  # on the user's own dataset, whose columns it may read
        return super()._get_dataloader(wrapped, *args, **kwargs | {"sampler_fn": lambda _: sampler})

    def _evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """`on_evaluate` would also come for a callback's evaluation of another set."""
        metrics = super()._evaluate(*args, **kwargs)
        if self._ccl_run is not None:
            self._ccl_run.after_evaluation(metrics)
        return metrics

    def _get_collator_with_removed_columns(self, *args: Any, **kwargs: Any) -> Any:
        return NumberingCollator(super()._get_collator_with_removed_columns(*args, **kwargs))

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        """`on_save` would come after the rotation and the upload, and not at all on pre-emption."""
        super()._save_optimizer_and_scheduler(output_dir)
        if self._ccl_run is not None and self.args.should_save:
            with atomic_file(Path(output_dir, STATE_FILE)) as draft:
                torch.save(self._ccl_run.state_dict(), draft)

    def _begin_ccl(self, batches: int) -> Run:
        if not batches:
            raise CCLError("The training set gives no batch; give it more examples, or turn dataloader_drop_last off.")
        saved = None
        if self.resumed_checkpoint is not None:
            saved = read_state(self.resumed_checkpoint)
            remedy = "resume from one that CCLTrainer wrote without save_only_model, or start a new run from its model"
            saved = check_state(saved, self.state.global_step, remedy)
        self._ccl_run = Run(self, math.ceil(batches / self.args.gradient_accumulation_steps), saved)
        return self._ccl_run

    def _check_supported(self) -> None:
        if not callable(getattr(self.model, "get_output_embeddings", None)):
            raise CCLError("CCLTrainer needs a transformers model with a language-model head, or a peft model of one.")
        _, valid = first_validation_set(self.eval_dataset)
        if isinstance(self.train_dataset, IterableDataset) or isinstance(valid, IterableDataset):
            raise CCLError("Iterable data has no stable ids for the curriculum; give datasets that can be indexed.")
        check_parallelism(self)
        if self.compute_loss_func is not None:
            raise CCLError("CCL's loss would replace compute_loss_func in training; remove it.")
        if getattr(self.model.config.get_text_config(), "output_router_logits", False):
            raise CCLError("The router's auxiliary loss is not part of CCL's; set output_router_logits=False.")


class CCLSeq2SeqTrainer(CCLTrainer, Seq2SeqTrainer):
    """In the place of `Seq2SeqTrainer`, which can generate when it evaluates.

    Example:
        ```python
        args = Seq2SeqTrainingArguments("run", predict_with_generate=True)
        CCLSeq2SeqTrainer(model, args, collator, train, valid, ccl_view="dropout").train()
        ```
    """


class _CurriculumCallback(TrainerCallback):
    def __init__(self, trainer: CCLTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, *_: Any, train_dataloader: Any, **__: Any) -> None:
        self._run = self._trainer._begin_ccl(len(train_dataloader))

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._run.after_update()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self._run.after_epoch()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._run.after_training()
        self._trainer._ccl_run = None


def read_state(checkpoint: Path) -> dict[str, Any] | None:
    path = checkpoint / STATE_FILE
    try:
        return torch.load(path, map_location="cpu", weights_only=True) if path.is_file() else None
    except (EOFError, OSError, RuntimeError, pickle.UnpicklingError):
        raise CCLError(f"{path} is damaged; use an earlier checkpoint.") from None


def show_log(on_this_rank: bool) -> None:
    """What CCL decided belongs in a run's log, and few scripts set logging up. One that does is left alone."""
    package = logging.getLogger("ccl_fairseq")
    if package.level == logging.NOTSET:
        package.setLevel(logging.INFO if on_this_rank else logging.ERROR)
    if not package.hasHandlers():
        package.addHandler(logging.StreamHandler())
