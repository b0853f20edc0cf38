"""What a folder of `ccl export` holds for `ccl translate`. Other programs need none of it."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ...data.folder import read_manifest
from ...errors import CCLError
from ...files.json_values import read_json_object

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
