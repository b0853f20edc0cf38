"""Beam search by fairseq, for speech models and the other models that CTranslate2 cannot run."""

import functools
import math
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.data import LanguagePairDataset
from fairseq.data.audio.feature_transforms import CompositeAudioFeatureTransform
from torch import Tensor
from torch.nn.functional import layer_norm
from torch.nn.utils.rnn import pad_sequence

from ...data.options import MIN_FRAMES, SpeechOptions
from ...data.prepared_folder import read_manifest
from ...data.speech.filterbanks import INT16_SCALE, SAMPLE_RATE, Signal, filterbanks, has_torchaudio, samples_for
from ...data.subwords import FIRST_ID
from ...errors import CCLError, note
from ...llm.options import choose_device
from ...tasks.datasets import collate_images
from ...tasks.speech import CCLSpeechToTextTask
from ..model.fairseq_model import LoadedCheckpoint
from ..model.finding import training_record
from .backend import Backend, Batch, Decoded, Scored, SearchSettings, SpeechBackend, search_in_batches, subword_backend

_MOST_SUBWORDS_A_SECOND = 20  # fast speech has about that many letters
_RESCORED_BEAMS = 4  # one beam has too few different translations to choose from
_USUAL_LENGTH = 1.5  # as a multiple of the mean training clip


def open_fairseq_backend(loaded: LoadedCheckpoint, settings: SearchSettings) -> Backend:
    if loaded.is_speech:
        return _speech_backend(loaded, settings)
    search = (CaptionSearch if loaded.has_images else FairseqSearch)(loaded, settings.beam, settings.device)
    info = loaded.text_info().with_choices(training_record(loaded.data))
    return subword_backend(info, loaded.data, search, settings)._replace(takes_photographs=loaded.has_images)


class FairseqSearch:
    """A `PieceSearch` with a fairseq model."""

    def __init__(self, loaded: LoadedCheckpoint, beam: int, device: str) -> None:
        self._device = choose_device(device)
        self._task, self._model = loaded.task, loaded.model.to(self._device)
        self._generator = self._task.build_generator([self._model], Namespace(beam=beam, unkpen=math.inf))

    def set_penalties(self, length_penalty: float, no_repeat: int) -> None:
        self._generator.len_penalty = length_penalty
        self._generator.repeat_ngram_blocker = functools.partial(_forbid_repeats, no_repeat) if no_repeat else None

    def __call__(self, batches: Sequence[Batch], length_penalty: float, no_repeat: int) -> Iterator[list[Scored]]:
        self.set_penalties(length_penalty, no_repeat)
        for sources, limit in batches:
            net_input, ids = self.collate(sources)
            found = self.search(net_input, limit)
            yield [found[place] for place in ids.argsort()]

    def collate(self, sources: Sequence[Any]) -> tuple[dict[str, Tensor], Tensor]:
        """Return the sources as the model's input, and the source in each row, since they are sorted by length."""
        dictionary = self._task.source_dictionary
        rows = [torch.tensor([*map(dictionary.index, pieces), dictionary.eos()]) for pieces in sources]
        dataset = self._dataset_of(rows, list(map(len, rows)))
        batch = dataset.collater([dataset[index] for index in range(len(rows))])
        return batch["net_input"], batch["id"]

    def _dataset_of(self, rows: list[Tensor], lengths: list[int]) -> Any:
        return self._task.build_dataset_for_inference(rows, lengths)

    def search(self, net_input: dict[str, Tensor], limit: int) -> list[Scored]:
        """Return the hypotheses of each source in a batch, which have at most `limit` pieces."""
        self._generator.max_len_b = limit
        batch: Any = utils.apply_to_sample(lambda tensor: tensor.to(self._device), {"net_input": net_input})
        found = self._task.inference_step(self._generator, [self._model], batch)
        symbols = self._task.target_dictionary.symbols

        def scored(hypothesis: dict[str, Tensor]) -> tuple[list[str], float]:
            pieces = [symbols[index] for index in hypothesis["tokens"].tolist() if index >= FIRST_ID]
            return pieces, float(hypothesis["positional_scores"].mean())

        return [list(map(scored, hypotheses)) for hypotheses in found]


class CaptionSearch(FairseqSearch):
    """The search of a model that sees. A source is its pieces and a photograph, or pieces alone for a blank one."""

    def __init__(self, loaded: LoadedCheckpoint, beam: int, device: str) -> None:
        from ...data.images.extraction import FeatureMaker

        super().__init__(loaded, beam, device)
        self._features = FeatureMaker(loaded.task.feature_files.hdf5_paths, self._device != "cpu")

    def collate(self, sources: Sequence[Any]) -> tuple[dict[str, Tensor], Tensor]:
        pieces, photographs = zip(*(each if isinstance(each, tuple) else (each, None) for each in sources), strict=True)
        net_input, ids = super().collate(pieces)
        return net_input | collate_images([self._features.regions(photographs[index]) for index in ids]), ids

    def _dataset_of(self, rows: list[Tensor], lengths: list[int]) -> Any:
        return LanguagePairDataset(rows, lengths, self._task.source_dictionary)


