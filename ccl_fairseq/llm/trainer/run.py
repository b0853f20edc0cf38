"""One call of the Trainer's `train` as the engine's host."""

import logging
import math
from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from ...core.engine import Engine
from ...core.history import FILE_NAME, VALIDATION_SCORES, History
from ...core.host import Host, Scores, Setup
from ...core.plan import RunLength
from ...errors import CCLError
from ...kernels.cpu import FastSorter
from .batches import IDS, TEXT_MASK, Batch
from .data_record import DataRecord, check_frozen_weights, sample_frozen_weights
from .loss import TwoViewLoss, second_view_of
from .scoring import Scorer, Survey

logger = logging.getLogger(__name__)


class Run(Host):
    """`saved` is what `state_dict` gave, for a run that resumes."""

    def __init__(self, trainer: Any, updates_in_epoch: int, saved: dict[str, Any] | None) -> None:
        self._trainer, settings, args = trainer, trainer.ccl_settings, trainer.args
        self._group = dist.group.WORLD if args.world_size > 1 else None
        self._valid_name, self._valid = first_validation_set(trainer.eval_dataset)
        self._sums = torch.zeros(3, device=args.device)  # of the CL loss, the NLL and the tokens since the last log
        self._second = second_view_of(trainer.model, _tokenizer(trainer), settings.make_view(), args.seed)
        self._loss = TwoViewLoss(
            trainer.model, settings, self._second, args.label_smoothing_factor, _tokenizer(trainer)
        )
        self._scorer = Scorer(trainer, self._loss)

        record = saved.get("data") if saved and trainer.check_resumed_data else None  # the first release kept none
        self._data = DataRecord(trainer.model.config, _tokenizer(trainer), record)
        self._survey = self._scorer.survey(trainer.train_dataset, None if saved else self._second, self._data.add)
        self._frozen = sample_frozen_weights(trainer.model)
        if saved is None:
            self._check_data(self._survey)
        elif trainer.check_resumed_data:
            self._data.check_against_saved(self._scorer, trainer.train_dataset)
            check_frozen_weights(self._frozen, saved.get("frozen_weights", {}))
            self._check_difficulty_file(saved["curriculum"]["fixed"])
        self._target_tokens = saved["target_tokens"] if saved else self._survey.target.double().mean().item()
        alpha = settings.choose_alpha(self._target_tokens)
        self._loss.fuse_if_possible(self._scorer.first_batch(trainer.train_dataset), args.torch_compile)
        if not settings.has_one_view:
            self._check_dropout()

        writes = args.should_save and trainer.state.global_step < trainer.state.max_steps  # a finished run's file stays
        setup = Setup(
            sentences=len(trainer.train_dataset),
            length=RunLength(updates_in_epoch, trainer.state.max_steps),
            folder=Path(args.output_dir) if writes else None,
            default_alpha=alpha,
            seed=args.seed,
            pretrained=bool(trainer.model.config.name_or_path),
            device=args.device,
            group=self._group,
            description={"criterion": f"ccl_{settings.ccl_view}"},
            sorter=FastSorter(),
            obstacle_to=lambda part: None if part == "cutoff" else "only fairseq has it, and not the Trainer",
        )
        if saved and (earlier := saved.get("view", settings.ccl_view)) != settings.ccl_view:
            logger.warning("The checkpoint's difficulties come from the view %s, not %s.", earlier, settings.ccl_view)
        self.engine = Engine(settings, setup, self, saved)
        if saved and args.should_save and not writes:
            _restore_shortened_history(Path(args.output_dir), saved)

    def weighted_loss(self, wrapped: nn.Module, batch: Batch) -> Tensor:
        """Eq. 6 before its division. It records the batch's CL losses."""
        plan = self.engine.plan(batch[IDS])
        total, losses = self._loss.planned(wrapped, batch, plan)
        self.engine.record(plan, losses)
        self._sums += torch.stack([losses.cl.nansum(), losses.nll.sum(), losses.tokens.sum()])
        return total

    def after_update(self) -> None:
        """The Trainer evaluates and saves after this, so a checkpoint holds its update's row."""
        epoch = float(self._trainer.state.epoch)
        self.engine.after_update(math.ceil(epoch), epoch.is_integer())

    def after_evaluation(self, metrics: dict[str, float]) -> None:
        """With those that the user's compute_metrics gives, such as `bleu`."""
        named = {name: metrics.get(f"{self._valid_name}_{name}") for name in VALIDATION_SCORES}
        if scores := {name: score for name, score in named.items() if isinstance(score, Real)}:
            self.engine.after_validation(scores)

    def after_epoch(self) -> None:
        """A callback may have stopped it midway. The best model is not loaded yet, so this is the time to probe."""
        if self.engine.num_updates:
            self.engine.catch_up()

    def after_training(self) -> None:
        if 0 < self.engine.num_updates < self._trainer.state.max_steps:
            self.engine.stop_early()

    def logged_values(self) -> dict[str, float]:
        """All ranks call this together. The first two are unweighted means over tokens, since the last call."""
        if self._group is not None:
            dist.all_reduce(self._sums)
        cl, nll, tokens = self._sums.tolist()
        self._sums.zero_()
        means = {"cl_loss": cl / tokens, "nll_loss": nll / tokens} if tokens else {}
        return {**means, **self.engine.logged_values()}

    def state_dict(self) -> dict[str, Any]:
        own = {
            "view": self._trainer.ccl_settings.ccl_view,
            "target_tokens": self._target_tokens,
            "data": self._data.state_dict(),
            "frozen_weights": self._frozen,
        }
        return {**self.engine.state_dict(), **own}

    def score_training_set(self) -> Scores:
        return self._scorer.score(self._trainer.train_dataset, "Prescoring")

    def score_validation_set(self) -> Scores | None:
        return None if self._valid is None else self._scorer.score(self._valid, "Measuring valid_cl")

    def mean_target_lengths(self) -> tuple[float, float]:
        return self._target_tokens, self._scorer.survey(self._valid, None).target.double().mean().item()

    def fixed_difficulty(self) -> Tensor:
        file = self._trainer.ccl_settings.ccl_difficulty_file
        return self._trainer.read_difficulty_file(Path(file)) if file else self._survey.prompt

    def sentence_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self._scorer.sentence_pairs(self._trainer.train_dataset)

    def views_differ(self) -> bool:
        if self._second is not None:
            return True
        losses = self._scorer.score_batch(self._scorer.first_batch(self._trainer.train_dataset))
        return bool(losses.cl.isfinite().any())

    def _check_data(self, survey: Survey) -> None:
        if not survey.target.any():
            raise CCLError("Every label of the training set is -100, so there is nothing to learn.")
        if without_target := int((survey.target == 0).sum()):
            logger.warning("%d training examples have no target token, and add nothing to the loss.", without_target)
        if self._valid is None:
            logger.info("There is no eval_dataset, so the history will have no valid_cl and no gap.")
        if self._second is None or not self._second.reads_text:
            return
        if "input_ids" not in (first := self._scorer.batch(self._trainer.train_dataset, 0, 1)):
            raise CCLError(
                "This view changes text, and the batch has no input_ids; for speech use --ccl-view framemask."
            )
        if not survey.replaceable.any():
            raise CCLError(
                "No example has a prompt token to replace, so the two views would be the same; set the prompt's "
                'labels to -100, or use ccl_view="dropout" on a model that has dropout.'
            )
        if without_prompt := int(((survey.replaceable == 0) & (survey.target > 0)).sum()):
            logger.warning("%d training examples have no prompt token to replace.", without_prompt)
        if TEXT_MASK not in first:
            logger.info("The data has no %s, so a prompt's template may be substituted too.", TEXT_MASK)

    def _check_difficulty_file(self, saved: Tensor | None) -> None:
        """The checkpoint's numbers are the ones in use, so a file with others would be ignored."""
        file = self._trainer.ccl_settings.ccl_difficulty_file
        if not file or saved is None or len(saved) != len(self._trainer.train_dataset):
            return  # the curriculum refuses another measure or size
        if not Path(file).exists():
            logger.warning("%s is gone, so the run goes on with the difficulties in its checkpoint.", file)
        elif not torch.allclose(self.fixed_difficulty().float(), saved.float(), rtol=1e-6, atol=0):
            raise CCLError(
                f"The checkpoint was trained with other difficulties than {file} holds; resume with the run's own, "
                "or start a new run from its model."
            )

    def _check_dropout(self) -> None:
        modules = self._trainer.model.named_modules()
        in_adapter = any("lora_dropout" in name and getattr(module, "p", 0) for name, module in modules)
        if not in_adapter and not self.views_differ():
            view = "substitution" if self._trainer.model.main_input_name == "input_ids" else "framemask"
            raise CCLError(
                f"The model has no dropout, so the two views would be the same; use --ccl-view {view}, "
                "or give the model or its LoRA adapter some dropout."
            )


def first_validation_set(eval_dataset: Any) -> tuple[str, Any]:
    """With the prefix of its metrics."""
    if isinstance(eval_dataset, dict):
        name, dataset = next(iter(eval_dataset.items()))
        return f"eval_{name}", dataset
    return "eval", eval_dataset or None


def _restore_shortened_history(folder: Path, saved: dict[str, Any]) -> None:
    """A later run may have begun again from an earlier checkpoint, and been killed."""
    path = folder / FILE_NAME
    if path.is_file() and len(path.read_bytes().splitlines()) < len(saved["history"]):
        History(folder, saved).add(saved["history"][-1])


def _tokenizer(trainer: Any) -> Any:
    holders = (trainer.processing_class, trainer.data_collator)
    candidates = (getattr(holder, "tokenizer", holder) for holder in holders)
    return next((candidate for candidate in candidates if isinstance(candidate, PreTrainedTokenizerBase)), None)
