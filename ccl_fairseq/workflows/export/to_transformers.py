"""Writing a fairseq model for transformers: as M2M100 if its layers are pre-norm, and else as Marian."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch

from ...data.prepared_folder import BPE_CODES
from ...data.subwords import BEGIN_ID, END_ID, FIRST_ID, PAD_ID, UNKNOWN_ID
from ...huggingface import import_transformers
from ..model.plain_transformer import EMBEDDINGS, SIDES, NotConvertible, PlainTransformer
from ..model.vocabulary import TextModelInfo

_SPECIAL_TOKENS = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_WORD_END = "</w>"


def write_transformers(model: PlainTransformer, info: TextModelInfo, subword_model: Path, beam: int) -> None:
    """Write, beside the subword model, the weights, the tokeniser and the search settings of `ccl translate`."""
    transformers, folder = import_transformers("--to transformers"), subword_model.parent
    if info.source_symbols != info.target_symbols:
        raise NotConvertible("a dictionary for each language")
    if model.has_module("encoder.layernorm_embedding"):
        raise NotConvertible("--layernorm-embedding")
    if model.is_pre_norm and (model.has_learned_positions or not model.has_module("decoder.layer_norm")):
        raise NotConvertible("pre-norm layers with learned positions or without a final norm")
    write_tokenizer = _write_bpe_tokenizer if subword_model.name == BPE_CODES else _write_marian_tokenizer
    size = write_tokenizer(transformers, info, subword_model, folder)
    converted = _build_model(transformers, model, size)
    unwritten, symbols = set(info.never_written()), info.target_symbols
    converted.generation_config.update(
        num_beams=beam,
        no_repeat_ngram_size=info.no_repeat,
        renormalize_logits=True,  # as CTranslate2, after it has forbidden tokens
        min_length=2,  # with the decoder's start, so never empty
        max_length=min(info.positions, 2 * info.longest + 10),
        suppress_tokens=[index for index in range(size) if index >= len(symbols) or symbols[index] in unwritten],
    )
    if beam != 1:  # transformers refuses these for greedy search. fairseq too stops at `beam` finished translations.
        converted.generation_config.update(length_penalty=info.length_penalty, early_stopping=True)
    converted._keys_to_ignore_on_save = None  # Marian's own sinusoids have other frequencies than fairseq's
    converted.save_pretrained(folder)
    shutil.copymode(folder / "config.json", folder / "model.safetensors")  # which is written for its owner alone


def _build_model(transformers: Any, model: PlainTransformer, size: int) -> Any:
    """Return the transformers model with these weights, and embeddings for `size` tokens."""
    weights = dict(model.weights)
    for name in EMBEDDINGS:  # fairseq reads a subword that its dictionary lacks as <unk>
        weights[name] = torch.cat([weights[name], weights[name][UNKNOWN_ID].expand(size - len(weights[name]), -1)])
    is_shared = all(torch.equal(weights[name], weights[EMBEDDINGS[0]]) for name in EMBEDDINGS)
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
            f"{side}_layers": model.count_layers(side),
            f"{side}_attention_heads": model.heads,
            f"{side}_ffn_dim": len(weights[f"{side}.layers.0.fc1.weight"]),
            f"{side}_layerdrop": 0.0,
        }
    if model.is_pre_norm:
        config = transformers.M2M100Config(**settings)
    else:
        config = transformers.MarianConfig(**settings, share_encoder_decoder_embeddings=is_shared)
        config.forced_eos_token_id = None  # CTranslate2 forces no end at the limit
    converted = transformers.AutoModelForSeq2SeqLM.from_config(config)
    weights["shared.weight"] = weights[EMBEDDINGS[0]]
    converted.model.load_state_dict({name: weights[name] for name in converted.model.state_dict()})
    converted.lm_head.load_state_dict({"weight": weights["decoder.output_projection.weight"]})
    return converted


def _write_marian_tokenizer(transformers: Any, info: TextModelInfo, subword_model: Path, folder: Path) -> int:
    """Write a tokeniser that runs SentencePiece and adds only the end of the sentence, and return its size."""
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(json.dumps({symbol: index for index, symbol in enumerate(info.source_symbols)}))
    files = map(str, (subword_model, subword_model, vocabulary))
    transformers.MarianTokenizer(*files, **_common_tokenizer_config(info)).save_pretrained(folder)
    return len(info.source_symbols)


def _write_bpe_tokenizer(transformers: Any, info: TextModelInfo, codes: Path, folder: Path) -> int:
    """Write a tokeniser for subword-nmt's codes, and return its size, in which each step of a merge has a token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    header, *lines = codes.read_text(encoding="utf-8").rstrip("\n").split("\n")
    if header != "#version: 0.2":
        raise NotConvertible("subword-nmt codes of before version 0.2")
    merges = [(first, second) for first, second in map(str.split, lines)]
    special, pieces = info.source_symbols[:FIRST_ID], info.source_symbols[FIRST_ID:]
    # subword-nmt marks a piece that the word goes on after, and this library the piece that ends it.
    tokens = [*special, *(piece[:-2] if piece.endswith("@@") else piece + _WORD_END for piece in pieces)]
    tokens += sorted({token for merge in merges for token in (*merge, "".join(merge))} - set(tokens))
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", end_of_word_suffix=_WORD_END))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.WhitespaceSplit(), decoders.BPEDecoder(_WORD_END)
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", END_ID)])
    settings = _common_tokenizer_config(info) | {"model_input_names": ["input_ids", "attention_mask"]}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **settings).save_pretrained(folder)
    return len(tokens)


def _common_tokenizer_config(info: TextModelInfo) -> dict[str, Any]:
    # "</s>" in a user's text must not end the sentence.
    return {**_SPECIAL_TOKENS, "model_max_length": info.positions, "split_special_tokens": True}
