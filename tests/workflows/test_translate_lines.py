"""What `Translator` does around any backend, with scripted models that have the faults of real ones."""

import csv
import re
import string
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.data.slots import SLOTS
from ccl_fairseq.data.verbatim import count_verbatim
from ccl_fairseq.workflows.translate import translator
from ccl_fairseq.workflows.translate.backend import Hypothesis, TextBackend
from ccl_fairseq.workflows.translate.clauses import split_clauses
from ccl_fairseq.workflows.translate.doubts import write_doubts
from ccl_fairseq.workflows.translate.items import Item
from ccl_fairseq.workflows.translate.spelling import fill_unwritten, respell_apostrophes, usual_apostrophes
from ccl_fairseq.workflows.translate.splitting import halve, join_parts, split_sentences
from ccl_fairseq.workflows.translate.words import Words

KNOWN = set(string.ascii_letters + string.digits + " .,:?!'\"()-我在住。")
WORDS = {"the": "le", "red": "rouge", "car": "auto", "sees": "voit", "dog": "chien", "and": "et", "doesn't": "pas"}
WORDS |= {"Germany": "Allemagne", "2": "deux"}
PAIRS = [
    ("the dog sees Lagos and Abuja 17 12", "le chien voit Lagos et Abuja 17 12"),
    ("the red car doesn't", "le auto rouge pas"),
    ("the dog sees 2", "le chien voit deux"),
    ("2 and the Germany", "deux et le Allemagne"),
    ("dog", "chien"),
] * 4
BITS = ["the", "dog", "red car", "Zork", "93,400", "%s", "{a}", "<b>", "</b>", "<i>", "</i>", "<x/>", "a@b.org", "."]
TEXT = st.text(st.sampled_from("abQ1 .,(é\u0301Ł北我。😀\u200d\n\u2028\u2581<>’²") | st.characters(codec="utf-8"))


def word_for_word(text):
    """Translate with the adjective after its noun, and copy what is unknown."""
    text = re.sub(r"\b([Rr]ed) ([^ .,]+)", r"\2 \1", text)
    return re.sub(r"[\w']+", lambda word: WORDS.get(word[0], WORDS.get(word[0].lower(), word[0])), text)


def forgetful(text):
    """Drop every name and number that training lacked."""
    return word_for_word(re.sub(r"\b(?!Lagos|Abuja|The|17|12)[A-Z\d](?:[\w,]*\w)?", "", text))


def translator_of(model, pairs=PAIRS, slots=(), longest=200, direction=("en", "fr"), clause_words=0):
    """Return a translator whose model is a function to one hypothesis or several."""

    def translate(sentences, _is_strict):
        assert all(each and len(each) <= longest and set(each) <= {*KNOWN, *slots} for each in sentences)
        found = ([each] if isinstance(each, str) else each for each in map(model, sentences))
        return [[Hypothesis(text, True, -0.1 * rank) for rank, text in enumerate(each, 1)] for each in found]

    words = Words(direction, lambda word: len(word) // 3 + 1, pairs, ["\u2581a"] * bool(pairs))
    backend = TextBackend(direction, translate, KNOWN.issuperset, lambda text: len(text) <= longest, words, slots)
    backend = backend._replace(clause_words=clause_words)
    with patch.object(translator, "open_backend", lambda *_: (backend, [])), patch.object(translator, "find_model"):
        return translator.Translator("model")


@pytest.mark.parametrize(("model", "slots"), [(word_for_word, ()), (forgetful, ()), (forgetful, SLOTS)])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("the red car sees 93,400.", "le auto rouge voit 93,400."),
        ("the red %1$s sees {name}, and ${x}.", "le %1$s rouge voit {name}, et ${x}."),
        (
            "the dog sees https://a.org/b?c=1. The car sees a@b.org.",
            "le chien voit https://a.org/b?c=1. le auto voit a@b.org.",
        ),
        ("the dog sees Marta Lindqvist.", "le chien voit Marta Lindqvist."),
        ("the dog sees Łukasz and 北京.", "le chien voit Łukasz et 北京."),
        (
            'the <g id="1">red</g> car sees <b>the <i>dog</i></b>.',
            'le auto <g id="1">rouge</g> voit <b>le <i>chien</i></b>.',
        ),
        ("<b>the dog sees.</b> <x/>the car<br>sees 😀", "<b>le chien voit.</b> <x/>le auto<br>voit 😀"),
        ("THE DOG SEES %s AT www.a.org/b.", "LE CHIEN VOIT %s AT www.a.org/b."),
        ("the dog doesnʻt, and doesn’t.", "le chien pas, et pas."),
        ("the dog sees 10€ and the café.", "le chien voit 10€ et le café."),
        ('the d<x/>og sees "%s" <i> </i>and --the-car.', 'le chien<x/> voit "%s" <i> </i>et --the-car.'),
        ("the dog sees -2.75 and US$4-$5 and N12B.", "le chien voit -2.75 et US$4-$5 et N12B."),
        ("the dog sees O'Sullivan.", "le chien voit O'Sullivan."),
        ("the dog sees eBay.", "le chien voit eBay."),
        ("the [red](http://a.org/b) car sees **the dog**.", "le auto [rouge](http://a.org/b) voit **le chien**."),
        ("1. The dog sees...", "1. le chien voit..."),
        ("(the dog sees.)", "(le chien voit.)"),
        ("¿the dog sees?", "¿le chien voit?"),
    ],
)
def test_what_must_not_change_comes_out_in_its_place(model, slots, line, expected):
    assert translator_of(model, slots=slots).translate([line]) == [expected]


