"""A T5 model's own subwords and prefix.

T5 numbers padding, the end and the unknown 0, 1 and 2, and fairseq 1, 2 and 3. So every id is T5's plus one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import CCLError
from ...huggingface import loading
from ..prepared_folder import TOKENIZER_FILE
from . import FIRST_ID, UNKNOWN_ID, Subwords


def read_t5_subwords(name: str, flag: str = "--tokenizer") -> Subwords:
    """Return the subwords of a Hugging Face T5. `flag` is blamed if it cannot be loaded."""
    with loading(flag, name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if (tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id) != (0, 1, 2):
        raise CCLError(f"{name} does not have a T5 tokeniser; give {flag} a model such as google-t5/t5-small.")
    return _wrap_t5_tokenizer(tokenizer, set(tokenizer.all_special_ids))


def read_stored_t5_subwords(path: Path) -> Subwords:
    """Return the subwords of a prepared folder's tokenizer.json, so the model need not be at hand."""
    with loading("--vocabulary-from", str(path)) as transformers:
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(path))
    special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    return _wrap_t5_tokenizer(tokenizer, special)._replace(model=path.read_bytes())


def _wrap_t5_tokenizer(tokenizer: Any, special: set[int]) -> Subwords:
    def encode(sentences: Sequence[str]) -> list[list[int]]:
        rows = tokenizer(list(sentences), add_special_tokens=False, verbose=False)["input_ids"]
        # "</s>" in a user's text must not end the sentence.
        return [[UNKNOWN_ID if index in special else index + 1 for index in row] for row in rows]

    pieces = tokenizer.convert_ids_to_tokens(list(range(FIRST_ID - 1, len(tokenizer))))
    return Subwords(TOKENIZER_FILE, tokenizer.backend_tokenizer.to_str().encode(), pieces, encode)


def translation_prefix(name: str, source_lang: str, target_lang: str) -> str:
    """Return the prefix that a T5 was trained with for this direction, or an empty string."""
    with loading("--tokenizer", name) as transformers:
        tasks = transformers.PretrainedConfig.get_config_dict(name)[0].get("task_specific_params") or {}
    return str(tasks.get(f"translation_{source_lang}_to_{target_lang}", {}).get("prefix", "")).strip()
