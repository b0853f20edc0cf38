"""Digests that tell one tokeniser, template or set of weights from another, at small cost."""

import hashlib
import json
from pathlib import Path
from typing import Any

from ..data.digests import digest_of_blocks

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
