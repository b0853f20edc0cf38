"""Finding what a user's MODEL stands for, and reading the record of an exported one. No checkpoint is opened."""

import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from ...data.prepared_folder import BPE_CODES, SUBWORD_MODEL, subword_model_in
from ...errors import CCLError, note
from ...files import records
from ...files.lines import read_lines
from ...huggingface import holds_model, require_extra
from .folder import ModelFolder, language_tag
from .vocabulary import TextModelInfo

EXPORT_FORMAT = 1
EXPORT_RECORD = "ccl_export.json"
CARD = "README.md"
TOKENIZER = "tokenizer"  # a pretrained model's folder beside CTranslate2's files, since each has a config.json

_IN_A_SAVE_FOLDER = ("checkpoint_best.pt", "checkpoint_last.pt")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_NOT_IN_EARLY_EXPORTS = {"has_slots", "has_glosses", "clause_words"}  # their defaults hold there


class Checkpoint(NamedTuple):
    """A model that fairseq trained: its file or its exported folder, its prepared folder and its plugin."""

    path: Path
    data: Path | None = None  # None for the prepared folder that the checkpoint names
    user_dir: Path | None = None
    is_export: bool = False


class Pretrained(NamedTuple):
    """A model that transformers loads by this name or folder."""

    name: str
    record: dict[str, Any]  # that of `ccl train` or `ccl export`, or empty
    converted: Path | None = None  # an export for CTranslate2, which holds the weights instead

    def folders(self) -> list[Path]:
        """Return the local folders that the model is loaded from."""
        from ...llm.models import with_bases

        return [Path(each) for each in with_bases(self.name) if Path(each).is_dir()]


def find_model(model: Path, data: Path | None = None, user_dir: Path | None = None) -> Checkpoint | Pretrained:
    """Return the model that a user's MODEL, --data and --user-dir stand for."""
    found = _model_of_export_folder(model) if is_exported(model) else find_pretrained(model)
    if found and (data or user_dir):
        note(f"{model} is an exported or a pretrained model, which uses neither --data nor --user-dir.")
    if isinstance(found, Pretrained):
        require_extra("A pretrained model", "llm")
    return found or _find_checkpoint(model, data, user_dir)


def find_pretrained(model: Path) -> Pretrained | None:
    """Return the transformers model that a path or a hub name stands for, or None if it stands for none."""
    if (folder := ModelFolder(model)).exists():
        if "pretrained" not in (record := folder.read_record()):
            return None
        if not folder.is_trained:
            raise CCLError(f"The training of {model} has not ended; run the same command to finish it.")
        return Pretrained(str(folder.tuned), record)
    # A mistyped path must not be sent to the hub.
    is_name = _HUB_NAME.fullmatch(str(model)) and not model.parent.exists() and model.suffix != ".pt"
    return Pretrained(str(model), {}) if is_name or holds_model(model) else None


def as_pretrained(model: str) -> Pretrained:
    """Return the model of this name, whatever that is, or for a folder of `ccl train` the tuned model in it."""
    require_extra("A pretrained model", "llm")
    if not ModelFolder(Path(model)).exists():
        return Pretrained(model, {})
    if found := find_pretrained(Path(model)):
        return Pretrained(found.name, {})
    raise CCLError(f"{model} holds a model that fairseq trained; use ccl translate.")


def find_subword_model(folder: Path) -> Path:
    if path := subword_model_in(folder):
        return path
    raise CCLError(
        f"{folder} does not hold the subword model that split its text; copy a SentencePiece model into it "
        f"as {SUBWORD_MODEL}, or subword-nmt's codes as {BPE_CODES}."
    )


def training_record(data: Path) -> dict[str, Any]:
    """Return the record of the `ccl train` folder that holds this prepared folder, or {} if none does."""
    for path in (data.absolute(), data.resolve()):  # a run of `ccl compare` has a link to the shared one
        if (folder := ModelFolder(path.parent)).exists() and folder.data == path:
            return folder.read_record()
    return {}


