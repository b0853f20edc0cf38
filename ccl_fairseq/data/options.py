"""The settings of `ccl prepare text`. Kept apart so that `ccl --help` imports nothing heavy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields

from ..core.settings import flag
from ..errors import CCLError
from .cipher import ALPHABETS


@dataclass(frozen=True)
class Layout:
    """What a user may say of their tables and records."""

    columns: tuple[str, str] | None = None  # the source's and the target's, as names or as numbers from 1
    literal_quotes: bool = False


@dataclass(frozen=True)
class TextOptions:
    source_lang: str
    target_lang: str
    vocab_size: int = 10_000
    character_coverage: float = 1.0
    max_length: int = 250
    max_ratio: float | None = None
    overwrite: bool = False
    bpe_merges: int | None = None
    cipher_keys: Sequence[int] = ()
    cipher_alphabet: str | None = None  # corpus, if there are keys
    tokenizer: str | None = None
    source_prefix: str | None = None  # the tokeniser's model's own
    vocabulary_from: str | None = None  # a prepared folder

    def as_flags(self) -> list[str]:
        """The words that give these settings on the command line, `overwrite` aside."""
        words = ["-s", self.source_lang, "-t", self.target_lang]
        for option in fields(self)[2:]:
            value = getattr(self, option.name)
            if value not in (option.default, []) and option.name != "overwrite":
                values = value if isinstance(value, list | tuple) else [value]
                words += [flag(option.name), *map(str, values)]
        return words

    def check(self) -> None:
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
        if self.bpe_merges and (self.vocab_size, self.character_coverage) != (TextOptions.vocab_size, 1):
            raise CCLError(
                "--bpe-merges would ignore SentencePiece's --vocab-size and --character-coverage; drop them."
            )
        learning = (self.vocab_size, self.character_coverage, self.bpe_merges)
        if self.tokenizer and learning != (TextOptions.vocab_size, 1, None):
            raise CCLError("--tokenizer learns no subwords; drop --vocab-size, --character-coverage and --bpe-merges.")
        if self.vocabulary_from and (self.tokenizer or learning != (TextOptions.vocab_size, 1, None)):
            raise CCLError(
                "--vocabulary-from learns no subwords; drop --vocab-size, --character-coverage, --bpe-merges "
                "and --tokenizer."
            )
        if self.source_prefix and not (self.tokenizer or self.vocabulary_from):
            raise CCLError("--source-prefix is for a pretrained model; give its --tokenizer too.")
        if self.cipher_alphabet not in (None, *ALPHABETS):
            raise CCLError(f"--cipher-alphabet must be {' or '.join(ALPHABETS)}, not {self.cipher_alphabet!r}.")
        if self.cipher_alphabet and not self.cipher_keys:
            raise CCLError("--cipher-alphabet alone enciphers nothing; add --cipher-keys 1.")

    def reason_to_filter(self, source_length: int, target_length: int) -> str | None:
        shorter, longer = sorted((source_length, target_length))
        if shorter == 0:
            return "a side is empty"
        if longer > self.max_length:
            return f"a side has over {self.max_length} subwords (--max-length)"
        if self.max_ratio is not None and longer > self.max_ratio * shorter:
            return f"a side is over {self.max_ratio:g} times as long as the other (--max-ratio)"
        return None
