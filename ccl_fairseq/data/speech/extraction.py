"""Turning clips into arrays, on every core, in order and in bounded memory."""

import io
import itertools
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import numpy as np

from ...errors import CCLError
from ..options import MIN_FRAMES
from .audio import read_clip
from .clip import Clip
from .features import INT16_SCALE, SAMPLE_RATE, filterbanks, has_torchaudio, resample, samples_for

_CLIPS_A_JOB = 8


class Extracted(NamedTuple):
    clip: Clip
    npy: bytes
    length: int  # frames, or for a waveform samples
    padded: bool


class Extractor:
    """A pool of workers that turn clips into filterbanks or waveforms."""

    def __init__(self, waveforms: bool, workers: int | None) -> None:
        self._settings = (waveforms, has_torchaudio())
        self._workers = workers or len(os.sched_getaffinity(0))
        # Spawned, since torch's threads do not survive a fork.
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(self._workers, context, _start_worker)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def extract(self, clips: Iterable[Clip]) -> Iterator[Extracted]:
        remaining = iter(clips)
        running: deque[Future[list[Extracted]]] = deque()
        try:
            while job := list(itertools.islice(remaining, _CLIPS_A_JOB)):
                running.append(self._pool.submit(_extract_job, job, *self._settings))
                if len(running) > 2 * self._workers:
                    yield from running.popleft().result()
            while running:
                yield from running.popleft().result()
        except BrokenProcessPool:
            raise CCLError("A worker was killed, most likely for want of memory; lower --workers.") from None


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Exit when the parent process does. A killed parent would leave its workers waiting for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _extract_job(clips: list[Clip], waveforms: bool, by_torchaudio: bool) -> list[Extracted]:
    if by_torchaudio:
        import torch

        torch.set_num_threads(1)
    return [_extract(clip, waveforms, by_torchaudio) for clip in clips]


def _extract(clip: Clip, waveforms: bool, by_torchaudio: bool) -> Extracted:
    """Return a clip's waveform or filterbanks as a .npy file."""
    samples = resample(*read_clip(clip), SAMPLE_RATE, by_torchaudio) * INT16_SCALE
    # Evaluation rows are never dropped, and a model needs a few frames.
    lacking = max(0, samples_for(MIN_FRAMES) - len(samples))
    samples = np.pad(samples, (0, lacking))
    file = io.BytesIO()
    if waveforms:
        np.save(file, samples.round().clip(-INT16_SCALE, INT16_SCALE - 1).astype(np.int16))
        return Extracted(clip, file.getvalue(), len(samples), lacking > 0)
    frames = filterbanks(samples, SAMPLE_RATE, by_torchaudio)
    np.save(file, frames)
    return Extracted(clip, file.getvalue(), len(frames), lacking > 0)
