"""The steps of `ccl train` for a model that fairseq-train makes. `TransformersBackend` has the same methods."""

import math
import re
import shlex
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, ClassVar, Literal

import torch

from ...core.pacer import Pacer
from ...core.recipes import WITH_GLOSSES
from ...core.settings import flag
from ...data.options import TextOptions
from ...data.pairs.sides import Direction
from ...data.prepared_folder import FILTERED_LINES, read_manifest
from ...data.provenance import digest_of_files
from ...data.speech.prepare import DICTIONARY_FILE
from ...data.text.prepare import prepare_text
from ...data.verbatim import UNSPACED
from ...data.word_table import WordTable
from ...errors import CCLError, note
from ...files.atomic import atomic_file
from ...files.lines import read_lines
from ...limits import MAX_SUBWORDS_TO_ALIGN
from ..model.folder import SEARCH_SETTINGS, ModelFolder, features_beside, language_tag
from .choices import FAIRSEQ_CHOICES, Choices, Overrides, stored_choices
from .defaults import Hardware, TextSize, choose, choose_for_speech
from .fairseq_command import COMMAND_FILE, LAST_CHECKPOINT, run_fairseq, training_flags, write_script
from .media import media_of, prepare_clips, prepare_features
from .preparing import write_corpus, write_findings
from .progress import LOG, Watcher
from .splits import EARLIER, SAMPLE, Finding, Splits

_PLUGIN = Path(__file__).parents[2]
_PADDING = 1.15  # a batch is measured by the longer side of its longest pair


