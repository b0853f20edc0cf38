"""Finding the misaligned pairs of a corpus of text."""

from collections.abc import Sequence

import numpy as np

from ..alignment import Array, joined
from ..subwords.sentence_pieces import learn_sentence_pieces
from .plausibility import can_judge, decoy_gains, find_threshold, pair_gains

FEWEST_PAIRS = 200


def find_misaligned(pairs: Sequence[tuple[str, str]]) -> tuple[Array, Array | None]:
    """Return each pair's gain, and whether it is misaligned. The second is None if that cannot be told."""
    texts = [text for pair in pairs for text in pair]
    size = 2_000 + len(set().union(*texts))
    encode = learn_sentence_pieces(texts, sum(map(len, texts)), size, 1, may_shrink=True).encode
    sides = [joined([np.array(ids[:250], int) for ids in encode(side)]) for side in zip(*pairs, strict=True)]
    gains, decoys = pair_gains(*sides), decoy_gains(*sides)
    return gains, gains < find_threshold(gains, decoys) if can_judge(gains, decoys) else None
