"""--ccl-drop-implausible: which training pairs are left out of the batches, and the list of them."""

import logging
from pathlib import Path

import numpy as np

from ..data.folder import rows_in_corpus
from ..data.plausibility import decoy_gains, pair_gains
from ..data.sentences import Sentences
from ..data.threshold import can_judge, find_threshold
from ..errors import CCLError
from ..files import write_text_atomically

logger = logging.getLogger(__name__)

IMPLAUSIBLE = "ccl_implausible.tsv"
_FEWEST_DECOYS = 25  # which a corpus of 200 pairs has


class Sieve:
    """It draws nothing, so every rank, and a run that resumes, leaves out the same pairs."""

    def __init__(self, sides: list[Sentences]) -> None:
        self._gains, decoys = pair_gains(*sides), decoy_gains(*sides)
        if np.isfinite(decoys).sum() < _FEWEST_DECOYS or not can_judge(self._gains, decoys):
            raise CCLError(
                "The corpus is too small or too noisy to tell a right pair from a misaligned one; "
                "drop --ccl-drop-implausible."
            )
        self.kept = ~(self._gains < find_threshold(self._gains, decoys))
        logger.info("%d of %d pairs are left out as implausible.", (~self.kept).sum(), len(self.kept))

    def write_list(self, save_dir: Path, data_folder: Path | None) -> None:
        _, places = rows_in_corpus(data_folder, "train", len(self.kept))
        rows = (f"1\t{places[id] + 1}\t{self._gains[id]:.3f}\n" for id in np.flatnonzero(~self.kept).tolist())
        write_text_atomically(save_dir / IMPLAUSIBLE, "".join(["format\tline\tgain\n", *rows]))
