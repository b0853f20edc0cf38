"""A fairseq speech model, given the input that `ccl prepare` would have made."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from fairseq.data.audio.feature_transforms import CompositeAudioFeatureTransform
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...data.folder import read_manifest
from ...data.speech.features import INT16_SCALE, SAMPLE_RATE, Signal, filterbanks, has_torchaudio, samples_for
from ...data.speech.options import MIN_FRAMES, SpeechOptions
from ...errors import CCLError
from ..export.loading import Loaded
from .backend import Pairs, batches_by_limit
from .fairseq_search import FairseqSearch

_BATCH_TOKENS = 2_048
_MOST_SUBWORDS_A_SECOND = 20  # fast speech has about that many letters


class FairseqSpeechBackend:
    def __init__(self, loaded: Loaded, beam: int, device: str) -> None:
        self.pairs: Pairs = []
        self._config = config = loaded.task.data_cfg
        if config.prepend_tgt_lang_tag or (config.use_audio_input and config.use_sample_rate != SAMPLE_RATE):
            raise CCLError(f"{loaded.data} has language tags, or audio that is not at 16 kHz; use fairseq-generate.")
        self._search, self._subwords = FairseqSearch(loaded, beam, device), loaded.task.build_bpe(None)
        transforms = config.get_feature_transforms("test", False)
        self._transforms = CompositeAudioFeatureTransform.from_config_dict(transforms)
        positions, self._target_positions = loaded.task.max_positions()
        frames = (read_manifest(loaded.data) or {}).get("max_frames", SpeechOptions.max_frames)
        samples = min(samples_for(frames), positions if config.use_audio_input else samples_for(positions))
        self.longest_seconds: float = samples / SAMPLE_RATE

    def translate_speech(self, signals: Sequence[Signal], source: str | None, target: str | None) -> list[str]:
        seconds = (math.ceil(len(signal) / SAMPLE_RATE) for signal in signals)
        limits = [min(10 + _MOST_SUBWORDS_A_SECOND * each, self._target_positions - 1) for each in seconds]
        translations = [""] * len(signals)
        for limit, indices in batches_by_limit(limits, _BATCH_TOKENS):
            inputs = [self._input(signals[index]) for index in indices]
            batch = {"src_tokens": pad_sequence(inputs, True), "src_lengths": torch.tensor(list(map(len, inputs)))}
            for index, pieces in zip(indices, self._search.search(batch, limit), strict=True):
                translations[index] = self._subwords.decode(" ".join(pieces)) if self._subwords else " ".join(pieces)
        return translations

    def _input(self, signal: Signal) -> Tensor:
        signal = np.pad(signal, (0, max(0, samples_for(MIN_FRAMES) - len(signal))))
        if self._config.use_audio_input:
            samples = torch.from_numpy(signal)
            if not self._config.standardize_audio:
                return samples
            return torch.nn.functional.layer_norm((samples * INT16_SCALE).round(), samples.shape)
        frames = filterbanks(signal * INT16_SCALE, SAMPLE_RATE, has_torchaudio(), self._config.input_feat_per_channel)
        return torch.from_numpy(self._transforms(frames) if self._transforms else frames).float()
