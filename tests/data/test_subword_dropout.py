import io
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from subword_nmt.apply_bpe import BPE

from ccl_fairseq.data.augment.subword_dropout import Spelling, SubwordDropout, read_subword_dropout
from ccl_fairseq.data.subwords import END_ID, FIRST_ID
from ccl_fairseq.data.subwords.bpe import bpe_subwords, learn_bpe_subwords
from ccl_fairseq.data.subwords.sentence_pieces import learn_sentence_pieces


def make_sampler(subwords, folder):
    (folder / subwords.file_name).write_bytes(subwords.model)
    return read_subword_dropout(folder, [None] * FIRST_ID + subwords.pieces)


def sample_subwords(sampler, sentences, rate, seed=0, longest=None):
    rows = [[*ids, END_ID] for ids in sentences]
    lengths = np.array([len(row) for row in rows])
    tokens, lengths = sampler.sample(np.concatenate(rows), lengths, rate, np.random.default_rng(seed), longest)
    rows = [row.tolist() for row in np.split(tokens, lengths.cumsum()[:-1])]
    assert all(row[-1] == END_ID for row in rows)
    return [row[:-1] for row in rows]


@pytest.fixture(scope="module", params=["sentencepiece", "subword-nmt"])
def model_sampler_and_ids(request, corpus, tmp_path_factory):
    lines = [*(corpus / "train.en").read_text().splitlines(), "aaaaa aaa abababab aaaa"] * 2
    is_nmt = request.param == "subword-nmt"
    subwords = learn_bpe_subwords(lines, 20) if is_nmt else learn_sentence_pieces(lines, 1, 100, 1.0)
    return subwords, make_sampler(subwords, tmp_path_factory.mktemp("subwords")), subwords.encode([*lines, "", "☃ a"])


def test_the_rate_0_gives_the_prepared_subwords(model_sampler_and_ids):
    _, sampler, sentences = model_sampler_and_ids
    assert sample_subwords(sampler, sentences, 0.0) == sentences
    assert sample_subwords(sampler, sample_subwords(sampler, sentences, 0.5), 0.0) == sentences


@given(rate=st.floats(0, 1), seed=st.integers(0, 99))
def test_sampled_subwords_spell_the_same_text(model_sampler_and_ids, rate, seed):
    subwords, sampler, sentences = model_sampler_and_ids
    names = ["<special>"] * FIRST_ID + subwords.pieces

    def text(ids):
        return "".join(names[index] + " " * (subwords.file_name == "bpecodes") for index in ids).replace("@@ ", "")

    assert list(map(text, sample_subwords(sampler, sentences[-20:], rate, seed))) == list(map(text, sentences[-20:]))


def test_no_sentence_outgrows_the_limit(model_sampler_and_ids):
    _, sampler, sentences = model_sampler_and_ids
    first, second = (sample_subwords(sampler, sentences[:1], rate)[0] for rate in (0.0, 0.9))
    assert first == sentences[0] and len(second) > len(first)
    assert sample_subwords(sampler, sentences[:1], 0.9, longest=len(first) + 1) == [first]


def test_the_distribution_is_that_of_subword_nmt(tmp_path):
    codes = "#version: 0.2\nl o\ne r</w>\nlo w\nw er</w>\nlow er</w>\no w\n"
    pieces = ["l@@", "o@@", "w@@", "e@@", "r", "lo@@", "er", "low@@", "wer", "lower", "ow@@"]
    subwords, draws, theirs = bpe_subwords(codes, pieces), 8_000, BPE(io.StringIO(codes))
    ours = sample_subwords(make_sampler(subwords, tmp_path), subwords.encode(["lower"]) * draws, 0.3)
    ours = Counter(" ".join(pieces[index - FIRST_ID] for index in ids) for ids in ours)
    random.seed(0)
    wanted = Counter(theirs.segment("lower", dropout=0.3) for _ in range(draws))
    assert ours.keys() == wanted.keys() and max(abs(ours[key] - wanted[key]) for key in wanted) < 0.02 * draws


def test_a_word_whose_parts_are_not_in_the_dictionary_and_a_tag_stay_whole():
    pieces = [None] * FIRST_ID + [Spelling(each, opens_word=True) for each in ("ab", "<a>", "aa")] + [Spelling("a")]
    sampler = SubwordDropout(pieces, {("a", "b"): 0, ("a", "a"): 1})
    assert sample_subwords(sampler, [[4, 5, 6]], 1.0) == [[4, 5, 7, 7]]


def test_a_folder_with_no_bpe_has_no_sampler(corpus, tmp_path):
    assert read_subword_dropout(tmp_path, []) is None
    lines = (corpus / "train.en").read_text().splitlines()
    assert make_sampler(learn_sentence_pieces(lines, 1, 50, 1.0, "unigram"), tmp_path) is None
