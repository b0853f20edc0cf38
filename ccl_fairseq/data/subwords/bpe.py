"""subword-nmt's BPE, which the published recipes use on tokenised text."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterable, Sequence

from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from ...errors import CCLError
from ..folder import BPE_CODES
from . import FIRST_ID, UNKNOWN_ID, Subwords


def learn_bpe_subwords(sentences: Iterable[str], merges: int) -> Subwords:
    """The codes of `subword-nmt learn-bpe`, and the dictionary of `fairseq-preprocess --joined-dictionary`."""
    words: Counter[str] = Counter()
    for sentence in sentences:
        words.update(sentence.split())
    codes = io.StringIO()
    with contextlib.suppress(ValueError):  # no word has two characters; the count below says so
        learn_bpe((f"{word} {count}" for word, count in words.items()), codes, merges, is_dict=True)
    if (learned := codes.getvalue().count("\n") - 1) < merges:
        raise CCLError(f"The training text is too small for --bpe-merges {merges}; use at most {learned}.")

    bpe = BPE(codes)
    counts: Counter[str] = Counter()
    for word, count in words.items():
        for piece in bpe.segment_tokens([word]):
            counts[piece] += count
    # fairseq's four special symbols cannot be listed again, so a word that spells one is unknown.
    pieces = sorted(counts.keys() - {"<s>", "<pad>", "</s>", "<unk>"}, key=lambda piece: (-counts[piece], piece))
    # A multiple of 8 suits tensor cores.
    pieces += [f"madeupword{index:04d}" for index in range(-(FIRST_ID + len(pieces)) % 8)]
    return bpe_subwords(codes.getvalue(), pieces)


def bpe_subwords(codes: str, pieces: list[str]) -> Subwords:
    bpe = BPE(io.StringIO(codes))
    ids = {piece: index for index, piece in enumerate(pieces, FIRST_ID)}

    def encode(batch: Sequence[str]) -> list[list[int]]:
        return [[ids.get(piece, UNKNOWN_ID) for piece in bpe.segment_tokens(line.split())] for line in batch]

    return Subwords(BPE_CODES, codes.encode(), pieces, encode)
