"""`ccl export`: a folder that works without fairseq and without this package."""

from dataclasses import replace
from pathlib import Path

from ...data.prepared_folder import TOKENIZER_FILE, read_manifest
from ...data.word_table import WordTable
from ...errors import CCLError, note
from ...files.atomic import atomic_folder, protect_inputs, recover_folder
from ..model import finding
from ..model.fairseq_model import load_checkpoint
from ..model.folder import ModelFolder
from ..model.plain_transformer import NotConvertible, PlainTransformer
from .card import beam_of, rescore, write_card
from .subword_privacy import copy_private_subwords
from .to_transformers import write_transformers

_NO_TABLE = "This model has no word table; drop --word-table."


def export_model(
    model: Path, form: str, out: Path, data: Path | None, user_dir: Path | None, overwrite: bool, with_table: bool
) -> None:
    """Write a model to `out` for the library `form`, whole or not at all."""
    if finding.is_exported(model):
        raise CCLError(f"{model} is an exported model already; give the folder or checkpoint that it was made from.")
    found = finding.find_model(model, data, user_dir)
    inputs = found.folders() if isinstance(found, finding.Pretrained) else [model, *filter(None, (data, user_dir))]
    _check_destination(out, overwrite, inputs)
    try:
        with atomic_folder(out) as folder:
            if isinstance(found, finding.Checkpoint):
                return _export_checkpoint(found, form, folder, with_table)
            if with_table:
                raise CCLError(_NO_TABLE)
            from .from_pretrained import export_pretrained

            export_pretrained(found, form, folder)
    except NotConvertible as obstacle:
        raise CCLError(
            f"{model} cannot be exported to {form}, because it has {obstacle}; ccl translate runs it as it is."
        ) from None


def _export_checkpoint(checkpoint: finding.Checkpoint, form: str, folder: Path, with_table: bool) -> None:
    loaded = load_checkpoint(checkpoint)
    model, record = PlainTransformer.from_fairseq(loaded), finding.training_record(loaded.data)
    subwords, whole = folder / finding.find_subword_model(loaded.data).name, loaded.text_info().with_choices(record)
    if subwords.name == TOKENIZER_FILE:
        raise NotConvertible("T5's subwords")
    if with_table and not whole.has_glosses:
        raise CCLError(_NO_TABLE)
    if with_table:
        WordTable.read(loaded.data).write(folder)
    elif whole.has_glosses:
        note("Without --word-table the export translates worse. With it, the export lists the words of your text.")
    info = replace(copy_private_subwords(loaded, whole, subwords), has_glosses=with_table)
    if form == "transformers":
        write_transformers(model, info, subwords, beam_of(record))
    else:
        model.save_for_ctranslate2(info, folder)
    finding.write_export_record(folder, form, vars(info))
    trained = ModelFolder(loaded.data.absolute().parent)
    # Translating with the folder draws on its training text, which an export never has.
    if info != whole or trained.corpus.is_dir() or checkpoint.path.resolve() != trained.checkpoint.resolve():
        record = rescore(folder, trained, record)
    splits = (read_manifest(loaded.data) or {}).get("splits", {})
    record = {"counts": {split: report["kept"] for split, report in splits.items()}} | record
    size = sum(parameter.numel() for parameter in loaded.model.parameters())
    values = {"info": info, "model": model, "parameters": size, "subword_file": subwords.name}
    write_card(folder, "card.jinja", form, record, pairs=info.pairs, had_word_table=whole.has_glosses, **values)


def _check_destination(out: Path, overwrite: bool, inputs: list[Path]) -> None:
    """Refuse to replace anything but files that `ccl export` wrote, and those unless asked to."""
    recover_folder(out)
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not finding.is_exported(out):
        raise CCLError(f"{out} exists and was not made by ccl export; choose another --out.")
    if not overwrite:
        raise CCLError(f"{out} already holds a model; pass --overwrite to replace it, or choose another --out.")
    protect_inputs(out, (path for path in inputs if path.resolve() not in out.resolve().parents))
    listed = {finding.EXPORT_RECORD, *finding.read_export_record(out)["files"]}
    depth = "**/*" if any("/" in name for name in listed) else "*"  # older records list the top level only
    if others := {str(path.relative_to(out)) for path in out.glob(depth)} - listed:
        raise CCLError(f"Replacing {out} would delete {min(others)}; move that away, or choose another --out.")
