"""`Translator`: the one path from a user's lines to their translations, whatever the model.

`lines` has the steps for text, and `recordings` those for speech.
"""

import itertools
import math
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from ...data.images.image_lists import Caption
from ...data.options import Layout
from ...data.pairs.corpus import files_of, read_pairs
from ...data.slots import SLOTS
from ...data.speech.clip import Clip
from ...errors import CCLError
from ...limits import MAX_BEAM, MAX_TEXT_CHARACTERS
from ...llm.options import DecodingOptions
from ..model.finding import as_pretrained, find_model
from .backend import SearchSettings, SpeechBackend, TextBackend
from .doubts import Translation, note_doubts
from .glossary import Glossary, by_source
from .items import Finder
from .lines import LineTranslator, join_translations
from .opening import open_backend
from .recordings import Cue, translate_recordings

PathLike = str | os.PathLike[str]
Input = PathLike | Clip | Caption

_LEFT_OUT = re.compile(f"^\ufeff|[{''.join(SLOTS)}]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Translator:
    """Translates text, or recordings with a speech model, as `ccl translate` does.

    Args:
        model: A folder of `ccl train` or of `ccl export`, a fairseq checkpoint or save folder, or the folder or
            hub name of a pretrained translator or a language model.
        data: The checkpoint's prepared folder, if that has moved.
        source: The language to translate from.
        target: The language to translate into, which a model of several targets needs.
        beam: How many partial translations the search keeps. 1 is greedy.
        length_penalty: For a text model of fairseq's: a higher one gives longer translations. The default is the one
            that `ccl train` chose, or else 1.
        no_repeat: For the same models: no translation repeats a run of so many subwords. The default is the number
            that `ccl train` chose, or else 0, which allows any repeat.
        clause_words: For the same models: a clause of at least so many words is translated by itself. The default is
            the number that `ccl train` chose, or else 0, which keeps each sentence whole.
        device: `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one.
        user_dir: The fairseq plugin that defines the model's architecture or task, if it is your own.
        options: For a model of transformers: search as `ccl generate` does with these flags, in place of `beam`.

    Attributes:
        direction: The source and target languages, as the model names them.
        takes_audio: Whether this is a speech model, whose lines name audio files. `reads_speech` is the same.
        is_thread_safe: Whether several threads may translate at once, as with a text model of `ccl train`.
        takes_photographs: Whether each line must be a `Caption`: a sentence and the path of its photograph.
        model_paths: The files and folders that the model was read from.
        finders: Functions that find, in a sentence, further spans for which a given text must stand in the translation.

    Raises:
        CCLError: If the model cannot be used, or does not have these languages.

    Example:
        ```python
        from ccl_fairseq import Translator

        translator = Translator("model", target="de")
        first, empty, last = translator.translate(["A dog runs.", "", "Two men are talking."])
        ```
    """

    def __init__(
        self,
        model: PathLike,
        *,
        data: PathLike | None = None,
        source: str | None = None,
        target: str | None = None,
        beam: int = 5,
        length_penalty: float | None = None,
        no_repeat: int | None = None,
        clause_words: int | None = None,
        device: str = "auto",
        user_dir: PathLike | None = None,
        options: DecodingOptions | None = None,
    ) -> None:
        settings = SearchSettings(source, target, beam, length_penalty, no_repeat, clause_words, device, options)
        prepared, plugin = (None if path is None else Path(path) for path in (data, user_dir))
        found = as_pretrained(os.fspath(model)) if options else find_model(Path(model), prepared, plugin)
        self._backend, folders = open_backend(found, settings)
        self.direction = self._backend.direction
        self.takes_audio = self.reads_speech = isinstance(self._backend, SpeechBackend)
        self.is_thread_safe = isinstance(self._backend, TextBackend) and self._backend.is_thread_safe
        self.takes_photographs = isinstance(self._backend, TextBackend) and self._backend.takes_photographs
        self.model_paths = [Path(model), *folders, *filter(None, [plugin])]
        self.finders: list[Finder] = []
        self.memory: dict[str, str] = {}
        if isinstance(self._backend, TextBackend):
            self._lines = LineTranslator(self._backend, self.finders, self.memory)

    def add_glossary(self, *corpora: PathLike, layout: Layout | None = None) -> None:
        """Make each term of these tables come out as its translation is written there."""
        if terms := self._read(corpora, layout):
            self.finders.append(Glossary(terms))

    def add_memory(self, *corpora: PathLike, layout: Layout | None = None) -> None:
        """Give each line or sentence that stands in these corpora its translation from there."""
        self.memory.update(self._read(corpora, layout))

    def _read(self, corpora: Iterable[PathLike], layout: Layout | None) -> dict[str, str]:
        names, direction = list(map(Path, corpora)), (self.direction[0] or "source", self.direction[1])
        if names and self.takes_audio:
            raise CCLError("A glossary or a memory needs a source text, and this model translates speech.")
        self.model_paths += files_of(names, direction)
        return by_source(pair for name in names for pair in read_pairs(name, [direction], layout))

    def translate(self, lines: Iterable[Input], *, progress: bool = False) -> list[str]:
        """Return one translation for each line or recording, in order, and print how many look wrong.

        `progress` shows a bar on a terminal.
        """
        note_doubts(found := self.translate_in_detail(lines, progress=progress))
        return [each.text for each in found]

    translate_clips = translate

    def translate_in_detail(
        self, lines: Iterable[Input], *, n_best: int = 1, progress: bool = False
    ) -> list[Translation]:
        """Return each line's translation with its confidence and flags, and with up to `n_best - 1` alternatives.

        The alternatives come from the beam, so ask for no more than it holds. A recording gets none.
        """
        if isinstance(lines, str):
            raise CCLError("translate takes a list of lines; for one, call translate([line]).")
        if not 1 <= n_best <= MAX_BEAM:
            raise CCLError(f"n_best must lie between 1 and {MAX_BEAM}, not {n_best}.")
        given = list(lines)
        photographs = [Path(line.photograph) for line in given if isinstance(line, Caption)]
        if len(photographs) != len(given) * self.takes_photographs:
            needs = "needs a photograph with each sentence" if self.takes_photographs else "takes no photographs"
            raise CCLError(f"This model {needs}.")
        plain = (line.text if isinstance(line, Caption) else line for line in given)
        inputs = [line if isinstance(line, Clip) else os.fspath(line) for line in plain]
        if isinstance(self._backend, SpeechBackend):
            found: Iterable[Translation] = map(_join_cues, translate_recordings(self._backend, inputs))
        else:
            found = self._lines.translate(list(map(_clean, inputs, itertools.count(1))), n_best, photographs)
        return list(tqdm(found, "Translating", len(inputs), unit=" lines", delay=1, disable=None if progress else True))

    def subtitles(self, recording: PathLike | Iterable[Clip]) -> list[Cue]:
        """Cut a recording at its pauses, and return each piece's `start` and `end` in seconds, and its `text`."""
        if not isinstance(self._backend, SpeechBackend):
            raise CCLError("Subtitles are made from a recording, and this model translates text; give a speech model.")
        clips = [os.fspath(recording)] if isinstance(recording, str | os.PathLike) else list(recording)
        cues = itertools.chain(*translate_recordings(self._backend, clips, always_cut=True))
        return [cue._replace(text=join_translations([Translation(cue.text)]).text) for cue in cues]


def _join_cues(cues: list[Cue]) -> Translation:
    parts = [Translation(text, math.nan, ("cut off",) * (not ended)) for *_, text, ended in cues]
    return join_translations(parts, flags=("too long",) * (len(cues) > 1))


def _clean(line: str | Clip, number: int) -> str:
    """Return a line in NFC with single spaces, as `ccl prepare` cleans a corpus."""
    if isinstance(line, Clip):
        raise CCLError(f"Input {number} is audio, and this model translates text; give a speech model.")
    if len(line) > MAX_TEXT_CHARACTERS:
        raise CCLError(f"Line {number} has over {MAX_TEXT_CHARACTERS:,} characters, the limit; split it.")
    if _SURROGATE.search(line):
        raise CCLError(f"Line {number} holds bytes that were not decoded; read the text as UTF-8.")
    return " ".join(unicodedata.normalize("NFC", _LEFT_OUT.sub("", line)).split())
