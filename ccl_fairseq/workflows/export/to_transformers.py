"""transformers' form of a model: M2M100 for pre-norm layers, and Marian for post-norm ones."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from ...data.folder import BPE_CODES
from ...data.subwords import BEGIN_ID, END_ID, FIRST_ID, PAD_ID, UNKNOWN_ID
from ...huggingface import import_transformers, loading
from ..model.finding import TextFacts
from ..model.vocabulary import never_written
from .plain_transformer import SIDES, NotConvertible, PlainTransformer

_SPECIAL_TOKENS = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_EMBEDDINGS = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "decoder.output_projection.weight")
_WORD_END = "</w>"


def write_transformers(model: PlainTransformer, facts: TextFacts, subword_model: Path, folder: Path) -> None:
    transformers = import_transformers("--to transformers")
    if facts.source_symbols != facts.target_symbols:
        raise NotConvertible("a dictionary for each language")
    if model.has("encoder.layernorm_embedding"):
        raise NotConvertible("--layernorm-embedding")
    if model.is_pre_norm and (model.has_learned_positions or not model.has("decoder.layer_norm")):
        raise NotConvertible("pre-norm layers with learned positions or without a final norm")
    write_tokenizer = _write_bpe_tokenizer if subword_model.name == BPE_CODES else _write_marian_tokenizer
    size = write_tokenizer(transformers, facts, subword_model, folder)
    converted = _convert(transformers, model, size)
    unwritten, symbols = set(never_written(facts)), facts.target_symbols
    converted.generation_config.update(
        num_beams=5,
        length_penalty=facts.length_penalty,
        no_repeat_ngram_size=facts.no_repeat,
        early_stopping=True,  # as fairseq, once it has that many finished translations
        max_length=min(facts.positions, 2 * facts.longest + 10),
        suppress_tokens=[index for index in range(size) if index >= len(symbols) or symbols[index] in unwritten],
    )
    converted._keys_to_ignore_on_save = None  # Marian's own sinusoids have other frequencies than fairseq's
    converted.save_pretrained(folder)
    shutil.copymode(folder / "config.json", folder / "model.safetensors")  # which is written for its owner alone


def read_transformers(folder: Path, facts: TextFacts) -> PlainTransformer:
    """From a folder that `write_transformers` wrote."""
    with loading("the model", str(folder)) as transformers:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, use_safetensors=True, dtype=torch.float32)
    config, is_pre_norm = model.config, model.config.model_type == "m2m_100"
    weights = model.model.state_dict() | {"decoder.output_projection.weight": model.lm_head.weight.detach()}
    weights |= {name: weights[name][: len(facts.target_symbols)] for name in _EMBEDDINGS}
    for side in SIDES if is_pre_norm else ():
        positions = getattr(model.model, side).embed_positions
        weights[f"{side}.embed_positions.weight"] = positions.weights[positions.offset :]
    scale = config.d_model**0.5 if config.scale_embedding else 1
    return PlainTransformer(
        weights, config.encoder_attention_heads, config.activation_function, is_pre_norm, scale, False
    )


def _convert(transformers: Any, model: PlainTransformer, size: int) -> Any:
    weights = dict(model.weights)
    for name in _EMBEDDINGS:  # fairseq reads a subword that its dictionary lacks as <unk>
        weights[name] = torch.cat([weights[name], weights[name][UNKNOWN_ID].expand(size - len(weights[name]), -1)])
    is_shared = all(torch.equal(weights[name], weights[_EMBEDDINGS[0]]) for name in _EMBEDDINGS)
    positions, width = weights["encoder.embed_positions.weight"].shape
    settings = {
        "vocab_size": size,
        "d_model": width,
        "max_position_embeddings": positions,
        "activation_function": model.activation,
        "scale_embedding": model.embedding_scale != 1,
        "tie_word_embeddings": is_shared,
        "attention_dropout": 0.0,
        "bos_token_id": BEGIN_ID,
        "pad_token_id": PAD_ID,
        "eos_token_id": END_ID,
        "decoder_start_token_id": END_ID,
    }
    for side in SIDES:
        settings |= {
            f"{side}_layers": model.layers(side),
            f"{side}_attention_heads": model.heads,
            f"{side}_ffn_dim": len(weights[f"{side}.layers.0.fc1.weight"]),
            f"{side}_layerdrop": 0.0,
        }
    if model.is_pre_norm:
        config = transformers.M2M100Config(**settings)
    else:
        config = transformers.MarianConfig(
            **settings, forced_eos_token_id=END_ID, share_encoder_decoder_embeddings=is_shared
        )
    converted = transformers.AutoModelForSeq2SeqLM.from_config(config)
    weights["shared.weight"] = weights[_EMBEDDINGS[0]]
    converted.model.load_state_dict({name: weights[name] for name in converted.model.state_dict()})
    converted.lm_head.load_state_dict({"weight": weights["decoder.output_projection.weight"]})
    return converted


def _write_marian_tokenizer(transformers: Any, facts: TextFacts, subword_model: Path, folder: Path) -> int:
    """It runs SentencePiece itself and adds only the end of the sentence, so it serves M2M100 too."""
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = Path(scratch, "vocab.json")
        vocabulary.write_text(json.dumps({symbol: index for index, symbol in enumerate(facts.source_symbols)}))
        files = map(str, (subword_model, subword_model, vocabulary))
        transformers.MarianTokenizer(*files, **_tokenizer_settings(facts)).save_pretrained(folder)
    return len(facts.source_symbols)


def _write_bpe_tokenizer(transformers: Any, facts: TextFacts, codes: Path, folder: Path) -> int:
    """Gives the number of tokens, which exceeds the dictionary's: each step of a merge needs one."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    header, *lines = codes.read_text(encoding="utf-8").rstrip("\n").split("\n")
    if header != "#version: 0.2":
        raise NotConvertible("subword-nmt codes of before version 0.2")
    merges = [(first, second) for first, second in map(str.split, lines)]
    special, pieces = facts.source_symbols[:FIRST_ID], facts.source_symbols[FIRST_ID:]
    # subword-nmt marks a piece that the word goes on after, and this library the piece that ends it.
    tokens = [*special, *(piece[:-2] if piece.endswith("@@") else piece + _WORD_END for piece in pieces)]
    tokens += sorted({token for merge in merges for token in (*merge, "".join(merge))} - set(tokens))
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", end_of_word_suffix=_WORD_END))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.WhitespaceSplit(), decoders.BPEDecoder(_WORD_END)
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", END_ID)])
    settings = _tokenizer_settings(facts) | {"model_input_names": ["input_ids", "attention_mask"]}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **settings).save_pretrained(folder)
    return len(tokens)


def _tokenizer_settings(facts: TextFacts) -> dict[str, Any]:
    # "</s>" in a user's text must not end the sentence.
    return {**_SPECIAL_TOKENS, "model_max_length": facts.positions, "split_special_tokens": True}
