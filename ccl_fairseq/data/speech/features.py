"""Resampling and Kaldi's filterbanks: by torchaudio, or to the same result by SciPy and kaldi-native-fbank."""

import functools
import importlib
import math

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
MEL_BINS = 80
INT16_SCALE = 2**15
_WINDOW, _HOP = 400, 160  # 25 ms, every 10 ms
_LARGEST_KERNEL = 10_000_000  # torchaudio's would take gigabytes for an odd rate such as 44,101 Hz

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
