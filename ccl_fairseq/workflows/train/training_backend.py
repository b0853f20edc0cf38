"""The steps that differ between a model of fairseq's and a pretrained one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ...data.speech.clip import Clip
from ..model.folder import ModelFolder
from .base_model import BaseModel
from .choices import Overrides
from .fairseq_backend import FairseqBackend
from .fairseq_command import Watcher
from .pacing import Speed
from .splits import Splits

ItsChoices = TypeVar("ItsChoices")


class TrainingBackend(Protocol[ItsChoices]):
    """A `folder` holds the prepared data. Each can be pickled, for a run in another process."""

    choices_class: type[ItsChoices]

    def choose(self, splits: Splits, overrides: Overrides) -> ItsChoices: ...

    def digest(self) -> str:
        """Of the model that it starts from."""

    def entries(self, splits: Splits) -> dict[str, Any]:
        """Its own, for a new record."""

    def prepare(
        self, splits: Splits, folder: ModelFolder, choices: ItsChoices, overrides: Overrides
    ) -> tuple[dict[str, Any], ItsChoices]:
        """Gives the record's `counts` and `findings`, and the choices as the data has settled them."""

    def in_words(self, choices: ItsChoices) -> str: ...

    def updates_per_epoch(self, folder: ModelFolder, choices: ItsChoices) -> int: ...

    def measure_speed(self, folder: ModelFolder, choices: ItsChoices, seconds: float) -> Speed:
        """The run's mean speed, from a trial of about so many seconds."""

    def with_stage_costs(self, folder: ModelFolder, choices: ItsChoices, epochs: float) -> ItsChoices:
        """For a short trial whose updates are to cost what those of a staged run of that length do."""

    def cost_of_scoring(self, folder: ModelFolder, choices: ItsChoices) -> float:
        """In validations."""

    def train(
        self,
        folder: ModelFolder,
        save_dir: Path,
        choices: ItsChoices,
        label: str,
        pilot: Path | None = None,
        watch: Watcher | None = None,
    ) -> None:
        """Start or resume. `pilot` is a save folder or its history."""

    def finish(self, folder: ModelFolder) -> None:
        """Write the finished model, from the folder's run."""

    def validation_bleu(self, readings: list[float]) -> float:
        """That of the model which `finish` keeps."""


def backend_for(start: ModelFolder | BaseModel | None, clips: Mapping[str, Clip]) -> TrainingBackend[Any]:
    if not isinstance(start, BaseModel):
        return FairseqBackend(start)
    from .transformers_backend import TransformersBackend  # imports the Trainer

    return TransformersBackend(start, clips)
