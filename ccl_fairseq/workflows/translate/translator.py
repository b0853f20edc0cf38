"""One translation for each line, whatever the line and whatever the model."""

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
from ...limits import MAX_BEAM, MAX_LENGTH_PENALTY, MAX_NO_REPEAT, MAX_TEXT_CHARACTERS
from .backend import Languages, Pairs, SpeechBackend, SubwordBackend, TextBackend
from .opening import open_backend
from .splitting import join_parts, split_line
from .unknown_characters import Readable

PathLike = str | os.PathLike[str]

_LINES_AT_ONCE, _RECORDINGS_AT_ONCE = 5_000, 32
_SURROGATE = re.compile("[\ud800-\udfff]")


class Translator:
    """Translates text, or recordings with a speech model, as `ccl translate` does.

    Args:
        model: A folder of `ccl train` or of `ccl export`, a fairseq checkpoint or save folder, or a pretrained
            translator's folder or name on the Hugging Face hub.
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
    ) -> None:
        if not 1 <= beam <= MAX_BEAM:
            raise CCLError(f"--beam must be between 1 and {MAX_BEAM}.")
        if not 0 <= (length_penalty or 0) <= MAX_LENGTH_PENALTY:
            raise CCLError(f"--length-penalty must be between 0 and {MAX_LENGTH_PENALTY}.")
        if not 0 <= (no_repeat or 0) <= MAX_NO_REPEAT:
            raise CCLError(f"--no-repeat must be between 0 and {MAX_NO_REPEAT}.")
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", device):
            raise CCLError(f"--device takes auto, cpu, cuda or cuda:N, and not {quoted(device)}.")
        folders = (None if path is None else Path(path) for path in (data, user_dir))
        self._backend = open_backend(Path(model), next(folders), next(folders), beam, device, (source, target))
        self._languages = _choose_languages(self._backend.pairs, source, target)
        for name, value in (("length_penalty", length_penalty), ("no_repeat", no_repeat)):
            if value is None:
                continue
            if not isinstance(self._backend, SubwordBackend):
                raise CCLError(f"--{name.replace('_', '-')} is not for a pretrained or a speech model; drop it.")
            setattr(self._backend, name, value)

    @property
    def takes_audio(self) -> bool:
        """Whether this is a speech model, whose lines name audio files."""
        return isinstance(self._backend, SpeechBackend)

    def translate(self, lines: Iterable[PathLike | Clip], *, progress: bool = False) -> list[str]:
        """Gives one line for each, in order. `progress` shows a bar on a terminal."""
        if isinstance(lines, str):
            raise CCLError("translate takes a list of lines; for one, call translate([line]).")
        inputs, backend = [line if isinstance(line, Clip) else os.fspath(line) for line in lines], self._backend
        if isinstance(backend, SpeechBackend):
            translations = self._translate_recordings(backend, inputs)
        else:
            translations = self._translate_text(backend, list(map(_clean, inputs, itertools.count(1))))
        bar = tqdm(translations, "Translating", len(inputs), unit=" lines", delay=1, disable=None if progress else True)
        return [unicodedata.normalize("NFC", translation) for translation in bar]

    def _translate_text(self, backend: TextBackend, lines: list[str]) -> Iterator[str]:
        def fits(text: str) -> bool:
            return backend.fits(Readable(text, backend.knows).text)

        split: list[int] = []
        lacking: dict[int, list[str]] = {}
        for start in range(0, len(lines), _LINES_AT_ONCE):
            rows = [
                [Readable(part, backend.knows) for part in split_line(line, fits, backend.by_sentence)]
                for line in lines[start : start + _LINES_AT_ONCE]
            ]
            sentences = list(dict.fromkeys(part.text for parts in rows for part in parts if part.text))
            found = dict(zip(sentences, backend.translate(sentences, *self._languages), strict=True))
            for number, parts in enumerate(rows, start + 1):
                split += [number] * (len(parts) > 1)
                if characters := [character for part in parts for character in part.lacking]:
                    lacking[number] = characters
            yield from (join_parts(part.restore(found.get(part.text, "")) for part in parts) for parts in rows)
        if split:
            note(f"{_lines(split)} longer than the model's training sentences, and translated in parts.")
        if lacking:
            commonest = (each for each, _ in Counter(itertools.chain(*lacking.values())).most_common())
            note(
                f"{_lines(list(lacking))} written with characters that the model's training text lacked: "
                f"{quoted(' '.join(commonest))}. They were read as the nearest that it has, or else copied."
            )

    def _translate_recordings(self, backend: SpeechBackend, names: list[str | Clip]) -> Iterator[str]:
        from .splitting import find_recording, read_parts

        clips = [
            name if isinstance(name, Clip) else find_recording(name, number) if name.strip() else None
            for number, name in enumerate(names, 1)
        ]
        for start in range(0, len(clips), _RECORDINGS_AT_ONCE):
            some = clips[start : start + _RECORDINGS_AT_ONCE]
            rows = [read_parts(clip, backend.longest_seconds) if clip else [] for clip in some]
            found = iter(backend.translate_speech([part for parts in rows for part in parts], *self._languages))
            for clip, parts in zip(some, rows, strict=True):
                if clip and not parts:
                    note(f"{clip.audio} holds no sound, so its line is empty.")
                yield join_parts(itertools.islice(found, len(parts)))


def _clean(line: str | Clip, number: int) -> str:
    """As `ccl prepare` cleans a corpus."""
    if isinstance(line, Clip):
        raise CCLError(f"Input {number} is audio, and this model translates text; give a speech model.")
    if len(line) > MAX_TEXT_CHARACTERS:
        raise CCLError(f"Line {number} has over {MAX_TEXT_CHARACTERS:,} characters, the limit; split it.")
    if _SURROGATE.search(line):
        raise CCLError(f"Line {number} holds bytes that were not decoded; read the text as UTF-8.")
    return " ".join(unicodedata.normalize("NFC", line.removeprefix("\ufeff")).split())


def _choose_languages(pairs: Pairs, source: str | None, target: str | None) -> Languages:
    if not pairs:
        if source or target:
            note("The model does not record its languages, so -s and -t are not checked.")
        return source, target
    fitting = [(ours, theirs) for ours, theirs in pairs if source in (None, ours) and target in (None, theirs)]
    known = ", ".join(" to ".join(pair) for pair in pairs)
    if not fitting:
        raise CCLError(f"The model translates only {known}; change -s or -t.")
    if len({theirs for _, theirs in fitting}) > 1:
        raise CCLError(f"The model translates {known}; choose the target with -t.")
    return fitting[0] if len(fitting) == 1 else (None, fitting[0][1])


def _lines(numbers: list[int]) -> str:
    return f"{len(numbers):,} lines, from line {numbers[0]} on, are" if numbers[1:] else f"Line {numbers[0]} is"
