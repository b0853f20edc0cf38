import csv
import gzip
import io
import json
from xml.sax.saxutils import escape

import pytest
from fairseq_runs import SHARED_DATA, ccl, needs_shared
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.data.options import Layout
from ccl_fairseq.data.pairs.reading import read_pairs, tidy
from ccl_fairseq.errors import CCLError

PAIRS = [
    ("A dog runs, and barks.", "Ein Hund läuft und bellt."),
    ('"Stop," she said; he did.', '"Halt", sagte sie.'),
    ("Salt & pepper <3", "Salz & Pfeffer <3"),
]
EN_DE = [("en", "de")]


def table(rows, delimiter="\t", **dialect):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **dialect).writerows(rows)
    return text.getvalue()


def joined(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def tmx(units, tags=("EN-US", "de-DE"), head='<?xml version="1.0"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'):
    variants = (zip(tags, unit, strict=True) for unit in units)
    rows = ("".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit) for unit in variants)
    return f"{head}\n<tmx><body>\n" + "".join(f"<tu><note>n</note>{row}</tu>\n" for row in rows) + "</body></tmx>"


ESCAPED = [tuple(map(escape, pair)) for pair in PAIRS]
FORMS = {
    "bare.tsv": joined(PAIRS),
    "quoted.tsv": table(PAIRS),
    "all quoted.txt": table([("src", "tgt"), *PAIRS], quoting=csv.QUOTE_ALL),
    "reversed.tsv": joined([("id", "Deutsch", "English text"), *(("7", de, en) for en, de in PAIRS)]),
    "half named.tsv": joined([("English", "Ours"), *PAIRS]),
    "bare.csv": table(PAIRS, ","),
    "semicolons.csv": "sep=;\n" + table(PAIRS, ";"),
    "titled.csv": "\ufeffMy corpus, 2024\n\n"
    + table([("eng_Latn", "deu_Latn"), *PAIRS, ("eng_Latn", "deu_Latn")], ","),
    "lines.jsonl": "".join(json.dumps({"id": 1, "target": de, "source": en}) + "\n" for en, de in PAIRS),
    "array.json": json.dumps([{"translation": {"de": de, "en": en}} for en, de in PAIRS]),
    "memory.tmx": tmx(ESCAPED).replace("A dog", '<bpt i="1">&lt;b&gt;</bpt>A <hi>dog</hi><ept i="1">&lt;/b&gt;</ept>'),
    "wide.TMX": tmx(ESCAPED, head='<?xml version="1.0" encoding="UTF-16"?>').encode("utf-16"),
}


def read(folder, name, text, directions=EN_DE, **layout):
    contents = text if isinstance(text, bytes) else text.encode()
    (folder / name).write_bytes(gzip.compress(contents) if name.endswith(".gz") else contents)
    return list(read_pairs(folder / name, directions, Layout(**layout)))


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs(tmp_path, name, ending):
    assert [pair[:2] for pair in read(tmp_path, name + ending, FORMS[name])] == PAIRS


sentences = st.text('ab ,;|"\né', max_size=8).map(lambda text: f"{text}xyzzy{text[::-1]}")


@given(pairs=st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5), delimiter=st.sampled_from("\t,;"))
def test_what_a_spreadsheet_saves_comes_back(tmp_path_factory, pairs, delimiter):
    pairs = [tuple(side.replace("\n", " ") if side.count("\n") > 1 else side for side in pair) for pair in pairs]
    found = read(tmp_path_factory.getbasetemp(), "saved.csv", table([("en", "de"), *pairs], delimiter))
    assert [pair[:2] for pair in found] == [tuple(map(tidy, pair)) for pair in pairs]


def test_a_quotation_over_two_pairs_joins_no_rows(tmp_path):
    pairs = [('"I came.', "Ich kam."), ('I left."', "Ich ging.")]
    assert [pair[:2] for pair in read(tmp_path, "a.tsv", joined(pairs))] == pairs
    wrapped = [('"I came."', "Ich kam.")]
    assert read(tmp_path, "a.tsv", joined(wrapped))[0].source == "I came."
    assert read(tmp_path, "a.tsv", joined(wrapped), literal_quotes=True)[0].source == '"I came."'


def test_a_pair_knows_its_line_and_may_lack_a_side(tmp_path):
    found = read(tmp_path, "a.tsv", 'en\tde\n\n"one\ntwo"\teins\nthree\n')
    assert [(*pair[:2], pair.line) for pair in found] == [("one two", "eins", 3), ("three", "", 5)]
    assert [pair.line for pair in read(tmp_path, "a.tmx", tmx(ESCAPED))] == [3, 4, 5]


def test_columns_are_chosen_by_number_or_by_name(tmp_path):
    rows = [(de, "CC-BY", en) for en, de in PAIRS]
    assert [pair[:2] for pair in read(tmp_path, "a.tsv", joined(rows), columns=("3", "1"))] == PAIRS
    headed = joined([("theirs", "terms", "ours"), *rows])
    assert [pair[:2] for pair in read(tmp_path, "a.tsv", headed, columns=("Ours", "theirs"))] == PAIRS


