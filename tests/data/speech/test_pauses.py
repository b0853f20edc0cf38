"""Cutting a recording at its pauses, and writing the pieces as subtitles."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.data.speech.pauses import STEP, chances_of_speech, cut_at_pauses
from ccl_fairseq.workflows.translate.recordings import Cue, as_subtitles


def chances(*stretches):
    """Return the chances of speech for stretches of so many steps, which are speech and pause by turns."""
    return np.repeat(np.float32(np.arange(len(stretches)) % 2 == 0), stretches)


@given(st.lists(st.integers(5, 400), min_size=1, max_size=12), st.floats(0.3, 12))
def test_the_pieces_fit_and_hold_all_the_speech_once(stretches, usual):
    voiced = chances(*stretches)
    pieces = np.array(list(cut_at_pauses(voiced, usual, 2 * usual)))
    assert (np.diff(pieces.ravel()) >= 0).all() and np.diff(pieces).max() <= 2 * usual * 16_000
    assert sum(voiced[start:end].sum() for start, end in pieces // STEP) == voiced.sum()


def test_a_sentence_keeps_its_short_pause_and_a_click_is_no_piece():
    pieces = cut_at_pauses(chances(100, 10, 100, 30, 100, 200, 2, 200), 12, 24)
    assert [(start // STEP, end // STEP) for start, end in pieces] == [(0, 225), (225, 356)]


def test_a_recording_in_which_no_voice_is_found_loses_nothing():
    found = chances_of_speech(np.random.default_rng(0).normal(0, 0.1, 40 * STEP).astype(np.float32))
    assert found.max() < 0.5 and list(cut_at_pauses(found, 12, 24)) == [(0, 40 * STEP)]


def test_subtitles_keep_text_as_text():
    cues = [Cue(3599.9996, 3601.5, "<b> & --> c"), Cue(1, 2, ""), Cue(0.25, 1, "a")]
    assert as_subtitles(cues, False) == (
        "1\n00:00:00,250 --> 00:00:01,000\na\n\n2\n01:00:00,000 --> 01:00:01,500\n< b> & -- > c\n"
    )
    assert as_subtitles(cues[:1], True) == "WEBVTT\n\n1\n01:00:00.000 --> 01:00:01.500\n&lt;b&gt; &amp; --&gt; c\n"
