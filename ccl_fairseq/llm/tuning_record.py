"""ccl_finetune.json: what a model was tuned with, and checks that a later use of the model agrees with it."""

import hashlib
import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..data.provenance import digest_of_blocks
from ..errors import CCLError
from ..files.records import read_record
from .records.record_files import Conversation, Direction, Example, Speech

logger = logging.getLogger(__name__)

FILE_NAME, FORMAT = "ccl_finetune.json", 1
TUNED_WITH = "tuned_with"  # the first release's files lack this key


def description_file(model: str | Path) -> Path | None:
    """Return the ccl_finetune.json in a model's folder, or beside a checkpoint, if there is one."""
    folder = Path(model).resolve()
    places = (folder, folder.parent) if (folder / "training_args.bin").is_file() else (folder,)
    return next((place / FILE_NAME for place in places if (place / FILE_NAME).is_file()), None)


def read_description(path: Path) -> dict[str, Any]:
    """Return the content of a ccl_finetune.json, after checking its format."""
    description = read_record(path, FORMAT)
    if not isinstance(description.get("run"), dict):
        raise CCLError(f"{path} is not as ccl finetune wrote it; restore it, or remove it.")
    return description


def describe_tuning(tokenizer: Any, examples: Iterable[Example | Speech], lora_base: str | None) -> dict[str, Any]:
    """Return the record's `tuned_with` entry, which the checks below read."""
    return {
        "vocabulary": vocabulary_digest(tokenizer),
        "template": _chat_template_digest(tokenizer),
        "tasks": sorted(_directions_or_instructions(examples)),
        "base_weights": None if lora_base is None else weights_digest(Path(lora_base)),
    }


def check_tokenizer(model: str | Path, tokenizer: Any) -> None:
    """Refuse a tokeniser other than the one that the model was tuned with."""
    if not has_vocabulary(tokenizer, _read_tuned_with(model).get("vocabulary")):
        raise CCLError(f"{model} was tuned with another tokeniser than {tokenizer.name_or_path} holds; put it back.")


def check_base(adapters: str | Path, base: str) -> None:
    """Refuse a base model whose weights have changed since the adapters were tuned on it."""
    recorded = _read_tuned_with(adapters).get("base_weights")
    if recorded and weights_digest(Path(base)) not in (recorded, None):
        raise CCLError(f"The adapters in {adapters} were tuned on other weights than {base} now holds; put those back.")


def warn_of_changed_chat_template(model: str, tokenizer: Any) -> None:
    if _read_tuned_with(model).get("template") not in (None, _chat_template_digest(tokenizer)):
        logger.warning("%s was tuned with another chat template than it now holds, so its prompts differ.", model)


def warn_of_other_tasks(model: str, examples: Iterable[Example | Speech]) -> None:
    """Warn of instructions, or a direction of translation, that the model was not tuned on."""
    tuned = _read_tuned_with(model).get("tasks")
    if tuned and (untrained := sorted(_directions_or_instructions(examples) - set(tuned))):
        logger.warning("%s was tuned on %s, and not on %s; check -l.", model, ", ".join(tuned), ", ".join(untrained))


def was_tuned_on_prompts(model: str | Path) -> bool:
    """Tell whether `ccl finetune` gave the model prompts, and not a pretrained translator's own form of input."""
    return description_file(model) is not None and "translator" not in _read_tuned_with(model)


def translator_directions(model: str | Path) -> list[Direction]:
    """Return the directions that a pretrained translator was tuned in, in its own language codes."""
    return [(source, target) for source, target in _read_tuned_with(model).get("translator", {}).get("directions", ())]


def held_out_records(checkpoint: str | Path | None) -> list[int]:
    """Return the numbers of the records that the checkpoint's run validates on, if it took them from its data."""
    path = description_file(checkpoint) if checkpoint else None
    return read_description(path).get("held_out_records", []) if path else []


def vocabulary_digest(tokenizer: Any, size: int | None = None) -> dict[str, Any]:
    """Return the size and the digest of a tokeniser's vocabulary, or of its first `size` ids."""
    vocabulary = tokenizer.get_vocab()
    size = size or max(vocabulary.values()) + 1
    tokens = sorted((index, token) for token, index in vocabulary.items() if index < size)
    return {"size": size, "digest": hashlib.sha256(json.dumps(tokens).encode()).hexdigest()}


def has_vocabulary(tokenizer: Any, recorded: dict[str, Any] | None) -> bool:
    """Tell whether every recorded id still means the same token. Tokens may have been added since."""
    return not recorded or vocabulary_digest(tokenizer, recorded["size"]) == recorded


def weights_digest(folder: Path) -> str | None:
    """Return a digest of 4 MB spread over each file of weights, or None if the folder has none."""
    files = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*model*.bin"))
    return digest_of_blocks(files, 1 << 14, 256) if files else None


def _chat_template_digest(tokenizer: Any) -> str:
    template = tokenizer.chat_template
    text = template.get("default", "") if isinstance(template, dict) else template or ""
    return hashlib.sha256("\n".join(text.splitlines()).encode()).hexdigest()  # saving may change the line ends


def _read_tuned_with(model: str | Path) -> dict[str, Any]:
    path = description_file(model)
    return read_description(path).get(TUNED_WITH, {}) if path else {}


def _directions_or_instructions(examples: Iterable[Example | Speech]) -> set[str]:
    return {
        "instructions" if isinstance(each, Conversation) else f"{each.source_language} to {each.target_language}"
        for each in examples
    }
