"""A tiny model of each family of translators, with its real classes, and synthetic pairs and clips for them."""

import json

import numpy as np
import sentencepiece
import soundfile
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel
from transformers.models.whisper.tokenization_whisper import LANGUAGES

PAIRS = [
    ("the red dog runs", "der rote Hund rennt"),
    ("two cats sleep here now", "zwei Katzen schlafen jetzt hier"),
    ("a bird sings", "ein Vogel singt"),
]
LETTERS = ["▁", *"abcdefghijklmnopqrstuvwxyzEGHKV:<>/_"]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
_SIDES = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
SIZES = {"d_model": 32, **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in _SIDES.items()}}
_BART = {**SIZES, "max_position_embeddings": 64, "init_std": 0.1}
_BART |= {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}


def numbered(tokens):
    """Return a vocabulary that maps each different token to its id."""
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def scored(tokens):
    """Return the tokens as a unigram vocabulary with equal scores."""
    return [(token, -1.0) for token in tokens]


def write_pieces(path, side):
    """Write one side's SentencePiece model and return its pieces. The sides differ, so a mix-up shows."""
    with path.open("wb") as file:
        lines = iter([*(pair[side] for pair in PAIRS * 3), "".join(LETTERS[1:])])
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=file, model_type="bpe", vocab_size=60, minloglevel=2, num_threads=1
        )
    model = sentencepiece.SentencePieceProcessor(str(path))
    return [model.id_to_piece(index) for index in range(3, len(model))]


def marian(folder, targets=()):
    """Return the tokeniser and configuration of a tiny Marian model."""
    pieces = [piece for side in (0, 1) for piece in write_pieces(folder / f"{side}.spm", side)]
    vocabulary = numbered(["</s>", "<unk>", *pieces, *targets, "<pad>"])
    (folder / "pieces.json").write_text(json.dumps(vocabulary))
    files = [str(folder / name) for name in ("0.spm", "1.spm", "pieces.json")]
    tokenizer = transformers.MarianTokenizer(*files, source_lang="en", target_lang="gem" if targets else "de")
    tokens = {"pad_token_id": len(vocabulary) - 1, "decoder_start_token_id": len(vocabulary) - 1, "eos_token_id": 0}
    return tokenizer, transformers.MarianConfig(vocab_size=len(vocabulary), **_BART | tokens)


def marian_multi(folder):
    """Return the tokeniser and configuration of a tiny Marian model with two target languages."""
    return marian(folder, [">>nld<<", ">>deu<<"])


def m2m100(folder):
    """Return the tokeniser and configuration of a tiny M2M100 model."""
    vocabulary = numbered([*SPECIAL, *write_pieces(folder / "0.spm", 0)])
    (folder / "pieces.json").write_text(json.dumps(vocabulary))
    tokenizer = transformers.M2M100Tokenizer(str(folder / "pieces.json"), str(folder / "0.spm"))
    return tokenizer, transformers.M2M100Config(
        vocab_size=len(vocabulary) + 108, encoder_layerdrop=0.0, decoder_layerdrop=0.0, **_BART
    )


def nllb(_):
    """Return the tokeniser and configuration of a tiny NLLB model."""
    tokenizer = transformers.NllbTokenizer(numbered([*SPECIAL, *LETTERS]), [])
    return tokenizer, transformers.M2M100Config(
        vocab_size=len(tokenizer), encoder_layerdrop=0.0, decoder_layerdrop=0.0, **_BART
    )


def mbart(_, kind="MBartTokenizer"):
    """Return the tokeniser and configuration of a tiny mBART model."""
    tokenizer = getattr(transformers, kind)(vocab=scored([*SPECIAL, *LETTERS]))
    return tokenizer, transformers.MBartConfig(vocab_size=len(tokenizer), **_BART)


def mbart50(folder):
    """Return the tokeniser and configuration of a tiny mBART-50 model."""
    return mbart(folder, "MBart50Tokenizer")


def t5(_):
    """Return the tokeniser and configuration of a tiny T5 model."""
    tokenizer = transformers.T5Tokenizer(vocab=scored(["<pad>", "</s>", "<unk>", *LETTERS, "▁translate"]), extra_ids=0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    return tokenizer, transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes)


def whisper(folder):
    """Return the tokeniser and configuration of a Whisper model whose window is one second."""
    marks = [f"<|{mark}|>" for mark in ("startoftranscript", *LANGUAGES, "translate", "transcribe", "notimestamps")]
    vocabulary = numbered([*sorted(ByteLevel.alphabet()), "<|endoftext|>", *marks])
    tokenizer = transformers.WhisperTokenizer(vocabulary, [], pad_token="<|endoftext|>", extra_special_tokens=marks)
    transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1).save_pretrained(folder)
    tokens = {**dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 256), "decoder_start_token_id": 257}
    sizes = {"num_mel_bins": 8, "max_source_positions": 50, "max_target_positions": 48, "init_std": 0.1, **SIZES}
    return tokenizer, transformers.WhisperConfig(
        vocab_size=len(tokenizer), begin_suppress_tokens=None, **sizes, **tokens
    )


FAMILIES = {each.__name__: each for each in (marian, marian_multi, m2m100, nllb, mbart, mbart50, t5, whisper)}


def write_translator(folder, name):
    """Write a tiny model of the named family with random weights, and return its folder."""
    tokenizer, config = FAMILIES[name](folder)
    torch.manual_seed(0)
    kind = transformers.AutoModelForSpeechSeq2Seq if name == "whisper" else transformers.AutoModelForSeq2SeqLM
    model = kind.from_config(config)
    if name == "whisper":
        ids, settings = tokenizer.get_vocab(), model.generation_config
        settings.lang_to_id = {f"<|{code}|>": ids[f"<|{code}|>"] for code in LANGUAGES}
        settings.task_to_id = {task: ids[f"<|{task}|>"] for task in ("translate", "transcribe")}
        settings.no_timestamps_token_id, settings._from_model_config = ids["<|notimestamps|>"], False
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def tone(pitch, seconds, rate=16_000):
    """Return the samples of a sine wave."""
    return (0.3 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write_clips(folder, lengths=(0.5, 0.8, 0.3)):
    """Write a table of tones, each with a translation of PAIRS."""
    rows = ["audio\ttgt_text"]
    for index, seconds in enumerate(lengths):
        soundfile.write(folder / f"{index}.wav", tone(300 * 3 ** (index % 3), seconds, 8_000), 8_000)
        rows.append(f"{index}.wav\t{PAIRS[index % 3][1]}")
    (folder / "clips.tsv").write_text("\n".join(rows) + "\n")
    return folder / "clips.tsv"
