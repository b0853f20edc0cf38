"""The folder that `ccl train` writes, and that `ccl translate` and `ccl export` read."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import CCLError
from ..files import write_text_atomically
from ..files.json_values import read_json_object

FORMAT = 1
RECORD = "ccl_model.json"


def language_tag(target_lang: str) -> str:
    """In a model of several language pairs, each source starts with its target's tag, which is one subword."""
    return f"<2{target_lang}>"


@dataclass(frozen=True)
class ModelFolder:
    """Nothing in it names its own place, so it may be moved.

    The record holds `pairs` ([source, target] for each), `tagged` (whether sources start with a `language_tag`),
    `choices` (the settings), `counts` (pairs, by split) and, once the model is scored, `scores`
    (by "source-target" and then by split: bleu, chrf and their signatures).
    """

    path: Path

    @property
    def data(self) -> Path:
        """A prepared folder."""
        return self.path / "data"

    @property
    def run(self) -> Path:
        """fairseq-train's save folder."""
        return self.path / "run"

    @property
    def checkpoint(self) -> Path:
        """The finished model, which exists only once training has ended."""
        return self.path / "model.pt"

    def exists(self) -> bool:
        return (self.path / RECORD).is_file()

    def read_record(self) -> dict[str, Any]:
        record = read_json_object(self.path / RECORD)
        if record.get("format") != FORMAT:
            raise CCLError(
                f"{self.path / RECORD} has format {record.get('format')!r} and this release reads {FORMAT}; "
                "upgrade ccl-fairseq."
            )
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, **record}, indent=2, ensure_ascii=False)
        write_text_atomically(self.path / RECORD, text + "\n")
