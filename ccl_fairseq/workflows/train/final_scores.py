"""Choosing how the finished model searches, and scoring it on the held-out sets."""

import functools
import io
import itertools
import math
import statistics
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.settings import flag
from ...data.images.image_lists import Caption
from ...data.pairs.corpus import Pair
from ...data.pairs.sides import Direction
from ...errors import note
from ...evaluation.options import ScoreOptions
from ...evaluation.scores.metrics import guess_tokenizer, scoring_language
from ...evaluation.scores.score import Translations
from ...files.atomic import write_text_atomically
from ..model.folder import SEARCH_SETTINGS, ModelFolder
from ..translate.translator import Translator
from .choices import Choices, TuningChoices
from .corpus_files import Backend
from .defaults import COST_OF_LOOPS, FEWEST_HARD_PAIRS, SEARCHES
from .splits import EARLIER, HELD_OUT, Splits, in_random_order

Scores = dict[str, dict[str, Any]]  # by direction and then by set
_FEWEST_SCORED = 16
_TIME_OF_SEARCHES = 0.35  # of what is left; no setting is tried after that


def open_translator(
    model: Path | str, direction: Direction, choices: Choices | TuningChoices, **search: Any
) -> Translator:
    """Return a translator with the choices' beam and device. Its other settings are its own, or those in `search`."""
    device = "auto" if choices.device == "cuda" else "cpu"  # CTranslate2 may lack a GPU that torch has trained on
    return Translator(model, source=direction[0], target=direction[1], beam=choices.beam, device=device, **search)


def check_scorable(splits: Splits) -> None:
    """Refuse, before any work, a target language whose tokenizer for BLEU is not installed."""
    for target in {target for _, target in splits.directions}:
        texts = [pair.target for split in HELD_OUT for pair in splits.pairs[split] if pair.direction[1] == target]
        guess_tokenizer(scoring_language(target), f"The text in {target}", texts)


def score_models(
    folder: ModelFolder,
    splits: Splits,
    choices: Any,
    backend: "Backend | None" = None,
    deadline: float | None = None,
    model: str = "",
) -> tuple[Scores, Scores]:
    """Score the folder's model, or `model`, and on the same sentences the one that the backend starts from.

    Return both models' scores, and write their translations. By a deadline, a set may be scored on a random part.
    """
    search = {name: getattr(choices, name, None) for name in SEARCH_SETTINGS}
    sets = [(pair.direction, split) for split in ("valid", EARLIER, "test") for pair in splits.scored(split)]
    sets = sorted(dict.fromkeys(sets), key=lambda each: each[0])
    results: tuple[Scores, Scores] = ({}, {})
    places, left = list(zip(results, (folder, folder.before), strict=True)), len(sets)
    for direction, group in itertools.groupby(sets, lambda each: each[0]):
        name, translators = "-".join(direction), [open_translator(model or folder.path, direction, choices, **search)]
        if backend and backend.start_knows(direction):
            translators.append(open_translator(backend.start, direction, choices))
        elif backend and backend.start:
            note(f"The model of --from cannot be asked for {name}, so that has no score before tuning.")
        for _, split in group:
            print(f"Translating {folder.translated(split, name)[0]}.", flush=True)  # the notes name its lines
            seconds, left = deadline and (deadline - time.time()) / left, left - 1
            pairs = [pair for pair in splits.scored(split) if pair.direction == direction]
            done = _translate(translators, pairs, splits, seconds)
            pairs, whole = [pair for pair in pairs if pair in done], splits.pairs[split]
            for index, (scores, place) in enumerate(places[: len(translators)]):
                translations = [done[pair][index] for pair in pairs]
                figures = score(pairs, translations, place.translated(split, name), of_speech=bool(splits.clips))
                figures["in_set"] = sum(pair.direction == direction for pair in whole)
                if splits.media and split == "test" and not index and pairs[1:]:
                    figures["shuffled"] = _score_shuffled(translators[0], pairs, translations, splits)
                scores.setdefault(name, {})[split] = figures
    return results


def _score_shuffled(translator: Translator, pairs: list[Pair], found: list[str], splits: Splits) -> dict[str, Any]:
    """Return the scores when each pair has another's photograph, or another's audio and so its translation."""
    ring = in_random_order(pairs)
    others = list(map(dict(zip(ring, ring[1:] + ring[:1], strict=True)).__getitem__, pairs))
    if splits.clips:
        found = list(map(dict(zip(pairs, found, strict=True)).__getitem__, others))
    else:
        captions = (Caption(pair.source, splits.photographs[other]) for pair, other in zip(pairs, others, strict=True))
        with redirect_stderr(io.StringIO()):  # the notes would be about these wrong inputs
            found = translator.translate(captions)
    with tempfile.TemporaryDirectory() as scratch:
        files = ModelFolder(Path(scratch)).translated("shuffled", "pairs")
        figures = score(pairs, found, files, of_speech=True)
    return {"what": "audio" if splits.clips else "images", "bleu": figures["bleu"], "chrf": figures["chrf"]}


