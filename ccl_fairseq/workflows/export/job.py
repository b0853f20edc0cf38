"""`ccl export`: a folder that works without fairseq and without this package."""

from pathlib import Path

from ...data.prepared_folder import TOKENIZER_FILE, read_manifest
from ...errors import CCLError, note
from ...files.atomic import atomic_folder, protect_inputs, recover_folder
from ...huggingface import require_extra
from ..model import finding
from ..model.fairseq_model import LoadedCheckpoint, load_checkpoint
from ..model.folder import ModelFolder
from ..model.plain_transformer import NotConvertible, PlainTransformer
from .card import beam_of, rescore, write_card
from .subword_privacy import copy_private_subwords
from .to_transformers import write_transformers


def export_model(model: Path, form: str, out: Path, data: Path | None, user_dir: Path | None, overwrite: bool) -> None:
    """Write a model to `out` for the library `form`, whole or not at all."""
    if finding.is_exported(model):
        raise CCLError(f"{model} is an exported model already; give the folder or checkpoint that it was made from.")
    if pretrained := finding.find_pretrained(model):
        require_extra("A pretrained model", "llm")
        from ...llm.models import folders_of
        from .from_pretrained import export_pretrained

        if data or user_dir:
            note(f"{model} is a pretrained model, which uses neither --data nor --user-dir.")
        _check_destination(out, overwrite, folders_of(pretrained.name))
        with atomic_folder(out) as folder:
            return export_pretrained(pretrained, form, folder)
    _check_destination(out, overwrite, [model, *filter(None, (data, user_dir))])
    loaded = load_checkpoint(finding.find_checkpoint(model, data, user_dir))
    try:
        with atomic_folder(out) as folder:
            _export_checkpoint(loaded, form, folder)
    except NotConvertible as obstacle:
        raise CCLError(
            f"{model} cannot be exported to {form}, because it has {obstacle}; ccl translate runs it as it is."
        ) from None


def _export_checkpoint(loaded: LoadedCheckpoint, form: str, folder: Path) -> None:
    if loaded.is_speech:
        raise NotConvertible("speech as its input")
    if loaded.subword_model.name == TOKENIZER_FILE:
        raise NotConvertible("T5's subwords")
    record, subwords = finding.training_record(loaded.data), folder / loaded.subword_model.name
    whole = loaded.text_info().with_choices(record)
    model = PlainTransformer.from_fairseq(loaded.model, whole.positions)
    info = copy_private_subwords(loaded, whole, subwords)
    if form == "transformers":
        write_transformers(model, info, subwords, beam_of(record))
    else:
        model.save_for_ctranslate2(info, folder)
    finding.write_export_record(folder, form, vars(info))
    trained = ModelFolder(loaded.data.absolute().parent)
    if info != whole or loaded.path.resolve() != trained.checkpoint.resolve():
        record = rescore(folder, trained, record)
    splits = (read_manifest(loaded.data) or {}).get("splits", {})
    write_card(
        folder,
        "card.jinja",
        form,
        {"counts": {split: report["kept"] for split, report in splits.items()}} | record,
        pairs=info.pairs,
        info=info,
        model=model,
        parameters=sum(parameter.numel() for parameter in loaded.model.parameters()),
        subword_file=subwords.name,
    )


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
