"""A loaded model that translates in one direction."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ...data.speech.clip import Clip
from ...errors import CCLError
from ..families.examples import whole_clip
from ..generate import Answerer, from_texts
from ..records.reading import Direction, Speech


class Translator:
    """What `load_translator` gives.

    Attributes:
        direction: The source and target languages, in the model's own codes.
        reads_speech: Whether it takes clips, and not sentences.

    Example:
        ```python
        load_translator("openai/whisper-tiny", "de", "en").translate_clips(["hallo.wav"])
        ```
    """

    def __init__(self, answerer: Answerer, direction: Direction) -> None:
        self._answerer, self.direction = answerer, direction
        self.reads_speech = answerer.family is not None and answerer.family.reads_speech

    def translate(self, sentences: Iterable[str]) -> list[str]:
        """A translation for each, in order. An empty sentence gives an empty one."""
        if isinstance(sentences, str):
            raise CCLError("translate takes a list of sentences; put a single one in brackets.")
        texts = [unicodedata.normalize("NFC", sentence) for sentence in sentences]
        return self._answerer(from_texts(texts, self.direction), "The input")

    def translate_clips(self, clips: Iterable[Clip | Path | str]) -> list[str]:
        """The same for audio files, or for the clips that `data.speech.table.table_clips` reads."""
        if isinstance(clips, str):
            raise CCLError("translate_clips takes a list of files; put a single one in brackets.")
        found = (clip if isinstance(clip, Clip) else whole_clip(Path(clip)) for clip in clips)
        return self._answerer([Speech(number, *self.direction, clip) for number, clip in enumerate(found, 1)], "")
