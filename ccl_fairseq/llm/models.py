"""Loading a transformers model and its tokeniser, without running any code that their files name."""

import copy
import itertools
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from ..errors import CCLError
from ..huggingface import ADAPTER_CONFIG, holds_model, loading
from .options import DEFAULT_MAX_LENGTH, DecodingOptions, choose_device
from .tuning_record import check_base, check_tokenizer, warn_of_changed_chat_template

_FLAG = "the model"


def load_tokenizer(name: str) -> Any:
    with loading(_FLAG, name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not tokenizer("a", add_special_tokens=False).input_ids:
        raise CCLError(f"{name} holds no tokeniser; save the model's tokeniser there too.")
    check_tokenizer(name, tokenizer)
    return tokenizer


def load_config(name: str) -> Any:
    """Return the configuration of a model that can generate, or of the base of LoRA adapters."""
    name = with_bases(name)[-1]
    if Path(name).exists() and not holds_model(Path(name)):
        raise CCLError(f"{name} holds no config.json; give a model's folder, or a checkpoint if its run has not ended.")
    with loading(_FLAG, name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if any("/" in str(part._attn_implementation) for part in (config, config.get_text_config())):
        raise CCLError(f"{name} asks for attention code from the hub; remove attn_implementation from its config.json.")
    has_decoder = config.is_encoder_decoder or getattr(config, "is_decoder", False)
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not has_decoder:
        raise CCLError(f"{name} is an encoder alone, and cannot generate; give a causal or an encoder-decoder model.")
    return config


def load_model(name: str, dtype: torch.dtype | str, **settings: Any) -> Any:
    """Load a causal or an encoder-decoder model with `settings` in its configuration. LoRA adapters are merged."""
    with loading(_FLAG, name) as transformers:
        if bases := with_bases(name)[1:]:
            from peft import PeftConfig, PeftModel

            check_base(name, bases[0])
            model, adapters = load_model(bases[0], dtype, **settings), PeftConfig.from_pretrained(name)
            adapters.megatron_config = None  # or peft would import a module that the file names
            new_tokens = getattr(adapters, "trainable_token_indices", None)
            grow_embeddings(model, new_tokens if isinstance(new_tokens, list) else ())
            return PeftModel.from_pretrained(model, name, config=adapters).merge_and_unload().requires_grad_()
        config = load_config(name)
        kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        if config.model_type == "whisper":
            kind = transformers.AutoModelForSpeechSeq2Seq
        model = kind.from_pretrained(name, dtype=dtype, trust_remote_code=False, **settings)
    if config.model_type == "marian":
        _keep_stored_positions(model)
    return model


def _keep_stored_positions(model: Any) -> None:
    """Freeze and save a Marian model's tables of positions if they differ from its own, as in our exports."""
    tables = [side.embed_positions for side in (model.model.encoder, model.model.decoder)]
    if not all(table.weight.allclose(table.create_weight(), atol=1e-2) for table in tables):
        model._keys_to_ignore_on_save = None
        for table in tables:
            table.requires_grad_(False)


def grow_embeddings(model: Any, tokens: Iterable[int]) -> None:
    """Give the embeddings a row for each of these token ids. The caller fills the rows."""
    size = max(tokens, default=-1) + 1
    if not size or size <= len(model.get_input_embeddings().weight):
        return
    model.resize_token_embeddings(size, mean_resizing=False)
    # That makes one layer of the encoder's and the decoder's, and peft would then adapt it under one name only.
    layer = model.get_input_embeddings()
    for name in [name for name, module in model.named_modules(remove_duplicate=False) if module is layer][1:]:
        model.set_submodule(name, copy.copy(layer))


def load_for_inference(
    name: str, dtype: str | None = None, device: str = "auto", tokenizer: Any = None
) -> tuple[Any, Any]:
    """Return a model in evaluation mode, and its tokeniser, which is loaded unless it is given."""
    device, config, tokenizer = choose_device(device), load_config(name), tokenizer or load_tokenizer(name)
    check_token_ids(tokenizer.vocab_size - 1, config, name)  # an added token that no text uses may lie beyond
    warn_of_changed_chat_template(name, tokenizer)
    model = load_model(name, getattr(torch, dtype) if dtype else torch.float32 if device == "cpu" else "auto")
    model.config.use_cache = True  # the Trainer turns it off, and its checkpoints say so
    forget_decoding_defaults(model)
    return model.to(device).eval(), tokenizer


def check_token_ids(highest: int, config: Any, name: str) -> None:
    """Refuse a token id that the model has no embedding for."""
    size = getattr(config.get_text_config(), "vocab_size", None)
    if size is not None and highest >= size:
        raise CCLError(
            f"The tokeniser of {name} gives the id {highest:,} and its model has {size:,} tokens; "
            "save the model's own tokeniser there, or resize its embeddings."
        )


def max_token_id(dataset: Any) -> int:
    rows = (dataset[index] for index in range(len(dataset)))
    return max(int(row[key].max(initial=0)) for row in rows for key in ("input_ids", "labels") if key in row)


def forget_decoding_defaults(model: Any) -> None:
    """Drop the model's sampling, penalties and lengths. Keep its special and forbidden tokens, and renormalising."""
    settings, kept = model.generation_config.to_dict(), ("_token_id", "_ids", "suppress_tokens", "renormalize_logits")
    tokens = {key: value for key, value in settings.items() if key.endswith(kept)}
    model.generation_config = type(model.generation_config)(**tokens)


def start_search(options: DecodingOptions) -> dict[str, Any]:
    """Seed torch if the options ask for sampling, and return the arguments of `generate` for their search."""
    if not options.temperature:
        return {"num_beams": options.beam, "do_sample": False}
    torch.manual_seed(options.seed)
    return {"num_beams": options.beam, "do_sample": True, "temperature": options.temperature, "top_k": 0}


class LogProbabilities:
    """A logits processor that changes nothing, and adds up each hypothesis's log-probability.

    `generate` gives those only together with every step's logits, which can take gigabytes.
    """

    def __init__(self, beam: int) -> None:
        self._beam, self._prompt = beam, 0
        self._sums: dict[tuple[int, ...], float] = {}  # by the input's number and the tokens written
        self._rows: dict[tuple[int, ...], int] = {}

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._prompt = self._prompt or tokens.shape[1]
        keys = [(row // self._beam, *each) for row, each in enumerate(tokens[:, self._prompt :].tolist())]
        if self._rows:
            gains = self._last[[self._rows[key[:-1]] for key in keys], tokens[:, -1]].tolist()
            self._sums |= {key: self._sums.get(key[:-1], 0) + gain for key, gain in zip(keys, gains, strict=True)}
        self._rows = {key: row for row, key in enumerate(keys)}
        self._last: torch.Tensor = scores if self._beam > 1 else scores.log_softmax(-1)  # a beam's are normalised
        return scores

    def mean(self, number: int, tokens: Sequence[int], stops: Collection[int]) -> float:
        """Return the mean log-probability of the tokens written for an input, before a stop or the last one."""
        words = list(itertools.takewhile(lambda token: token not in stops, tokens[:-1]))
        return self._sums.get((number, *words), 0) / max(1, len(words))


def context_length(config: Any) -> int | None:
    """Return the number of positions that the model has, or None if it has no limit."""
    name = "max_target_positions" if config.model_type == "whisper" else "max_position_embeddings"
    return getattr(config.get_text_config(), name, None)


def choose_max_length(given: int | None, config: Any, name: str) -> int:
    """Return --max_length or its default, within the model's positions."""
    limit = context_length(config)
    if given is None:
        return min(DEFAULT_MAX_LENGTH, limit or DEFAULT_MAX_LENGTH)
    if limit is not None and given > limit:
        raise CCLError(f"--max_length {given} is more than the {limit} positions of {name}.")
    return given


def with_bases(name: str) -> list[str]:
    """Return a model's name, followed, if it is LoRA adapters, by those of the models beneath it."""
    names = [name]
    while Path(names[-1], ADAPTER_CONFIG).is_file():
        with loading(_FLAG, name):
            from peft import PeftConfig

            base = PeftConfig.from_pretrained(names[-1]).base_model_name_or_path
        if not base or base in names:
            raise CCLError(f"The adapters in {name} name no base model; correct it in their {ADAPTER_CONFIG}.")
        names.append(base)
    return names
