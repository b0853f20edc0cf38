"""The settings of `ccl prepare`, kept apart so that `ccl --help` imports nothing heavy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.settings import setting
from ..errors import CCLError

ALPHABETS = ("latin", "corpus")  # of the cipher
FEATURE_MODEL, REGIONS = "facebook/dinov2-small", 36  # for photographs
MIN_FRAMES = 5  # of 10 ms, the fewest that a speech model takes
_MOST_WITH_GLOSSES = 1_000  # subwords of a source, which then fits fairseq's 1,024 positions


@dataclass(frozen=True)
class Layout:
    """How to read the user's corpora: --columns and --literal-quotes."""

    columns: tuple[str, ...] | None = None  # the source's and the target's, as names or as numbers from 1
    literal_quotes: bool = False


@dataclass(frozen=True)
class TextOptions:
    """The flags of `ccl prepare text`."""

    source_lang: str
    target_lang: str
    vocab_size: int = setting(10_000, "subwords for both languages together", "N")
    character_coverage: float = setting(1.0, "the share of characters that get a subword; the rest are <unk>", "SHARE")
    max_length: int = setting(250, "a training side's most subwords", "N")
    max_ratio: float | None = setting(None, "leave out training pairs with one side over R times the other", "R")
    overwrite: bool = False
    bpe_merges: int | None = setting(None, "for tokenised text: learn N merges of subword-nmt's BPE instead", "N")
    cipher_keys: Sequence[int] = setting(
        (), "for ccl_cipherdaug: add a copy of the source with its letters shifted by each K", "K", nargs="+"
    )
    cipher_alphabet: str | None = setting(
        None, "the letters to shift: latin is a to z, corpus the training source's (default: corpus)", choices=ALPHABETS
    )
    tokenizer: str | None = setting(None, "for vl_t5: use this Hugging Face T5's subwords, and learn none", "NAME")
    source_prefix: str | None = setting(None, "for a T5: text before each source (default: that model's own)", "TEXT")
    vocabulary_from: str | None = setting(None, "reuse this prepared folder's subwords, to suit its models", "FOLDER")
    word_table: bool = setting(False, "learn a word table, and follow each source word with its likeliest translation")

    def check(self) -> None:
        """Raise CCLError if a setting is out of range or contradicts another."""
        for lang in (self.source_lang, self.target_lang):
            if not re.fullmatch(r"\w[\w.-]*", lang):
                raise CCLError(f"{lang!r} is not a language code; give the files' ending without its dot, such as en.")
        if self.source_lang == self.target_lang:
            raise CCLError(f"The source and the target are both {self.source_lang}; -s and -t must differ.")
        if self.vocab_size < 5:
            raise CCLError("--vocab-size counts the four special symbols too, so it must be above 4.")
        if not 0.98 <= self.character_coverage <= 1:
            raise CCLError("--character-coverage must be between 0.98 and 1.")
        if self.max_length < 1 or not (self.max_ratio is None or self.max_ratio >= 1):
            raise CCLError("--max-length and --max-ratio must be at least 1.")
        if self.bpe_merges is not None and self.bpe_merges < 1:
            raise CCLError("--bpe-merges must be at least 1.")
        if self.source_prefix and not (self.tokenizer or self.vocabulary_from):
            raise CCLError("--source-prefix is for a pretrained model; give its --tokenizer too.")
        if self.word_table and (self.tokenizer or self.bpe_merges or self.cipher_keys):
            raise CCLError("--word-table does not go with --tokenizer, --bpe-merges or --cipher-keys; drop one.")
        if self.cipher_alphabet and not self.cipher_keys:
            raise CCLError("--cipher-alphabet alone enciphers nothing; add --cipher-keys 1.")

    def reason_to_filter(self, source_length: int, target_length: int, glossed_length: int = 0) -> str | None:
        """Return why a training pair with these numbers of subwords is left out, or None if it is kept."""
        shorter, longer = sorted((source_length, target_length))
        if shorter == 0:
            return "a side is empty"
        if longer > self.max_length or glossed_length > max(_MOST_WITH_GLOSSES, self.max_length):
            return f"a side has over {self.max_length} subwords (--max-length)"
        if self.max_ratio is not None and longer > self.max_ratio * shorter:
            return f"a side is over {self.max_ratio:g} times as long as the other (--max-ratio)"
        return None


@dataclass(frozen=True)
class SpeechOptions:
    """The flags of `ccl prepare mustc` and `ccl prepare speech`."""

    vocab_size: int = setting(8_000, "subwords to learn from the translations", "N")
    subword_model: Path | None = setting(None, "use this SentencePiece model, and learn none", "FILE")
    dictionary: Path | None = setting(None, "a pretrained checkpoint's dictionary for --subword-model", "FILE")
    waveforms: bool = setting(False, "store 16 kHz waveforms in place of filterbanks")
    max_frames: int = setting(3_000, "leave out training clips over N x 10 ms", "N")
    workers: int | None = setting(None, "processes that decode audio (default: one for each core)", "N")
    overwrite: bool = False

    def check(self) -> None:
        """Raise CCLError if a setting is out of range or contradicts another."""
        if self.subword_model and self.vocab_size != SpeechOptions.vocab_size:
            raise CCLError("--subword-model has its own size and would ignore --vocab-size; drop one.")
        if self.dictionary and not self.subword_model:
            raise CCLError("--dictionary numbers an existing model's subwords; give --subword-model too.")
        if self.vocab_size < 5 or self.max_frames < MIN_FRAMES or (self.workers is not None and self.workers < 1):
            raise CCLError(f"--vocab-size and --max-frames must be at least {MIN_FRAMES}, and --workers at least 1.")
