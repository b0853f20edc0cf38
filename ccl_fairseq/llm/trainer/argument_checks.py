"""Checks of TrainingArguments that the Trainer would fail on late, or would silently ignore."""

import logging
import math
from typing import Any

from transformers import TrainingArguments

from ...errors import CCLError
from ..options import MAX_SEED, check_range

logger = logging.getLogger(__name__)

_MANY = 2**31 - 1
_RANGES: dict[tuple[str, ...], tuple[float, float]] = {
    ("per_device_train_batch_size", "per_device_eval_batch_size"): (1, _MANY),
    ("gradient_accumulation_steps", "eval_accumulation_steps", "ddp_timeout"): (1, _MANY),
    # Scripts write both -1 and sys.maxsize for "no limit".
    ("num_train_epochs", "max_steps", "logging_steps", "eval_steps", "save_steps"): (-1, 2**63 - 1),
    ("warmup_steps",): (0, _MANY),
    ("dataloader_num_workers", "dataloader_prefetch_factor"): (0, 1024),
    ("weight_decay", "adam_epsilon", "neftune_noise_alpha"): (0, 1e6),
    ("adam_beta1", "adam_beta2", "label_smoothing_factor"): (0, 1),
    ("max_grad_norm", "eval_delay"): (-1, math.inf),
    ("seed",): (0, MAX_SEED),
    ("data_seed",): (0, 2**62),
}


def check_ranges(values: dict[str, Any]) -> None:
    """Refuse a numeric argument outside its sensible range."""
    for name, bounds in ((name, bounds) for names, bounds in _RANGES.items() for name in names):
        strategy = values.get(name.replace("_steps", "_strategy"), "steps") if name.endswith("_steps") else "steps"
        if values.get(name) != math.inf or strategy == "steps":  # infinity is written for "never"
            check_range(name, values.get(name), *bounds)
    if not values["learning_rate"] <= 1e6:  # the optimiser refuses a negative one
        check_range("learning_rate", values["learning_rate"], 0, 1e6)


def check_parallelism(trainer: Any) -> None:
    """Refuse DataParallel, which multiplies the batch size, and tensor, context or sequence parallelism."""
    if trainer.args.n_gpu > 1:
        raise CCLError(
            "One process would drive several GPUs with DataParallel; start it with accelerate launch, "
            "or choose one GPU with CUDA_VISIBLE_DEVICES."
        )
    if trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size() > 1:
        raise CCLError("Tensor, context and sequence parallelism are not supported; use DDP or FSDP.")


def warn_of_idle_arguments(args: Any) -> None:
    """Warn of each argument that another one makes ineffective. Published recipes have too many to refuse them."""
    hub = ("hub_model_id", "hub_private_repo", "hub_strategy", "hub_always_push", "hub_revision")
    ddp = ("ddp_find_unused_parameters", "ddp_bucket_cap_mb", "ddp_broadcast_buffers", "ddp_static_graph")
    adam = ("adam_beta1", "adam_beta2", "adam_epsilon")
    optimiser, scheduler = args.optim.value, args.lr_scheduler_type.value
    has_moments = optimiser not in ("sgd", "adagrad", "rmsprop", "adafactor")
    has_targets = optimiser.startswith(("galore", "apollo"))
    cases = [
        (args.max_steps > 0, ("num_train_epochs",), "beside --max_steps"),
        (args.eval_strategy != "steps", ("eval_steps",), "without --eval_strategy steps"),
        (args.eval_strategy == "no", ("eval_delay",), "under --eval_strategy no"),
        (args.save_strategy != "steps", ("save_steps",), "without --save_strategy steps"),
        (args.save_strategy == "no", ("save_only_model", "load_best_model_at_end"), "under --save_strategy no"),
        (scheduler in ("constant", "reduce_lr_on_plateau"), ("warmup_steps",), f"under the {scheduler} scheduler"),
        (not has_moments, adam, f"under --optim {optimiser}"),
        (not has_targets, ("optim_target_modules",), f"under --optim {optimiser}"),
        (not args.activation_checkpointing, ("activation_checkpointing_kwargs",), "without checkpointing"),
        (not args.use_liger_kernel, ("liger_kernel_config",), "without --use_liger_kernel"),
        (not args.push_to_hub, hub, "without --push_to_hub"),
        (args.world_size == 1, ddp, "in a single process"),
        (args.device.type == "cpu", ("fp16",), "on a CPU, where --bf16 has"),
    ]
    for holds, names, reason in cases:
        for name in names:
            if holds and getattr(args, name, None) != getattr(TrainingArguments, name, None):
                logger.warning("--%s has no effect %s.", name, reason)
