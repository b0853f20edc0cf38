"""The ccl_* settings of the transformers Trainer: every host's, and those of its views."""

from dataclasses import dataclass

from ...core.settings import CCLSettings, check_choice, setting
from ...errors import CCLError

VIEWS = ("substitution", "dropout")
# Table 6: alpha, and the batch size that it was used with.
PAPER_ALPHAS = {"alpaca-7b": (1.2e-4, 128), "alpaca-13b": (1.5e-4, 128), "alma": (1e-4, 8)}


@dataclass
class TrainerSettings(CCLSettings):
    ccl_alpha: float | None = setting(None, "weight of the CL loss, in R-Drop's units (default: see ccl_alpha_from)")
    ccl_alpha_from: str = setting("alpaca-7b", "the column of Table 6 that the default alpha is inferred from")
    ccl_view: str = setting("substitution", "how the second view differs: substitution or dropout")
    ccl_substitution_prob: float = setting(0.01, "chance that a token of the prompt is replaced in the second view")

    def check(self) -> None:
        super().check()
        check_choice("ccl_view", self.ccl_view, VIEWS)
        check_choice("ccl_alpha_from", self.ccl_alpha_from, PAPER_ALPHAS)
        if not 0 < self.ccl_substitution_prob < 1:
            raise CCLError(f"--ccl-substitution-prob must lie between 0 and 1, not {self.ccl_substitution_prob}.")
        if self.measure in ("objects", "frames"):
            raise CCLError(f"Text has no {self.measure} to measure; give your own counts as --ccl-difficulty-file.")
