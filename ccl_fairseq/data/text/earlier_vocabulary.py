"""--vocabulary-from: the subwords of a folder that a model was already trained on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...errors import CCLError
from ...files.lines import read_lines
from ..augment.cipher import Alphabet, choose_alphabet
from ..options import TextOptions
from ..prepared_folder import BPE_CODES, SUBWORD_MODEL, TOKENIZER_FILE, read_manifest, subword_model_in
from ..subwords import UNKNOWN_ID, Subwords
from ..subwords.bpe import bpe_subwords
from ..subwords.sentence_pieces import read_sentence_pieces
from ..subwords.t5 import read_stored_t5_subwords
from ..word_table import WordTable


class EarlierVocabulary:
    """The subwords, source prefix and cipher alphabet of an earlier prepared folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._manifest = folder, (read_manifest(folder) if folder.is_dir() else None) or {}
        model = subword_model_in(folder)
        if "source_lang" not in self._manifest or model is None:
            raise CCLError(f"--vocabulary-from takes a folder that ccl prepare text wrote, and {folder} is none.")
        source, target = (self._read_dictionary_pieces(self._manifest[side]) for side in ("source_lang", "target_lang"))
        readers = {
            SUBWORD_MODEL: read_sentence_pieces,
            BPE_CODES: lambda path: bpe_subwords(path.read_text(encoding="utf-8"), source),
            TOKENIZER_FILE: read_stored_t5_subwords,
        }
        self.subwords: Subwords = readers[model.name](model)
        self.is_private, self.target_lang = bool(self._manifest.get("private_subwords")), self._manifest["target_lang"]
        self.word_table = WordTable.read(folder) if self._manifest.get("word_table") else None
        if not self.subwords.pieces == source == target:
            raise CCLError(f"The dictionaries in {folder} are no longer those of its {model.name}; restore them.")

    def source_prefix(self, options: TextOptions) -> str | None:
        """Return the --source-prefix that was given, or else the folder's."""
        if options.source_prefix and self.subwords.file_name != TOKENIZER_FILE:
            raise CCLError(f"--source-prefix is for a pretrained model, and {self._folder} has no --tokenizer.")
        if options.source_prefix is not None:
            return options.source_prefix
        prefix, langs = self._manifest.get("source_prefix"), (options.source_lang, options.target_lang)
        if prefix and langs != (self._manifest["source_lang"], self._manifest["target_lang"]):
            raise CCLError(
                f"The sources in {self._folder} start with {prefix!r}, which is for other languages; "
                "give --source-prefix, or --source-prefix '' for none."
            )
        return prefix

    def alphabet(self, options: TextOptions, characters: Counter[str]) -> Alphabet:
        """Return the folder's alphabet if it suits, since its subwords were learned on that one, or else a new one."""
        cipher = self._manifest.get("cipher")
        is_same_source = options.source_lang == self._manifest["source_lang"]
        if cipher and is_same_source and options.cipher_alphabet in (None, cipher["alphabet"]):
            options = replace(options, cipher_alphabet=cipher["alphabet"])
            if cipher["alphabet"] == "corpus":
                characters = Counter(cipher["rings"][0])
        return choose_alphabet(options, characters)

    def counting_lacks(self, texts: Iterator[tuple[str, ...]], lacking: dict[str, int]) -> Iterator[tuple[str, ...]]:
        """Pass the texts on, and at their end put into `lacking` each character that has no subword, by frequency."""
        known = set(" ".join(self.subwords.pieces))
        counts: Counter[str] = Counter()
        for row in texts:
            if not known.issuperset(text := "".join(row)):
                counts.update(character for character in text if character not in known)
            yield row
        # A T5 tokeniser rewrites some characters into ones that it has.
        lacking.update({each: n for each, n in counts.most_common() if UNKNOWN_ID in self.subwords.encode([each])[0]})

    def _read_dictionary_pieces(self, lang: str) -> list[str]:
        return [line.rpartition(" ")[0] for line in read_lines(self._folder / f"dict.{lang}.txt", compose=False)]