def test_a_file_gives_each_direction_that_it_holds(tmp_path):
    directions = [("en", "de"), ("en", "fr"), ("en", "it")]
    found = read(tmp_path, "a.csv", "fr,en,de\nchien,dog,Hund\n", directions)
    assert [pair[:3] for pair in found] == [("dog", "Hund", ("en", "de")), ("dog", "chien", ("en", "fr"))]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.tsv", "one\teins\tCC-BY\n", "3 columns and no header.*--columns"),
        ("a.tsv", "en\tfr\none\tun\n", "no header for en and de"),
        ("a.tsv", "Ours\tEnglish\neins\tone\n", "no header for en and de"),
        ("a.tsv", "en-US\ten-GB\tde\ncolor\tcolour\tFarbe\n", "both 'en-US' and 'en-GB'"),
        ("a.tsv", "1\tone\n2\ttwo\n", "no words in what is read as en"),
        ("a.txt", "one, two\nthree, four\n", "one column"),
        ("a.csv", "en,de\none, two,eins\n", "line 2, has 3 cells"),
        ("a.csv", 'en,de\n"one,eins\ntwo,zwei\nthree",drei\n', "line 2, .*--literal-quotes"),
        ("a.csv", 'en,de\n"one,eins\ntwo,zwei"\n', "line 2, .*--literal-quotes"),
        ("a.csv", "en,de\n", "no sentence pairs"),
        ("a.xlsx", "PK", "save it as CSV"),
        ("a.en", "one\n", "a prefix is the path without"),
        ("a.jsonl", '{"en": "one", "fr": "un"}', "no keys for en and de, but 'en', 'fr'"),
        ("a.jsonl", '{"en": "one", "de": ["eins"]}', "record 1, has a 'de' that is not one text"),
        ("a.jsonl", '{"en": "one", "de": "\\ud83d"}', "half of a surrogate pair"),
        ("a.tmx", tmx(ESCAPED, ("en", "fr")), "no unit in en and de"),
        ("a.tmx", tmx(ESCAPED)[:-9], "not well-formed"),
        ("a.tmx", tmx([("a&nbsp;b", "c")]), "line 3, has the entity 'nbsp'"),
        ("a.tmx", tmx([("&a;", "c")], head='<!DOCTYPE tmx [<!ENTITY a "b">]>'), "has the entity 'a'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, name, text, cause):
    with pytest.raises(CCLError, match=cause):
        read(tmp_path, name, text)


def test_prepare_joins_corpora_as_if_they_were_one_prefix(tmp_path):
    for lang, side in zip(("en", "de"), zip(*PAIRS, ("alone", ""), *PAIRS, strict=True), strict=True):
        (tmp_path / f"whole.{lang}").write_text("".join(f"{line}\n" for line in side))
    (tmp_path / "a.tmx").write_text(tmx(ESCAPED))
    (tmp_path / "b.tsv").write_text(joined([("en", "de"), ("alone", ""), *PAIRS]))
    command = ["prepare", "text", "-s", "en", "-t", "de", "--vocab-size", 60, "--valid", tmp_path / "a.tmx"]
    ccl(*command, "--train", tmp_path / "whole", "--out", tmp_path / "one")
    ccl(*command, "--train", tmp_path / "a.tmx", "--train", tmp_path / "b.tsv", "--out", tmp_path / "two")
    one, two = ({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in ("one", "two"))
    assert two.pop("filtered_lines.tsv").decode().endswith(f"4\ta side is empty\t{tmp_path}/b.tsv, line 2\n")
    assert two.items() < one.items()


@needs_shared("mafand")
def test_a_real_table_is_read_as_csv_reads_it():
    path = SHARED_DATA / "mafand" / "en-pcm" / "train.tsv.gz"
    with gzip.open(path, "rt", encoding="utf-8") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    assert [pair[:2] for pair in read_pairs(path, [("en", "pcm")])] == [tuple(map(tidy, row)) for row in rows]


def test_another_region_is_not_taken_for_the_one_asked_for(tmp_path):
    (path := tmp_path / "a.tsv").write_text(joined([("en-GB", "zh-CN"), ("Tea", "茶")]))
    assert [pair[:2] for pair in read_pairs(path, [("en", "zh_cn")])] == [("Tea", "茶")]
    with pytest.raises(CCLError, match="no header for en and zh-TW"):
        list(read_pairs(path, [("en", "zh-TW")]))


def test_a_glossary_does_not_lose_the_rows_above_one_that_looks_like_a_header(tmp_path):
    (path := tmp_path / "a.tsv").write_text(joined([("Open", "Öffnen"), ("English", "Deutsch"), ("Save", "Sichern")]))
    with pytest.raises(CCLError, match="line 2, looks like a header"):
        list(read_pairs(path, EN_DE))
    assert len(list(read_pairs(path, EN_DE, Layout(("1", "2"))))) == 3


def test_a_line_break_in_a_translation_memory_parts_words(tmp_path):
    unit = ("one<ph>&lt;br/&gt;</ph>two<ph>&lt;img/&gt;</ph>s", 'eins<ph type="lb"/>zwei')
    (path := tmp_path / "a.tmx").write_text(tmx([unit]))
    assert [pair[:2] for pair in read_pairs(path, EN_DE)] == [("one twos", "eins zwei")]
