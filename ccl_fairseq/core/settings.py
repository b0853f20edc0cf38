"""The ccl_* settings: their defaults, help texts and checks, declared once for every host."""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Optional

from ..errors import CCLError
from ..limits import MAX_ALPHA
from .curves import Curve
from .registry import load_plugin

# fairseq builds its flags from these annotations and cannot read `X | None` or postponed ones.
# ruff: noqa: UP045

logger = logging.getLogger(__name__)

CHOICES = {
    "ccl_kernel": ("auto", "torch", "triton"),
    "ccl_reduction": ("sum", "mean"),
    "ccl_normalize": ("max", "rank"),
    "ccl_prescore": ("auto", "yes", "no"),
    "ccl_recipe": ("staged",),
}
# The settings that may change in the course of a run, without their ccl_, and the largest value of each.
CURVES = {
    "views": 2,
    "alpha_scale": MAX_ALPHA,
    "noise_scale": 1_000,
    "dropout_scale": 1_000,
    "chunked": 1,
    "swapped": 1,
    "stand_ins": 1,
    "unglossed": 1,
    "reversed": 1,
    "subword_dropout": 1,
    "cutoff": 1,
}
_MINIMUMS = {"ccl_alpha": 0, "ccl_alpha_warmup": 0, "ccl_duration": 1, "ccl_interval": 1}

# YAML reads a bare off, no or yes as a boolean, which Hydra then spells as a string.
_YAML_WORDS: dict[tuple[str, Any], Any] = {
    ("ccl_schedule", "False"): "off",
    ("ccl_prescore", "False"): "no",
    ("ccl_prescore", "True"): "yes",
}


def flag(name: str) -> str:
    """Return a setting's flag: ccl_t_max gives --ccl-t-max."""
    return "--" + name.replace("_", "-")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise CCLError(f"{flag(name)} must be one of {', '.join(choices)}, not {value!r}.")


def refuse_changed_flag(name: str, saved: object, given: object) -> None:
    """Refuse to resume a run under another value of the flag --ccl-NAME. None is a flag that was left out."""
    if saved != given:
        theirs, ours = "unset" if saved is None else saved, "none" if given is None else given
        raise CCLError(
            f"The checkpoint's run has {flag('ccl_' + name)} {theirs} and this command has {ours}; "
            "resume with the run's own flags, or start a new run from its model."
        )


def setting(default: Any, description: str, metavar: str | None = None, **parsing: Any) -> Any:
    """Declare a dataclass field with the help text of its flag. `cli.parser.add_options` reads the rest."""
    return field(default=default, metadata={"help": description} | ({"metavar": metavar} if metavar else {}) | parsing)


def from_mapping(kind: Any, values: Mapping[str, Any]) -> Any:
    """Build the dataclass `kind` from parsed flags or a stored record, ignoring keys that it lacks."""
    return kind(**{option.name: values[option.name] for option in fields(kind) if option.name in values})


