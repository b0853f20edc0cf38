"""Tuning a translator from Python, on pairs or clips that the caller has read."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.settings import check_choice
from ...data.speech.clip import Clip
from ...errors import CCLError, note
from ..families.encoding import Pair
from ..families.family import Family
from ..families.published import load_family, unless_prompted
from ..options import FinetuneOptions
from ..records.record_files import Direction, Speech, Translation
from .finetune import TuningRun
from .forms import TranslatorForm, translator_defaults
from .trainer_arguments import training_arguments, typed_settings

_SETTINGS_OF_METHODS: dict[str, dict[str, str]] = {
    "baseline": {},
    "rdrop": {"ccl_view": "dropout", "ccl_schedule": "off"},
    "ccl": {"ccl_schedule": "gap"},
    "staged": {"ccl_recipe": "staged"},
}
_OWN_OPTIONS = ("max_length", "dtype", "save_dtype", "lora_alpha", "lora_dropout", "dropout")
_VALIDATIONS = 10

Examples = Iterable[tuple[str, str]] | Iterable[Clip]
ByDirection = Mapping[Direction, Examples]


def tune_translator(
    model: str | Path,
    out: str | Path,
    train: Examples | ByDirection,
    valid: Examples | ByDirection | None,
    *,
    source: str | None = None,
    target: str | None = None,
    updates: int,
    method: str | None = None,
    lora_rank: int | None = None,
    add_languages: Iterable[str] = (),
    settings: Mapping[str, Any] | None = None,
    callbacks: Sequence[Any] = (),
) -> dict[str, float]:
    """Tune a model as `ccl finetune` does, and keep the one with the best validation BLEU. Call it again to resume.

    Args:
        model: Its name on the Hugging Face hub, or its folder.
        out: For the checkpoints, the history and the tuned model, which `load_translator` loads.
        train: Pairs of a source and its translation, or for Whisper the clips that `table_clips` reads.
            For several directions, a dictionary of those by source and target language.
        valid: The same for validation. None holds out a tenth of `train`.
        source: An ISO code, or the model's own. A dictionary of directions needs none.
        target: The same, for the language to write.
        updates: The run's length. It validates and saves ten times, unless `settings` has `eval_steps`.
        method: "baseline" has one view, and "rdrop" two under dropout. "ccl" is the paper's curriculum, which
            needs `ccl_t_max` in `settings`, "staged" the staged one, and None the linear one. These mask speech.
        lora_rank: Tune LoRA adapters of this rank, and merge them at the end.
        add_languages: Languages that the model lacks, each as CODE or CODE=LIKE.
        settings: Any other flag of `ccl finetune` by its name, such as `learning_rate`, `seed` or `ccl_alpha`.
        callbacks: For the Trainer.

    Returns:
        The kept model's `num_updates`, and its `valid_loss`, `valid_bleu` and `valid_chrf`.

    Example:
        ```python
        pairs = [("A dog runs.", "Ein Hund rennt."), ("Two men talk.", "Zwei Männer reden.")]
        tune_translator("google-t5/t5-small", "run", pairs, pairs, source="en", target="de", updates=20)
        ```
    """
    if method is not None:
        check_choice("method", method, _SETTINGS_OF_METHODS)
    given = {name: value for name, value in (settings or {}).items() if value is not None}
    own = {name: given.pop(name) for name in _OWN_OPTIONS if name in given}
    if not given.keys() & {"eval_steps", "save_steps", "eval_strategy", "save_strategy"}:
        given["eval_steps"] = max(1, updates // _VALIDATIONS)
    given = (_SETTINGS_OF_METHODS[method] if method else {}) | given | {"max_steps": updates, "output_dir": out}
    if given.get("ccl_schedule") == "gap" and "ccl_t_max" not in given:
        raise CCLError("ccl, the paper's curriculum, needs --ccl-t-max in settings; for the linear one give no method.")
    options = FinetuneOptions(
        str(model),
        Path("train"),  # for messages
        None if valid is None else Path("valid"),
        single_view=method == "baseline",
        lora_rank=lora_rank,
        add_language=list(add_languages) or None,
        **own,
    )
    family = family_to_tune(options.model, options.add_language or ())
    args = training_arguments(typed_settings(given), options.single_view, translator_defaults(family))
    if args.n_gpu > 1:  # the Trainer would use DataParallel, which CCLTrainer refuses
        note(f"One of the {args.n_gpu} GPUs is used; to tune on all, start ccl finetune with torchrun.")
        args._n_gpu = 1

    def read(examples: Examples | ByDirection, name: str) -> list[Pair]:
        if isinstance(examples, Mapping):
            return as_pairs(examples, name, family)
        if source is None or target is None:
            raise CCLError("Give the source and the target language, or the examples by their direction.")
        return as_pairs({(source, target): examples}, name, family)

    held = None if valid is None else read(valid, "valid")
    return TuningRun(options, args, TranslatorForm(family), read(train, "train"), held).run(callbacks)


def family_to_tune(model: str, add_languages: Iterable[str] = ()) -> Family:
    """Return the model's family, with these languages added. Refuse a model that is no translator."""
    family = load_family(model)
    if family is None:
        raise CCLError(f"{model} is no Marian, NLLB, M2M100, mBART, T5 or Whisper model; tune it with ccl finetune.")
    if unless_prompted(family) is None:
        raise CCLError(f"{model} was tuned on prompts; tune it further with ccl finetune, or start from its base.")
    for language in add_languages:
        family.add_language(language)
    return family


def as_pairs(examples: ByDirection, name: str, family: Family) -> list[Pair]:
    """Return the examples as records that are numbered from 1 and carry the model's own language codes."""
    codes = {typed: family.direction(*typed) for typed in examples}
    pairs: list[Pair] = []
    directed = ((codes[key], each) for key in examples for each in examples[key])
    for number, (direction, example) in enumerate(directed, 1):
        if family.reads_speech and isinstance(example, Clip):
            pairs.append(Speech(number, *direction, example, example.translation))
        elif not family.reads_speech and not isinstance(example, str) and [*map(type, example)] == [str, str]:
            source, target = (unicodedata.normalize("NFC", str(text)) for text in example)
            pairs.append(Translation(number, *direction, source, target))
        else:
            wanted = "a clip of a speech table" if family.reads_speech else "a sentence and its translation"
            raise CCLError(f"{name}, record {number}: {family.name} needs {wanted}.")
    if not pairs:
        raise CCLError(f"{name} holds no example.")
    return pairs
