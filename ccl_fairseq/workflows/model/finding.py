"""What a user's MODEL stands for. Nothing here opens a checkpoint.

MERGED: What a folder of `ccl export` holds for `ccl translate`. Other programs need none of it.
"""

import json
import re
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ...data.folder import read_manifest
from ...errors import CCLError
from ...files.json_values import read_json_object
from .folder import ModelFolder

FORMAT = 1
RECORD = "ccl_export.json"
FORMS = ("transformers", "ctranslate2")
TOKENIZER = "tokenizer"  # a pretrained model's, beside CTranslate2's files, since each has a config.json

_LONGEST_IF_UNRECORDED = 250  # ccl prepare's --max-length
_NEVER_SPLIT = 32


@dataclass(frozen=True)
class TextFacts:
    """How a text model takes its input. Lengths count subwords."""

    pairs: list[list[str]]
    positions: int  # the most that the model can read or write
    longest: int  # a model that has seen no longer sentence leaves much of a longer one out
    tagged: bool = False
    prefix: str = ""  # T5's
    source_symbols: list[str] = field(default_factory=list)
    target_symbols: list[str] = field(default_factory=list)
    length_penalty: float = 1.0  # the search divides a translation's log-probability by this power of its length
    no_repeat: int = 0  # the search writes no run of so many subwords twice

    @classmethod
    def of(cls, task: Any, model: Any, data: Path) -> "TextFacts":
        """Of a fairseq task and its model."""
        manifest = read_manifest(data) or {}
        seen = manifest.get("splits", {}).get("train", {}).get("longest", _LONGEST_IF_UNRECORDED)
        return cls(
            pairs=[[task.cfg.source_lang, task.cfg.target_lang]],
            positions=min(*task.max_positions(), model.max_decoder_positions()),
            longest=max(seen, _NEVER_SPLIT),
            prefix=manifest.get("source_prefix") or "",
            source_symbols=task.source_dictionary.symbols,
            target_symbols=task.target_dictionary.symbols,
        )

    def with_record(self, record: dict[str, Any]) -> "TextFacts":
        """The record of `ccl train` knows the languages better than its prepared folder."""
        known = record | record.get("choices", {})
        names = (name for name in ("pairs", "tagged", "length_penalty", "no_repeat") if known.get(name) is not None)
        return replace(self, **{name: known[name] for name in names})


@dataclass(frozen=True)
class PretrainedFacts:
    """Its own tokeniser and configuration say the rest."""

    family: str
    pairs: list[list[str]]  # empty unless ccl train tuned it


def write_record(folder: Path, form: str, facts: TextFacts | PretrainedFacts) -> None:
    """Call it last: it lists the folder's files."""
    record = {"format": FORMAT, "form": form, "files": sorted(path.name for path in folder.iterdir()), **asdict(facts)}
    (folder / RECORD).write_text(json.dumps(record, ensure_ascii=False) + "\n", encoding="utf-8")


def read_record(folder: Path) -> dict[str, Any]:
    record = read_json_object(folder / RECORD)
    if record.get("format") != FORMAT:
        raise CCLError(
            f"{folder / RECORD} has format {record.get('format')!r} and this release reads {FORMAT}; "
            "upgrade ccl-fairseq."
        )
    facts = fields(PretrainedFacts if "family" in record else TextFacts)
    if lacking := {"form", "files", *(each.name for each in facts)} - record.keys():
        raise CCLError(f"{folder / RECORD} lacks {min(lacking)!r}; export the model again.")
    return record


def facts_in(record: dict[str, Any]) -> TextFacts:
    return TextFacts(**{each.name: record[each.name] for each in fields(TextFacts)})


_IN_A_SAVE_FOLDER = ("checkpoint_best.pt", "checkpoint_last.pt")
_OF_TRANSFORMERS = ("config.json", "adapter_config.json")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    data: Path | None = None  # None for the prepared folder that the checkpoint names
    user_dir: Path | None = None


@dataclass(frozen=True)
class Pretrained:
    """A model that transformers loads by this name or folder. `record` is that of `ccl train`, if that tuned it."""

    name: str
    record: dict[str, Any] = field(default_factory=dict)


def find_pretrained(model: Path) -> Pretrained | None:
    """None for a model of fairseq's, and for a path that is neither."""
    if (folder := ModelFolder(model)).exists():
        if "pretrained" not in (record := folder.read_record()):
            return None
        if not folder.is_trained:
            raise CCLError(f"The training of {model} has not ended; run the same command to finish it.")
        return Pretrained(str(folder.tuned), record)
    # A mistyped path must not be sent to the hub.
    is_name = _HUB_NAME.fullmatch(str(model)) and not model.parent.exists() and model.suffix != ".pt"
    return Pretrained(str(model)) if is_name or any((model / name).is_file() for name in _OF_TRANSFORMERS) else None


def is_exported(model: Path) -> bool:
    return (model / RECORD).is_file()


def find_checkpoint(model: Path, data: Path | None = None, user_dir: Path | None = None) -> Checkpoint:
    for flag, given in (("--data", data), ("--user-dir", user_dir)):
        if given is not None and not given.is_dir():
            raise CCLError(f"{flag} {given} is not a folder; check the path.")
    path = _checkpoint_in(model)
    if data is None:
        around = map(ModelFolder, path.resolve().parents[:2] if path == model else (model, model.resolve().parent))
        data = next((folder.data for folder in around if folder.exists()), None)
    return Checkpoint(path, data, user_dir)


def training_record(data: Path) -> dict[str, Any]:
    """That of the `ccl train` folder which holds this prepared folder. Empty if none does."""
    for path in (data.absolute(), data.resolve()):  # a run of `ccl compare` has a link to the shared one
        if (folder := ModelFolder(path.parent)).exists() and folder.data == path:
            return folder.read_record()
    return {}


def _checkpoint_in(model: Path) -> Path:
    if not model.exists() and _HUB_NAME.fullmatch(str(model)) and model.parent.is_dir():
        raise CCLError(
            f"{model} does not exist. If you mean that name on the hub, work where there is no folder {model.parent}."
        )
    if not model.exists():
        raise CCLError(
            f"{model} does not exist; give a model's folder, a checkpoint, or a name on the hub as OWNER/NAME."
        )
    if not model.is_dir():
        return model
    if (folder := ModelFolder(model)).exists():
        if not folder.checkpoint.is_file():
            raise CCLError(
                f"The training of {model} has not ended; run the same ccl train command to finish it, "
                f"or name a checkpoint in {folder.run}."
            )
        return folder.checkpoint
    for name in _IN_A_SAVE_FOLDER:
        if (model / name).is_file():
            return model / name
    raise CCLError(
        f"{model} holds no model; give a folder that ccl train or ccl export wrote, a checkpoint, "
        f"or a save folder with {' or '.join(_IN_A_SAVE_FOLDER)}."
    )
