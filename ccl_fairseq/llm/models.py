"""Loading a language model and its tokeniser."""

from pathlib import Path
from typing import Any

import torch

from ..errors import CCLError
from ..huggingface import loading

_FLAG = "the model"


def load_tokenizer(name: str) -> Any:
    with loading(_FLAG, name) as transformers:
        return transformers.AutoTokenizer.from_pretrained(name)


def load_config(name: str) -> Any:
    if Path(name).exists() and not any(Path(name, file).is_file() for file in ("config.json", "adapter_config.json")):
        raise CCLError(f"{name} holds no config.json; give a model's folder, or a checkpoint if its run has not ended.")
    with loading(_FLAG, name) as transformers:
        return transformers.AutoConfig.from_pretrained(_base_of_adapter(name) or name)


def load_model(name: str, dtype: torch.dtype | str) -> Any:
    """A causal or an encoder-decoder model. A LoRA checkpoint comes merged into its base."""
    config, base = load_config(name), _base_of_adapter(name)
    with loading(_FLAG, name) as transformers:
        kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        model = kind.from_pretrained(base or name, dtype=dtype)
        if base is None:
            return model
        from peft import PeftModel

        return PeftModel.from_pretrained(model, name).merge_and_unload().requires_grad_()


def load_for_inference(name: str) -> tuple[Any, Any]:
    on_gpu = torch.cuda.is_available()
    model = load_model(name, "auto" if on_gpu else torch.float32)
    # The Trainer turns the cache off, and its checkpoints say so.
    model.config.use_cache = model.generation_config.use_cache = True
    return model.to("cuda" if on_gpu else "cpu").eval(), load_tokenizer(name)


def context_length(config: Any) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def _base_of_adapter(name: str) -> str | None:
    if not Path(name, "adapter_config.json").is_file():
        return None
    with loading(_FLAG, name):
        from peft import PeftConfig

        return PeftConfig.from_pretrained(name).base_model_name_or_path
