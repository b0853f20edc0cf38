"""Stages: how alpha, the number of views and each kind of noise change in the course of a run."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import CCLError
from .batch_plan import HOST_NOISES, BatchPlan
from .curves import Curve
from .host import Setup
from .recipes import Budget, staged
from .settings import CURVES, CCLSettings, flag, refuse_changed_flag

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stages:
    """A run's curves and other staged settings, fixed at its start. A curve's name is its flag's, without --ccl-."""

    updates: int | None = None  # the run's length, which a curve's shares are of
    curves: Mapping[str, Curve] = field(default_factory=dict)
    average: float = 0.0
    drop_implausible: bool = False
    recipe: str | None = None

    def __bool__(self) -> bool:
        return bool(self.curves or self.average or self.drop_implausible or self.recipe)

    @property
    def has_two_views(self) -> bool:
        """Whether any part of the run has two views."""
        return "views" not in self.curves or 2 in self.curves["views"].values

    def values_at(self, num_updates: int) -> dict[str, float]:
        share = num_updates / self.updates if self.updates else 0.0
        return {
            name: curve.held_at(share) if name == "views" else curve.at(share) for name, curve in self.curves.items()
        }

    def adjust(self, plan: BatchPlan) -> None:
        """Set a batch's alpha, views and noises to the curves' values at its update."""
        values = self.values_at(plan.num_updates)
        plan.alpha = plan.alpha * values.pop("alpha_scale", 1)
        plan.noise, plan.views = values.pop("noise_scale", plan.noise), int(values.pop("views", plan.views))
        for name, value in values.items():
            setattr(plan, name, value)

    def state_dict(self) -> dict[str, Any]:
        return {**vars(self), "curves": {name: str(curve) for name, curve in self.curves.items()}}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Stages":
        curves = {name: Curve.parse(text) for name, text in state.get("curves", {}).items()}
        return cls(**{**state, "curves": curves})

    def check_resumable_with(self, settings: CCLSettings) -> None:
        """Refuse flags that would have made other stages. Under a recipe, a flag that is left out is the recipe's."""
        saved = {**vars(self), **self.curves}
        for name, value in {"recipe": settings.ccl_recipe, **_given_parts(settings)}.items():
            if value is not None or not self.recipe or name in ("recipe", "drop_implausible"):
                refuse_changed_flag(name, saved.get(name) or None, value or None)


def make_stages(settings: CCLSettings, setup: Setup) -> Stages:
    """Build the stages from the flags and any recipe. A part that the host cannot do is refused, if a flag asks."""
    given = {name: value for name, value in _given_parts(settings).items() if value is not None}
    total, parts = setup.length.total, given
    changes = any(len(value.values) > 1 for value in given.values() if isinstance(value, Curve))
    if total is None and (changes or settings.ccl_recipe):
        raise CCLError("The stages are shares of the run, so they need its length; set --max-update or --max-epoch.")
    if total and settings.ccl_recipe:
        epochs, can_swap = total / max(1, setup.length.one_epoch), not setup.obstacle_to("swapped")
        has_glosses = not setup.obstacle_to("unglossed")
        recipe = staged(
            Budget(epochs, setup.sentences, setup.pretrained, can_swap, settings.weighs_sentences, has_glosses)
        )
        parts = {name: Curve.parse(value) if name in CURVES else value for name, value in recipe.items()} | given
    for name, value in list(parts.items()):
        if _needs_the_host(name, value) and (obstacle := setup.obstacle_to(name)):
            if name in given:
                raise CCLError(f"{flag('ccl_' + name)} cannot be used here: {obstacle}; drop that flag.")
            logger.info("The recipe does without %s: %s.", flag("ccl_" + name), obstacle)
            del parts[name]
    if parts:
        words = (f"{flag('ccl_' + name)} {'' if value is True else value}".strip() for name, value in parts.items())
        logger.info("The stages are %s.", " ".join(words))
    curves = {name: parts.pop(name) for name in list(parts) if name in CURVES}
    return Stages(total, curves, recipe=settings.ccl_recipe, **parts)


def _given_parts(settings: CCLSettings) -> dict[str, Any]:
    """Return each part of the stages as the user's flags set it, or None where the flag is left out."""
    others = {"average": settings.ccl_average, "drop_implausible": settings.ccl_drop_implausible or None}
    return {name: settings.curve(name) for name in CURVES} | others


def _needs_the_host(name: str, value: Any) -> bool:
    """Return whether a stage setting is on and needs the training loop's support, as phrase swaps do."""
    return name in HOST_NOISES and value.values != {HOST_NOISES[name]} if isinstance(value, Curve) else bool(value)
