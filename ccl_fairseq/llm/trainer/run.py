"""The curriculum of one call of `train`: when it starts, updates, reports and is saved."""

import logging
import math
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ...core.alpha import infer_alpha
from ...core.curriculum import Curriculum
from ...core.history import History
from ...core.plan import RunLength, make_plan, warn_of_idle_stages
from ...core.probe import mean_cl, warn_of_unequal_lengths
from ...core.progress import Progress
from ...errors import CCLError
from .batches import IDS, TEXT_MASK, Batch
from .loss import TwoViewLoss
from .scoring import Scorer, Survey
from .settings import PAPER_ALPHAS
from .substitution import Substitution

logger = logging.getLogger(__name__)


class Run:
    """`saved` is what `state_dict` gave, for a run that resumes."""

    def __init__(self, trainer: Any, updates_in_epoch: int, saved: dict[str, Any] | None) -> None:
        self._trainer, self._settings, args = trainer, trainer.ccl_settings, trainer.args
        self._group = dist.group.WORLD if args.world_size > 1 else None
        self._valid_name, self._valid = first_validation_set(trainer.eval_dataset)
        self._valid_losses: dict[int, float] = {}
        self._sums = torch.zeros(3, device=args.device)  # of the CL loss, the NLL and the tokens since the last log
        self._substitution = None
        if self._settings.ccl_view == "substitution":
            probability = self._settings.ccl_substitution_prob
            self._substitution = Substitution(trainer.model, _tokenizer(trainer), probability, args.seed)
        self._loss = TwoViewLoss(trainer.model, self._settings, self._substitution, args.label_smoothing_factor)
        self._scorer = Scorer(trainer, self._loss)

        length = RunLength(updates_in_epoch, trainer.state.max_steps)
        state = self._begin(length) if saved is None else saved
        curriculum = Curriculum.from_state_dict(
            state["curriculum"], len(trainer.train_dataset), args.device, self._group
        )
        curriculum.plan.check_resumable_with(self._settings)
        if curriculum.plan.schedule == "gap" and self._valid is None:
            raise CCLError("The gap schedule measures the CL loss on a validation set; give an eval_dataset.")
        if saved is not None:
            logger.info("Resumed the curriculum at update %d, with its saved %s.", self._num_updates, curriculum.plan)
        self._target_tokens, self._prescore_pending = state["target_tokens"], state["prescore_pending"]
        self._alpha = self._settings.ccl_alpha
        if self._alpha is None:
            self._alpha = infer_alpha(*PAPER_ALPHAS[self._settings.ccl_alpha_from], self._target_tokens)
        warn_of_idle_stages(curriculum.plan, self._settings, length)
        self._loss.fuse_if_possible(self._scorer.first_batch(trainer.train_dataset), args.torch_compile)
        self._check_dropout()

        writes = args.should_save and self._num_updates < trainer.state.max_steps  # a finished run's file stays
        history = History(Path(args.output_dir) if writes else None, saved)
        self._progress = Progress(curriculum, history, self._probe, self._description(), state["elapsed_seconds"])
        if saved is None:
            self._prescore_if_pending()

    @property
    def _num_updates(self) -> int:
        return self._trainer.state.global_step

    def weighted_loss(self, wrapped: nn.Module, batch: Batch) -> Tensor:
        """Eq. 6 before its division. It records the batch's CL losses."""
        curriculum, num_updates = self._progress.curriculum, self._num_updates
        alpha = 0.0 if num_updates < self._settings.ccl_alpha_warmup else self._alpha
        total, losses = self._loss(wrapped, batch, num_updates, curriculum.weights(batch[IDS], num_updates), alpha)
        curriculum.record(batch[IDS], losses)
        self._sums += torch.stack([losses.cl.nansum(), losses.nll.sum(), losses.tokens.sum()])
        return total

    def after_update(self) -> None:
        """The Trainer evaluates and saves after this, so a checkpoint holds its update's row."""
        state, curriculum = self._trainer.state, self._progress.curriculum
        if self._group is not None:
            curriculum.merge()  # at every update, so that the table does not depend on when the run saves
        if float(state.epoch).is_integer() or curriculum.plan.is_due(state.global_step):
            self._prescore_if_pending()
            self._progress.update(math.ceil(state.epoch), state.global_step, state.global_step >= state.max_steps)
        elif state.global_step >= state.max_steps:
            self._progress.preview(math.ceil(state.epoch), state.global_step, finished=True)

    def after_evaluation(self, metrics: dict[str, float]) -> None:
        if (loss := metrics.get(f"{self._valid_name}_loss")) is not None:
            self._valid_losses = {self._num_updates: loss}
            self._add_validation()

    def after_epoch(self) -> None:
        """A callback may have stopped it midway. The best model is not loaded yet, so this is the time to probe."""
        if self._num_updates and not self._progress.has_row_for(self._num_updates):
            self._progress.preview(math.ceil(self._trainer.state.epoch), self._num_updates, finished=False)
            self._add_validation()

    def after_training(self) -> None:
        if 0 < self._num_updates < self._trainer.state.max_steps:
            self._progress.stop_early(self._num_updates, "stop later")

    def logged_values(self) -> dict[str, float]:
        """All ranks call this together. The first two are unweighted means over tokens, since the last call."""
        if self._group is not None:
            dist.all_reduce(self._sums)
        cl, nll, tokens = self._sums.tolist()
        self._sums.zero_()
        means = {"cl_loss": cl / tokens, "nll_loss": nll / tokens} if tokens else {}
        return {**means, **self._progress.logged_values(self._num_updates)}

    def state_dict(self) -> dict[str, Any]:
        ours = {"target_tokens": self._target_tokens, "prescore_pending": self._prescore_pending}
        return {**self._progress.state_dict(self._num_updates), **ours}

    def _begin(self, length: RunLength) -> dict[str, Any]:
        """A new run's state, in the form of a saved one."""
        trainer, dataset = self._trainer, self._trainer.train_dataset
        plan = make_plan(self._settings, length, pretrained=bool(trainer.model.config.name_or_path))
        survey = self._scorer.survey(dataset, self._substitution)
        self._check_data(survey)
        target_tokens = survey.target.double().mean().item()
        if self._valid is None:
            logger.info("There is no eval_dataset, so the history will have no valid_cl and no gap.")
        elif plan.reduction == "sum":
            warn_of_unequal_lengths(target_tokens, self._scorer.survey(self._valid, None).target.double().mean().item())
        fixed = survey.prompt if plan.difficulty == "length" else None
        if plan.difficulty == "file":
            fixed = trainer.read_difficulty_file(Path(self._settings.ccl_difficulty_file))
        return {
            "curriculum": Curriculum(plan, len(dataset), fixed).state_dict(),
            "elapsed_seconds": 0.0,
            "target_tokens": target_tokens,
            "prescore_pending": plan.prescore,
        }

    def _check_data(self, survey: Survey) -> None:
        if not survey.target.any():
            raise CCLError("Every label of the training set is -100, so there is nothing to learn.")
        if without_target := int((survey.target == 0).sum()):
            logger.warning("%d training examples have no target token, and add nothing to the loss.", without_target)
        if self._substitution is None:
            return
        if not survey.replaceable.any():
            raise CCLError(
                "No example has a prompt token to replace, so the two views would be the same; set the prompt's "
                'labels to -100, or use ccl_view="dropout" on a model that has dropout.'
            )
        if without_prompt := int(((survey.replaceable == 0) & (survey.target > 0)).sum()):
            logger.warning("%d training examples have no prompt token to replace.", without_prompt)
        if TEXT_MASK not in self._scorer.batch(self._trainer.train_dataset, 0, 1):
            logger.info("The data has no %s, so a prompt's template may be substituted too.", TEXT_MASK)

    def _check_dropout(self) -> None:
        modules = self._trainer.model.named_modules()
        in_adapter = any("lora_dropout" in name and getattr(module, "p", 0) for name, module in modules)
        if not in_adapter and not self._views_differ():
            raise CCLError(
                "The model has no dropout, so the two views would be the same; use --ccl-view substitution, "
                "or give the model or its LoRA adapter some dropout."
            )

    def _views_differ(self) -> bool:
        if self._substitution is not None:
            return True
        losses = self._scorer.score_batch(self._scorer.first_batch(self._trainer.train_dataset))
        return bool(losses.cl.isfinite().any())

    def _prescore_if_pending(self) -> None:
        if not self._prescore_pending:
            return
        if not self._views_differ():
            logger.info("The adapter is still 0, so its dropout changes nothing; prescoring waits for it to move.")
            return
        dataset, self._prescore_pending = self._trainer.train_dataset, False
        logger.info("Prescoring %d training examples.", len(dataset))
        self._progress.prescore(self._scorer.score(dataset, "Prescoring"))

    def _probe(self) -> float | None:
        if self._valid is None:
            return None
        losses = (losses for _, losses in self._scorer.score(self._valid, "Measuring valid_cl"))
        return mean_cl(losses, self._settings.ccl_reduction, self._trainer.args.device, self._group)

    def _add_validation(self) -> None:
        if self._num_updates in self._valid_losses:
            self._progress.add_validation(self._num_updates, {"loss": self._valid_losses[self._num_updates]})

    def _description(self) -> dict[str, Any]:
        return {
            "criterion": f"ccl_{self._settings.ccl_view}",
            "alpha": self._alpha,
            "alpha_warmup": self._settings.ccl_alpha_warmup,
            "seed": self._trainer.args.seed,
        }


def first_validation_set(eval_dataset: Any) -> tuple[str, Any]:
    """With the prefix of its metrics."""
    if isinstance(eval_dataset, dict):
        name, dataset = next(iter(eval_dataset.items()))
        return f"eval_{name}", dataset
    return "eval", eval_dataset or None


def _tokenizer(trainer: Any) -> Any:
    holders = (trainer.processing_class, trainer.data_collator)
    candidates = (getattr(holder, "tokenizer", holder) for holder in holders)
    return next((candidate for candidate in candidates if hasattr(candidate, "all_special_ids")), None)