def read_training_pairs(data: Path, info: TextModelInfo, target: str) -> Iterator[tuple[str, str]]:
    """Yield the training pairs into a language, if this prepared folder lies in a `ccl train` folder that has them."""
    folder, tag = ModelFolder(data.absolute().parent), f"{language_tag(target)} " * info.tagged
    files = [folder.corpus / f"train.{lang}" for lang in (("src", "tgt") if tag else info.pairs[0])]
    if training_record(data) and all(map(Path.is_file, files)):
        pairs = zip(*map(read_lines, files), strict=False)
        yield from ((source.removeprefix(tag), written) for source, written in pairs if source.startswith(tag))


def is_exported(model: Path) -> bool:
    return (model / EXPORT_RECORD).is_file()


def write_export_record(folder: Path, form: str, description: dict[str, Any]) -> None:
    """Write what `ccl translate` needs to know of an export. It lists the files, so only the card may come later."""
    files = sorted({CARD, *(str(path.relative_to(folder)) for path in folder.rglob("*"))})
    records.write_record(folder / EXPORT_RECORD, {"form": form, "files": files, **description}, EXPORT_FORMAT)


def read_export_record(folder: Path) -> dict[str, Any]:
    """Return an export's `form` and `files`, with a pretrained model's `family` and `pairs` or a `TextModelInfo`."""
    record = records.read_record(folder / EXPORT_RECORD, EXPORT_FORMAT)
    own = {"pairs"} if "family" in record else {each.name for each in fields(TextModelInfo)} - _NOT_IN_EARLY_EXPORTS
    if lacking := {"form", "files", *own} - record.keys():
        raise CCLError(f"{folder / EXPORT_RECORD} lacks {min(lacking)!r}; export the model again.")
    return record


def _model_of_export_folder(folder: Path) -> Checkpoint | Pretrained:
    record = read_export_record(folder)
    if lost := next((file for file in record["files"] if file != CARD and not (folder / file).exists()), None):
        raise CCLError(f"{folder} lacks {lost}; copy the whole folder, or export the model again.")
    if "family" not in record:
        return Checkpoint(folder, folder, is_export=True)
    is_converted = record["form"] == "ctranslate2"
    return Pretrained(str(folder / TOKENIZER), record, folder) if is_converted else Pretrained(str(folder), record)


def _find_checkpoint(model: Path, data: Path | None, user_dir: Path | None) -> Checkpoint:
    """Return the checkpoint that a file or folder stands for, with the data of the `ccl train` folder around it."""
    for flag, given in (("--data", data), ("--user-dir", user_dir)):
        if given is not None and not given.is_dir():
            raise CCLError(f"{flag} {given} is not a folder; check the path.")
    if not model.exists():
        remedy = "give a model's folder, a checkpoint, or a name on the hub as OWNER/NAME"
        if _HUB_NAME.fullmatch(str(model)) and model.parent.is_dir():
            remedy = f"if you mean that name on the hub, work where there is no folder {model.parent}"
        raise CCLError(f"{model} does not exist; {remedy}.")
    if (folder := ModelFolder(model)).exists():
        if not folder.checkpoint.is_file():
            raise CCLError(
                f"The training of {model} has not ended; run the same ccl train command to finish it, "
                f"or name a checkpoint in {folder.run}."
            )
        return Checkpoint(folder.checkpoint, data or folder.data, user_dir)
    path = next(filter(Path.is_file, (model, *(model / name for name in _IN_A_SAVE_FOLDER))), None)
    if path is None:
        raise CCLError(
            f"{model} holds no model; give a folder that ccl train or ccl export wrote, a checkpoint, "
            f"or a save folder with {' or '.join(_IN_A_SAVE_FOLDER)}."
        )
    around = map(ModelFolder, path.resolve().parents[:2] if path == model else [model.resolve().parent])
    return Checkpoint(path, data or next((each.data for each in around if each.exists()), None), user_dir)
