"""The ccl_* settings, declared once for every host."""

# fairseq builds its flags from these annotations and cannot read `X | None` or postponed ones.
# ruff: noqa: UP045

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Optional

from ..errors import CCLError

CHOICES = {
    "ccl_divergence": ("kl", "js"),
    "ccl_kernel": ("auto", "torch", "triton"),
    "ccl_schedule": ("gap", "linear", "sqrt", "off"),
    "ccl_difficulty": ("cl", "nll", "length", "objects", "frames"),
    "ccl_reduction": ("sum", "mean"),
    "ccl_normalize": ("max", "rank"),
    "ccl_prescore": ("auto", "yes", "no"),
}
MINIMUMS = {"ccl_alpha": 0, "ccl_alpha_warmup": 0, "ccl_duration": 1, "ccl_interval": 1}

# YAML reads a bare off, no or yes as a boolean, which Hydra then spells as a string.
_YAML_WORDS: dict[tuple[str, Any], Any] = {
    ("ccl_schedule", "False"): "off",
    ("ccl_prescore", "False"): "no",
    ("ccl_prescore", "True"): "yes",
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise CCLError(f"{flag(name)} must be one of {', '.join(choices)}, not {value!r}.")


def setting(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


def from_mapping(kind: Any, values: Mapping[str, Any]) -> Any:
    """A dataclass of settings, from parsed flags or a manifest. Other keys are passed over."""
    return kind(**{option.name: values[option.name] for option in fields(kind) if option.name in values})


@dataclass
class CCLSettings:
    ccl_alpha: Optional[float] = setting(None, "weight of the CL loss, in R-Drop's units (default: 5; speech 0.9)")
    ccl_alpha_warmup: int = setting(0, "hold alpha at 0 for this many updates")
    ccl_divergence: str = setting("kl", "kl (symmetric Kullback-Leibler) or js (Jensen-Shannon)")
    ccl_plain_loss: bool = setting(False, "use the plain PyTorch loss in place of the fused one")
    ccl_kernel: str = setting("auto", "for the fused loss: auto (C on a CPU, torch on a GPU), torch or triton")
    ccl_schedule: Optional[str] = setting(
        None, "competence: gap (the paper), linear, sqrt or off (default: gap with --ccl-t-max, else linear)"
    )
    ccl_t_max: Optional[str] = setting(
        None, "the gap at which competence is 1: a number, or the save folder or history of an 'off' run"
    )
    ccl_duration: Optional[int] = setting(
        None, "updates after which all weights are 1 (default: four fifths of the run)"
    )
    ccl_interval: Optional[int] = setting(None, "also update the curriculum every N updates")
    ccl_difficulty: str = setting("cl", "what makes a sentence hard: cl, nll, length, objects or frames")
    ccl_difficulty_file: Optional[str] = setting(None, "your own difficulties, one number for each corpus line")
    ccl_reduction: str = setting("sum", "a sentence's CL loss is the sum or the mean over its tokens")
    ccl_normalize: Optional[str] = setting(
        None, "scale difficulty by max (Eq. 3) or by rank (default: rank under linear and sqrt, else max)"
    )
    ccl_shuffle_weights: bool = setting(False, "as a control, deal the weights out among the sentences at random")
    ccl_prescore: str = setting("auto", "score the corpus before the first update: auto, yes or no")

    @property
    def measure(self) -> str:
        return "file" if self.ccl_difficulty_file else self.ccl_difficulty

    def check(self) -> None:
        """Refuse values that mean nothing, and flags that contradict each other."""
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) is not None:
                check_choice(name, value, choices)
        for name, minimum in MINIMUMS.items():
            value = getattr(self, name)
            if value is not None and not minimum <= value < math.inf:
                raise CCLError(f"{flag(name)} must be a number of at least {minimum}, not {value}.")
        if self.ccl_t_max is not None and self.ccl_schedule not in (None, "gap"):
            raise CCLError(
                f"--ccl-schedule {self.ccl_schedule} would ignore --ccl-t-max; "
                "drop --ccl-t-max, or use --ccl-schedule gap."
            )
        if self.ccl_shuffle_weights and self.ccl_schedule == "off":
            raise CCLError("--ccl-schedule off has no weights for --ccl-shuffle-weights to shuffle; drop one.")
        if self.ccl_plain_loss and self.ccl_kernel != "auto":
            raise CCLError(f"--ccl-plain-loss would ignore --ccl-kernel {self.ccl_kernel}; drop one.")
        if self.ccl_difficulty_file and self.ccl_difficulty != "cl":
            raise CCLError(f"--ccl-difficulty-file would replace --ccl-difficulty {self.ccl_difficulty}; drop one.")


def read_settings(config: Any) -> CCLSettings:
    """Copy the ccl_* values out of a host's configuration."""
    values = {option.name: getattr(config, option.name) for option in fields(CCLSettings)}
    return CCLSettings(**{name: _YAML_WORDS.get((name, value), value) for name, value in values.items()})
