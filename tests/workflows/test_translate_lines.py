"""What `Translator` does around any backend."""

import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.workflows.translate import translator
from ccl_fairseq.workflows.translate.recordings import cut_at_pauses
from ccl_fairseq.workflows.translate.splitting import join_parts, split_line
from ccl_fairseq.workflows.translate.unknown_characters import ReadableSentence

KNOWN = set(string.ascii_letters.replace("Q", "") + string.digits + " .,!'\"()-我在住。")
TEXT = st.text(st.sampled_from("abQ1 .,(é\u0301Ł北我。😀\u200d\n\u2028\u2581<>’²") | st.characters(codec="utf-8"))


class CopyingBackend:
    direction = ("en", "xx")
    knows = staticmethod(KNOWN.issuperset)
    by_sentence = samples = False

    def fits(self, sentence):
        return len(sentence) <= 12

    def translate(self, sentences):
        assert all(each and self.fits(each) and set(each) <= KNOWN and each == each.strip() for each in sentences)
        return [(each, True) for each in sentences]


@pytest.mark.parametrize(
    ("sentence", "read", "translation", "restored"),
    [
        ("a nice café.", "a nice cafe.", "ein nettes cafe.", "ein nettes café."),
        ("Zoë and I run", "and I run", "und ich rennen", "Zoë und ich rennen"),
        ("Quentin runs", "quentin runs", "quentin rennt", "Quentin rennt"),
        ("It’s “ﬁne”…", 'It\'s "fine"...', "Gut so...", "Gut so..."),
        ("soft\u00adly go\u200b", "softly go", "geh leise", "geh leise"),
        ("I met Łukasz.", "I met.", "Ich traf.", "Ich traf Łukasz."),
        ("Łukasz, come here", "come here", "komm her", "Łukasz, komm her"),
        ("a b (Москва) c d", "a b c d", "s t u v w x", "s t u (Москва) v w x"),
        ("Nice! 👩\u200d👩\u200d👧 ❤\ufe0f", "Nice!", "Toll!", "Toll! 👩\u200d👩\u200d👧 ❤\ufe0f"),
        ("¿Is it red?", "Is it red", "Ist es rot", "¿Ist es rot?"),
        ("pay 10€ to a@b.org now", "pay to now", "zahle jetzt an", "zahle 10€ jetzt a@b.org an"),
        ("is 10² big", "is big", "ist gross", "ist 10² gross"),
        ("我住在北京。", "我住在。", "I live in.", "I live in 北京."),
        ("北京!", "", "", "北京!"),
    ],
)
def test_unknown_characters_are_set_aside_and_restored(sentence, read, translation, restored):
    readable = ReadableSentence(sentence, KNOWN.issuperset)
    assert (readable.text, readable.restore(translation)) == (read, restored)


@given(st.lists(TEXT, max_size=5))
def test_each_line_gives_one_line_and_loses_no_symbol(lines):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(translator, "open_backend", lambda *_: (CopyingBackend(), []))
        patch.setattr(translator, "find_model", lambda *_: None)
        translations = translator.Translator("model").translate(lines)
    for line, translation in zip(lines, translations, strict=True):
        assert len(translation.splitlines()) <= 1 and (line.strip() or not translation)
        assert all(translation.count(each) == line.count(each) for each in "Ł北我😀\u2581²")


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("Go. Stop.", ["Go. Stop."]),
        ('Dr. J. Li ran. "Why?" He fell!', ["Dr. J. Li ran.", '"Why?"', "He fell!"]),
        ("aa bb cc, dd ee ff gg hh", ["aa bb cc,", "dd ee ff gg hh"]),
        ("我住在北京。「你呢？」我住在上海。我们走吧。", ["我住在北京。", "「你呢？」", "我住在上海。", "我们走吧。"]),
    ],
)
def test_a_long_line_is_cut_between_sentences_and_then_clauses(line, parts):
    assert split_line(line, lambda text: len(text) <= 16) == parts and join_parts(parts) == line


@given(TEXT, st.integers(1, 20))
def test_the_parts_fit_and_hold_the_whole_line(text, longest):
    parts = split_line(" ".join(text.split()), lambda part: len(part) <= longest)
    assert max(map(len, parts)) <= longest and "".join("".join(parts).split()) == "".join(text.split())


@given(st.integers(1, 60_000), st.integers(1_000, 20_000))
def test_a_recording_loses_no_sample(samples, longest):
    parts = list(cut_at_pauses(np.arange(samples, dtype=np.float32), longest))
    assert max(map(len, parts)) <= longest and np.array_equal(np.concatenate(parts), np.arange(samples))


def test_a_recording_is_cut_in_a_pause():
    signal = np.ones(160_000, np.float32)
    signal[80_000:84_000] = 0.01
    first, _ = cut_at_pauses(signal, 100_000)
    assert 80_000 < len(first) < 84_000


@pytest.mark.parametrize(
    ("line", "parts"),
    [("Hello. It rains. Thank you.", 3), ("Hello. It rains.", 1), ("Pens, ink etc. and approx. ten cups.", 1)],
)
def test_a_pretrained_model_gets_a_paragraph_sentence_by_sentence(line, parts):
    assert len(split_line(line, lambda _: True, by_sentence=True)) == parts
