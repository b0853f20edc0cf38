"""The ccl_* settings of the transformers Trainer: every host's, and those of its views."""

from dataclasses import dataclass

from ...core import views
from ...core.settings import CCLSettings, check_choice, setting
from ...errors import CCLError

VIEWS = ("substitution", "dropout")  # those of the package that suit text
# Table 6: alpha, and the batch size that it was used with.
PAPER_ALPHAS = {"alpaca-7b": (1.2e-4, 128), "alpaca-13b": (1.5e-4, 128), "alma": (1e-4, 8)}


@dataclass
class TrainerSettings(CCLSettings):
    ccl_alpha: float | None = setting(None, "weight of the CL loss, in R-Drop's units (default: see ccl_alpha_from)")
    ccl_alpha_from: str = setting(
        "alpaca-7b", "the paper's experiment that the default alpha is inferred from: alpaca-7b, alpaca-13b or alma"
    )
    ccl_view: str = setting("substitution", "how the second view differs: substitution, dropout, framemask or your own")
    ccl_substitution_prob: float = setting(0.01, "chance that a token of the prompt is replaced in the second view")

    def check(self) -> None:
        super().check()
        check_choice("ccl_alpha_from", self.ccl_alpha_from, PAPER_ALPHAS)
        if not 0 < self.ccl_substitution_prob < 1:
            raise CCLError(f"--ccl-substitution-prob must lie between 0 and 1, not {self.ccl_substitution_prob}.")
        if self.ccl_strength is not None and self.ccl_substitution_prob != TrainerSettings.ccl_substitution_prob:
            raise CCLError("--ccl-strength would replace --ccl-substitution-prob; drop one.")
        if self.make_view().acts_on == "ciphertexts":
            raise CCLError(
                f"--ccl-view must be one of {', '.join(VIEWS)}, framemask or your own: "
                f"{self.ccl_view} needs ciphertexts, which only fairseq's data has."
            )
        if self.measure in ("objects", "frames"):
            raise CCLError(f"Text has no {self.measure} to measure; give your own counts as --ccl-difficulty-file.")

    def make_view(self) -> views.View:
        default = self.ccl_substitution_prob if self.ccl_view == "substitution" else None
        return views.VIEWS.find(self.ccl_view)(self.ccl_strength or default)
