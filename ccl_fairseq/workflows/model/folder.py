"""The folder that `ccl train` writes, and that `ccl translate` and `ccl export` read."""

from pathlib import Path
from typing import Any

from ...files import records

FORMAT = 1
RECORD = "ccl_model.json"
SEARCH_SETTINGS = ("length_penalty", "no_repeat", "clause_words")  # the choices that stay with a finished model


def language_tag(target_lang: str) -> str:
    """Return the subword that starts each source of a model with several directions, and names its target."""
    return f"<2{target_lang}>"


def features_beside(data: Path) -> Path:
    """Return the file of image features that goes with a prepared folder, which the runs of `ccl compare` share."""
    folder = data.resolve().parent
    return (folder.parent if folder.match("prepared/cipher") else folder) / "features.h5"


class ModelFolder:
    """The paths in a model's folder, and its record. The folder may be moved.

    The record holds `pairs` ([source, target] for each), `tagged` (whether sources start with a `language_tag`),
    `choices` (the settings), `counts` (pairs, by split) and, once the model is scored, `scores`
    (by "source-target" and then by split: bleu, chrf and their signatures). For `ccl train` itself it holds
    `request` (what a resuming command must repeat), `held_out`, `findings`, `replayed` and `back_translated`.
    Under --from it holds `scores_before`, and for a pretrained model `pretrained` (its base's `name` and `family`).
    If training made that model worse, `kept_start` is true and `scores_rejected` are those of the trained one.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = path / "data"  # a prepared folder, or the pairs that a pretrained model is given
        self.corpus = path / "corpus"  # the sets as parallel files, with the place that each pair came from
        self.run = path / "run"  # fairseq-train's or the Trainer's save folder
        self.pilot = path / "pilot"  # the save folder of the run that gives the paper's curriculum its T_max
        self.reverse = path / "reverse"  # the folder of the model that back-translates
        self.checkpoint = path / "model.pt"  # the finished model, which exists only once training has ended
        self.tuned = path / "model"  # in the checkpoint's place for a pretrained model, as transformers loads it
        self.translations = path / "translations"
        self.findings = path / "findings.tsv"
        self.choices = path / "choices.yaml"
        self.report = path / "report.html"

    @property
    def is_trained(self) -> bool:
        return self.checkpoint.is_file() or (self.tuned / "config.json").is_file()

    @property
    def before(self) -> "ModelFolder":
        """The folder for the translations of the model that the run started from."""
        return ModelFolder(self.path / "before")

    def translated(self, split: str, pair: str) -> list[Path]:
        """Return the files of a scored set's sources, references and translations."""
        return [self.translations / f"{split}.{pair}.{side}" for side in ("src", "ref", "hyp")]

    def exists(self) -> bool:
        return (self.path / RECORD).is_file()

    def read_record(self) -> dict[str, Any]:
        return records.read_record(self.path / RECORD, FORMAT)

    def write_record(self, record: dict[str, Any]) -> None:
        records.write_record(self.path / RECORD, record, FORMAT)