@dataclass
class FairseqBackend:
    """Prepares data for fairseq and trains with it. It can be pickled, for a run in another process."""

    earlier: ModelFolder | None = None  # the model of --from
    keeps_best: bool = False  # the checkpoint with the best validation BLEU, and not the last
    is_pretrained: ClassVar[Literal[False]] = False
    choices_class = Choices

    @property
    def start(self) -> str:
        """The model of --from, as a `Translator` takes it, or "" for a new model."""
        return str(self.earlier.path) if self.earlier else ""

    def start_knows(self, direction: Direction) -> bool:
        """Return whether the model of --from translates in this direction."""
        return self.earlier is not None and list(direction) in self.earlier.read_record()["pairs"]

    def start_digest(self) -> str:
        """Return a digest of the weights that training starts from."""
        return digest_of_files([self.earlier.checkpoint] if self.earlier else [])

    def choose(self, splits: Splits, overrides: Overrides) -> Choices:
        """Return the user's choices, with those that suit the text and the hardware for the rest."""
        if others := overrides.keys() - FAIRSEQ_CHOICES:
            raise CCLError(f"{flag(min(others))} is for a pretrained model; name one with --from, or drop that choice.")
        if self.earlier and (new := [each for each in splits.directions if not self.start_knows(each)]):
            note(f"The model of --from was not trained on {'-'.join(new[0])}, so its subwords may suit that badly.")
        earlier = stored_choices(Choices, self.earlier.read_record()["choices"], {}) if self.earlier else None
        if self.earlier and (own := media_of(self.manifest(self.earlier))) != splits.media:
            raise CCLError(f"The model of --from reads {own or 'text alone'}, and this corpus is of another kind.")
        if splits.media and (overrides := {"word_table": "off"} | overrides)["word_table"] == "on":
            raise CCLError("--word-table is for text alone; drop that choice.")
        if splits.clips:
            hours = sum(splits.clips[pair.source].duration or 0 for pair in splits.pairs["train"]) / 3600
            letters = len(set().union(*(pair.target for pair in splits.pairs["train"])))
            return choose_for_speech(hours, letters, Hardware.detect(), overrides, earlier)
        return choose(self.text_size(splits), Hardware.detect(), overrides, earlier)

    def text_size(self, splits: Splits) -> TextSize:
        size, unspaced, letters, find_unspaced = 0, 0, set[str](), re.compile(f"[{UNSPACED}]{{4}}").search
        for pair in splits.pairs["train"]:
            letters.update(text := pair.source + pair.target)
            size, unspaced = size + len(text.encode()), unspaced + bool(find_unspaced(text))
        return TextSize(size / 1e6, len(letters), unspaced <= len(splits.pairs["train"]) / 2)

    def record_fields(self, splits: Splits) -> dict[str, Any]:
        """Return this backend's fields for ccl_model.json."""
        return {"tagged": bool(self._tags(splits.directions))} | ({"media": splits.media} if splits.media else {})

    def _tags(self, directions: list[Direction]) -> list[str]:
        """Return the target-language tags: none for one direction, and under --from those of the earlier model."""
        needed = sorted({language_tag(target) for _, target in directions})
        if self.earlier is None:
            return needed if len(directions) > 1 else []
        known = (read_manifest(self.earlier.data) or {}).get("tags", [])
        if (known or len(directions) > 1) and (lacking := [tag for tag in needed if tag not in known]):
            raise CCLError(
                f"The vocabulary of {self.start} has no tag {lacking[0]}; train a new model on all the pairs."
            )
        return list(known)

    def prepare(self, splits: Splits, folder: ModelFolder, choices: Choices) -> tuple[dict[str, Any], Choices]:
        """Write the folder's text and data. Return the record's `counts` and `findings`, and the settled choices."""
        langs, parts = write_corpus(splits, folder, bool(tags := self._tags(splits.directions)))
        sets = {split: split for split in parts if split not in (EARLIER, SAMPLE)}
        sets |= {"valid": SAMPLE} if SAMPLE in parts else {}
        if splits.photographs:
            prepare_features(splits, folder, choices)
        if splits.clips:
            prepare_clips(splits, {split: parts[name] for split, name in sets.items()}, folder, choices, self.earlier)
        else:
            subwords: Any = (
                {"vocabulary_from": str(self.earlier.data)} if self.earlier else {"vocab_size": choices.vocab_size}
            )
            subwords["word_table"] = choices.word_table == "on"
            options = TextOptions(*langs, max_length=choices.max_length, overwrite=True, **subwords)
            prefixes = {split: folder.corpus / name for split, name in sets.items()}
            prepare_text(prefixes, folder.data, options, tags=tags, may_shrink=True, synthetic=splits.back_translated)
        report = self.manifest(folder)["splits"]["train"]
        if lacking := report.get("lacking"):
            note(
                f"The vocabulary of --from lacks {len(lacking):,} characters of the training text, which occur "
                f"{sum(lacking.values()):,} times. The model cannot learn them: {' '.join(list(lacking)[:10])}"
            )
        _, *filtered = (line.split("\t") for line in read_lines(folder.data / FILTERED_LINES))
        findings = splits.findings + [
            Finding(parts["train"][int(row) - 1], "train", why, True) for *_, row, why in filtered
        ]
        counts = {split: len(pairs) for split, pairs in parts.items()} | {"train": report["kept"]}
        dictionary = folder.data / (DICTIONARY_FILE if splits.clips else f"dict.{langs[1]}.txt")
        size = 4 + sum(1 for _ in read_lines(dictionary))  # with fairseq's special symbols
        return write_findings(folder, counts, findings), replace(choices, vocab_size=size)

    def describe(self, choices: Choices) -> str:
        """Return the main choices as a phrase for the screen."""
        layers = f"{choices.encoder_layers}+{choices.decoder_layers}"
        return f"{choices.vocab_size:,} subwords, {layers} layers of width {choices.width}"

    def manifest(self, folder: ModelFolder) -> dict[str, Any]:
        """Return the record of the prepared data, with its languages and sizes."""
        if (manifest := read_manifest(folder.data)) is None:
            raise CCLError(f"{folder.data} holds no prepared data; restore it, or start the run anew.")
        return manifest

    def updates_per_epoch(self, folder: ModelFolder, choices: Choices) -> int:
        report = (manifest := self.manifest(folder))["splits"]["train"]
        if "seconds" in report:
            return math.ceil(100 * report["seconds"] / choices.batch_tokens)
        subwords = report["in_longer_sides"] if manifest.get("word_table") else _PADDING * report["subwords"] / 2
        return math.ceil((subwords + _PADDING * report["kept"]) / choices.batch_tokens)

    def flags(self, folder: ModelFolder, choices: Choices) -> list[str]:
        """Return the flags that follow from the choices."""
        return " ".join(self._flag_groups(folder, choices).values()).split()

    def _flag_groups(self, folder: ModelFolder, choices: Choices) -> dict[str, str]:
        groups = training_flags(choices, manifest := self.manifest(folder))
        if self.earlier and manifest.get("word_table"):
            can_align = manifest["splits"]["train"]["subwords"] <= MAX_SUBWORDS_TO_ALIGN
            parts = WITH_GLOSSES | ({} if can_align else {"stand_ins": "0"})
            groups["method"] += "".join(f" {flag('ccl_' + name)} {value}" for name, value in parts.items())
        return groups

    def train(
        self,
        folder: ModelFolder,
        save_dir: Path,
        choices: Choices,
        watch: Watcher,
        pilot: Path | None = None,
        pacer: Pacer | None = None,
    ) -> None:
        """Start or resume a run on the folder's data. `pilot` is a pilot's save folder or its history."""
        Hardware.detect().check(choices)
        flags: list[str | Path] = [folder.data, "--save-dir", save_dir, "--user-dir", _PLUGIN]
        flags += (
            ["--image-features", features_beside(folder.data)] if media_of(self.manifest(folder)) == "images" else []
        )
        flags += ["--ccl-t-max", pilot] if pilot else []
        flags += ["--finetune-from-model", self.earlier.checkpoint] if self.earlier else []
        flags += [*self.flags(folder, choices), *shlex.split(choices.fairseq_flags)]  # the user's come last, and so win
        script, has_begun = save_dir / COMMAND_FILE, (save_dir / LAST_CHECKPOINT).exists()
        save_dir.mkdir(exist_ok=True)
        if not (has_begun and script.exists()):  # a paced run resumes with another length than it began with
            write_script(flags, save_dir, choices, pacer is not None)
        print(
            f"{'Resuming' if has_begun else 'Training'} with the command in {script}. Its log is {LOG} there.",
            flush=True,
        )
        run_fairseq(flags, save_dir, choices, watch, pacer)

    def finish(self, folder: ModelFolder) -> None:
        """Write the finished model from the folder's run."""
        write_model(folder.run / ("checkpoint_best.pt" if self.keeps_best else LAST_CHECKPOINT), folder.checkpoint)

    def restore_start(self, folder: ModelFolder, choices: Choices) -> Choices:
        """Replace the finished model by that of --from, and return the choices with its search settings."""
        earlier = ModelFolder(Path(self.start))
        write_model(earlier.checkpoint, folder.checkpoint)
        if choices.word_table == "on":
            WordTable.read(earlier.data).write(folder.data)
        stored = stored_choices(Choices, earlier.read_record()["choices"], {})
        return replace(choices, **{name: getattr(stored, name) for name in SEARCH_SETTINGS})


def write_model(checkpoint: Path, model: Path) -> None:
    """Write a checkpoint without what only resuming needs, and without the paths of this machine."""
    from ...compat.checkpoints import plain_state, read_saved  # loads fairseq

    state = read_saved(checkpoint)
    state.pop("last_optimizer_state", None)
    state.get("task_state", {}).pop("ccl", None)
    state |= {key: _without_folders(value) for key, value in state.items() if key not in ("model", "task_state")}
    with atomic_file(model) as draft, draft.open("wb") as file:
        torch.save(plain_state(state), file)


def _without_folders(value: Any) -> Any:
    """Return settings in which each path is cut down to its last part."""
    if isinstance(value, str):
        return PurePath(value).name if "/" in value else value
    if isinstance(value, list):
        return list(map(_without_folders, value))
    if isinstance(value, dict | Namespace):
        entries = value if isinstance(value, dict) else vars(value)
        entries.update({key: _without_folders(each) for key, each in entries.items()})
    return value
