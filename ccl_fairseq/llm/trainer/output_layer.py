"""Fusing the loss with a transformers model's output layer (its head), where a trial shows that this is exact."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ...core.batch_plan import BatchPlan
from ...core.consistency_loss import Losses
from ...core.loss import TokenLosses
from ...core.probe import probing
from ...kernels.consistency_loss import FusedConsistencyLoss
from ...kernels.fused_loss import fused_loss
from ...kernels.patching import fuses_unless, loss_in_head, replaced_forward

# Stand-ins for the head's output. The first shows any cap, and the second any scale under that cap.
_MARKERS = (12345.0, -1.5)


class _LogitSteps(NamedTuple):
    """What a model does to its head's output, in this order."""

    scale: float = 1.0  # Cohere, Granite
    bias: Callable[[], Tensor] | None = None  # Marian, BART; a function, since moving a model replaces its buffers
    cap: float | None = None  # Gemma 2

    @classmethod
    def declared_by(cls, model: Any) -> "_LogitSteps":
        """Guess the steps from the names in the model's configuration. `_reproduces_logits` must confirm the guess."""
        config = vars(model.config.get_text_config(decoder=True))
        numbers = {name: value for name, value in config.items() if isinstance(value, int | float) and value}
        has_bias = "final_logits_bias" in dict(model.named_buffers(recurse=False))
        scale = numbers.get("logit_scale", 1) / numbers.get("logits_scaling", 1)
        return cls(
            scale, (lambda: model.final_logits_bias) if has_bias else None, numbers.get("final_logit_softcapping")
        )

    def __call__(self, output: Tensor) -> Tensor:
        logits = output * self.scale + (self.bias().to(output.device) if self.bias else 0)
        return logits if self.cap is None else (logits / self.cap).tanh() * self.cap


class _WholeHeadLoss(FusedConsistencyLoss):
    """The fused loss of a head that may have a LoRA adapter, and of what `model` does after it."""

    def __init__(self, model: nn.Module, head: Any, steps: _LogitSteps, kernel: str, **options: Any) -> None:
        super().__init__(head, kernel, **options)
        self._model, self._steps, self._adapter = model, steps, _adapter_of(head)

    def of_model(
        self, logits: Callable[[], Tensor], target: Tensor, plan: BatchPlan | None = None, rows: Tensor | None = None
    ) -> Losses:
        """Call `logits`, which runs the model, and return the losses, computed inside its output layer."""
        totals, forward = [], self._model.forward

        def loss(features: Tensor) -> Losses:
            losses = self(self._with_adapter_columns(features), target, plan, rows)
            totals.append(losses.total)
            return losses

        def forward_keeping_total(*args: Any, **kwargs: Any) -> Any:
            """Run the model and restore the total, which it takes for logits and so scales or caps."""
            output = forward(*args, **kwargs)
            output.logits = totals.pop()
            return output

        with replaced_forward(self._model, forward_keeping_total):
            return loss_in_head(self.head, loss, logits)

    def _with_adapter_columns(self, features: Tensor) -> Tensor:
        """Append the adapter's hidden states to the features, so that both are picked by token together."""
        if self._adapter is None:
            return features
        head: Any = self.head
        down, dropout, scaling = (each[self._adapter] for each in (head.lora_A, head.lora_dropout, head.scaling))
        low = down(dropout(features.to(down.weight.dtype))) * scaling
        return torch.cat([features, low.to(features.dtype)], -1)

    def _token_losses(self, outputs: Tensor, target: Tensor, weights: Tensor, alpha: float | Tensor) -> TokenLosses:
        head: Any = self.head
        (types, width), (scale, offset, cap) = head.weight.shape, self._steps
        hidden, low = (outputs * scale).tensor_split([width], -1)
        bias = None if head.bias is None else head.bias * scale
        if offset is not None:
            bias = offset().to(hidden.device).view(-1) + (0 if bias is None else bias)
        low_rank = None if self._adapter is None else (low, head.lora_B[self._adapter].weight)
        inputs = (hidden, head.weight, bias, target, weights, self._objective(alpha, types))
        return fused_loss(
            *inputs, count_correct=self.count_correct, kernel=self.kernel, low_rank=low_rank, soft_cap=cap
        )


