"""Beam search by CTranslate2."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ctranslate2

from ...errors import CCLError, note
from ...machine import count_cores
from ..model.vocabulary import TextModelInfo
from .backend import Batch, Scored, SearchSettings

# CTranslate2's wheels do not bring it, and torch's bring a later one.
_CUBLAS = "libcublas.so.12"
# Times the beam, the finished translations that end a search. With glosses the first often skip part of the source.
_PATIENCE = 3
# A model that copies from glosses tends to copy one twice. This scales the score of a subword that it has written.
_REPETITION_PENALTY = 1.15


class CTranslate2Search:
    """A `PieceSearch` with a converted fairseq model."""

    is_thread_safe = True

    def __init__(self, folder: Path, info: TextModelInfo, settings: SearchSettings) -> None:
        self._options = {"beam_size": settings.beam, "suppress_sequences": [[each] for each in info.never_written()]}
        self._options |= {"num_hypotheses": settings.beam, "return_scores": True}
        if info.has_glosses:
            self._options["repetition_penalty"] = _REPETITION_PENALTY
            self._options["patience"] = _PATIENCE if settings.beam > 1 else 1
        # The matrices are small, so a batch for each core is faster than all cores on one batch.
        self._model = load_converted(ctranslate2.Translator, folder, settings.device, batch_for_each_core=True)

    def __call__(self, batches: Sequence[Batch], length_penalty: float, no_repeat: int) -> Iterator[list[Scored]]:
        options = {**self._options, "length_penalty": length_penalty, "no_repeat_ngram_size": no_repeat}
        running = [
            self._model.translate_batch(
                sources, max_input_length=0, max_decoding_length=limit, asynchronous=True, **options
            )
            for sources, limit in batches
        ]
        with explaining_faults("run the model", self._model.device):  # it opens CUDA's libraries only now
            yield from ([scored_hypotheses(each.result(), length_penalty) for each in batch] for batch in running)


def scored_hypotheses(result: Any, length_penalty: float = 1) -> Scored:
    """Return a result's hypotheses. CTranslate2's scores are sums that it has divided by a power of the length."""
    found = zip(result.hypotheses, result.scores, strict=True)
    return [(pieces, score * len(pieces) ** length_penalty / (len(pieces) + 1)) for pieces, score in found]


def load_converted(runner: Any, folder: Path, device: str, batch_for_each_core: bool = False) -> Any:
    """Load a converted model with `runner`, which is CTranslate2's class for it."""
    kind, _, index = device.partition(":")
    if kind == "auto":
        kind = "cuda" if _can_use_a_gpu() else "cpu"
    cores = count_cores() if kind == "cpu" else 1
    workers, threads = (cores, 1) if batch_for_each_core else (1, cores)
    with explaining_faults(f"load the model on {kind}", kind):
        return runner(str(folder), kind, device_index=int(index or 0), inter_threads=workers, intra_threads=threads)


@contextmanager
def explaining_faults(action: str, device: str) -> Iterator[None]:
    """Turn CTranslate2's errors into a CCLError with a remedy."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        remedy = "pass --device cpu" if device == "cuda" else "export it again"
        raise CCLError(f"CTranslate2 cannot {action} ({error}); {remedy}.") from None


def _can_use_a_gpu() -> bool:
    if not ctranslate2.get_cuda_device_count():
        return False
    try:
        ctypes.CDLL(_CUBLAS)
    except OSError:
        note(f"CTranslate2 needs CUDA 12's {_CUBLAS} for a GPU and does not find it, so it translates on the CPU.")
        return False
    return True
