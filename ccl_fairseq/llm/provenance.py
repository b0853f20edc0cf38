"""What `ccl finetune` recorded of a model's tuning, and whether a use of the model agrees with it.

MERGED: Digests that tell one tokeniser, template or set of weights from another, at small cost.
"""

import hashlib
import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..data.provenance import digest_of_blocks
from ..errors import CCLError
from ..files.json_values import read_json_object
from .records.reading import Conversation, Direction, Example, Speech

_BLOCKS, _BLOCK_BYTES = 256, 1 << 14


def vocabulary_digest(tokenizer: Any) -> dict[str, Any]:
    size = max(tokenizer.get_vocab().values()) + 1
    return {"size": size, "digest": _digest_of_first_tokens(tokenizer, size)}


def has_vocabulary(tokenizer: Any, recorded: dict[str, Any]) -> bool:
    """Tokens that were added since, such as one for padding, change the meaning of no id."""
    return bool(_digest_of_first_tokens(tokenizer, recorded["size"]) == recorded["digest"])


def template_digest(tokenizer: Any) -> str:
    """Saving a template may change its line ends."""
    template = tokenizer.chat_template
    text = template.get("default", "") if isinstance(template, dict) else template or ""
    return hashlib.sha256("\n".join(text.splitlines()).encode()).hexdigest()


def weights_digest(folder: Path) -> str | None:
    """From 4 MB spread over each file, since training changes weights all over. None if there is no such file."""
    files = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*model*.bin"))
    return digest_of_blocks(files, _BLOCK_BYTES, _BLOCKS) if files else None


def _digest_of_first_tokens(tokenizer: Any, size: int) -> str:
    tokens = sorted((index, token) for token, index in tokenizer.get_vocab().items() if index < size)
    return hashlib.sha256(json.dumps(tokens).encode()).hexdigest()


logger = logging.getLogger(__name__)

FILE_NAME = "ccl_finetune.json"
FORMAT = 1
TUNED_WITH = "tuned_with"  # the first release's files lack this key


def read_description(path: Path) -> dict[str, Any]:
    try:
        description = read_json_object(path)
        version = description["format"]
        is_whole = version != FORMAT or isinstance(description["run"], dict)
    except (CCLError, KeyError):
        is_whole = False
    if not is_whole:
        raise CCLError(f"{path} is not as ccl finetune wrote it; restore it, or remove it.")
    if version != FORMAT:
        raise CCLError(f"{path} has format {version!r} and this release reads {FORMAT}; upgrade ccl-fairseq.")
    return description


def description_file(model: str | Path) -> Path | None:
    """That of a run's folder, or of the run that a checkpoint lies in."""
    folder = Path(model).resolve()
    places = (folder, folder.parent) if (folder / "training_args.bin").is_file() else (folder,)
    return next((place / FILE_NAME for place in places if (place / FILE_NAME).is_file()), None)


def describe_tuning(
    tokenizer: Any, examples: Iterable[Example | Speech], base_of_adapters: str | None
) -> dict[str, Any]:
    return {
        "vocabulary": vocabulary_digest(tokenizer),
        "template": template_digest(tokenizer),
        "tasks": sorted(_tasks(examples)),
        "base_weights": None if base_of_adapters is None else weights_digest(Path(base_of_adapters)),
    }


def check_tokenizer(model: str | Path, tokenizer: Any) -> None:
    vocabulary = _tuned_with(model).get("vocabulary")
    if vocabulary and not has_vocabulary(tokenizer, vocabulary):
        raise CCLError(
            f"{model} was tuned with another tokeniser than {tokenizer.name_or_path} now holds; put that one back."
        )


def check_base(adapters: str | Path, base: str) -> None:
    """Adapters name their base by its path, where another model may lie by now."""
    recorded = _tuned_with(adapters).get("base_weights")
    if recorded and weights_digest(Path(base)) not in (recorded, None):
        raise CCLError(f"The adapters in {adapters} were tuned on other weights than {base} now holds; put those back.")


def warn_of_other_template(model: str, tokenizer: Any) -> None:
    if _tuned_with(model).get("template") not in (None, template_digest(tokenizer)):
        logger.warning("%s was tuned with another chat template than it now holds, so its prompts differ.", model)


def warn_of_other_tasks(model: str, examples: Iterable[Example | Speech]) -> None:
    """No refusal, because a direction that was not trained is a fair thing to measure."""
    tuned = _tuned_with(model).get("tasks")
    if tuned and (untrained := sorted(_tasks(examples) - set(tuned))):
        logger.warning("%s was tuned on %s, and not on %s; check -l.", model, ", ".join(tuned), ", ".join(untrained))


def was_tuned_on_prompts(model: str | Path) -> bool:
    """And not in a translator's own form, which the first release did not have."""
    return description_file(model) is not None and "translator" not in _tuned_with(model)


def translator_directions(model: str | Path) -> list[Direction]:
    """Those that it was tuned in, in its own codes."""
    return [(source, target) for source, target in _tuned_with(model).get("translator", {}).get("directions", ())]


def _tuned_with(model: str | Path) -> dict[str, Any]:
    path = description_file(model)
    return read_description(path).get(TUNED_WITH, {}) if path else {}


def _tasks(examples: Iterable[Example | Speech]) -> set[str]:
    return {
        "instructions" if isinstance(each, Conversation) else f"{each.source_language} to {each.target_language}"
        for each in examples
    }