@pytest.mark.parametrize("line", ["2019", "%s: {0}", "www.example.com/a", "<br/>", "* * *", "北京!", "Zork", ""])
def test_a_line_with_nothing_to_translate_is_copied(line):
    assert translator_of(lambda _: "nonsense").translate([line]) == [line]


@pytest.mark.parametrize(
    ("line", "hypotheses", "expected"),
    [
        ("the dog sees 93,400.", ["le chien voit 93 400."], "le chien voit 93 400."),
        ("the dog sees 93,400.", ["le chien voit 9400."], "le chien voit 93,400."),
        ("the dog sees 2.5.", ["le chien voit 25."], "le chien voit 2.5."),
        ("the dog sees 2019.", ["le 2019 chien voit 2019 2019."], "le 2019 chien voit."),
        ("the dog sees 2019.", ["le chien voit.", "il voit 2019."], "il voit 2019."),
        ("the dog sees 2.", ["le chien voit deux."], "le chien voit deux."),
        ("the dog sees 2.", ["le chien voit."], "le chien voit 2."),
        ("the dog sees Germany.", ["le chien voit Allemagne."], "le chien voit Allemagne."),
        ("the dog sees Volkonsky.", ["le chien voit Volky."], "le chien voit Volkonsky."),
        ("the dog, Zork, sees.", ["le chien,, voit."], "le chien, Zork, voit."),
        ("%s sees %d.", ["17 voit Abuja.", "17 voit Lagos."], "%s voit %d."),
        ("the dog sees.", ["le chien chien chien voit.", "il voit."], "il voit."),
        ("Red car", ["auto rouge auto rouge."], "Auto rouge"),
        ("Dog", ["le chien est la."], "Chien"),
        ("taxi", ["le taxi est"], "taxi"),
        ("The dog sees. The car sees.", ["il voit"], "il voit. il voit."),
    ],
)
def test_a_hypothesis_is_chosen_or_mended(line, hypotheses, expected):
    def model(text):
        return text if text in ("17", "12", "Lagos", "Abuja") else hypotheses

    assert translator_of(model).translate([line]) == [expected]


def test_a_long_name_stays_whole_if_the_corpus_sometimes_keeps_it():
    source = "the dog sees Red Car Club."
    pairs = [(source, "le chien voit RCC.")] * 19
    assert translator_of(lambda _: "il voit RCC.", pairs).translate([source]) == ["il voit RCC."]
    pairs.append((source, "le chien voit Red Car Club."))
    model = translator_of(lambda text: word_for_word(text.replace("Red Car Club", "RCC")), pairs, SLOTS)
    assert model.translate([source]) == ["le chien voit Red Car Club."]


def test_names_are_left_to_the_model_between_two_scripts():
    pairs = [("the dog sees", "собака видит")] * 3
    assert translator_of(lambda _: "видит Зорк.", pairs).translate(["the dog sees Zork."]) == ["видит Зорк."]


def test_a_syllabary_that_unicode_calls_capitals_is_not():
    assert not translator_of(word_for_word)._lines._prepare("ᎣᏏᏲ ᏙᎯᏧ dog").in_capitals
    assert not translator_of(word_for_word)._lines._prepare("ᎣᏏᏲ ᏙᎯᏧ").in_capitals


