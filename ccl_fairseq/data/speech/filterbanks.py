"""Turning clips into 16 kHz waveforms or Kaldi's filterbanks: by torchaudio, or by SciPy and kaldi-native-fbank."""

import functools
import importlib
import io
import itertools
import math
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import CCLError
from ...machine import count_cores
from ..options import MIN_FRAMES
from .audio import read_clip
from .clip import Clip

SAMPLE_RATE = 16_000
MEL_BINS = 80
INT16_SCALE = 2**15
_WINDOW, _HOP = 400, 160  # 25 ms, every 10 ms
_LARGEST_KERNEL = 10_000_000  # torchaudio's would take gigabytes for an odd rate such as 44,101 Hz
_CLIPS_A_JOB = 8

Signal = NDArray[np.float32]


def frames_in(samples: int) -> int:
    """Return how many filterbank frames this many samples give."""
    return max(0, 1 + (samples - _WINDOW) // _HOP)


def samples_for(frames: int) -> int:
    """Return the fewest samples that give this many frames."""
    return _WINDOW + (frames - 1) * _HOP


@functools.cache
def has_torchaudio() -> bool:
    try:
        importlib.import_module("torchaudio.compliance.kaldi")
    except (ImportError, OSError, RuntimeError):  # its binaries fit only the torch build that they were made for
        return False
    return True


def resample(signal: Signal, rate: int, new_rate: int, by_torchaudio: bool) -> Signal:
    """Resample a signal along its last axis."""
    if rate == new_rate or not signal.size:
        return signal
    up, down = (each // math.gcd(rate, new_rate) for each in (new_rate, rate))
    if by_torchaudio and up * down <= _LARGEST_KERNEL:
        import torch
        import torchaudio

        return torchaudio.functional.resample(torch.from_numpy(signal), rate, new_rate).numpy()
    from scipy.signal import resample_poly

    # torchaudio's default filter: a sinc with 6 zero crossings a side under a Hann window, cut off at 99% of Nyquist.
    cutoff = 0.99 / max(up, down)
    time = np.arange(-int(6 / cutoff), int(6 / cutoff) + 1) * cutoff
    taps = cutoff * np.sinc(time) * np.cos(np.pi * time / 12) ** 2
    return resample_poly(signal, up, down, axis=-1, window=taps).astype(np.float32)


def filterbanks(signal: Signal, rate: int, by_torchaudio: bool, bins: int = MEL_BINS) -> Signal:
    """Return the log-mel filterbanks, [frames, bins], of a mono signal on the scale of 16-bit integers."""
    if by_torchaudio:
        import torch
        from torchaudio.compliance import kaldi

        return kaldi.fbank(torch.from_numpy(signal)[None], num_mel_bins=bins, sample_frequency=rate).numpy()
    import kaldi_native_fbank

    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither, options.mel_opts.num_bins = rate, 0, bins
    bank = kaldi_native_fbank.OnlineFbank(options)
    bank.accept_waveform(rate, signal.tolist())
    bank.input_finished()
    return np.array([bank.get_frame(index) for index in range(bank.num_frames_ready)], np.float32).reshape(-1, bins)


class Extracted(NamedTuple):
    """A clip with its filterbanks or waveform, as the bytes of a .npy file."""

    clip: Clip
    npy: bytes
    length: int  # frames, or for a waveform samples
    padded: bool


def extract(clips: Iterator[Clip], waveforms: bool, workers: int | None) -> Generator[Extracted, None, None]:
    """Yield each clip's filterbanks or waveform, in order. A pool of workers makes them, a few clips ahead."""
    workers, running = workers or count_cores(for_threads=False), deque[Future[list[Extracted]]]()
    # Spawned, since torch's threads do not survive a fork.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _tie_worker_to_parent)
    try:
        while (job := list(itertools.islice(clips, _CLIPS_A_JOB))) or running:
            if job:
                running.append(pool.submit(_extract_clips_in_worker, job, waveforms, has_torchaudio()))
            if not job or len(running) > 2 * workers:
                yield from running.popleft().result()
    except BrokenProcessPool:
        raise CCLError("A worker was killed, most likely for want of memory; lower --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _tie_worker_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Exit when the parent process does. A killed parent would leave its workers waiting for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _extract_clips_in_worker(clips: list[Clip], waveforms: bool, by_torchaudio: bool) -> list[Extracted]:
    if by_torchaudio:
        import torch

        torch.set_num_threads(1)
    return [_clip_features_as_npy(clip, waveforms, by_torchaudio) for clip in clips]


def _clip_features_as_npy(clip: Clip, waveforms: bool, by_torchaudio: bool) -> Extracted:
    samples = resample(*read_clip(clip), SAMPLE_RATE, by_torchaudio) * INT16_SCALE
    # Evaluation rows are never dropped, and a model needs a few frames.
    lacking = max(0, samples_for(MIN_FRAMES) - len(samples))
    samples = np.pad(samples, (0, lacking))
    if waveforms:
        array: NDArray[Any] = samples.round().clip(-INT16_SCALE, INT16_SCALE - 1).astype(np.int16)
    else:
        array = filterbanks(samples, SAMPLE_RATE, by_torchaudio)
    np.save(file := io.BytesIO(), array)
    return Extracted(clip, file.getvalue(), len(array), lacking > 0)
