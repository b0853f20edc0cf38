import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.data.difficulty_file import read_difficulties
from ccl_fairseq.data.images.image_lists import read_image_names
from ccl_fairseq.data.pairs.corpus import Corpus
from ccl_fairseq.errors import CCLError
from ccl_fairseq.files.lines import read_lines
from ccl_fairseq.files.numerals import Numerals


def write_utf8(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("text", ["a\rb\rc", "a\rb\rc\n"])
def test_sentences_that_end_in_carriage_returns_are_refused(tmp_path, text):
    with pytest.raises(CCLError, match="carriage returns alone"):
        list(read_lines(write_utf8(tmp_path / "text", text)))


def test_a_stray_carriage_return_is_named_and_ends_no_line(tmp_path, capsys):
    assert list(read_lines(write_utf8(tmp_path / "text", "a\r\r\nb\rc\nd\n"))) == ["a", "b\rc", "d"]
    assert "carriage returns inside lines" in capsys.readouterr().err


@pytest.mark.parametrize(("english", "german"), [("a\n\nb\n\n \n", "A\nB\nC"), ("a\n\nb\n\n", "A\nB\nC\n\n\n")])
def test_blank_lines_after_the_end_of_one_side_are_no_sentences(tmp_path, english, german):
    write_utf8(tmp_path / "t.en", english), write_utf8(tmp_path / "t.de", german)
    corpus = Corpus([tmp_path / "t"], ("en", "de"))
    assert (corpus.lines, list(corpus.pairs(""))) == (3, [("a", "A"), ("", "B"), ("b", "C")])


@pytest.mark.parametrize("text", ['"a.jpg"\n"b, c.jpg"\n\n', "a.jpg\rb, c.jpg\r", "a.jpg\r\r\nb, c.jpg\r\r\n"])
def test_image_names_are_read_as_a_spreadsheet_saves_them(tmp_path, text):
    assert list(read_image_names(write_utf8(tmp_path / "t.images", text), 2)) == ["a.jpg", "b, c.jpg"]


@pytest.mark.parametrize(
    "text",
    ["0,5\n1,125\n1200\n", '"0,5"\n"1,125"\n"1.200,0"\n', "Score\n0.5\n1.125\n1,200.0\n", "5e-1;\r1.125;\r1 200;\r"],
)
def test_difficulties_are_read_as_a_spreadsheet_saves_them(tmp_path, text):
    assert read_difficulties(write_utf8(tmp_path / "scores", text), 3, None).tolist() == [0.5, 1.125, 1200]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("1\n1,250\n3\n", "line 2, has 1,250, which may be 1.25 or 1250"),
        ("0.5\n1,250\n3\n", "line 2, has 1,250"),
        ("0,5\n1.250\n3\n", "line 2, has 1.250"),
        ("1,7\n2,4\n3,9\n", "give the second column alone"),
        ("Score\n1\n2\n", "line 1, holds 'Score'"),
        ("nan\n1\n2\n3\n", "line 1, holds 'nan'"),
    ],
)
def test_difficulties_with_two_readings_are_refused(tmp_path, text, named):
    with pytest.raises(CCLError, match=named):
        read_difficulties(write_utf8(tmp_path / "scores", text), 3, None)


@given(
    st.lists(st.tuples(st.integers(-(10**7), 10**7), st.integers(0, 4)), min_size=1, max_size=4),
    st.sampled_from([".", ",", ".,", ",.", ",\u202f", ".'"]),
)
def test_a_column_in_any_countrys_style_is_read_right_or_refused(numbers, marks):
    plain = [f"{digits / 10**places:,.{places}f}" for digits, places in numbers]
    texts = [text.translate({ord("."): marks[0], ord(","): marks[1:]}) for text in plain]
    numerals = Numerals([*texts, f"0{marks[0]}5"])
    for text, expected in zip(texts, plain, strict=True):
        try:
            assert numerals.read(text, "") == float(expected.replace(",", ""))
        except CCLError:
            assert "." not in expected  # only thousands without a fraction can be in doubt
