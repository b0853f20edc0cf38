"""The patterns for what a translation must keep."""

import pytest

from ccl_fairseq.data.verbatim import count_verbatim, find_names, find_verbatim, number_key, repeats_itself

KINDS = {
    "placeholder": [
        "%s",
        "%1$d",
        "%(x)s",
        "%.2f",
        "%@",
        "%1",
        "{name}",
        "{0}",
        "{}",
        "{n:,d}",
        "${x}",
        "{{ a }}",
        "$HOME",
        "%m",
        "{n, plural, one {# dog} other {# dogs of {who}}}",
        "%Y",
        "%<PRIu64>",
    ],
    "markup": [
        "<b>",
        "</g1>",
        "<x/>",
        '<g id="1">',
        '<a href="/a?b=1>2" download>',
        "<br />",
        "&amp;",
        r"{\an8}",
        "<0>",
    ],
    "address": [
        *(
            "https://example.net/photos?id=4821&size=large",
            "www.example.com/a-b",
            "example.org/about-us",
            "example.com",
        ),
        *("help.desk@example.org", "https://example.org/wiki/A_(b)", "@user_1", "#tag", "annual_report.pdf"),
        *(r"C:\Users\me\notes.md", "/etc/hosts", "~/.cache/a", "../b", "user_name", "+44 20 7946 0958", "C++"),
    ],
    "number": ["93,400", "93 400", "17.5", "12:45", "555-0142", "1/2/2020", "\u0663\u0664"],
}


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind, texts in KINDS.items() for text in texts])
def test_each_kind_is_found_whole(kind, text):
    for frame in ("{}", "See {}.", "({}), then", "\u770b{}\u3002"):
        assert [(each.lastgroup, each[0]) for each in find_verbatim(frame.format(text))] == [(kind, text)]


@pytest.mark.parametrize(
    "text", ["a < b and c > d", "He left.Then we ate", "e.g. the U.S. and/or R&D", "he/she/it", "a % b"]
)
def test_prose_holds_nothing(text):
    assert not find_verbatim(text)


def test_a_percentage_and_a_price_are_numbers():
    assert count_verbatim("5%s of $5, or 20% done") == {("number", "5"): 2, ("number", "20"): 1}


def test_separators_may_change_and_the_value_may_not():
    assert number_key("1,234.5") == number_key("1.234,5") == number_key("1 234,5")
    assert len({number_key(each) for each in ("2.5", "25", "0.250", "0250")}) == 4
    assert number_key("\u0663\u0664") == "34"


def test_names_leave_out_the_starts_of_sentences():
    assert find_names('Then \u1eccl\u00e1 said: "We met Ada." So I left.') == ["\u1eccl\u00e1", "Ada"]


@pytest.mark.parametrize(
    ("translation", "repeats"),
    [
        ("of the man of the man of the man", True),
        ("kakakakaka", True),
        ("e man man man go", True),
        ("na small small e dey go", False),
        ("", False),
    ],
)
def test_loops(translation, repeats):
    assert repeats_itself(translation, "He goes slowly.") == repeats
