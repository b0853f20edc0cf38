"""Reading clips, resampling and filterbanks."""

import tracemalloc

import numpy as np
import pytest
import soundfile
from fairseq_runs import SHARED_DATA, needs_shared
from hypothesis import given
from hypothesis import strategies as st
from speech_runs import RATE, sound

from ccl_fairseq.data.speech.audio import clip_seconds, read_clip
from ccl_fairseq.data.speech.clip import Clip
from ccl_fairseq.data.speech.filterbanks import filterbanks, frames_in, has_torchaudio, resample
from ccl_fairseq.errors import CCLError

needs_torchaudio = pytest.mark.skipif(not has_torchaudio(), reason="no torchaudio imports beside this torch")
FORMATS = [
    ("a.wav", "PCM_16", 44_100, 1e-3),
    ("a.wav", "FLOAT", 8_000, 5e-3),
    ("a.flac", "PCM_24", 22_050, 1e-3),
    ("a.mp3", "MPEG_LAYER_III", 44_100, 0.03),
    ("a.ogg", "OPUS", 48_000, 0.03),
]


def make_clip(path, offset=0.0, duration=None):
    return Clip("Here", "id", path, offset, duration, "text", "", "")


def white_noise(samples, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, samples).astype(np.float32)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(("name", "subtype", "rate", "tolerance"), FORMATS)
def test_a_segment_is_the_same_sound_in_any_format(tmp_path, name, subtype, rate, tolerance, channels):
    gains = [1.0] if channels == 1 else [1.5, 0.5]
    soundfile.write(tmp_path / name, sound(6, rate)[:, None] * gains, rate, subtype)
    samples = resample(*read_clip(make_clip(tmp_path / name, 3.5, 1.5)), RATE, has_torchaudio())
    assert len(samples) == 1.5 * RATE
    assert (samples - sound(5)[int(3.5 * RATE) :])[50:-50].std() < tolerance


def test_a_segment_is_read_without_its_talk(tmp_path):
    soundfile.write(tmp_path / "talk.wav", np.zeros(600 * RATE, np.int16), RATE)
    tracemalloc.start()
    samples, _ = read_clip(make_clip(tmp_path / "talk.wav", 590, 1))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(samples) == RATE and peak < 10 * samples.nbytes


@pytest.mark.parametrize(("name", "subtype"), [("a.wav", None), ("a.flac", None), ("a.mp3", None), ("a.ogg", "OPUS")])
def test_a_file_cut_short_is_named(tmp_path, name, subtype):
    path = tmp_path / name
    soundfile.write(path, white_noise(5 * RATE), RATE, subtype)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(CCLError, match=f"{name}, which is broken"):
        clip_seconds(make_clip(path))
        read_clip(make_clip(path))


@given(st.integers(0, 3_000))
def test_the_frame_count_is_known_beforehand(samples):
    assert filterbanks(white_noise(samples), RATE, by_torchaudio=False).shape == (frames_in(samples), 80)


@needs_torchaudio
@pytest.mark.parametrize("rate", [8_000, 11_025, 22_050, 44_100, 48_000])
def test_scipy_resamples_as_torchaudio_does(rate):
    np.testing.assert_allclose(*(resample(white_noise(rate + 7), rate, RATE, by) for by in (True, False)), atol=2e-4)


@needs_torchaudio
def test_kaldi_native_fbank_agrees_with_torchaudio():
    signal = (sound(2) + white_noise(2 * RATE)) * 2**15
    np.testing.assert_allclose(*(filterbanks(signal, RATE, by) for by in (True, False)), atol=1e-3)


@needs_shared("speech")
def test_a_real_clip_gives_the_same_filterbanks_in_three_formats():
    paths = (SHARED_DATA / "speech" / "formats" / f"LJ001-0002.{ending}" for ending in ("wav", "flac", "mp3"))
    signals = (resample(*read_clip(make_clip(path)), RATE, has_torchaudio()) * 2**15 for path in paths)
    wav, flac, mp3 = (filterbanks(signal, RATE, has_torchaudio()) for signal in signals)
    np.testing.assert_array_equal(wav, flac)
    assert np.corrcoef(wav[:, :60].ravel(), mp3[:, :60].ravel())[0, 1] > 0.95  # the encoder cut the highest bands
