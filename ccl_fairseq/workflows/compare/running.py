"""One run of `ccl compare`, in a folder that is also one of `ccl train`. Each step is skipped once it is done."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sacrebleu import BLEU

from ...core.plan import resolve_t_max
from ...core.settings import CCLSettings
from ...data.pairs.sides import Direction
from ...errors import CCLError
from ...evaluation.scores.metrics import guess_tokenizer, language_of
from ...evaluation.scores.text import Text
from ...files.lines import read_lines
from ..model.folder import ModelFolder
from ..train.base_model import BaseModel
from ..train.choices import write_choices
from ..train.final_scores import choose_search_settings, only, score_base, score_model
from ..train.splits import Splits
from ..train.training_backend import TrainingBackend
from .arms import UNTUNED
from .cost import Stopwatch
from .plan import Job, Result
from .results import FORMAT, training_record, write_pilot
from .significance import bleu_counts, chrf_counts, score_of

MODEL = "final"  # the one key of a result's "test"


@dataclass(frozen=True)
class Runner:
    backend: TrainingBackend[Any]
    base: BaseModel | None
    prepared: ModelFolder
    runs: Path
    choices: Any  # that all runs share
    updates: Mapping[str, int]  # by arm
    splits: Splits
    is_alone: bool  # and so may show its progress

    def __call__(self, job: Job, pilot: Result | None) -> Result:
        folder = ModelFolder(self.runs / job.name)
        folder.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            log = stack.enter_context((folder.path / "output.log").open("a", 1, "utf-8"))
            stack.enter_context(redirect_stdout(log))
            if not self.is_alone:
                stack.enter_context(redirect_stderr(log))
            found = self._untuned(folder) if job.arm == UNTUNED else self._trained(job, pilot, folder)
        return {"format": FORMAT, "arm": job.arm, "seed": job.seed, "text": self.test.digest(), **found}

    @property
    def test(self) -> Splits:
        return only(self.splits, "test")

    @property
    def _directions(self) -> list[Direction]:
        return sorted({pair.direction for pair in self.test.pairs["test"]})

    def _untuned(self, folder: ModelFolder) -> Result:
        assert self.base is not None
        return {"test": _tested(folder, score_base(folder, self.test, self.choices, self.base), self._directions)}

    def _trained(self, job: Job, pilot: Result | None, folder: ModelFolder) -> Result:
        choices = replace(self.choices, **job.settings, method=job.arm, seed=job.seed, updates=self.updates[job.arm])
        history = write_pilot(folder.path, pilot) if pilot else None
        if history and not _gives_t_max(history):
            return {"skipped": f"its pilot, {job.pilot}, has no positive gap to take T_max from"}
        record, stopwatch = self.prepared.read_record(), Stopwatch(folder.path / "timing.json")
        record |= {"choices": asdict(choices), "request": {"having been made by": "ccl compare"}}
        if not folder.is_trained:
            for link, shared in ((folder.data, self.prepared.data), (folder.corpus, self.prepared.corpus)):
                if not link.exists():
                    link.symlink_to(os.path.relpath(shared, folder.path))
            folder.write_record(record)
            write_choices(folder.choices, choices)
            self.backend.train(folder, folder.run, choices, job.name, history, stopwatch)
            self.backend.finish(folder)
        result: Result = {"choices": asdict(choices), "pilot": job.pilot}
        result |= {"seconds": stopwatch.seconds_for(choices.updates)} | training_record(folder.run)
        result["valid_bleu"] = self.backend.validation_bleu([row["valid_bleu"] for row in result["validations"]])
        if job.is_final:
            choices = choose_search_settings(folder, self.splits, choices)
            scores, result["choices"] = score_model(folder, self.test, choices), asdict(choices)
            write_choices(folder.choices, choices)
            folder.write_record(record | {"choices": asdict(choices), "scores": scores})
            result["test"] = _tested(folder, scores, self._directions)
        return result


def _gives_t_max(history: Path) -> bool:
    try:
        return resolve_t_max(CCLSettings(ccl_t_max=str(history))) > 0
    except CCLError:
        return False


def _tested(folder: ModelFolder, scores: dict[str, Any], directions: Sequence[Direction]) -> dict[str, Result]:
    """Several directions count as one test set."""
    sentences = []
    for direction in directions:
        lang, files = language_of(direction[1]), folder.translated("test", "-".join(direction))
        references, translations = (Text(str(path), lang, list(read_lines(path))).natural for path in files[1:])
        tokenizer = BLEU(tokenize=guess_tokenizer(lang, "test", references)).tokenizer
        sentences += [(*pair, *map(tokenizer, pair)) for pair in zip(translations, references, strict=True)]
    texts = list(zip(*sentences, strict=True))
    system = {
        "counts": bleu_counts(texts[2], texts[3], "none"),
        "smoothing": "exp",
        "chrf_counts": chrf_counts(*texts[:2]),
    }
    figures = {metric: score_of(system, metric) for metric in ("bleu", "chrf")}
    return {MODEL: {**figures, "by_direction": {name: each["test"] for name, each in scores.items()}, **system}}