def fused_loss_of(
    model: Any, inputs: dict[str, Any], compiled: bool, kernel: str, **options: Any
) -> FusedConsistencyLoss | None:
    """Return a fused loss for the model's head, or None if a trial on `inputs` fails. Log which loss will run."""
    head = model.get_output_embeddings()
    if _class_name(head) == "peft.utils.other.ModulesToSaveWrapper" and len(head.active_adapters) == 1:
        head = head.modules_to_save[head.active_adapters[0]]
    inner = next((module for module in model.modules() if isinstance(module, PreTrainedModel)), model)  # under peft
    steps = None
    if compiled:
        obstacle = "a compiled model would be compiled again for each batch"
    elif not _is_bare(head) and _adapter_of(head) is None:
        obstacle = "the model's head is not a bare nn.Linear, or one with a single ordinary LoRA adapter"
    else:
        obstacle = "the model's logits are not what its head returns, but for a known bias, scale or cap"
        trials = {marker: _logits_of_marker(model, head, inputs, marker) for marker in _MARKERS}
        guesses = (_LogitSteps(), _LogitSteps.declared_by(inner))  # a model may not use what it declares
        steps = next((guess for guess in guesses if _reproduces_logits(guess, trials)), None)
    fuses_unless(None if steps else obstacle)
    if steps == _LogitSteps() and _is_bare(head):
        return FusedConsistencyLoss(head, kernel, **options)
    return _WholeHeadLoss(inner, head, steps, kernel, **options) if steps else None


def _class_name(module: Any) -> str:
    """Return the full name of the module's class, so that peft's are recognised without importing peft."""
    return f"{type(module).__module__}.{type(module).__name__}"


def _is_bare(head: Any) -> bool:
    """Tell whether the head runs nn.Linear's own forward. FSDP's subclass does, and its hooks still gather."""
    return getattr(type(head), "forward", None) is nn.Linear.forward and "forward" not in vars(head)


def _adapter_of(head: Any) -> str | None:
    """Return the LoRA adapter's name, if the head only adds `B(A(dropout(x))) * scaling` to a bare nn.Linear."""
    if _class_name(head) != "peft.tuners.lora.layer.Linear" or head.merged or head.disable_adapters:
        return None
    names = [name for name in head.active_adapters if name in head.lora_A]
    if len(names) != 1 or head.lora_variant or "forward" in vars(head) or head.lora_B[names[0]].bias is not None:
        return None
    # These two are not called, so nothing may hang on a call: no hook, and no sharding.
    skipped = (head.base_layer, head.lora_B[names[0]])
    is_plain = all(
        type(each) is nn.Linear and _is_bare(each) and not each._forward_hooks and not each._forward_pre_hooks
        for each in skipped
    )
    return names[0] if is_plain else None


def _logits_of_marker(model: Any, head: nn.Module, inputs: dict[str, Any], marker: float) -> Tensor | None:
    """Return the model's logits when its head outputs one known number, the marker. None if that fails."""
    seen: list[Tensor] = []

    def marker_for_output(features: Tensor) -> Tensor:
        seen.append(features)
        torch.set_grad_enabled(True)  # to show a parameter after the head; `probing` sets the mode back
        return torch.tensor(marker, device=features.device)

    with probing(model, seed=0, dropout=False), replaced_forward(head, marker_for_output):
        try:
            logits = model(**inputs, return_dict=True).logits
        except (IndexError, RuntimeError, ValueError):
            if not seen:
                raise
            return None
    return logits if len(seen) == 1 and seen[0].dim() == 3 and not logits.requires_grad else None


def _reproduces_logits(steps: _LogitSteps, trials: dict[float, Tensor | None]) -> bool:
    """Tell whether the steps turn each marker into the logits that the model made of it."""
    return all(
        logits is not None
        and logits.shape == (expected := steps(torch.tensor(marker, device=logits.device))).shape
        and torch.allclose(logits.float(), expected.float())
        for marker, logits in trials.items()
    )