def test_a_pretrained_model_keeps_its_names_for_countries_and_its_endings():
    model = translator_of(lambda _: "il voit Mosambik et Volkonskys.", pairs=())
    assert model.translate(["He sees Mozambique and Volkonsky."]) == ["il voit Mosambik et Volkonskys."]


@pytest.mark.parametrize("slots", [(), SLOTS])
def test_a_finder_gives_terms(slots):
    model = translator_of(word_for_word, slots=slots)
    model.finders.append(lambda text: [Item(*each.span(), "Voiture") for each in re.finditer("car", text)])
    found = model.translate([f"the red car sees{SLOTS[0]} the dog.", "car"])
    assert found == ["le Voiture rouge voit le chien.", "Voiture"]


def test_a_model_of_several_sentences_reads_them_together_unless_it_drops_one():
    pairs, line = [("The dog sees. The car sees.", "Le chien voit. Le auto voit.")] * 3, "The dog sees. The car sees."
    whole = translator_of(lambda text: "A b. C d." if text == line else "E.", pairs)
    assert whole.translate([line]) == ["A b. C d."]
    assert translator_of(lambda text: text.split(".")[0] + ".", pairs).translate([line]) == [line]


def test_doubtful_lines_are_flagged_counted_and_written(tmp_path, capsys):
    written = {"the dog sees.": ["le chien voit.", "il voit."], "the car sees.": "le auto voit " * 4}
    model = translator_of(lambda text: written.get(text, "le"))
    lines = [*written, "the dog sees the red car and the dog.", "=foo bar.", "the %s."]
    found = model.translate_in_detail(lines, n_best=3)
    assert [each.flags for each in found] == [(), ("repeated",), ("too short",), ("unknown words",), ("put back",)]
    assert found[0].alternatives == ("il voit.",) and found[0].confidence > max(each.confidence for each in found[1:])
    assert not capsys.readouterr().err
    model.translate(lines)
    assert "4 of 5 lines may be wrong, from line 2 on: 1 repeated" in capsys.readouterr().err
    write_doubts(tmp_path / "doubts.csv", lines, found)
    rows = list(csv.DictReader((tmp_path / "doubts.csv").read_text().splitlines()))
    assert (rows[3]["line"], rows[3]["flags"], rows[3]["source"]) == ("4", "unknown words", "'=foo bar.")


@given(st.lists(TEXT, max_size=5))
def test_each_line_gives_one_line_and_loses_no_symbol(lines):
    for line, translation in zip(lines, translator_of(str, longest=12).translate(lines), strict=True):
        assert len(translation.splitlines()) <= 1 and (line.strip() or not translation)
        assert all(translation.count(each) == line.count(each) for each in "Ł北😀\u2581²")


@given(st.lists(st.sampled_from(BITS), max_size=25), st.lists(st.sampled_from([*BITS[:5], "Lagos", "17", SLOTS[0]])))
def test_whatever_the_model_writes_each_item_comes_once(source, written):
    line = " ".join(source)
    (found,) = translator_of(lambda _: " x ".join(written), slots=SLOTS[: len(source) % 3]).translate([line])
    given, kept = count_verbatim(line), count_verbatim(found)
    assert all(kept[key] == count or (key[0] == "number" and kept[key] > count) for key, count in given.items())
    assert SLOTS[0] not in found


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. J. Li ran.", '"Why?"', "He fell!"],
        ['He said: "Go home.', 'It is late."', "We left."],
        ['"Why?" he asked.'],
        ["1. Open the door.", "2. Close the window."],
        ['"ᎦᏙ?" ᎤᏛᏁ.'],
        ["1. See www.a.org/B?C=1 now.", "<b>Go.</b>", "<i>Stop.</i>"],
        ["« Il part. »", "Elle reste."],
        ["a dog runs .", "a cat sits ."],
        ["我住在北京。", "「你呢？」", "我们走吧。"],
    ],
)
def test_a_line_is_split_into_its_sentences(sentences):
    assert split_sentences(join_parts(sentences), "en") == sentences


