"""Training an arm with fairseq-train on a user's own data folder, or under a user's own flags."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...data.pairs.corpus import Pair
from ...data.pairs.sides import Direction
from ...data.prepared_folder import read_references, subword_model_in
from ...data.provenance import digest_of_files
from ...errors import CCLError, note, require_fairseq
from ..model.fairseq_model import load_checkpoint
from ..model.finding import Checkpoint
from ..model.folder import ModelFolder
from ..train.choices import Choices
from ..train.fairseq_backend import FairseqBackend, write_model
from ..train.fairseq_command import FairseqCommand
from ..train.splits import Splits
from .arms import TRIABLE, last_value

_NEVER_MATCHED = "\u2047"  # for <unk> in a reference; one character, so that chrF counts it once
# Of ccl train's flags, --base-flags leaves these, which make the arm and let it be followed,
_OF_THE_ARM = re.compile(
    r"-[st]|--(save-dir|task|criterion|seed|max-update|total-num-update|finetune-from-model|log-.*|eval-bleu"
    r"|.*best-checkpoint-metric|ccl-(recipe|schedule|views|t-max))"
)
# and these, unless it has them itself.
_OF_THE_MACHINE = re.compile(r"--(user-dir|cpu|num-workers|distributed-.*|ddp-backend|skip-invalid-.*|eval-bleu-.*)")
_OF_CHOICES = TRIABLE | {"precision": "--[bf][fp]16", "validations": "--((validate|save|keep)-interval|no-epoch).*"}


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
            sides = [self._load(split, *each) for each in zip(direction, dictionaries, strict=True)]
            subwords, longest = sum(int(side.sizes.sum()) for side in sides), max(side.sizes.max() for side in sides)
            kept = len(sides[0])
            self.sizes[split] = {"kept": kept, "subwords": subwords - 2 * kept, "longest": int(longest) - 1}
            if split != "train":
                texts = (self._text(split, *each) for each in zip(direction, dictionaries, sides, strict=True))
                rows = enumerate(zip(*texts, strict=True), 1)
                self.splits.pairs[split] = [Pair(one, other, direction, split, line) for line, (one, other) in rows]
        self.test_sources = [dictionaries[0].string(sides[0][row]).split() for row in range(kept)]

    def digest(self) -> str:
        return digest_of_files(sorted({*self.path.glob("dict.*.txt"), *self.path.glob("[tv]*.*-*.*")}))

    def translate_test_set(self, checkpoint: Path, choices: Choices) -> list[str]:
        """Return the translations of the binarised test set, without their subword marks."""
        loaded = load_checkpoint(Checkpoint(checkpoint, self.path))  # first, since it imports fairseq quietly
        from fairseq.data.data_utils import post_process

        from ..translate.backend import batches_by_limit
        from ..translate.fairseq_search import FairseqSearch

        search = FairseqSearch(loaded, choices.beam, choices.device)
        groups = list(batches_by_limit([2 * len(source) + 10 for source in self.test_sources], 4_096))
        batches = [([self.test_sources[row] for row in rows], limit) for limit, rows in groups]
        found = search(batches, 1 if choices.length_penalty is None else choices.length_penalty, choices.no_repeat or 0)
        by_row = {
            row: each
            for (_, rows), some in zip(groups, found, strict=True)
            for row, each in zip(rows, some, strict=True)
        }
        return [post_process(" ".join(by_row[row]), self.joining) for row in sorted(by_row)]

    def _load(self, split: str, lang: str, dictionary: Any) -> Any:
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

    def with_stage_costs(self, folder: ModelFolder, choices: Choices, epochs: float) -> Choices:
        choices = super().with_stage_costs(folder, choices, epochs)
        cannot_sample = self.data_folder and self.data_folder.is_plain
        return replace(choices, fairseq_flags=choices.fairseq_flags + " --ccl-subword-dropout 0" * bool(cannot_sample))

    def finish(self, folder: ModelFolder) -> None:
        if self.base_flags:  # its rate need not fall to 0, so the last checkpoint may not be the best
            return write_model(folder.run / "checkpoint_best.pt", folder.checkpoint)
        return super().finish(folder)

    def validation_bleu(self, readings: list[float]) -> float:
        return max(readings) if self.base_flags else super().validation_bleu(readings)

    def command(self, folder: ModelFolder, choices: Choices) -> FairseqCommand:
        return _ArmCommand(**vars(super().command(folder, choices)), backend=self)


@dataclass(frozen=True, kw_only=True)
class _ArmCommand(FairseqCommand):
    backend: ArmBackend

    @property
    def manifest(self) -> dict[str, Any]:
        if (folder := self.backend.data_folder) is None:
            return super().manifest
        return {"source_lang": folder.direction[0], "target_lang": folder.direction[1], "splits": folder.sizes}

    def flags(self) -> list[str]:
        folder, base, own = self.backend.data_folder, self.backend.base_flags, self.choices.fairseq_flags
        data, *words = FairseqCommand.flags(replace(self, choices=replace(self.choices, fairseq_flags="")))
        starts = [place for place, word in enumerate(words) if re.match("--?[a-z]", word)]
        usual = {words[start]: words[start + 1 : end] for start, end in zip(starts, [*starts[1:], None], strict=True)}
        if folder and folder.joining:
            usual["--eval-bleu-remove-bpe"] = [folder.joining]
        if folder and not folder.has_one_dictionary:
            usual["--share-decoder-input-output-embed"] = usual.pop("--share-all-embeddings")
        if base:
            usual = {name: values for name, values in usual.items() if self._stays_under_base_flags(name)}
        # fairseq refuses the flags of a criterion or a schedule that is not in use.
        if not (last_value("--criterion", own) or "ccl_").startswith("ccl_"):
            usual = {name: values for name, values in usual.items() if not name.startswith("--ccl-")}
            usual |= {"--task": ["translation"]} | ({} if folder else {"--eval-bleu-remove-bpe": ["sentencepiece"]})
        if last_value("--lr-scheduler", f"{base or '--lr-scheduler polynomial_decay'} {own}") != "polynomial_decay":
            del usual["--total-num-update"]
        kept = [word for name, values in usual.items() for word in (name, *values)]
        return [data, *shlex.split(base), *kept, *shlex.split(own)]

    def _stays_under_base_flags(self, name: str) -> bool:
        if _OF_THE_MACHINE.fullmatch(name):
            return not last_value(name, self.backend.base_flags)
        given = [*self.backend.given, *["validations"] * (self.choices.validations == 1)]  # as in a trial of the speed
        return bool(_OF_THE_ARM.fullmatch(name)) or any(re.fullmatch(_OF_CHOICES.get(each, ""), name) for each in given)
