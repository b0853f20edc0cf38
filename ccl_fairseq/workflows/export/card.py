"""The model card of an exported folder."""

import re
from pathlib import Path
from typing import Any

import jinja2
import yaml

from ... import __version__
from ...data.folder import BPE_CODES, read_manifest
from ..model.finding import TextFacts
from ..model.folder import language_tag
from ..model.loading import Loaded
from ..model.vocabulary import never_written
from .plain_transformer import SIDES, PlainTransformer


def write_card(
    folder: Path, form: str, loaded: Loaded, model: PlainTransformer, facts: TextFacts, record: dict[str, Any]
) -> None:
    """`record` is that of `ccl train`, and may be empty."""
    splits = (read_manifest(loaded.data) or {}).get("splits", {})
    render_card(
        folder,
        "card.jinja",
        form,
        facts.pairs,
        facts=facts,
        model=model,
        layers=list(map(model.layers, SIDES)),
        width=model.weights["encoder.embed_tokens.weight"].shape[1],
        parameters=sum(parameter.numel() for parameter in loaded.model.parameters()),
        subword_file=loaded.subword_model.name,
        is_bpe=loaded.subword_model.name == BPE_CODES,
        unwritten=[[symbol] for symbol in never_written(facts)],
        counts=record.get("counts") or {split: report["kept"] for split, report in splits.items()},
        scores=record.get("scores"),
    )


def render_card(folder: Path, template: str, form: str, pairs: list[list[str]], **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _as_text, "tag": language_tag, "repr": repr}
    languages = list(dict.fromkeys(lang for pair in pairs for lang in pair))
    task = "automatic-speech-recognition" if values.get("reads_speech") else "translation"
    metadata = yaml.safe_dump({"language": languages, "library_name": form, "pipeline_tag": task})
    card = environment.get_template(template).render(
        metadata=metadata, version=__version__, form=form, pairs=pairs, **values
    )
    (folder / "README.md").write_text(card, encoding="utf-8")


def _as_text(value: object) -> str:
    """For a line or a table's cell in Markdown."""
    if isinstance(value, dict):
        return ", ".join(f"{_as_text(key)}: {_as_text(item)}" for key, item in value.items())
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.2f}"
    return re.sub(r"[\\`*_\[\]<>|&#]", r"\\\g<0>", " ".join(str(value).split()))
