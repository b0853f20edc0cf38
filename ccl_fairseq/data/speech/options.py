"""The settings of `ccl prepare mustc` and `ccl prepare speech`."""

from dataclasses import dataclass
from pathlib import Path

from ...errors import CCLError

MIN_FRAMES = 5


@dataclass(frozen=True)
class SpeechOptions:
    vocab_size: int = 8_000
    subword_model: Path | None = None
    dictionary: Path | None = None
    waveforms: bool = False
    max_frames: int = 3_000  # of 10 ms, for waveforms too
    workers: int | None = None  # every core
    overwrite: bool = False

    def check(self) -> None:
        if self.subword_model and self.vocab_size != SpeechOptions.vocab_size:
            raise CCLError("--subword-model has its own size and would ignore --vocab-size; drop one.")
        if self.dictionary and not self.subword_model:
            raise CCLError("--dictionary numbers an existing model's subwords; give --subword-model too.")
        if self.vocab_size < 5 or self.max_frames < MIN_FRAMES or (self.workers is not None and self.workers < 1):
            raise CCLError(f"--vocab-size and --max-frames must be at least {MIN_FRAMES}, and --workers at least 1.")

    def reason_to_filter(self, frames: int, translation: str) -> str | None:
        if not translation:
            return "the translation is empty"
        if frames < MIN_FRAMES:
            return f"the audio has under {MIN_FRAMES} frames of 10 ms"
        if frames > self.max_frames:
            return f"the audio has over {self.max_frames} frames of 10 ms (--max-frames)"
        return None
