"""`ccl export`: a folder that works without fairseq and without this package."""

import shutil
from pathlib import Path

from ...data.folder import TOKENIZER_FILE
from ...errors import CCLError, note
from ...files.atomic import atomic_folder, recover_folder
from ...huggingface import require_extra
from ..model.finding import (
    FORMS,
    RECORD,
    TextFacts,
    find_checkpoint,
    find_pretrained,
    is_exported,
    read_record,
    training_record,
    write_record,
)
from ..model.loading import load_checkpoint
from .card import write_card
from .plain_transformer import NotConvertible, PlainTransformer
from .to_ctranslate2 import write_ctranslate2
from .to_transformers import write_transformers


def export_model(
    model: Path,
    form: str,
    out: Path,
    *,
    data: Path | None = None,
    user_dir: Path | None = None,
    overwrite: bool = False,
) -> None:
    if form not in FORMS:
        raise CCLError(f"--to takes {' or '.join(FORMS)}, and not {form!r}.")
    if is_exported(model):
        raise CCLError(f"{model} is an exported model already; give the folder or checkpoint that it was made from.")
    _check_destination(out, overwrite)
    if pretrained := find_pretrained(model):
        require_extra("A pretrained model", "llm")
        from .pretrained import export_pretrained

        if data or user_dir:
            note(f"{model} is a pretrained model, which uses neither --data nor --user-dir.")
        return export_pretrained(pretrained, form, out)
    loaded = load_checkpoint(find_checkpoint(model, data, user_dir))
    try:
        if loaded.is_speech:
            raise NotConvertible("speech as its input")
        if loaded.subword_model.name == TOKENIZER_FILE:
            raise NotConvertible("T5's subwords")
        record = training_record(loaded.data)
        facts = TextFacts.of(loaded.task, loaded.model, loaded.data).with_record(record)
        plain = PlainTransformer.from_fairseq(loaded.model, facts.positions)
        with atomic_folder(out) as folder:
            shutil.copyfile(loaded.subword_model, folder / loaded.subword_model.name)
            if form == "transformers":
                write_transformers(plain, facts, loaded.subword_model, folder)
            else:
                write_ctranslate2(plain, facts, folder)
            write_card(folder, form, loaded, plain, facts, record)
            write_record(folder, form, facts)
    except NotConvertible as obstacle:
        raise CCLError(
            f"{model} cannot be exported to {form}, because it has {obstacle}; ccl translate runs it as it is."
        ) from None


def _check_destination(out: Path, overwrite: bool) -> None:
    """Only files that `ccl export` wrote are ever replaced, and only on request."""
    recover_folder(out)
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not is_exported(out):
        raise CCLError(f"{out} exists and was not made by ccl export; choose another --out.")
    if not overwrite:
        raise CCLError(f"{out} already holds a model; pass --overwrite to replace it, or choose another --out.")
    if others := {path.name for path in out.iterdir()} - {RECORD, *read_record(out)["files"]}:
        raise CCLError(f"Replacing {out} would delete {min(others)}; move that away, or choose another --out.")
