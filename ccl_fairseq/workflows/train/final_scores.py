"""Translating the held-out sets with the finished model, and scoring each direction by itself.

MERGED: Choosing how to search, on the validation set. A small model repeats itself, and ends a tenth too soon.
"""

import functools
import io
import statistics
from collections.abc import Collection, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...data.pairs.reading import Pair
from ...data.pairs.sides import Direction
from ...errors import note
from ...evaluation.options import ScoreOptions
from ...evaluation.scores.metrics import guess_tokenizer, language_of
from ...evaluation.scores.score import Translations
from ...files.atomic import write_text_atomically
from ..model.folder import ModelFolder
from ..translate.translator import Translator
from .base_model import BaseModel
from .choices import Choices, TuningChoices
from .defaults import LEAST_GAIN_OF_NO_REPEAT, LENGTH_PENALTIES, NO_REPEATS, PENALTY_AT_FIRST
from .splits import HELD_OUT, Splits


def open_translator(model: Path | str, direction: Direction, choices: Choices | TuningChoices) -> Translator:
    # A GPU that torch has trained on may be one that CTranslate2 cannot use.
    search: dict[str, Any] = {"beam": choices.beam, "device": "auto" if choices.device == "cuda" else "cpu"}
    if isinstance(choices, Choices):
        search |= {"length_penalty": choices.length_penalty, "no_repeat": choices.no_repeat}
    return Translator(model, source=direction[0], target=direction[1], **search)


def score_model(
    folder: ModelFolder, splits: Splits, choices: Choices | TuningChoices, model: str | None = None
) -> dict[str, dict[str, Any]]:
    """Gives the record's `scores`, and leaves the three sides of each set in the folder, whose model is the default."""
    scores: dict[str, dict[str, Any]] = {}
    folder.translations.mkdir(parents=True, exist_ok=True)
    for direction in sorted({pair.direction for split in HELD_OUT for pair in splits.pairs[split]}):
        name, translator = "-".join(direction), open_translator(model or folder.path, direction, choices)
        for split in HELD_OUT:
            if pairs := [pair for pair in splits.pairs[split] if pair.direction == direction]:
                files = folder.translated(split, name)
                print(f"Translating {files[0]}.", flush=True)  # the translator's notes name its lines
                sources = [splits.clips.get(pair.source, pair.source) for pair in pairs]
                translations = translator.translate(sources, progress=True)
                scores.setdefault(name, {})[split] = score(pairs, translations, files, of_speech=bool(splits.clips))
    return scores


def score_base(folder: ModelFolder, splits: Splits, choices: TuningChoices, base: BaseModel) -> dict[str, Any]:
    """As `score_model`, before tuning: on the test set, in the directions that the model has already."""
    split = "test" if splits.pairs["test"] else "valid"
    directions = {pair.direction for pair in splits.pairs[split]}
    if len(known := base.known_among(directions)) < len(directions):
        note("The model cannot be asked for a language that it lacks, so that has no score before tuning.")
    return score_model(folder, only(splits, split, known), choices, base.name)


def only(splits: Splits, split: str, directions: Collection[Direction] | None = None) -> Splits:
    """With the other splits empty."""
    pairs = [pair for pair in splits.pairs[split] if directions is None or pair.direction in directions]
    return Splits({name: [] for name in splits.pairs} | {split: pairs}, clips=splits.clips)


def score(
    pairs: Sequence[Pair], translations: Sequence[str], files: Sequence[Path], of_speech: bool = False
) -> dict[str, Any]:
    """As `ccl score` would on the `files`, which get the sources, the references and the translations."""
    sources, references = [pair.source for pair in pairs], [pair.target for pair in pairs]
    for path, lines in zip(files, (sources, references, translations), strict=True):
        write_text_atomically(path, "".join(f"{line}\n" for line in lines))
    lang = language_of(pairs[0].direction[1])
    options = ScoreOptions([files[1]], f"und-{lang}", tokenize=guess_tokenizer(lang, files[1].name, references))
    result: dict[str, Any] = {"sentences": len(pairs)}
    for column in Translations([files[2]], options).scores().columns:
        result |= {column.key: column.measures[0].score, f"{column.key}_signature": column.signature}
    if not of_speech:  # for scale: between related languages, leaving a sentence as it is scores well
        result["chrf_of_copying"] = Translations([files[0]], options).scores().columns[1].measures[0].score
    return result


def choose_search_settings(folder: ModelFolder, splits: Splits, choices: Any) -> Any:
    """Those with the best sum of BLEU and chrF. chrF alone would favour translations that are too long."""
    if not isinstance(choices, Choices):
        return choices

    @functools.cache
    def merit(penalty: float, no_repeat: int) -> float:
        tried = replace(choices, length_penalty=penalty, no_repeat=no_repeat)
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # the final scoring gives the same notes
            scores = score_model(folder, only(splits, "valid"), tried)
        return statistics.mean(each["valid"]["bleu"] + each["valid"]["chrf"] for each in scores.values())

    penalty, no_repeat = choices.length_penalty, choices.no_repeat
    if no_repeat is None:
        first = PENALTY_AT_FIRST if penalty is None else penalty
        no_repeat = max(NO_REPEATS, key=lambda size: merit(first, size) - LEAST_GAIN_OF_NO_REPEAT * bool(size))
        print(f"Chose --no-repeat {no_repeat} on the validation set.")
    if penalty is None and choices.beam > 1:
        penalty = max(LENGTH_PENALTIES, key=lambda each: merit(each, no_repeat))
        print(f"Chose --length-penalty {penalty:g} on the validation set.")
    return replace(choices, length_penalty=penalty, no_repeat=no_repeat)


def searches_to_choose(choices: Choices) -> int:
    """At most how often the validation set is translated for that."""
    return len(NO_REPEATS) * (choices.no_repeat is None) + len(LENGTH_PENALTIES) * (choices.length_penalty is None)
