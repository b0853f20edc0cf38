"""T5 and its kin, which are told a direction in English words. Those names serve as its codes."""

from collections.abc import Collection

from ....errors import note
from ..family import Family, Frame
from ..languages import english_name, english_names, language_of


class T5(Family):
    title, model_types = "T5", ("t5", "mt5", "umt5")
    takes_prompts = True

    def frame(self, source: str, target: str) -> Frame:
        end = [self.tokenizer.eos_token_id]
        return Frame(self.config.decoder_start_token_id, end, end, prefix=f"translate {source} to {target}: ")

    def codes(self, side: int) -> Collection[str]:
        return english_names()

    def find(self, typed: str, side: int) -> str | None:
        """A language that has no known name goes by its code."""
        taught = [*self.added, *(code for direction in self.tuned for code in direction)]
        return english_name(typed) or next((code for code in taught if language_of(code) == language_of(typed)), None)

    def direction(self, source: str, target: str) -> tuple[str, str]:
        direction = super().direction(source, target)
        tasks = (getattr(self.config, "task_specific_params", None) or {}).values()
        prefixes = [task["prefix"] for task in tasks if task.get("prefix", "").startswith("translate ")]
        if prefixes and not self.tuned and self.frame(*direction).prefix not in prefixes:
            listed = ", ".join(prefix.removeprefix("translate ").rstrip(": ") for prefix in prefixes)
            note(f"{self.name} lists only {listed}; it may need tuning for {' to '.join(direction)}.")
        return direction

    def _marks(self) -> dict[str, int]:
        return {}
