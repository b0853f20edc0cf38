"""The captured step's fixed shapes."""

import gzip

import numpy as np
import pytest
from fairseq.data.data_utils import batch_by_size
from fairseq_runs import SHARED_DATA, needs_shared
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.kernels.captured.shapes import Shapes, lay_out

BATCHES = st.lists(st.tuples(st.integers(1, 300), st.integers(1, 300)), min_size=1, max_size=40).map(np.transpose)


@given(st.lists(BATCHES, min_size=1, max_size=12), BATCHES, st.sampled_from([1, -1]))
def test_every_token_gets_one_slot_even_in_an_unplanned_batch(planned, lengths, direction):
    shapes = Shapes(planned)
    assert len({tuple(shapes.fit(each)[1]) for each in planned}) <= 7
    sentences, widths = shapes.fit(lengths)
    for side, width in zip(lengths, widths, strict=True):
        is_real = np.arange(side.max())[::direction] < side[:, None]
        places, owners = lay_out(sentences, is_real, width)
        assert places.shape == (shapes.rows, width) and width % 8 == 0 and places.max() < is_real.size
        for sentence, row in enumerate(is_real):
            assert places[owners == sentence].tolist() == (sentence * len(row) + np.flatnonzero(row)).tolist()
            assert (owners == sentence).any(1).sum() == 1


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(("iwslt14/bpe/test.de", "iwslt14/bpe/test.en"), marks=needs_shared("iwslt14")),
        pytest.param(("multi30k/raw/train.en", "multi30k/raw/train.de"), marks=needs_shared("multi30k")),
        pytest.param(("sorbian/train2020.de", "sorbian/train2020.hsb"), marks=needs_shared("sorbian")),
    ],
)
def test_a_real_epoch_needs_few_shapes_and_little_padding(files):
    texts = (gzip.decompress((SHARED_DATA / f"{name}.gz").read_bytes()) for name in files)
    sizes = np.array([[len(line.split()) + 1 for line in text.splitlines()] for text in texts])
    order = np.lexsort(sizes[::-1])
    batches = batch_by_size(order, None, sizes.max(0)[order], max_tokens=4096, required_batch_size_multiple=8)
    shapes = Shapes(lengths := [sizes[:, ids] for ids in batches])
    widths = np.array([shapes.fit(each)[1] for each in lengths])
    assert len(np.unique(widths, axis=0)) <= 8
    assert sum(each.sum() for each in lengths) > 0.85 * shapes.rows * widths.sum()
