import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_models import TASK

from ccl_fairseq.core.inputs import SAMPLES_A_FRAME
from ccl_fairseq.criterions.base import CCLFrameMaskCriterion, FrameMaskConfig


def zeroed_by_framemask(lengths, probability, shape, seed=0):
    """Return where the second view is 0, as [clips, time]. Padding is not 0 here, so a mask on it would show."""
    torch.manual_seed(seed)
    speech = torch.ones(len(lengths), max(lengths), *shape)
    sample = {"net_input": {"src_tokens": speech, "src_lengths": torch.tensor(lengths)}}
    criterion = CCLFrameMaskCriterion(FrameMaskConfig(sentence_avg=False, ccl_mask_prob=probability), TASK)
    first, second = criterion.two_views(sample)
    assert first["src_tokens"].all() and second["src_lengths"].tolist() == lengths
    is_zero = (second["src_tokens"] == 0).reshape(len(lengths), max(lengths), -1)
    assert torch.equal(is_zero.all(2), is_zero.any(2))
    return is_zero.all(2)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.floats(0.001, 0.9), st.integers(0, 99))
def test_every_clip_loses_a_frame_and_padding_none(lengths, probability, seed):
    for mask, length in zip(zeroed_by_framemask(lengths, probability, [3], seed), lengths, strict=True):
        assert mask[:length].any() and not mask[length:].any()


@given(st.lists(st.integers(SAMPLES_A_FRAME, 4_000), min_size=1, max_size=5), st.floats(0.001, 0.9), st.integers(0, 99))
def test_a_waveform_loses_whole_frames(lengths, probability, seed):
    for mask, length in zip(zeroed_by_framemask(lengths, probability, [], seed), lengths, strict=True):
        whole = length - length % SAMPLES_A_FRAME
        frames = mask[:whole].view(-1, SAMPLES_A_FRAME)
        assert frames.any() and torch.equal(frames.any(1), frames.all(1)) and not mask[whole:].any()


def test_long_clips_lose_the_share_asked_for():
    assert zeroed_by_framemask([2_000] * 50, 0.01, [1]).float().mean() == pytest.approx(0.01, rel=0.1)
