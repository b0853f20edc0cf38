"""Translating the held-out sets with the finished model, and scoring each direction by itself."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...data.pairs import Direction, Pair
from ...evaluation.options import ScoreOptions
from ...evaluation.scores.languages import guess_tokenizer, language_of
from ...evaluation.scores.score import Translations
from ...files import write_text_atomically
from ..model_folder import ModelFolder
from ..translate import Translator
from .choices import Choices
from .splits import HELD_OUT, Splits


def open_translator(folder: ModelFolder, direction: Direction, choices: Choices) -> Translator:
    return Translator(folder.path, source=direction[0], target=direction[1], beam=choices.beam, device=choices.device)


def score_model(folder: ModelFolder, splits: Splits, choices: Choices) -> dict[str, dict[str, Any]]:
    """Gives the record's `scores`, and leaves the three sides of each set in the folder."""
    scores: dict[str, dict[str, Any]] = {}
    folder.translations.mkdir(exist_ok=True)
    for direction in splits.directions:
        name, translator = "-".join(direction), open_translator(folder, direction, choices)
        for split in HELD_OUT:
            if pairs := [pair for pair in splits.pairs[split] if pair.direction == direction]:
                files = folder.translated(split, name)
                print(f"Translating {files[0]}.", flush=True)  # the translator's notes name its lines
                translations = translator.translate([pair.source for pair in pairs], progress=True)
                scores.setdefault(name, {})[split] = score(pairs, translations, files)
    return scores


def score(pairs: Sequence[Pair], translations: Sequence[str], files: Sequence[Path]) -> dict[str, Any]:
    """As `ccl score` would on the `files`, which get the sources, the references and the translations."""
    sources, references = [pair.source for pair in pairs], [pair.target for pair in pairs]
    for path, lines in zip(files, (sources, references, translations), strict=True):
        write_text_atomically(path, "".join(f"{line}\n" for line in lines))
    lang = language_of(pairs[0].direction[1])
    options = ScoreOptions([files[1]], f"und-{lang}", tokenize=guess_tokenizer(lang, files[1].name, references))
    result: dict[str, Any] = {"sentences": len(pairs)}
    for column in Translations([files[2]], options).scores().columns:
        result |= {column.key: column.measures[0].score, f"{column.key}_signature": column.signature}
    # For scale: between related languages, leaving a sentence as it is scores well.
    result["chrf_of_copying"] = Translations([files[0]], options).scores().columns[1].measures[0].score
    return result
