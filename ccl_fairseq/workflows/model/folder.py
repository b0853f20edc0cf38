"""The folder that `ccl train` writes, and that `ccl translate` and `ccl export` read."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import CCLError
from ...files.atomic import write_text_atomically
from ...files.json_values import read_json_object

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
    (by "source-target" and then by split: bleu, chrf and their signatures). For `ccl train` itself it holds
    `request` (what a resuming command must repeat), `held_out`, `findings` and `back_translated`.
    That of a tuned model also holds `pretrained` (its base's `name` and `family`) and `scores_before`.
    """

    path: Path

    @property
    def data(self) -> Path:
        """A prepared folder, or the pairs that a pretrained model is given."""
        return self.path / "data"

    @property
    def run(self) -> Path:
        """fairseq-train's or the Trainer's save folder."""
        return self.path / "run"

    @property
    def checkpoint(self) -> Path:
        """The finished model, which exists only once training has ended."""
        return self.path / "model.pt"

    @property
    def tuned(self) -> Path:
        """In the checkpoint's place, for a pretrained model: a folder that transformers loads."""
        return self.path / "model"

    @property
    def is_trained(self) -> bool:
        return self.checkpoint.is_file() or self.tuned.is_dir()

    @property
    def before(self) -> "ModelFolder":
        """For a pretrained model's translations before it was tuned."""
        return ModelFolder(self.path / "before")

    @property
    def corpus(self) -> Path:
        """The splits as parallel files, with the place that each pair came from."""
        return self.path / "corpus"

    @property
    def findings(self) -> Path:
        return self.path / "findings.tsv"

    @property
    def choices(self) -> Path:
        return self.path / "choices.yaml"

    @property
    def pilot(self) -> Path:
        """The save folder of the run from which the paper's method takes T_max."""
        return self.path / "pilot"

    @property
    def reverse(self) -> Path:
        """The folder of the model that back-translates."""
        return self.path / "reverse"

    @property
    def translations(self) -> Path:
        return self.path / "translations"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def translated(self, split: str, pair: str) -> list[Path]:
        """A scored set's sources, references and translations."""
        return [self.translations / f"{split}.{pair}.{side}" for side in ("src", "ref", "hyp")]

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