class RescoringSearch(FairseqSearch):
    """Ranks a speech model's hypotheses by its CTC layer too, which keeps to the audio where the decoder invents."""

    def __init__(self, loaded: LoadedCheckpoint, beam: int, device: str) -> None:
        super().__init__(loaded, _RESCORED_BEAMS * beam, device)

    def search(self, net_input: dict[str, Tensor], limit: int) -> list[Scored]:
        found, index = super().search(net_input, limit), self._task.target_dictionary.index
        labels = [[torch.tensor([*map(index, pieces)], dtype=torch.long) for pieces, _ in each] for each in found]
        frames, lengths = (net_input[name].to(self._device) for name in ("src_tokens", "src_lengths"))
        return list(map(self._ranked, found, self._model.encoder.ctc_scores(frames, lengths, labels)))

    def _ranked(self, hypotheses: Scored, ctc_scores: Tensor) -> Scored:
        sizes, means = torch.tensor([(len(pieces) + 1, mean) for pieces, mean in hypotheses]).T
        merits = (sizes * means + ctc_scores.cpu()) / sizes**self._generator.len_penalty
        return [hypotheses[place] for place in merits.argsort(descending=True, stable=True)]


def _forbid_repeats(size: int, tokens: Tensor, log_probs: Tensor, _sources: int, _beam: int, step: int) -> Tensor:
    """Forbid each subword that would repeat an n-gram. The fork's own NGramRepeatBlock forbids nothing on a CPU."""
    if step >= size:
        written = tokens[:, 1 : step + 1]
        runs = written.unfold(1, size, 1)
        rows, starts = (runs[..., :-1] == written[:, None, step + 1 - size :]).all(-1).nonzero(as_tuple=True)
        log_probs[rows, runs[rows, starts, -1]] = -math.inf
    return log_probs


def _speech_backend(loaded: LoadedCheckpoint, settings: SearchSettings) -> SpeechBackend:
    """Return the backend of a speech model, which gets the input that `ccl prepare` would have made."""
    # Under fairseq's own task, the CTC layer would not have been trained.
    has_ctc = isinstance(loaded.task, CCLSpeechToTextTask) and getattr(loaded.model.encoder, "translation_head", None)
    kind = RescoringSearch if has_ctc and settings.beam > 1 else FairseqSearch
    search = kind(loaded, settings.beam, settings.device)
    if settings.clause_words:
        raise CCLError("--clause-words is for text, and this model translates speech; drop it.")
    config, subwords = loaded.task.data_cfg, loaded.task.build_bpe(None)
    record = training_record(loaded.data)
    chosen = record.get("choices", {}) | {name: value for name, value in vars(settings).items() if value is not None}
    penalty = 1 if chosen.get("length_penalty") is None else chosen["length_penalty"]
    search.set_penalties(penalty, chosen.get("no_repeat") or 0)
    direction = settings.direction_among(record["pairs"]) if record else (settings.source, settings.target)
    if not record and any(direction):
        note("The model does not record its languages, so -s and -t are not checked.")
    if config.prepend_tgt_lang_tag or (config.use_audio_input and config.use_sample_rate != SAMPLE_RATE):
        raise CCLError(f"{loaded.data} has language tags, or audio that is not at 16 kHz; use fairseq-generate.")
    transforms = CompositeAudioFeatureTransform.from_config_dict(config.get_feature_transforms("test", False))
    positions, target_positions = loaded.task.max_positions()
    manifest = read_manifest(loaded.data) or {}
    frames, train = manifest.get("max_frames", SpeechOptions.max_frames), manifest.get("splits", {}).get("train")
    usual = {"usual_seconds": _USUAL_LENGTH * train["seconds"] / train["kept"]} if train else {}
    longest = min(samples_for(frames), positions if config.use_audio_input else samples_for(positions))

    def search_signals(batches: Sequence[Batch]) -> Iterator[list[Scored]]:
        for signals, limit in batches:
            inputs = [_signal_to_encoder_input(signal, config, transforms) for signal in signals]
            lengths = torch.tensor(list(map(len, inputs)))
            yield search.search({"src_tokens": pad_sequence(inputs, True), "src_lengths": lengths}, limit)

    def translate(signals: Sequence[Signal]) -> list[Decoded]:
        seconds = (math.ceil(len(signal) / SAMPLE_RATE) for signal in signals)
        limits = [min(10 + _MOST_SUBWORDS_A_SECOND * each, target_positions - 1) for each in seconds]
        texts = (" ".join(best) for (best, _), *_ in search_in_batches(search_signals, signals, limits))
        return [(subwords.decode(text) if subwords else text, True) for text in texts]

    return SpeechBackend(direction, translate, longest / SAMPLE_RATE, **usual)


def _signal_to_encoder_input(signal: Signal, config: Any, transforms: Any) -> Tensor:
    signal = np.pad(signal, (0, max(0, samples_for(MIN_FRAMES) - len(signal))))
    if not config.use_audio_input:
        frames = filterbanks(signal * INT16_SCALE, SAMPLE_RATE, has_torchaudio(), config.input_feat_per_channel)
        return torch.from_numpy(transforms(frames) if transforms else frames).float()
    samples = torch.from_numpy(signal)
    return layer_norm((samples * INT16_SCALE).round(), samples.shape) if config.standardize_audio else samples