def test_a_long_sentence_is_cut_after_a_clause_and_flagged():
    assert halve("aa bb cc, dd ee ff gg hh", lambda text: len(text) <= 16) == ["aa bb cc,", "dd ee ff gg hh"]
    (found,) = translator_of(word_for_word, longest=16).translate_in_detail(["the dog sees, and the car sees."])
    assert (found.text, found.flags) == ("le chien voit, et le auto voit.", ("too long",))


@given(TEXT, st.integers(1, 20))
def test_the_parts_fit_and_hold_the_whole_line(text, longest):
    sentences = split_sentences(" ".join(text.split()), "en")
    parts = [part for each in sentences for part in halve(each, lambda part: len(part) <= longest)]
    assert all(len(part) <= longest for part in parts) and "".join("".join(parts).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("counts", "language", "typed", "read"),
    [
        ({"’": 90, "'": 10}, "fr", "l'eau lʼeau l`eau", "l’eau l’eau l’eau"),
        ({"ʻ": 90}, "haw", "Hawai'i ʻae", "Hawaiʻi ʻae"),
        ({"ʻ": 90, "ʼ": 20, "'": 30}, "uz", "oʻz maʼno a’b", "oʻz maʼno a'b"),
        ({}, "haw", "Hawaiʻi it’s", "Hawaiʻi it's"),
        ({}, "en", "donʻt say ‘no’", "don't say ‘no’"),
    ],
)
def test_apostrophes_take_the_corpus_form(counts, language, typed, read):
    assert respell_apostrophes(typed, usual_apostrophes(counts, language)) == read


@pytest.mark.parametrize(
    ("language", "text"),
    [("de", "Ärzte, Öl, Ältere, Österreich, Äste, Ökologie"), ("fr", "À Noël, ma sœur naïve"), ("ro", "Și Țara")],
)
def test_a_letter_that_the_model_cannot_write_is_filled_in(language, text):
    assert fill_unwritten(re.sub("[ÄÖÀëœïȘȚ]", "\ufffd", text), language, str.isascii) == text


@pytest.mark.parametrize(
    ("trained_on", "expected"), [("it is not", "it could not, cannot."), ("it isn't", "it couldn't, can't.")]
)
def test_a_negation_is_read_as_the_corpus_writes_it(trained_on, expected):
    model = translator_of(lambda text: text, pairs=[(trained_on, "pas")])
    assert model.translate(["it couldn’t, can't."]) == [expected]


@pytest.mark.parametrize(
    ("least", "line", "expected"),
    [
        (0, "the dog, the car sees 12.", "le chien 12."),
        (1, "dog, the car: the dog sees 93,400.", "chien, le auto: le chien voit 93,400."),
        (1, "the dog , the car .", "le chien , le auto."),
        (1, "the <b>dog, the car</b> sees.", "le <b>chien, le auto</b> voit."),
        (2, "dog, the car, the dog sees.", "chien, le chien voit."),
    ],
)
def test_a_model_that_stops_at_a_comma_is_given_each_clause(least, line, expected):
    def impatient(text):
        return word_for_word(re.split("[,:] ", text)[0].rstrip(" ,:.")) + "."

    assert translator_of(impatient, slots=SLOTS, clause_words=least).translate([line]) == [expected]


def test_a_clause_keeps_the_models_own_comma_and_alternatives():
    model = translator_of(lambda text: [text.replace(",", "\u060c"), text.replace("the", "a")], clause_words=1)
    (line,) = model.translate_in_detail(["the dog, the car."], n_best=2)
    assert (line.text, line.alternatives) == ("the dog\u060c the car.", ("a dog, a car.",))


@given(st.lists(st.sampled_from(["a", "b,", ",", "1,5", ":", "c;"]), min_size=1).map(" ".join), st.integers(0, 4))
def test_clauses_hold_the_whole_sentence_and_each_has_a_word(sentence, least):
    clauses = split_clauses(sentence, least)
    assert " ".join(clauses) == sentence
    assert len(clauses) == 1 or all(each.strip(",:;") for each in clauses)


def test_a_later_clause_starts_with_a_capital_only_for_a_name_or_after_the_source():
    model = translator_of(lambda text: (found := word_for_word(text))[0].upper() + found[1:], clause_words=1)
    assert model.translate(["the dog, the car, Germany: The dog."]) == ["Le chien, le auto, Allemagne: Le chien."]
    model = translator_of(lambda text: "Allemagne et", clause_words=1)
    assert model.translate(["the dog sees, the car sees"]) == ["Allemagne et, Allemagne et"]
