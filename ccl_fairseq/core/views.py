"""Views: how a sentence's second input differs from its first."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from ..errors import CCLError
from .batch_plan import BatchPlan
from .registry import Registry

_ACTS_ON = ("tokens", "embeddings", "frames", "ciphertexts", None)


def _draw_mask(allowed: Tensor, probability: float | Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Pick each allowed place of [examples, places] with that probability, and at least one in each example."""
    draws = torch.rand(allowed.shape, device=allowed.device, generator=generator).masked_fill(~allowed, 2)
    # The lowest draw is in the mask already unless nothing is, and then it is a uniform choice.
    return (draws < probability).scatter(1, draws.argmin(1, keepdim=True), True) & allowed


@dataclass
class Source:
    """A batch's source side, as every host hands it to a view.

    Attributes:
        values: Token ids [sentences, places], or embeddings or frames [sentences, places, width].
        changeable: [sentences, places]: false on padding, special tokens and a prompt's template.
        strength: [sentences, 1]: the view's strength times the plan's noise.
        ids: Each sentence's index in its dataset.
        ordinary: The ids of the types that are not special, for a view that draws tokens.
        draw: Differs from one update to the next; with an id, it seeds a sentence's own random numbers.

    Example:
        >>> tokens = torch.tensor([[7, 8, 0]])
        >>> Source(tokens, tokens > 0, torch.ones(1, 1), torch.arange(1)).choose()
        tensor([[ True,  True, False]])
    """

    values: Tensor
    changeable: Tensor
    strength: Tensor
    ids: Tensor
    ordinary: Tensor | None = None
    draw: tuple[int, ...] = ()

    def choose(self) -> Tensor:
        """Return a mask of the changeable places, each with the chance `strength`, and at least one unless it is 0."""
        return _draw_mask(self.changeable & (self.strength > 0), self.strength)


class View:
    """Makes the second view of a source. Draw random numbers from torch, and a resumed run repeats them.

    Attributes:
        acts_on: What `change` is given: "tokens", "embeddings" (of the tokens) or "frames" (of speech).
        strength: How much it changes, which --ccl-strength replaces. None for a view that has no such number.
        strength_is_a_share: Whether to refuse a strength above 1.

    Example:
        >>> @register_view("jitter")
        ... class Jitter(View):
        ...     acts_on, strength = "embeddings", 0.1
        ...
        ...     def change(self, source):
        ...         scale = (source.strength * source.changeable)[..., None]
        ...         return source.values * (1 + scale * torch.randn_like(source.values))
    """

    acts_on: ClassVar[Literal["tokens", "embeddings", "frames", "ciphertexts"] | None] = "tokens"
    strength: float | None = None
    strength_is_a_share: ClassVar[bool] = False

    def __init__(self, strength: float | None = None) -> None:
        name = type(self).__name__
        if self.acts_on not in _ACTS_ON:
            raise CCLError(f'{name}.acts_on must be "tokens", "embeddings" or "frames", not {self.acts_on!r}.')
        if strength is not None:
            if self.strength is None:
                raise CCLError(f"The view {name} has no strength, and would ignore --ccl-strength; drop that flag.")
            if self.strength_is_a_share and strength > 1:
                raise CCLError(f"--ccl-strength is a share under the view {name}, so at most 1, not {strength}.")
            self.strength = strength

    def change(self, source: Source) -> Tensor:
        """Return the second view, in the shape of `source.values`, which must stay as they are."""
        raise NotImplementedError(f"{type(self).__name__} needs a method change(self, source).")

    def check_noise(self, plan: BatchPlan) -> None:
        """Refuse a plan that scales the noise of a view without a strength."""
        if self.strength is None and plan.scales_noise:
            raise CCLError(
                f"The schedule scales the noise, and the view {type(self).__name__} has no strength to scale; "
                "choose another --ccl-view, or leave plan.noise at 1."
            )

    def strengths(self, plan: BatchPlan) -> Tensor:
        """Return the view's strength times the plan's noise, as [sentences, 1]."""
        strength = 1.0 if self.strength is None else self.strength
        return (torch.full((len(plan.ids),), strength, device=plan.ids.device) * plan.noise)[:, None]

    def changed(self, source: Source) -> Tensor:
        """Call `change`, and check that it kept the shape and left the source alone."""
        version = source.values._version
        values, name = self.change(source), type(self).__name__
        if source.values._version != version:
            raise CCLError(f"{name}.change wrote to source.values, which is the first view too; change a copy.")
        if not isinstance(values, Tensor) or values.shape != source.values.shape:
            raise CCLError(f"{name}.change must return a tensor of the source's shape, {list(source.values.shape)}.")
        return values.to(source.values.dtype)


VIEWS = Registry("--ccl-view", View)
register_view = VIEWS.register


@register_view("substitution")
class SubstitutionView(View):
    """Replaces tokens by random ones: the paper's Data CL for language models."""

    strength, strength_is_a_share = 0.01, True

    def change(self, source: Source) -> Tensor:
        """Replace tokens by draws that do not depend on the sentence's batch, its padding or its rank."""
        assert source.ordinary is not None
        tokens, generator = source.values.to("cpu", copy=True), torch.Generator()
        rows = zip(tokens, source.changeable.cpu(), source.strength.cpu(), source.ids.tolist(), strict=True)
        for row, allowed, strength, sentence in rows:
            places = allowed.nonzero()[:, 0]
            if len(places) and strength > 0:
                generator.manual_seed(hash((*source.draw, sentence)) % 2**32)
                drawn = places[_draw_mask(allowed[None, places], strength, generator)[0]]
                choices = torch.randint(len(source.ordinary), drawn.shape, generator=generator)
                row[drawn] = source.ordinary[choices].to(row)
        return tokens.to(source.values.device)


@register_view("dropout")
class DropoutView(View):
    """The same input twice, set apart by the model's dropout alone: R-Drop, the paper's Model CL."""

    acts_on = None


@register_view("framemask")
class FrameMaskView(View):
    """Zeroes frames: the paper's Data CL for speech."""

    acts_on, strength, strength_is_a_share = "frames", 0.01, True

    def change(self, source: Source) -> Tensor:
        return source.values.masked_fill(source.choose()[..., None], 0)


@register_view("cutoff")
class CutoffView(View):
    """Zeroes token embeddings, of the source and of the decoder's input (Shen et al., 2020).

    Both hosts do so through `cutting_off`, which reaches the decoder too. `change` serves a loop of your own.
    """

    acts_on, strength, strength_is_a_share = "embeddings", 0.05, True

    def change(self, source: Source) -> Tensor:
        drawn = torch.rand(source.changeable.shape, device=source.values.device) < source.strength
        return source.values.masked_fill((drawn & source.changeable)[..., None], 0)


@register_view("cipher")
class CipherView(View):
    """Takes the source's ciphertext under a key drawn for each sentence: CipherDAug, the paper's Data CL for text."""

    acts_on = "ciphertexts"

    def change(self, source: Source) -> Tensor:
        """Draw a key for each sentence of [sentences, keys, places], and put its ciphertext in every key's place."""
        sentences, keys, places = source.values.shape
        chosen = torch.randint(keys, (sentences, 1, 1), device=source.values.device)
        return source.values.gather(1, chosen.expand(-1, keys, places))