def _translate(
    translators: list[Translator], pairs: list[Pair], splits: Splits, seconds: float | None
) -> dict[Pair, tuple[str, ...]]:
    """Return each pair's translation by each model, or those of as many random pairs as the time allows."""
    started, done = time.time(), dict[Pair, tuple[str, ...]]()
    waiting, size = (pairs, len(pairs)) if seconds is None else (in_random_order(pairs), _FEWEST_SCORED)
    with nullcontext() if seconds is None else redirect_stderr(io.StringIO()):  # notes would name the wrong lines
        while size > 0 and (batch := waiting[:size]):
            sources = [splits.source_of(pair) for pair in batch]
            translations = (each.translate(sources, progress=True) for each in translators)
            done.update(zip(batch, zip(*translations, strict=True), strict=True))
            waiting, spent = waiting[size:], time.time() - started
            # Half of what still fits, since the speed may change.
            size = min(4 * size, int(((seconds or 0) - spent) / spent * len(done) / 2))
    return done


def is_worse(scores: Scores, before: Scores, sets: Collection[str]) -> bool:
    """Return whether the mean chrF fell, on the validation set or on these sets together.

    A model that has gained a direction is not worse.
    """

    def gain(names: Collection[str]) -> float:
        found = ((name, split) for name in scores for split in scores[name] if split in names)
        return sum(scores[name][split]["chrf"] - before[name][split]["chrf"] for name, split in found)

    return scores.keys() == before.keys() and min(gain(["valid"]), gain(sets)) < 0


def score(
    pairs: Sequence[Pair], translations: Sequence[str], files: Sequence[Path], of_speech: bool = False
) -> dict[str, Any]:
    """Write the sources, references and translations to the `files`, and return what `ccl score` gives on them."""
    sources, references = [pair.source for pair in pairs], [pair.target for pair in pairs]
    files[0].parent.mkdir(parents=True, exist_ok=True)
    for path, lines in zip(files, (sources, references, translations), strict=True):
        write_text_atomically(path, "".join(f"{line}\n" for line in lines))
    lang = scoring_language(pairs[0].direction[1])
    options = ScoreOptions([files[1]], f"und-{lang}", tokenize=guess_tokenizer(lang, files[1].name, references))
    scores = Translations([files[2]], options if of_speech else replace(options, src=files[0])).scores()
    result: dict[str, Any] = {"sentences": len(pairs), "shares": scores.shares[0]}
    for column in scores.columns:
        result |= {column.key: column.measures[0].score, f"{column.key}_signature": column.signature}
    if not of_speech:  # for scale: between related languages, leaving a sentence as it is scores well
        copying = Translations([files[0]], options).scores().columns
        result |= {f"{column.key}_of_copying": column.measures[0].score for column in copying}
    return result


def choose_search_settings(folder: ModelFolder, splits: Splits, choices: Any, deadline: float | None = None) -> Any:
    """Return the choices with the search settings that do best on the harder validation pairs."""
    if not isinstance(choices, Choices):
        return choices
    last_start = time.time() + _TIME_OF_SEARCHES * ((deadline or math.inf) - time.time())
    harder = _harder_validation(splits)

    @functools.cache
    def validation_score(tried: Choices) -> float:
        if validation_score.cache_info().currsize and time.time() > last_start:
            return -math.inf
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # the final scoring gives the same notes
            scores = score_models(folder, harder, tried)[0]
        return statistics.mean(_merit(each["valid"]) for each in scores.values())

    # A model without a word table has seen only whole sentences.
    has_no_use = {"clause_words": choices.word_table == "off", "length_penalty": choices.beam == 1}
    searches = {
        name: each for name, each in SEARCHES.items() if getattr(choices, name) is None and not has_no_use.get(name)
    }
    best: Any = replace(choices, **{name: next(iter(values)) for name, values in searches.items()})
    for name, values in searches.items():
        tried = {replace(best, **{name: value}): head_start for value, head_start in values.items()}
        best = max(tried, key=lambda each: validation_score(each) + tried[each])
        print(f"Chose {flag(name)} {getattr(best, name):g} on the validation set.")
    return best


def _merit(scores: dict[str, Any]) -> float:
    """Return twice BLEU plus chrF, less a cost for loops. chrF rewards padding, and BLEU alone is noisy when low."""
    loops = scores["shares"]["lines_repeating"]
    return float(2 * scores["bleu"] + scores["chrf"] - COST_OF_LOOPS * loops["count"] / loops["of"])


def _harder_validation(splits: Splits) -> Splits:
    """Return the half of each direction's validation pairs with the most words that training lacked.

    They come from the training documents, so the others are easier than the new text that a model will get.
    """
    valid = splits.only("valid")
    unseen = {word for pair in valid.pairs["valid"] for word in pair.source.lower().split()}
    for pair in splits.pairs["train"]:
        unseen.difference_update(pair.source.lower().split())

    def share_unseen(pair: Pair) -> float:
        return statistics.fmean([word in unseen for word in pair.source.lower().split()] or [0])

    ranked = sorted(in_random_order(valid.pairs["valid"]), key=lambda pair: (pair.direction, -share_unseen(pair)))
    groups = (list(group) for _, group in itertools.groupby(ranked, lambda pair: pair.direction))
    valid.pairs["valid"] = [pair for group in groups for pair in group[: max(FEWEST_HARD_PAIRS, len(group) // 2)]]
    return valid
