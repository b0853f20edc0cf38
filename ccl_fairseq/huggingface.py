"""Models and tokenisers from Hugging Face, which is an optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .errors import CCLError

ADAPTER_CONFIG = "adapter_config.json"
_LLM = ("transformers", "accelerate", "peft")
_EXTRAS = {"huggingface": ("transformers",), "llm": _LLM, "benchmark": (*_LLM, "lm_eval"), "server": ("aiohttp",)}


def require_extra(needed_by: str, extra: str) -> None:
    """Refuse to go on unless the packages of one of ccl-fairseq's extras are installed."""
    if missing := [module for module in _EXTRAS[extra] if find_spec(module) is None]:
        raise CCLError(f"{needed_by} needs {missing[0]}; run pip install '.[{extra}]' in your clone of ccl-fairseq.")


def import_transformers(needed_by: str) -> Any:
    require_extra(needed_by, "huggingface")
    return import_module("transformers")


def holds_model(folder: Path) -> bool:
    """Return whether a folder holds a transformers model or LoRA adapters."""
    return any((folder / name).is_file() for name in ("config.json", ADAPTER_CONFIG))


@contextmanager
def loading(flag: str, name: str) -> Iterator[Any]:
    """Yield the transformers module, and turn a failure to load `name` into a CCLError that names the flag.

    Pass trust_remote_code=False to each Auto class, or transformers asks, and may take a line of input for a yes.
    """
    transformers = import_transformers(flag)
    from safetensors import SafetensorError

    try:
        yield transformers
    except CCLError:
        raise
    except (ImportError, OSError, SafetensorError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise CCLError(f"Cannot load {flag} {name}: it needs Python code of its own, and ccl runs none.") from None
        raise CCLError(f"Cannot load {flag} {name}: {str(error).strip().splitlines()[0]}") from None
