"""Beam search by CTranslate2."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import ctranslate2

from ...errors import CCLError
from ..export.exported_folder import TextFacts
from ..export.vocabulary import never_written
from .subword_backend import Batch, Pieces


class CTranslate2Search:
    def __init__(self, folder: Path, facts: TextFacts, beam: int, device: str) -> None:
        kind, _, index = device.partition(":")
        if kind == "auto":
            kind = "cuda" if ctranslate2.get_cuda_device_count() else "cpu"
        self._remedy = "pass --device cpu" if kind == "cuda" else "export it again"
        self._options = {"beam_size": beam, "suppress_sequences": [[symbol] for symbol in never_written(facts)]}
        try:
            # The matrices are small, so a batch for each core is faster than all cores on one batch.
            workers = _cores() if kind == "cpu" else 1
            self._model = ctranslate2.Translator(
                str(folder), kind, device_index=int(index or 0), inter_threads=workers, intra_threads=1
            )
        except (RuntimeError, ValueError) as error:
            raise CCLError(f"CTranslate2 cannot load the model on {kind} ({error}); {self._remedy}.") from None

    def __call__(self, batches: Sequence[Batch]) -> Iterator[list[Pieces]]:
        running = [
            self._model.translate_batch(
                sources, max_input_length=0, max_decoding_length=limit, asynchronous=True, **self._options
            )
            for sources, limit in batches
        ]
        try:
            yield from ([each.result().hypotheses[0] for each in batch] for batch in running)
        except RuntimeError as error:  # it opens CUDA's libraries only now
            raise CCLError(f"CTranslate2 cannot run the model ({error}); {self._remedy}.") from None


def _cores() -> int:
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return (int(allowed) if allowed.isdecimal() else 0) or len(os.sched_getaffinity(0))
