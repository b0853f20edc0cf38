"""`Translator`: the one path from a user's lines to their translations, whatever the model.

A line is cleaned and split into parts. What the model cannot read is set aside, the backend searches, and the parts
are restored and joined.
"""

import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from ...data.speech.clip import Clip
from ...errors import CCLError, note, quoted
from ...limits import MAX_TEXT_CHARACTERS
from ...llm.options import DecodingOptions
from ..model.finding import as_pretrained, find_model
from .backend import Decoded, SearchSettings, SpeechBackend, TextBackend
from .opening import open_backend
from .recordings import translate_recordings
from .splitting import join_parts, split_line
from .unknown_characters import ReadableSentence

PathLike = str | os.PathLike[str]

_LINES_AT_ONCE = 5_000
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
        device: `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one.
        user_dir: The fairseq plugin that defines the model's architecture or task, if it is your own.
        options: For a model of transformers: search as `ccl generate` does with these flags, in place of `beam`.

    Attributes:
        direction: The source and target languages, as the model names them.
        takes_audio: Whether this is a speech model, whose lines name audio files. `reads_speech` is the same.
        model_paths: The files and folders that the model was read from.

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
        device: str = "auto",
        user_dir: PathLike | None = None,
        options: DecodingOptions | None = None,
    ) -> None:
        settings = SearchSettings(source, target, beam, length_penalty, no_repeat, device, options)
        prepared, plugin = (None if path is None else Path(path) for path in (data, user_dir))
        found = as_pretrained(os.fspath(model)) if options else find_model(Path(model), prepared, plugin)
        self._backend, folders = open_backend(found, settings)
        self.direction = self._backend.direction
        self.takes_audio = self.reads_speech = isinstance(self._backend, SpeechBackend)
        self.model_paths = [Path(model), *folders, *filter(None, [plugin])]

    def translate(self, lines: Iterable[PathLike | Clip], *, progress: bool = False) -> list[str]:
        """Return one translation for each line or recording, in order. `progress` shows a bar on a terminal."""
        if isinstance(lines, str):
            raise CCLError("translate takes a list of lines; for one, call translate([line]).")
        inputs, backend = [line if isinstance(line, Clip) else os.fspath(line) for line in lines], self._backend
        if isinstance(backend, SpeechBackend):
            rows = translate_recordings(backend, inputs)
        else:
            rows = _translate_text(backend, list(map(_clean, inputs, itertools.count(1))))
        found = list(tqdm(rows, "Translating", len(inputs), unit=" lines", delay=1, disable=None if progress else True))
        if split := [number for number, parts in enumerate(found, 1) if len(parts) > 1]:
            note(f"{_lines_are(split)} longer than what the model was trained on, and translated in parts.")
        if cut_off := [number for number, parts in enumerate(found, 1) if not all(ended for _, ended in parts)]:
            note(f"{_lines_are(cut_off)} cut off at the limit on new tokens, as when a model repeats itself.")
        return [unicodedata.normalize("NFC", join_parts(text for text, _ in parts)) for parts in found]

    translate_clips = translate


def _translate_text(backend: TextBackend, lines: list[str]) -> Iterator[list[Decoded]]:
    """Yield the translated parts of each line."""

    def fits(text: str) -> bool:
        return backend.fits(ReadableSentence(text, backend.knows).text)

    lacking: dict[int, list[str]] = {}
    for start in range(0, len(lines), _LINES_AT_ONCE):
        split = (split_line(line, fits, backend.by_sentence) for line in lines[start : start + _LINES_AT_ONCE])
        rows = [[ReadableSentence(part, backend.knows) for part in parts] for parts in split]
        found = _search(backend, [part.text for parts in rows for part in parts])
        for number, parts in enumerate(rows, start + 1):
            if characters := [character for part in parts for character in part.lacking]:
                lacking[number] = characters
            yield [(part.restore(text), ended) for part, (text, ended) in zip(parts, found, strict=False)]
    if lacking:
        commonest = (each for each, _ in Counter(itertools.chain(*lacking.values())).most_common())
        note(
            f"{_lines_are(list(lacking))} written with characters that the model's training text lacked: "
            f"{quoted(' '.join(commonest))}. They were read as the nearest that it has, or else copied."
        )


def _search(backend: TextBackend, sentences: list[str]) -> Iterator[Decoded]:
    """Yield each sentence's translation. An empty one is not searched, nor a repeated one unless the model samples."""
    keys = [(text, index if backend.samples else 0) for index, text in enumerate(sentences)]
    asked = list(dict.fromkeys(key for key in keys if key[0]))
    found = dict(zip(asked, backend.translate([text for text, _ in asked]), strict=True))
    return (found.get(key, ("", True)) for key in keys)


def _clean(line: str | Clip, number: int) -> str:
    """Return a line in NFC with single spaces, as `ccl prepare` cleans a corpus."""
    if isinstance(line, Clip):
        raise CCLError(f"Input {number} is audio, and this model translates text; give a speech model.")
    if len(line) > MAX_TEXT_CHARACTERS:
        raise CCLError(f"Line {number} has over {MAX_TEXT_CHARACTERS:,} characters, the limit; split it.")
    if _SURROGATE.search(line):
        raise CCLError(f"Line {number} holds bytes that were not decoded; read the text as UTF-8.")
    return " ".join(unicodedata.normalize("NFC", line.removeprefix("\ufeff")).split())


def _lines_are(numbers: list[int]) -> str:
    """Return the start of a sentence about these lines, such as "Line 3 is"."""
    return f"{len(numbers):,} lines, from line {numbers[0]} on, are" if numbers[1:] else f"Line {numbers[0]} is"
