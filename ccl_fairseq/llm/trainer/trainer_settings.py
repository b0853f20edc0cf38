"""The ccl_* settings of the transformers Trainer: those of every host, and a few of its own."""

import logging
import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, get_args, get_type_hints

from ...core import views
from ...core.settings import CURVES, CCLSettings, check_choice, flag, infer_alpha, setting
from ...errors import CCLError

logger = logging.getLogger(__name__)

# Table 6: alpha, and the batch size that it was used with.
PAPER_ALPHAS = {"alpaca-7b": (1.2e-4, 128), "alpaca-13b": (1.5e-4, 128), "alma": (1e-4, 8)}
# For a pretrained translator, under ccl_alpha_from="translator". The paper tunes none; chosen on t5-small.
TRANSLATOR_ALPHA = 0.2
# For each declared type, what a keyword may hold, and its name.
_ACCEPTED_TYPES: dict[type, tuple[Any, str]] = {
    bool: (Integral, "True or False"),
    int: (Real, "a whole number"),
    float: (Real, "a number"),
    str: ((str, os.PathLike), "a string"),
}


@dataclass
class TrainerSettings(CCLSettings):
    ccl_alpha: float | None = setting(None, "weight of the CL loss, in R-Drop's units (default: see ccl_alpha_from)")
    ccl_alpha_from: str = setting(
        "alpaca-7b",
        "the paper's experiment that the default alpha is inferred from: alpaca-7b, alpaca-13b or alma; "
        "or translator, for the value chosen for pretrained translators",
    )
    ccl_view: str = setting(
        "substitution", "how the second view differs: substitution, dropout, cutoff, framemask or your own"
    )
    ccl_substitution_prob: float = setting(0.01, "chance that a token of the prompt is replaced in the second view")

    def check(self) -> None:
        self._check_types()
        super().check()
        check_choice("ccl_alpha_from", self.ccl_alpha_from, [*PAPER_ALPHAS, "translator"])
        if not 0 < self.ccl_substitution_prob < 1:
            raise CCLError(f"--ccl-substitution-prob must lie between 0 and 1, not {self.ccl_substitution_prob}.")
        if self.ccl_strength is not None and self.ccl_substitution_prob != TrainerSettings.ccl_substitution_prob:
            raise CCLError("--ccl-strength would replace --ccl-substitution-prob; drop one.")
        if self.make_view().acts_on == "ciphertexts":
            raise CCLError(
                "--ccl-view must be one of substitution, dropout, cutoff, framemask or your own: "
                f"{self.ccl_view} needs the ciphertexts that only fairseq's data has."
            )
        if self.measure in ("objects", "frames"):
            raise CCLError(f"Text has no {self.measure} to measure; give your own counts as --ccl-difficulty-file.")

    def warn_of_idle_settings(self) -> None:
        """Warn of each setting that another one makes ineffective."""
        if self.ccl_view != "substitution" and self.ccl_substitution_prob != TrainerSettings.ccl_substitution_prob:
            logger.warning("--ccl-substitution-prob has no effect under --ccl-view %s.", self.ccl_view)
        if self.ccl_alpha is not None and self.ccl_alpha_from not in (TrainerSettings.ccl_alpha_from, "translator"):
            logger.warning("--ccl-alpha-from has no effect beside --ccl-alpha.")

    def _check_types(self) -> None:
        """Refuse a keyword of the wrong type. No parser has seen it, and "no" would count as true."""
        for name, hint in get_type_hints(TrainerSettings).items():
            value, declared = getattr(self, name), get_args(hint) or (hint,)
            if value is None and (type(None) in declared or declared[0] is bool):
                continue
            accepted, kind = _ACCEPTED_TYPES[declared[0]]
            takes_a_number_too = name.removeprefix("ccl_") in ("t_max", *CURVES) and isinstance(value, Real)
            if not (isinstance(value, accepted) or takes_a_number_too) or (declared[0] is int and value % 1):
                raise CCLError(f"{flag(name)} must be {kind}, not {value!r}.")

    def choose_alpha(self, target_tokens: float) -> float:
        """Return the given alpha, or the default for a training set whose targets have this mean length."""
        if self.ccl_alpha is not None:
            return self.ccl_alpha
        if self.ccl_alpha_from != "translator":
            return infer_alpha(*PAPER_ALPHAS[self.ccl_alpha_from], target_tokens)
        logger.info("Alpha is %g, the default for a pretrained translator. --ccl-alpha sets another.", TRANSLATOR_ALPHA)
        return TRANSLATOR_ALPHA

    def make_view(self) -> views.View:
        default = self.ccl_substitution_prob if self.ccl_view == "substitution" else None
        return views.VIEWS.find(self.ccl_view)(self.ccl_strength or default)
