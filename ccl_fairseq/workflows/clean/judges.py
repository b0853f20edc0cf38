"""Training a model on each fold, and scoring the other fold with it. Each step is kept, for resuming."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ...data.filter.plausibility import Gains
from ...data.folder import read_manifest
from ...data.pairs.reading import Pair
from ...errors import CCLError
from ...files.atomic import atomic_file
from ..model.finding import Checkpoint
from ..model.folder import ModelFolder
from ..train import fairseq_command
from ..train.choices import Choices, Overrides, gather_overrides, write_choices
from ..train.defaults import LETTERS_IN_VOCABULARY, choose
from ..train.fairseq_command import Training
from ..train.hardware import Hardware
from ..train.pacing import fit, measure_speed, updates_per_epoch
from ..train.preparing import describe_text, prepare
from ..train.splits import Splits
from .folds import make_folds
from .gains import OTHERS, gains_of

# Telling a translation from a stranger takes far less than translating, so one small model serves every corpus.
MODEL: Overrides = {"encoder_layers": 2, "decoder_layers": 2, "width": 128, "ffn_width": 256, "heads": 4}
MODEL |= {"method": "baseline", "optimizer": "muon", "lr": 5e-3, "batch_tokens": 1_024, "dropout": 0.1}
MODEL |= {"processes": 1, "validations": 4}
VOCABULARY = 2_000
EPOCHS, MOST_UPDATES = 10, 4_000
MOST_TRAINING_PAIRS = 100_000
FEWEST_PAIRS = 200  # in a fold
DECOYS = 1_500  # for each fold
_VALIDATION_PAIRS = 30  # only for the progress bar
_COST_OF_A_PASS = 0.35  # without gradients, in updates


class Scores(NamedTuple):
    """Of one fold. A decoy is a pair that was mismatched on purpose."""

    rows: list[int]
    gains: Gains
    decoys: Gains


@dataclass(frozen=True)
class Judges:
    folder: Path
    overrides: Overrides
    started: float  # the `time.monotonic` from which the minutes count

    def score(self, pairs: Sequence[Pair]) -> list[Scores]:
        """Nothing if the pairs are too few to train on."""
        folds = make_folds(pairs, self.overrides.get("seed", 1)) if pairs else ([], [])
        if min(map(len, folds)) < FEWEST_PAIRS:
            return []
        scores = []
        for number, (trained, judged) in enumerate((folds, folds[::-1]), 1):
            path = self.folder / f"gains-{number}.npy"
            if not path.exists():
                sample = [pairs[row] for row in trained[:MOST_TRAINING_PAIRS]]
                gains = self._judge(number, sample, [pairs[row] for row in judged])
                with atomic_file(path) as draft, draft.open("wb") as file:
                    np.save(file, gains)
            try:
                gains = np.load(path)
            except (ValueError, EOFError):
                raise CCLError(f"{path} is damaged; delete it, and run the command again.") from None
            scores.append(Scores(judged, gains[: len(judged)], gains[len(judged) :]))
        return scores

    def _judge(self, number: int, sample: list[Pair], judged: list[Pair]) -> Gains:
        """The gains of the judged pairs, and then of the decoys."""
        folder, choices = ModelFolder(self.folder / f"model-{number}"), self._choose(sample)
        torch.set_num_threads(choices.threads)
        if read_manifest(folder.data) is None:
            prepare(Splits({"train": sample, "valid": judged[:_VALIDATION_PAIRS]}), folder, choices, [])
        texts = [(pair.source, pair.target) for pair in judged] + _decoys(judged)
        training = Training(folder.data, folder.run, choices)
        training = replace(training, choices=self._with_length(training, len(texts)))
        checkpoint = fairseq_command.train(training, f"Training model {number} of 2")
        return gains_of(texts, Checkpoint(checkpoint, folder.data), choices, f"Scoring half {number} of 2")

    def _choose(self, sample: list[Pair]) -> Choices:
        text, hardware = describe_text(sample), Hardware.here()
        ours = MODEL | {"vocab_size": VOCABULARY + max(0, text.letters - LETTERS_IN_VOCABULARY), "epochs": EPOCHS}
        choices = choose(text, hardware, ours | self.overrides)
        hardware.check(choices)
        return replace(choices, fairseq_flags=f"--ccl-reversed 0.5 {choices.fairseq_flags}")

    def _with_length(self, training: Training, scored_pairs: int) -> Choices:
        """The first model's length is kept, for the second and for a resumed run."""
        choices, path = training.choices, self.folder / "choices.yaml"
        if not path.exists():
            write_choices(path, choices if choices.updates else self._fit(training, scored_pairs))
        saved = gather_overrides({}, path)
        return replace(choices, updates=saved["updates"], validations=saved["validations"])

    def _fit(self, training: Training, scored_pairs: int) -> Choices:
        choices, report = training.choices, training.manifest["splits"]["train"]
        epoch = updates_per_epoch(report, choices)
        most = math.ceil((choices.epochs or EPOCHS) * epoch)
        choices = replace(choices, updates=most if "epochs" in self.overrides else min(most, MOST_UPDATES))
        if choices.minutes is None:
            return choices
        prepared = time.monotonic()
        speed = measure_speed(replace(training, choices=choices), 60 * choices.minutes)
        passes = 2 * 2 * OTHERS  # in each direction, under a pair's own source and another
        scoring = passes * _COST_OF_A_PASS * speed.update * epoch * scored_pairs / report["kept"]
        # Each model has half of the time. The second is prepared too, but not timed again.
        spent = prepared - self.started + (time.monotonic() - prepared) / 2
        half = replace(choices, minutes=choices.minutes / 2)
        return fit(half, speed, spent, choices.updates or most, scoring / speed.validation)


def _decoys(shuffled: Sequence[Pair]) -> list[tuple[str, str]]:
    strangers = itertools.pairwise(shuffled[: DECOYS + 1])
    return [(a.source, b.target) for a, b in strangers if a.source != b.source and a.target != b.target]
