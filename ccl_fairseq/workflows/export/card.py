"""The model card of an exported folder, and the scores that it gives."""

import re
from pathlib import Path
from typing import Any

import jinja2
import yaml
from sacrebleu import BLEU, CHRF

from ... import __version__
from ...errors import note
from ...files.lines import read_lines
from ..model.finding import CARD
from ..model.folder import ModelFolder, language_tag
from ..translate.translator import Translator


def write_card(folder: Path, template: str, form: str, record: dict[str, Any], **values: Any) -> None:
    """Write README.md from a template. `record` is that of `ccl train`, and may be empty.

    Values come from a model's files, so they enter the card's program only through `repr`, and its text through `text`.
    """
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"text": _escape_markdown, "tag": language_tag, "repr": repr}
    languages = list(dict.fromkeys(lang for pair in values["pairs"] for lang in pair))
    task = "automatic-speech-recognition" if values.get("reads_speech") else "translation"
    values["metadata"] = yaml.safe_dump({"language": languages, "library_name": form, "pipeline_tag": task})
    # If tuning was rejected, the model is the earlier one, which never saw this run's pairs.
    figures = ["scores"] if record.get("kept_start") else ["scores", "scores_before", "counts"]
    values |= {key: record.get(key) for key in figures}
    card = environment.get_template(template).render(version=__version__, form=form, beam=beam_of(record), **values)
    (folder / CARD).write_text(card, encoding="utf-8")


def beam_of(record: dict[str, Any]) -> int:
    """Return the beam with which `ccl train` scored a model."""
    return record.get("choices", {}).get("beam", 5)


def rescore(export: Path, trained: ModelFolder, record: dict[str, Any]) -> dict[str, Any]:
    """Return the record with the export's own scores on the test sets, for an export that may translate differently."""
    scores = {}
    for source, target in record.get("pairs", ()):
        recorded = record.get("scores", {}).get(pair := f"{source}-{target}", {}).get("test")
        sources, references, _ = trained.translated("test", pair)
        if recorded and sources.is_file() and references.is_file():
            translator = Translator(export, source=source, target=target, beam=beam_of(record))
            if translator.takes_audio:  # the folder does not hold the recordings
                break
            note(f"The export translates {sources}, so that its card gives its own scores.")
            found, wanted = translator.translate(read_lines(sources), progress=True), [list(read_lines(references))]
            tokenizer = next((each for each in BLEU.TOKENIZERS if f"tok:{each}" in recorded["bleu_signature"]), None)
            bleu, chrf = (each.corpus_score(found, wanted).score for each in (BLEU(tokenize=tokenizer), CHRF()))
            scores[pair] = {"test": recorded | {"bleu": bleu, "chrf": chrf}}
    return record | {"scores": scores}


def _escape_markdown(value: object) -> str:
    """Return a value as plain text for a line or a table's cell."""
    if isinstance(value, dict):
        return ", ".join(f"{_escape_markdown(key)}: {_escape_markdown(item)}" for key, item in value.items())
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.2f}"
    return re.sub(r"[\\`*_\[\]<>|&#]", r"\\\g<0>", " ".join(str(value).split()))