@dataclass
class CCLSettings:
    """The settings that every host shares. On a command line `ccl_t_max` is --ccl-t-max, and so on.

    Example:
        >>> settings = CCLSettings(ccl_alpha=2.0, ccl_schedule="sqrt")
        >>> settings.check()
    """

    ccl_alpha: Optional[float] = setting(
        None,
        "factor on the CL loss, as fairseq's --rdrop-alpha (default: 5 for text, 0.9 for speech, inferred for images)",
    )
    ccl_alpha_warmup: int = setting(0, "hold alpha at 0 for this many updates")
    ccl_divergence: str = setting(
        "kl",
        "kl (symmetric Kullback-Leibler), js (Jensen-Shannon), "
        "or simcut (the first view's cross-entropy alone, and its KL to the second)",
    )
    ccl_plain_loss: bool = setting(False, "use the plain PyTorch loss in place of the fused one")
    ccl_kernel: str = setting("auto", "for the fused loss: auto (C on a CPU, Triton on a GPU), torch or triton")
    ccl_schedule: Optional[str] = setting(
        None,
        "how competence rises: gap (the paper's curriculum), linear (the linear curriculum), sqrt, off (no weights) "
        "or your own (default: gap with --ccl-t-max, off with --ccl-recipe or one view, else linear)",
    )
    ccl_t_max: Optional[str] = setting(
        None,
        "for the paper's curriculum, the gap between validation and training CL loss that counts as full competence: "
        "a number, or the folder or history of a run with --ccl-schedule off",
    )
    ccl_duration: Optional[int] = setting(
        None, "updates after which all weights are 1 (default: four fifths of the run)"
    )
    ccl_interval: Optional[int] = setting(
        None,
        "recompute the weights every N updates, besides each epoch's end "
        "(default: none, or a tenth of a curriculum that ends in the first epoch)",
    )
    ccl_difficulty: str = setting("cl", "what makes a sentence hard: cl, nll, length, objects, frames or your own")
    ccl_difficulty_file: Optional[str] = setting(None, "your own difficulties, one number for each corpus line")
    ccl_reduction: str = setting("sum", "a sentence's CL loss is the sum or the mean over its tokens")
    ccl_normalize: Optional[str] = setting(
        None,
        "how scores become difficulties: max divides by the largest, as the paper does, and rank uses their order "
        "(default: max under gap and off, else rank)",
    )
    ccl_shuffle_weights: bool = setting(False, "as a control, deal the weights out among the sentences at random")
    ccl_prescore: str = setting(
        "auto",
        "score every sentence before training: yes, no, or auto (for a pretrained model, "
        "or a curriculum that ends in the first epoch)",
    )
    ccl_strength: Optional[float] = setting(
        None, "how much the view changes, such as a share of the tokens (default: the view's own)"
    )
    ccl_plugin: Optional[str] = setting(
        None, "a Python file that registers your own views, schedules or measures of difficulty"
    )
    ccl_recipe: Optional[str] = setting(
        None, "staged: the staged curriculum, which sets the flags below for the run's length, unless you do"
    )
    ccl_chunked: Optional[str] = setting(
        None, "a curve: the share of the pairs that give way to rows strung together from aligned chunks"
    )
    ccl_swapped: Optional[str] = setting(
        None, "a curve: the share of the aligned phrases that give way to others, on both sides at once"
    )
    ccl_stand_ins: Optional[str] = setting(
        None, "a curve: the share of the names, numbers and rare phrases that give way to a slot or an invented name"
    )
    ccl_unglossed: Optional[str] = setting(None, "a curve: the share of the sources that lose the word table's glosses")
    ccl_reversed: Optional[str] = setting(
        None, "a curve: the share of the pairs that are trained from target to source"
    )
    ccl_subword_dropout: Optional[str] = setting(
        None, "a curve: the rate of BPE-dropout, which splits the words of both sides afresh each time"
    )
    ccl_cutoff: Optional[str] = setting(
        None, "a curve: the share of the token embeddings that are zeroed, in every view"
    )
    ccl_views: Optional[str] = setting(
        None, "a curve of steps: 2 views, or 1 at half the cost and with no CL loss (default: 2)"
    )
    ccl_alpha_scale: Optional[str] = setting(None, "a curve: a factor on alpha")
    ccl_noise_scale: Optional[str] = setting(None, "a curve: a factor on the view's strength")
    ccl_dropout_scale: Optional[str] = setting(None, "a curve: a factor on the model's dropout")
    ccl_average: Optional[float] = setting(
        None, "validate and save a running average of the weights, which reaches back about this share of the updates"
    )
    ccl_drop_implausible: bool = setting(
        False, "for a noisy corpus: leave out the pairs whose two sides do not predict each other's words"
    )

    def curve(self, name: str) -> Curve | None:
        """Return the setting ccl_NAME as a curve, or None if it is not given."""
        text = getattr(self, f"ccl_{name}")
        return None if text is None else Curve.parse(text, flag(f"ccl_{name}"))

    @property
    def weighs_sentences(self) -> bool:
        """Whether sentences are weighted by difficulty. By default they are, but not under a recipe or one view."""
        if self.ccl_schedule is not None or self.ccl_t_max is not None:
            return self.ccl_schedule != "off"
        return self.ccl_recipe is None and not self.has_one_view

    @property
    def has_stages(self) -> bool:
        given = (getattr(self, f"ccl_{name}") is not None for name in CURVES)
        return any((*given, self.ccl_recipe, self.ccl_average, self.ccl_drop_implausible))

    @property
    def has_one_view(self) -> bool:
        return (views := self.curve("views")) is not None and views.values == {1}

    @property
    def measure(self) -> str:
        """The name of the measure of difficulty, which is "file" under --ccl-difficulty-file."""
        return "file" if self.ccl_difficulty_file else self.ccl_difficulty

    def check(self) -> None:
        """Load any plugin file, and refuse invalid values and flags that contradict each other."""
        self._load_plugin_and_check_choices()
        self._check_stage_flags()
        for name, minimum in _MINIMUMS.items():
            value = getattr(self, name)
            if value is not None and not minimum <= value < math.inf:
                raise CCLError(f"{flag(name)} must be a number of at least {minimum}, not {value}.")
        if (self.ccl_alpha or 0) > MAX_ALPHA:
            raise CCLError(
                f"--ccl-alpha must be at most {MAX_ALPHA:,}, not {self.ccl_alpha}; usual values are 0.1 to 10."
            )
        if self.ccl_strength is not None and not 0 < self.ccl_strength < math.inf:
            raise CCLError(f"--ccl-strength must be a number above 0, not {self.ccl_strength}.")
        if self.ccl_t_max is not None and self.ccl_schedule not in (None, "gap"):
            raise CCLError(
                f"--ccl-schedule {self.ccl_schedule} would ignore --ccl-t-max; "
                "drop --ccl-t-max, or use --ccl-schedule gap."
            )
        if self.ccl_shuffle_weights and not self.weighs_sentences:
            raise CCLError("--ccl-schedule off has no weights for --ccl-shuffle-weights to shuffle; drop one.")
        if self.ccl_plain_loss and self.ccl_kernel != "auto":
            raise CCLError(f"--ccl-plain-loss would ignore --ccl-kernel {self.ccl_kernel}; drop one.")
        if self.ccl_difficulty_file and self.ccl_difficulty != "cl":
            raise CCLError(f"--ccl-difficulty-file would replace --ccl-difficulty {self.ccl_difficulty}; drop one.")
        if self.measure == "file" and not self.ccl_difficulty_file:
            raise CCLError("--ccl-difficulty file names no file; give --ccl-difficulty-file PATH in its place.")

    def _check_stage_flags(self) -> None:
        for name, most in CURVES.items():
            if (curve := self.curve(name)) and not all(0 <= value <= most for value in curve.values):
                raise CCLError(f"The values of {flag('ccl_' + name)} must lie between 0 and {most:,}, not {curve}.")
        if (views := self.curve("views")) and not views.values <= {1, 2}:
            raise CCLError(f"The values of --ccl-views must be 1 or 2, not {views}.")
        if self.has_one_view and self.weighs_sentences:
            raise CCLError("--ccl-views 1 has no CL loss for a schedule to weigh by; use --ccl-schedule off.")
        if self.ccl_average is not None and not 0 <= self.ccl_average <= 1:
            raise CCLError(f"--ccl-average is a share of the updates, such as 0.05, not {self.ccl_average}.")

    def _load_plugin_and_check_choices(self) -> None:
        from .loss import check_divergence  # these import torch, which `ccl --help` does without
        from .measures import MEASURES
        from .schedules import SCHEDULES

        if self.ccl_plugin is not None:
            load_plugin(self.ccl_plugin)
        check_divergence(self.ccl_divergence)
        MEASURES.find(self.ccl_difficulty)
        if self.ccl_schedule is not None:
            SCHEDULES.find(self.ccl_schedule)
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) is not None:
                check_choice(name, value, choices)


def read_settings(config: Any) -> CCLSettings:
    """Copy the ccl_* values out of a host's configuration. Those that an old checkpoint lacks get their defaults."""
    values = {option.name: getattr(config, option.name, option.default) for option in fields(CCLSettings)}
    return CCLSettings(**{name: _YAML_WORDS.get((name, value), value) for name, value in values.items()})


def infer_alpha(paper_alpha: float, paper_batch: int, tokens: float) -> float:
    """Convert the paper's alpha for images or LLMs, which seems to weigh a batch's summed KL, to R-Drop's units."""
    alpha = paper_alpha * paper_batch * tokens
    logger.info(
        "Alpha is %.4g. That is an inference: the paper's %g x its batch of %d x %.1f target tokens a sentence. "
        "--ccl-alpha sets another.",
        *(alpha, paper_alpha, paper_batch, tokens),
    )
    return alpha
