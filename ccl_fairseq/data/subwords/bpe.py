"""subword-nmt's BPE, which the published recipes use on tokenised text."""

import contextlib
import io
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from ...errors import CCLError
from ..prepared_folder import BPE_CODES
from . import FIRST_ID, UNKNOWN_ID, Subwords


def learn_bpe_subwords(sentences: Iterable[str], merges: int) -> Subwords:
    """Learn the codes of `subword-nmt learn-bpe`, and the dictionary of `fairseq-preprocess --joined-dictionary`."""
    words: Counter[str] = Counter()
    for sentence in sentences:
        words.update(sentence.split())
    codes, screen = io.StringIO(), sys.stderr if sys.stderr.isatty() else io.StringIO()
    # The library draws its progress bar even into a log. It raises ValueError if no word has two characters.
    with contextlib.redirect_stderr(screen), contextlib.suppress(ValueError):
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
    """Return the model for subword-nmt's codes and a dictionary's entries."""
    bpe = BPE(io.StringIO(codes))
    ids = {piece: index for index, piece in enumerate(pieces, FIRST_ID)}

    def encode(batch: Sequence[str]) -> list[list[int]]:
        return [[ids.get(piece, UNKNOWN_ID) for piece in bpe.segment_tokens(line.split())] for line in batch]

    return Subwords(BPE_CODES, codes.encode(), pieces, encode)
