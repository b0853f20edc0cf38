"""CipherDAug's cipher: each letter moves a fixed number of places along a ring."""

import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...errors import CCLError

ALPHABETS = ("latin", "corpus")

# Moses writes these for punctuation, so their letters are no letters of the sentence.
_MOSES_ESCAPE = re.compile(r"(&(?:amp|apos|quot|lt|gt);)")


@dataclass(frozen=True)
class Alphabet:
    name: str
    rings: Sequence[str]  # all of one length

    @classmethod
    def latin(cls) -> "Alphabet":
        """The paper's: a to z and round again, with case kept."""
        return cls("latin", [string.ascii_lowercase, string.ascii_uppercase])

    @classmethod
    def from_corpus(cls, characters: Iterable[str]) -> "Alphabet":
        """CipherDAug's: one ring of the training source's letters, of both cases, by code point."""
        letters = sorted(filter(str.isalpha, set(characters)))
        if len(letters) < 2:
            raise CCLError("The text has fewer than two different letters, so no ring can be made from it.")
        return cls("corpus", ["".join(letters)])

    def __len__(self) -> int:
        return len(self.rings[0])

    def __contains__(self, character: str) -> bool:
        return any(character in ring for ring in self.rings)


class Cipher:
    """Call it on a sentence. Whatever is not on a ring stays as it is."""

    def __init__(self, alphabet: Alphabet, key: int) -> None:
        shift = key % len(alphabet)
        shifted = [ring[shift:] + ring[:shift] for ring in alphabet.rings]
        self._table = str.maketrans("".join(alphabet.rings), "".join(shifted))

    def __call__(self, sentence: str) -> str:
        parts = _MOSES_ESCAPE.split(sentence)
        parts[::2] = [text.translate(self._table) for text in parts[::2]]
        return "".join(parts)
