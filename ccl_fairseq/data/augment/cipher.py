"""CipherDAug's cipher, which moves each letter along a ring, and the enciphered sources in a prepared folder."""

import hashlib
import mmap
import re
import shlex
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ...core.settings import flag
from ...errors import CCLError
from ..options import TextOptions
from ..prepared_folder import read_manifest

# A subfolder, because fairseq would take train1.* for more training data.
_VIEWS_FOLDER = "cipher"
# Moses writes these for punctuation, so their letters are no letters of the sentence.
_MOSES_ESCAPE = re.compile(r"(&(?:amp|apos|quot|lt|gt);)")


@dataclass(frozen=True)
class Alphabet:
    """The rings of letters that a cipher moves along."""

    name: str
    rings: Sequence[str]  # all of one length

    @classmethod
    def latin(cls) -> "Alphabet":
        """Return the paper's alphabet: a to z and round again, with case kept."""
        return cls("latin", [string.ascii_lowercase, string.ascii_uppercase])

    @classmethod
    def from_corpus(cls, characters: Iterable[str]) -> "Alphabet":
        """Return CipherDAug's alphabet: one ring of the given letters, of both cases, by code point."""
        letters = sorted(filter(str.isalpha, set(characters)))
        if len(letters) < 2:
            raise CCLError("The text has fewer than two different letters, so no ring can be made from it.")
        return cls("corpus", ["".join(letters)])

    def __len__(self) -> int:
        return len(self.rings[0])


class Cipher:
    """A function that moves each letter of a sentence `key` places. Whatever is on no ring stays as it is."""

    def __init__(self, alphabet: Alphabet, key: int) -> None:
        shift = key % len(alphabet)
        shifted = [ring[shift:] + ring[:shift] for ring in alphabet.rings]
        self._table = str.maketrans("".join(alphabet.rings), "".join(shifted))

    def __call__(self, sentence: str) -> str:
        parts = _MOSES_ESCAPE.split(sentence)
        parts[::2] = [text.translate(self._table) for text in parts[::2]]
        return "".join(parts)


def choose_alphabet(options: TextOptions, characters: Counter[str]) -> Alphabet:
    """Return the alphabet for a source with these character counts. Refuse keys that would give two equal views."""
    alphabet = Alphabet.latin() if options.cipher_alphabet == "latin" else Alphabet.from_corpus(characters)
    letters = {character: count for character, count in characters.items() if character.isalpha()}
    moved = sum(count for letter, count in letters.items() if letter in "".join(alphabet.rings))
    if 2 * moved <= sum(letters.values()):
        raise CCLError(
            "Most of the training source is not in the letters a to z, so the latin ring would barely change it; "
            "use --cipher-alphabet corpus."
        )
    shifts = [key % len(alphabet) for key in (0, *options.cipher_keys)]
    if len(set(shifts)) < len(shifts):
        raise CCLError(
            f"On a ring of {len(alphabet)} letters, --cipher-keys {' '.join(map(str, options.cipher_keys))} gives "
            f"the plain text, or one ciphertext twice; use different keys from 1 to {len(alphabet) - 1}."
        )
    return alphabet


def source_names(split: str, source_lang: str, target_lang: str, keys: Sequence[int]) -> list[str]:
    """Return the file stems of the plain source and then of each view, relative to the folder."""
    ending = f"{source_lang}-{target_lang}.{source_lang}"
    return [f"{split}.{ending}", *(f"{_VIEWS_FOLDER}/{split}.key{key}.{ending}" for key in keys)]


def describe_views(folder: Path, splits: Sequence[str], options: TextOptions, alphabet: Alphabet) -> dict[str, Any]:
    """Return the manifest's entry for the cipher, with checksums that later tell whether the views still line up."""
    langs = (options.source_lang, options.target_lang)
    names = [name for split in splits for name in source_names(split, *langs, options.cipher_keys)]
    return {
        "alphabet": alphabet.name,
        "rings": alphabet.rings,
        "sha256": {name: _checksum(folder / name) for name in names},
    }


def stored_alphabet(folder: Path) -> Alphabet:
    """Return the alphabet that a prepared folder's views were made with."""
    cipher = (read_manifest(folder) or {}).get("cipher")
    if cipher is None:
        raise CCLError(f"{folder} stores no ring; give a folder that ccl prepare text --cipher-keys wrote.")
    return Alphabet(cipher["alphabet"], cipher["rings"])


def find_views(folder: Path, split: str, source_lang: str, target_lang: str) -> list[Path]:
    """Return the file stems of a split's views, after checking that they line up with its source."""
    manifest = read_manifest(folder) or {}
    has_views = "cipher" in manifest

    def refuse(fault: str, *, rewrite: bool) -> CCLError:
        # Views change the vocabulary, so a folder that models may have been trained on is not replaced.
        out = [str(folder), "--overwrite"] if rewrite else [f"{folder}-{'new' if has_views else 'cipher'}"]
        command = _prepare_command(manifest, source_lang, target_lang, out)
        return CCLError(f"{fault}; with your text's prefixes, run: {command}")

    if not has_views:
        raise refuse(f"{folder} has no enciphered views, which ccl_cipherdaug trains on", rewrite=False)
    if manifest["source_lang"] != source_lang:
        raise refuse(f"The views in {folder} encipher {manifest['source_lang']}, not {source_lang}", rewrite=False)
    if split not in manifest["splits"]:
        raise refuse(f"The split {split} in {folder} has no enciphered views", rewrite=False)
    names = source_names(split, source_lang, target_lang, manifest["cipher_keys"])
    for name in names:
        if _checksum(folder / name) != manifest["cipher"]["sha256"].get(name):
            fault = f"{folder / name}.bin or .idx is missing or was changed, so the views do not line up"
            raise refuse(fault, rewrite=True)
    return [folder / name for name in names[1:]]


def _checksum(stem: Path) -> str | None:
    """Return the SHA-256 of a binary dataset's two files, or None if one is missing or empty."""
    digest = hashlib.sha256()
    for path in (Path(f"{stem}.idx"), Path(f"{stem}.bin")):
        if not path.is_file() or not path.stat().st_size:
            return None
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            digest.update(content)
    return digest.hexdigest()


def _prepare_command(manifest: dict[str, Any], source_lang: str, target_lang: str, out: list[str]) -> str:
    """Return the command that makes the folder again with views. The user must fill in the corpora."""
    words = ["ccl", "prepare", "text"]
    for split in manifest.get("splits", ("train", "valid")):
        words += [f"--{split}", f"{split.upper()}_PREFIX"]
    words += ["-s", source_lang, "-t", target_lang]
    settings = manifest | {"cipher_keys": manifest.get("cipher_keys") or [1, 2]}
    for option in fields(TextOptions)[2:]:
        if (value := settings.get(option.name, option.default)) != option.default:
            words += [flag(option.name), *map(str, value if isinstance(value, list) else [value])]
    return shlex.join([*words, "--out", *out])
