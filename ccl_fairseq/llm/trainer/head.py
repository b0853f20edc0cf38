"""A transformers model's output layer: whether it can be fused with the loss, and the loss that then does its work."""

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
from ...kernels.head import fuses_unless, loss_in_head, replaced_forward

# The first shows any cap, and the second any scale under that cap.
_MARKERS = (12345.0, -1.5)


class _Tail(NamedTuple):
    """What a model does to its head's output, in this order."""

    scale: float = 1.0  # Cohere, Granite
    bias: Callable[[], Tensor] | None = None  # Marian, BART; a function, since moving a model replaces its buffers
    cap: float | None = None  # Gemma 2

    @classmethod
    def declared_by(cls, model: Any) -> "_Tail":
        """A guess from the names that transformers uses, which `_is_tail` must confirm."""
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

    def __init__(self, model: nn.Module, head: Any, tail: _Tail, kernel: str, **options: Any) -> None:
        super().__init__(head, kernel, **options)
        self._model, self._tail, self._adapter = model, tail, _adapter_of(head)

    def of_model(
        self, logits: Callable[[], Tensor], target: Tensor, plan: BatchPlan | None = None, rows: Tensor | None = None
    ) -> Losses:
        totals, forward = [], self._model.forward

        def loss(features: Tensor) -> Losses:
            losses = self(self._beside_adapters(features), target, plan, rows)
            totals.append(losses.total)
            return losses

        def without_tail(*args: Any, **kwargs: Any) -> Any:
            """The model takes the total for logits, and so would scale or cap it."""
            output = forward(*args, **kwargs)
            output.logits = totals.pop()
            return output

        with replaced_forward(self._model, without_tail):
            return loss_in_head(self.head, loss, logits)

    def _beside_adapters(self, features: Tensor) -> Tensor:
        """The adapter's own hidden states become further columns, so that both are picked by token together."""
        if self._adapter is None:
            return features
        head: Any = self.head
        down, dropout, scaling = (each[self._adapter] for each in (head.lora_A, head.lora_dropout, head.scaling))
        low = down(dropout(features.to(down.weight.dtype))) * scaling
        return torch.cat([features, low.to(features.dtype)], -1)

    def _token_losses(self, outputs: Tensor, target: Tensor, weights: Tensor, alpha: float | Tensor) -> TokenLosses:
        head: Any = self.head
        (types, width), (scale, offset, cap) = head.weight.shape, self._tail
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
    """Try the model, and log which loss will run. None if that is the plain one."""
    head = model.get_output_embeddings()
    if _class_name(head) == "peft.utils.other.ModulesToSaveWrapper" and len(head.active_adapters) == 1:
        head = head.modules_to_save[head.active_adapters[0]]
    inner = next((module for module in model.modules() if isinstance(module, PreTrainedModel)), None)  # under peft
    # A model may leave unused what its configuration declares.
    tails = [_Tail()] if inner is None else [_Tail(), _Tail.declared_by(inner)]
    tail = _try_model(model, head, inputs, compiled, tails, _is_bare(head) or _adapter_of(head) is not None)
    if tail is None:
        return None
    if tail == _Tail() and _is_bare(head):
        return FusedConsistencyLoss(head, kernel, **options)
    return _WholeHeadLoss(inner or model, head, tail, kernel, **options)


def can_fuse(model: Any, inputs: dict[str, Any], compiled: bool) -> bool:
    """Whether the logits are a bare nn.Linear's output, so that `FusedConsistencyLoss` of the head is enough."""
    head = model.get_output_embeddings()
    return _try_model(model, head, inputs, compiled, [_Tail()], _is_bare(head)) is not None


def _try_model(
    model: Any, head: Any, inputs: dict[str, Any], compiled: bool, tails: list[_Tail], knows_head: bool
) -> _Tail | None:
    """The first of `tails` that is the model's. It logs which loss will run."""
    if compiled:
        fuses_unless("a compiled model would be compiled again for each batch")
        return None
    if not knows_head:
        fuses_unless("the model's head is not a bare nn.Linear, or one with a single ordinary LoRA adapter")
        return None
    logits = _logits_of_markers(model, head, inputs)
    tail = next((each for each in tails if _is_tail(each, logits)), None)
    unknown = "the model's logits are not what its head returns, but for a known bias, scale or cap"
    return tail if fuses_unless(None if tail else unknown) else None


def _class_name(module: Any) -> str:
    """peft need not be installed."""
    return f"{type(module).__module__}.{type(module).__name__}"


def _is_bare(head: Any) -> bool:
    # FSDP makes a subclass, whose hooks gather the weight around our stand-in too.
    return getattr(type(head), "forward", None) is nn.Linear.forward and "forward" not in vars(head)


def _adapter_of(head: Any) -> str | None:
    """Its name, if the head adds `B(A(dropout(x))) * scaling` to a bare nn.Linear, and does nothing else."""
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


def _logits_of_markers(model: Any, head: nn.Module, inputs: dict[str, Any]) -> list[Tensor | None]:
    """The fused loss leaves the head as a lone number. These are the "logits" that the model makes of such numbers."""

    def logits_of(marker: float) -> Tensor | None:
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
        return logits if len(seen) == 1 and seen[0].dim() == 3 else None

    return [logits_of(marker) for marker in _MARKERS]


def _is_tail(tail: _Tail, logits_of_markers: list[Tensor | None]) -> bool:
    for marker, logits in zip(_MARKERS, logits_of_markers, strict=True):
        if logits is None or logits.requires_grad:
            return False
        expected = tail(torch.tensor(marker, device=logits.device))
        if logits.shape != expected.shape or not torch.allclose(logits.float(), expected.float()):
            return False
    return True
