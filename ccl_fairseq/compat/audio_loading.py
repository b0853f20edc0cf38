"""Repairs to how fairseq finds and reads audio."""

import functools
import logging
from typing import Any

import numpy as np
import torch
from fairseq.data.audio import audio_utils
from fairseq.data.audio.data_cfg import S2TDataConfig

from ..data.speech.filterbanks import SAMPLE_RATE, filterbanks, has_torchaudio, resample

logger = logging.getLogger(__name__)


def _audio_root(config: S2TDataConfig, stock: Any = S2TDataConfig.audio_root) -> str:
    """Return the config's own folder if it asks for that. A stock audio_root ties a data folder to its place."""
    return str(config.root) if config.config.get("audio_beside_config") else stock.fget(config)


def _convert_waveform_without_sox(
    waveform: Any,
    sample_rate: int,
    normalize_volume: bool = False,
    to_mono: bool = False,
    to_sample_rate: int | None = None,
) -> tuple[Any, int]:
    signal = np.asarray(waveform)
    if normalize_volume:
        signal = signal / (abs(signal).max() or 1)
    if to_sample_rate not in (None, sample_rate):
        signal = resample(signal, sample_rate, to_sample_rate or sample_rate, _uses_torchaudio())
    if to_mono:
        signal = signal.mean(0, keepdims=True)
    return signal if isinstance(waveform, np.ndarray) else torch.from_numpy(signal), to_sample_rate or sample_rate


def _compute_filterbanks(waveform: Any, sample_rate: int, n_bins: int = 80) -> Any:
    if sample_rate != SAMPLE_RATE:
        _warn_of_sample_rate(sample_rate)
    return filterbanks(waveform[0], sample_rate, _uses_torchaudio(), n_bins)


@functools.cache
def _warn_of_sample_rate(rate: int) -> None:
    logger.warning("fairseq does not resample this %d Hz audio; a model of data from ccl prepare needs 16 kHz.", rate)


@functools.cache
def _uses_torchaudio() -> bool:
    if not has_torchaudio():
        logger.info("No torchaudio imports beside this torch, so kaldi-native-fbank and SciPy do its work.")
    return has_torchaudio()


# The old name of the transforms is the only one that every build reads.
logging.getLogger(S2TDataConfig.__module__).addFilter(lambda record: "Auto converting" not in record.getMessage())
S2TDataConfig.audio_root = property(_audio_root)
# fairseq reads every wav and flac file through torchaudio.sox_effects, which torchaudio 2.9 removed.
audio_utils.convert_waveform, audio_utils._get_torchaudio_fbank = _convert_waveform_without_sox, _compute_filterbanks
