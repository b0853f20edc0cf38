"""The enciphered sources in a prepared folder: how they are chosen, where they lie, and whether they still fit."""

import hashlib
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.settings import from_mapping
from ...errors import CCLError
from ..folder import read_manifest
from ..options import TextOptions
from .cipher import Alphabet

# A subfolder, because fairseq would take train1.* for more training data.
VIEWS_FOLDER = "cipher"


def choose_alphabet(options: TextOptions, characters: Counter[str]) -> Alphabet:
    """`characters` counts the training source's. Refuses a cipher that would leave a view the same as another."""
    alphabet = Alphabet.latin() if options.cipher_alphabet == "latin" else Alphabet.from_corpus(characters)
    letters = {character: count for character, count in characters.items() if character.isalpha()}
    moved = sum(count for letter, count in letters.items() if letter in alphabet)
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
    """The plain source and then each view, relative to the folder and without .bin or .idx."""
    ending = f"{source_lang}-{target_lang}.{source_lang}"
    return [f"{split}.{ending}", *(f"{VIEWS_FOLDER}/{split}.key{key}.{ending}" for key in keys)]


def describe_views(folder: Path, splits: Sequence[str], options: TextOptions, alphabet: Alphabet) -> dict[str, Any]:
    """The manifest's entry. Views and source line up only while all are as written, which the checksums tell."""
    langs = (options.source_lang, options.target_lang)
    names = [name for split in splits for name in source_names(split, *langs, options.cipher_keys)]
    return {
        "alphabet": alphabet.name,
        "rings": alphabet.rings,
        "sha256": {name: _checksum(folder / name) for name in names},
    }


def stored_alphabet(folder: Path) -> Alphabet:
    cipher = (read_manifest(folder) or {}).get("cipher")
    if cipher is None:
        raise CCLError(f"{folder} stores no ring; give a folder that ccl prepare text --cipher-keys wrote.")
    return Alphabet(cipher["alphabet"], cipher["rings"])


def find_views(folder: Path, split: str, source_lang: str, target_lang: str) -> list[Path]:
    """The stems of a split's views, once they are known to line up with its source."""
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
    digest = hashlib.sha256()
    for path in (Path(f"{stem}.idx"), Path(f"{stem}.bin")):
        if not path.is_file() or not path.stat().st_size:
            return None
        digest.update(np.memmap(path, mode="r").data)
    return digest.hexdigest()


def _prepare_command(manifest: dict[str, Any], source_lang: str, target_lang: str, out: list[str]) -> str:
    """The command that made the folder, with views. The manifest holds no paths, so the prefixes are the user's."""
    words = ["ccl", "prepare", "text"]
    for split in manifest.get("splits", ("train", "valid")):
        words += [f"--{split}", f"{split.upper()}_PREFIX"]
    keys = manifest.get("cipher_keys") or (1, 2)
    options = from_mapping(
        TextOptions, {**manifest, "source_lang": source_lang, "target_lang": target_lang, "cipher_keys": keys}
    )
    return shlex.join([*words, *options.as_flags(), "--out", *out])
