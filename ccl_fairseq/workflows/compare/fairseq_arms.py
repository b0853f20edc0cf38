"""Training an arm with fairseq-train on a user's own data folder, or under a user's own flags."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.recipes import Budget, staged
from ...core.settings import flag
from ...data.pairs.corpus import Pair
from ...data.pairs.sides import Direction
from ...data.prepared_folder import read_manifest, read_references, subword_model_in
from ...data.provenance import digest_of_files
from ...errors import CCLError, note, require_fairseq
from ...limits import MAX_SUBWORDS_TO_ALIGN
from ..model.fairseq_model import load_checkpoint
from ..model.finding import Checkpoint
from ..model.folder import ModelFolder
from ..train.choices import Choices, Overrides
from ..train.defaults import TextSize
from ..train.fairseq_backend import FairseqBackend
from ..train.splits import Splits
from .arms import last_value

_BYTES_IN_A_SUBWORD = 4  # roughly, for choosing the model by a data folder's size
_COSTLY_PARTS = ("views", "chunked", "swapped", "subword_dropout")  # the stages that change an update's time
_NEVER_MATCHED = "\u2047"  # for <unk> in a reference; one character, so that chrF counts it once


class DataFolder:
    """A folder that `ccl prepare text` or fairseq-preprocess wrote, with its held-out sets as text."""

    def __init__(self, path: Path, direction: Direction) -> None:
        require_fairseq()
        from fairseq.data import Dictionary

        self.path, self.direction = path, direction
        if lacking := [lang for lang in direction if not (path / f"dict.{lang}.txt").is_file()]:
            raise CCLError(f"{path} has no dict.{lacking[0]}.txt; give -s and -t as its files name the languages.")
        dictionaries = [Dictionary.load(str(path / f"dict.{lang}.txt")) for lang in direction]
        self.vocab_size, self.has_one_dictionary = len(dictionaries[1]), dictionaries[0] == dictionaries[1]
        marks = (("subword_nmt", "@@$"), ("sentencepiece", "^\u2581"))
        self.joining = next(
            (name for name, mark in marks if any(map(re.compile(mark).search, dictionaries[1].symbols))), None
        )
        self.is_plain = subword_model_in(path) is None  # and so takes no new text
        self.sizes: dict[str, dict[str, int]] = {}
        self.splits = Splits({"train": []})
        for split in ("train", "valid", "test"):
            sides = [self._load_binarised_side(split, *each) for each in zip(direction, dictionaries, strict=True)]
            subwords, longest = sum(int(side.sizes.sum()) for side in sides), max(side.sizes.max() for side in sides)
            kept = len(sides[0])
            self.sizes[split] = {"kept": kept, "subwords": subwords - 2 * kept, "longest": int(longest) - 1}
            if split != "train":
                texts = (self._text(split, *each) for each in zip(direction, dictionaries, sides, strict=True))
                rows = enumerate(zip(*texts, strict=True), 1)
                self.splits.pairs[split] = [Pair(one, other, direction, str(path), n) for n, (one, other) in rows]
        self.test_sources = [dictionaries[0].string(sides[0][row]).split() for row in range(kept)]

    def digest(self) -> str:
        return digest_of_files(sorted({*self.path.glob("dict.*.txt"), *self.path.glob("[tv]*.*-*.*")}))

    def translate_test_set(self, checkpoint: Path, choices: Choices) -> list[str]:
        """Return the translations of the binarised test set, without their subword marks."""
        loaded = load_checkpoint(Checkpoint(checkpoint, self.path))  # first, since it imports fairseq quietly
        from fairseq.data.data_utils import post_process

        from ..translate.backend import search_in_batches
        from ..translate.fairseq_search import FairseqSearch

        search = FairseqSearch(loaded, choices.beam, choices.device)
        limits = [2 * len(source) + 10 for source in self.test_sources]
        penalty = 1 if choices.length_penalty is None else choices.length_penalty
        found = search_in_batches(search, self.test_sources, limits, penalty, choices.no_repeat or 0)
        return [post_process(" ".join(subwords), self.joining) for (subwords, _), *_ in found]

    def _load_binarised_side(self, split: str, lang: str, dictionary: Any) -> Any:
        from fairseq.data.data_utils import load_indexed_dataset

        for pair in (self.direction, self.direction[::-1]):
            if side := load_indexed_dataset(str(self.path / f"{split}.{'-'.join(pair)}.{lang}"), dictionary):
                return side
        raise CCLError(f"{self.path} has no {split} set in {lang}; prepare it with train, valid and test sets.")

    def _text(self, split: str, lang: str, dictionary: Any, side: Any) -> list[str]:
        """Return one side of a split as its stored text, or else as its subwords, joined."""
        if (lines := read_references(self.path, split, lang)) is None:
            lines = [dictionary.string(side[row], self.joining, unk_string=_NEVER_MATCHED) for row in range(len(side))]
        if (split, lang) == ("test", self.direction[1]) and (count := sum(_NEVER_MATCHED in line for line in lines)):
            note(f"{count:,} test references in {self.path} have <unk>, which no translation can match.")
        return lines


@dataclass
class ArmBackend(FairseqBackend):
    """The backend of `ccl train`, with its flags adapted to the user's data folder and --base-flags."""

    data_folder: DataFolder | None = None
    base_flags: str = ""
    given: Collection[str] = ()  # the choices that the user set, which hold under --base-flags too

    def choose(self, splits: Splits, overrides: Overrides) -> Choices:
        """Return the choices, with no word table unless one is asked for, since the paper's arms have none."""
        if self.data_folder and "word_table" in overrides:
            raise CCLError("The data folder is prepared already; give --word-table to ccl prepare text instead.")
        if self.data_folder and self.data_folder.is_plain and overrides.get("clause_words"):
            raise CCLError("--clause-words needs the data folder's subword model, and it has none; drop that choice.")
        table = "on" if self.data_folder and (read_manifest(self.data_folder.path) or {}).get("word_table") else "off"
        return super().choose(splits, overrides if self.earlier else {"word_table": table} | overrides)

    def text_size(self, splits: Splits) -> TextSize:
        if self.data_folder is None:
            return super().text_size(splits)
        return TextSize(_BYTES_IN_A_SUBWORD * self.data_folder.sizes["train"]["subwords"] / 1e6, 0)

    def prepare(self, splits: Splits, folder: ModelFolder, choices: Choices) -> tuple[dict[str, Any], Choices]:
        if (data := self.data_folder) is None:
            return super().prepare(splits, folder, choices)
        counts = {split: sizes["kept"] for split, sizes in data.sizes.items()}
        return {"counts": counts, "findings": []}, replace(choices, vocab_size=data.vocab_size)

    def manifest(self, folder: ModelFolder) -> dict[str, Any]:
        if (data := self.data_folder) is None:
            return super().manifest(folder)
        return {"source_lang": data.direction[0], "target_lang": data.direction[1], "splits": data.sizes}

    def for_trial(self, folder: ModelFolder, choices: Choices, epochs: float) -> Choices:
        """Return the choices for a short timed run, whose updates cost what those of so many epochs do."""
        parts = {}
        if choices.method == "staged":
            record, report = folder.read_record(), self.manifest(folder)["splits"]["train"]
            can_swap = "media" not in record and report["subwords"] <= MAX_SUBWORDS_TO_ALIGN
            budget = Budget(epochs, record["counts"]["train"], self.earlier is not None, can_swap)
            parts = staged(budget._replace(has_glosses=choices.word_table == "on"))
            parts |= {"subword_dropout": 0} if self.data_folder and self.data_folder.is_plain else {}
            parts = {} if "media" in record else parts  # whose stages all cost what two views do
        flags = " ".join(f"{flag('ccl_' + name)} {parts[name]}" for name in _COSTLY_PARTS if name in parts)
        return replace(choices, fairseq_flags=f"{flags} {choices.fairseq_flags} --no-save --log-interval 1")

    def flags(self, folder: ModelFolder, choices: Choices) -> list[str]:
        data, base, own = self.data_folder, self.base_flags, choices.fairseq_flags
        groups = self._flag_groups(folder, choices)
        if data and not data.has_one_dictionary:
            groups["model"] = groups["model"].replace("--share-all-embeddings", "--share-decoder-input-output-embed")
        # fairseq refuses the flags of a criterion or a schedule that is not in use.
        if is_stock := not (last_value("--criterion", own) or "ccl_").startswith("ccl_"):
            groups |= {"method": "--task translation", "alpha": "", "average": ""}
        if last_value("--lr-scheduler", f"{base or groups['model']} {own}") != "polynomial_decay":
            del groups["decay"]
        joining = data.joining if data else is_stock and "sentencepiece"
        overridable = groups.pop("machine") + f" --eval-bleu-remove-bpe {joining}" * bool(joining)
        kept = (flags for name, flags in groups.items() if not base or name in ("run", "method", "decay", *self.given))
        return [*overridable.split(), *shlex.split(base), *" ".join(kept).split()]
