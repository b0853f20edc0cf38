"""The engine's host for one call of the Trainer's `train`."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase

from ...core.engine import Engine
from ...core.history import FILE_NAME, History
from ...core.host import Host, Scores, Setup
from ...core.plan import RunLength
from ...errors import CCLError
from ...files.records import check_format
from ...kernels.cpu import FastSorter
from ..records.tokenizing import TEXT_MASK
from ..tuning_record import has_vocabulary, vocabulary_digest
from . import data_record
from .batches import IDS, Batch, Numbered, next_labels, prompt_mask, target_mask
from .two_view_loss import TwoViewLoss

logger = logging.getLogger(__name__)

_READ_TOGETHER = 64


class TrainerHost(Host):
    """Connects a Trainer's model and data to a new engine, or to the one that a checkpoint `saved`.

    It makes its own batches, since the Trainer's loaders draw from training's random stream and repeat examples.
    """

    def __init__(self, trainer: Any, updates_in_epoch: int, saved: dict[str, Any] | None) -> None:
        self._trainer, settings, args = trainer, trainer.ccl_settings, trainer.args
        self._model, self._tokenizer = trainer.model, _tokenizer_of(trainer)
        self._train, self._valid = trainer.train_dataset, first_validation_set(trainer.eval_dataset)[1]
        self._causal = not self._model.config.is_encoder_decoder
        self._collate = trainer._get_collator_with_removed_columns(trainer.data_collator)
        self._sums = torch.zeros(3, device=args.device)  # of the CL loss, the NLL and the tokens since the last log
        self._loss = TwoViewLoss(self._model, self._tokenizer, settings, args.seed, args.label_smoothing_factor)

        self._fixed_state = self._check_and_describe_data(saved)
        alpha = settings.choose_alpha(self._fixed_state["target_tokens"])
        self._loss.fuse_if_possible(self._device_batch(self._train, 0), args.torch_compile)
        if not settings.has_one_view:
            self._check_views_can_differ()

        writes = args.should_save and trainer.state.global_step < trainer.state.max_steps  # a finished run's file stays
        setup = Setup(
            sentences=len(self._train),
            length=RunLength(updates_in_epoch, trainer.state.max_steps),
            folder=Path(args.output_dir) if writes else None,
            default_alpha=alpha,
            seed=args.seed,
            pretrained=bool(self._model.config.name_or_path),
            device=args.device,
            group=dist.group.WORLD if args.world_size > 1 else None,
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
        """Return Eq. 6 summed over the batch, and record each example's CL loss with the engine."""
        plan = self.engine.plan(batch[IDS])
        total, losses = self._loss(wrapped, batch, plan)
        self.engine.record(plan, losses)
        self._sums += torch.stack([losses.cl.nansum(), losses.nll.sum(), losses.tokens.sum()])
        # One view counts twice in the gradient, which so keeps its scale. The value, which is logged, counts it once.
        is_doubled = plan.views == 1 and self._trainer.ccl_settings.ccl_divergence != "simcut"
        return total - total.detach() / 2 if is_doubled else total

    def logged_values(self) -> dict[str, float]:
        """Return the engine's values, and a token's mean losses since the last call. All ranks call this together."""
        cl, nll, tokens = self._trainer.accelerator.reduce(self._sums, "sum").tolist()
        self._sums.zero_()
        means = {"cl_loss": cl / tokens, "nll_loss": nll / tokens} if tokens else {}
        return means | self.engine.logged_values()

    def state_dict(self) -> dict[str, Any]:
        return self.engine.state_dict() | self._fixed_state

    def score_training_set(self) -> Scores:
        return self._score_dataset(self._train, "Prescoring")

    def score_validation_set(self) -> Scores | None:
        return None if self._valid is None else self._score_dataset(self._valid, "Measuring valid_cl")

    def mean_target_lengths(self) -> tuple[float, float]:
        counts = (int(target_mask(batch, self._causal).sum()) for _, batch in self._iter_batches(self._valid))
        return self._fixed_state["target_tokens"], sum(counts) / len(self._valid)

    def fixed_difficulty(self) -> Tensor:
        file = self._trainer.ccl_settings.ccl_difficulty_file
        return self._trainer.read_difficulty_file(Path(file)) if file else self._prompt_lengths

    def sentence_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        for _, batch in self._iter_batches(self._train, size=1):
            source = batch[self._model.main_input_name][0]
            if "input_ids" in batch:
                source = batch["input_ids"][prompt_mask(batch, self._causal)]
            yield source, next_labels(batch, self._causal)[target_mask(batch, self._causal)]

    def views_differ(self) -> bool:
        if self._loss.view.acts_on:
            return True
        return bool(self._loss.probe(self._device_batch(self._train, 0)).cl.isfinite().any())

    def _read(self, dataset: Any, indices: Sequence[int], seed: int) -> tuple[list[Any], Batch]:
        """Return some examples and their batch. A dataset or collator that draws at random does so from `seed`."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            examples = [dataset[index] for index in indices]
            return examples, self._collate(list(map(Numbered, indices, examples)))

    def _iter_batches(self, dataset: Any, size: int = _READ_TOGETHER) -> Iterator[tuple[list[Any], Batch]]:
        for start in range(0, len(dataset), size):
            yield self._read(dataset, range(len(dataset))[start : start + size], start)

    def _device_batch(self, dataset: Any, start: int) -> Batch:
        """Return the evaluation batch that begins at an index, on the model's device."""
        indices = range(len(dataset))[start : start + self._trainer.args.per_device_eval_batch_size]
        return self._trainer._prepare_inputs(self._read(dataset, indices, start)[1])

    def _score_dataset(self, dataset: Any, title: str) -> Scores:
        """Yield the ids and losses of this rank's batches. All ranks take as many steps, as a sharded model needs."""
        args = self._trainer.args
        size = args.per_device_eval_batch_size
        steps = math.ceil(len(dataset) / (size * args.world_size))
        for step in tqdm(range(steps), title, leave=False, disable=args.disable_tqdm or args.process_index > 0):
            start = (step * args.world_size + args.process_index) * size
            batch = self._device_batch(dataset, start if start < len(dataset) else 0)
            losses = self._loss.probe(batch)
            if start < len(dataset):
                yield batch[IDS], losses

    def _check_and_describe_data(self, saved: dict[str, Any] | None) -> dict[str, Any]:
        """Read the training set once, refuse what cannot be trained or resumed, and return a checkpoint's entries."""
        earlier = saved.get("data") if saved and self._trainer.check_resumed_data else None  # absent in old checkpoints
        if earlier:
            check_format("The checkpoint's record of its data", earlier.get("format"), data_record.FORMAT)
        padding = earlier["padding"] if earlier else data_record.padding_ids(self._model.config, self._tokenizer)
        counts, checksums = [], []
        for examples, batch in self._iter_batches(self._train):
            counts.append(self._count_tokens(batch))
            checksums.append(data_record.checksums_of(examples, batch, padding))
        targets, self._prompt_lengths, replaceable = torch.cat(counts, 1)
        vocabulary = None if self._tokenizer is None else vocabulary_digest(self._tokenizer)
        data = {"vocabulary": vocabulary, "padding": padding, "checksums": torch.cat(checksums)}
        state = {
            "view": self._trainer.ccl_settings.ccl_view,
            "target_tokens": saved["target_tokens"] if saved else targets.double().mean().item(),
            "data": {"format": data_record.FORMAT, **data},
            "frozen_weights": data_record.sample_frozen_weights(self._model),
        }
        if saved is None:
            self._check_token_counts(targets, replaceable)
        elif self._trainer.check_resumed_data:
            self._check_same_run(state, saved)
        return state

    def _count_tokens(self, batch: Batch) -> Tensor:
        """Return [3, examples]: how many tokens are targets, in the prompt, and open to the view's changes."""
        targets = target_mask(batch, self._causal).sum(1)
        prompts = prompt_mask(batch, self._causal).sum(1) if "input_ids" in batch else torch.zeros_like(targets)
        replaceable = self._loss.replaceable_mask(batch).sum(1) if self._loss.changes_text and prompts.any() else None
        return torch.stack([targets, prompts, 0 * prompts if replaceable is None else replaceable])

    def _check_token_counts(self, targets: Tensor, replaceable: Tensor) -> None:
        """Refuse a training set with nothing to learn or nothing for the view to change, and warn of such examples."""
        if not targets.any():
            raise CCLError("Every label of the training set is -100, so there is nothing to learn.")
        if without_target := int((targets == 0).sum()):
            logger.warning("%d training examples have no target token, and add nothing to the loss.", without_target)
        if self._valid is None:
            logger.info("There is no eval_dataset, so the history will have no valid_cl and no gap.")
        if not self._loss.changes_text:
            return
        if "input_ids" not in (first := self._read(self._train, [0], 0)[1]):
            raise CCLError("This view changes text, and the batch has none; for speech use --ccl-view framemask.")
        if not replaceable.any():
            raise CCLError(
                "No example has a prompt token to replace, so the two views would be the same; set the prompt's "
                'labels to -100, or use ccl_view="dropout" on a model that has dropout.'
            )
        if without_prompt := int(((replaceable == 0) & (targets > 0)).sum()):
            logger.warning("%d training examples have no prompt token to replace.", without_prompt)
        if TEXT_MASK not in first:
            logger.info("The data has no %s, so a prompt's template may be substituted too.", TEXT_MASK)

    def _check_same_run(self, state: dict[str, Any], saved: dict[str, Any]) -> None:
        """Refuse another tokeniser, training set, base model or file of difficulties than the checkpoint's."""
        if data := saved.get("data"):
            if self._tokenizer is not None and not has_vocabulary(self._tokenizer, data["vocabulary"]):
                raise CCLError(f"The checkpoint was trained with another tokeniser; {data_record.NEW_RUN}.")
            data_record.check_same_examples(state["data"]["checksums"], data, partial(self._read, self._train))
        data_record.check_frozen_weights(state["frozen_weights"], saved.get("frozen_weights", {}))
        file, fixed = self._trainer.ccl_settings.ccl_difficulty_file, saved["curriculum"]["fixed"]
        if not file or fixed is None or len(fixed) != len(self._train):
            return  # the curriculum refuses another measure or size
        if not Path(file).exists():
            logger.warning("%s is gone, so the run goes on with the difficulties in its checkpoint.", file)
        elif not torch.allclose(self.fixed_difficulty().float(), fixed.float(), rtol=1e-6, atol=0):
            raise CCLError(f"The checkpoint has other difficulties than {file} holds; {data_record.NEW_RUN}.")

    def _check_views_can_differ(self) -> None:
        """Refuse the dropout view for a model without dropout. A new adapter's has no effect yet, but will have."""
        in_adapter = any("lora_dropout" in name and getattr(each, "p", 0) for name, each in self._model.named_modules())
        if not in_adapter and not self.views_differ():
            view = "substitution" if self._model.main_input_name == "input_ids" else "framemask"
            raise CCLError(
                f"The model has no dropout, so the two views would be the same; use --ccl-view {view}, "
                "or give the model or its LoRA adapter some dropout."
            )


def first_validation_set(eval_dataset: Any) -> tuple[str, Any]:
    """Return the prefix of the first validation set's metrics, and that set or None."""
    if isinstance(eval_dataset, dict):
        name, dataset = next(iter(eval_dataset.items()))
        return f"eval_{name}", dataset
    return "eval", eval_dataset or None


def _restore_shortened_history(folder: Path, saved: dict[str, Any]) -> None:
    """Write a finished run's history again, if a later run began at an earlier checkpoint and was killed."""
    path = folder / FILE_NAME
    if path.is_file() and len(path.read_bytes().splitlines()) < len(saved["history"]):
        History(folder, saved).add(saved["history"][-1])


def _tokenizer_of(trainer: Any) -> Any:
    """Return the tokeniser that the Trainer or its collator holds, or None."""
    candidates = (getattr(each, "tokenizer", each) for each in (trainer.processing_class, trainer.data_collator))
    return next((each for each in candidates if isinstance(each, PreTrainedTokenizerBase)), None)
