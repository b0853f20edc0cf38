import csv
import datetime
import gzip
import io
import json
from xml.sax.saxutils import escape

import openpyxl
import pytest
from fairseq_runs import SHARED_DATA, ccl, ccl_refusal, needs_shared
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.data.options import Layout
from ccl_fairseq.data.pairs.corpus import read_pairs, tidy
from ccl_fairseq.errors import CCLError
from ccl_fairseq.files.lines import other_encoding

PAIRS = [
    ("A dog runs, and barks.", "Ein Hund läuft und bellt."),
    ('"Stop," she said; he did.', '"Halt", sagte sie.'),
    ("Salt & pepper <3", "Salz & Pfeffer <3"),
]
EN_DE = [("en", "de")]


def as_table(rows, delimiter="\t", **dialect):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **dialect).writerows(rows)
    return text.getvalue()


def raw_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_tmx(units, tags=("EN-US", "de-DE"), head='<?xml version="1.0"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'):
    variants = (zip(tags, unit, strict=True) for unit in units)
    rows = ("".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit) for unit in variants)
    return f"{head}\n<tmx><body>\n" + "".join(f"<tu><note>n</note>{row}</tu>\n" for row in rows) + "</body></tmx>"


def as_xliff(units, languages='source-language="en-US" target-language="de"'):
    rows = "".join(f"<trans-unit><source>{source}</source>{target}</trans-unit>\n" for source, target in units)
    space = "urn:oasis:names:tc:xliff:document:1.2"
    return f'<xliff xmlns="{space}"><file {languages}><body><group>\n{rows}</group></body></file></xliff>'


def as_xliff2(units):
    rows = "".join(f"<unit>{unit}</unit>" for unit in units)
    return f'<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><file>{rows}</file></xliff>'


def po_header(language="de", more=""):
    return f'msgid ""\nmsgstr ""\n"Language: {language}\\n"\n"{more}\\n"\n\n'


def as_xlsx(formats=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, number_format in formats:
            sheet[cell].number_format = number_format
    book.save(saved := io.BytesIO())
    return saved.getvalue()


ESCAPED = [tuple(map(escape, pair)) for pair in PAIRS]
FORMS = {
    "bare.tsv": raw_tsv(PAIRS),
    "bare with a title.tsv": "My corpus\n\n" + raw_tsv(PAIRS),
    "header of two lines.csv": as_table([("en", "de", "Checked\nby"), *((*pair, "") for pair in PAIRS)], ","),
    "quoted.tsv": as_table(PAIRS),
    "all quoted.txt": as_table([("src", "tgt"), *PAIRS], quoting=csv.QUOTE_ALL),
    "reversed.tsv": raw_tsv([("id", "Deutsch", "English text"), *(("7", de, en) for en, de in PAIRS)]),
    "half named.tsv": raw_tsv([("English", "Ours"), *PAIRS]),
    "with provenance.csv": as_table(
        [("source", "src_lang", "en", "de"), *(("TED", "fr", *pair) for pair in PAIRS)], ","
    ),
    "bare.csv": as_table(PAIRS, ","),
    "semicolons.csv": "sep=;\n" + as_table(PAIRS, ";"),
    "titled.csv": "\ufeffMy corpus, 2024\n\n"
    + as_table([("eng_Latn", "deu_Latn"), *PAIRS, ("eng_Latn", "deu_Latn")], ","),
    "lines.jsonl": "".join(json.dumps({"id": 1, "target": de, "source": en}) + "\n" for en, de in PAIRS),
    "array.json": json.dumps([{"translation": {"de": de, "en": en}} for en, de in PAIRS]),
    "memory.tmx": as_tmx(ESCAPED).replace(
        "A dog", '<bpt i="1">&lt;b&gt;</bpt>A <hi>dog</hi><ept i="1">&lt;/b&gt;</ept>'
    ),
    "wide.TMX": as_tmx(ESCAPED, head='<?xml version="1.0" encoding="UTF-16"?>').encode("utf-16"),
    "latin.tmx": as_tmx(ESCAPED, head='<?xml version="1.0" encoding="ISO-8859-1"?>').encode("latin-1"),
    "european union.tmx": as_tmx(ESCAPED, ("EN-GB", "DE-01")),
    "unicode text.txt": as_table([("en", "de"), *PAIRS]).encode("utf-16"),
    "bare.xlsx": as_xlsx(pairs=PAIRS),
    "bare with a title.xlsx": as_xlsx(pairs=[("My corpus",), *PAIRS]),
    "sheets.xlsx": as_xlsx(
        notes=[("by", "me")], one=[("Title",), (), ("en", "de"), PAIRS[0]], two=[("en", "de"), *PAIRS[1:]]
    ),
    "old.xlf": as_xliff((source, f"<target>{target}</target>") for source, target in ESCAPED),
    "backwards.xlf": as_xliff(
        ((de, f"<target>{en}</target>") for en, de in ESCAPED), 'source-language="de" target-language="en"'
    ),
    "new.xliff": as_xliff2(f"<segment><source>{en}</source><target>{de}</target></segment>" for en, de in ESCAPED),
    "de.po": po_header()
    + "".join(
        "msgid {}\nmsgstr {}\n\n".format(*(json.dumps(side, ensure_ascii=False) for side in pair)) for pair in PAIRS
    ),
}


def read_back(folder, name, text, directions=EN_DE, encoding="utf-8", **layout):
    contents = text if isinstance(text, bytes) else text.encode()
    (folder / name).write_bytes(gzip.compress(contents) if name.endswith(".gz") else contents)
    with other_encoding(encoding):
        return list(read_pairs(folder / name, directions, Layout(**layout)))


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs(tmp_path, name):
    assert texts_read_back(tmp_path, name, FORMS[name]) == texts_read_back(tmp_path, f"{name}.gz", FORMS[name]) == PAIRS


def texts_read_back(*args, **layout):
    return [pair[:2] for pair in read_back(*args, **layout)]


sentences = st.text('ab ,;|"\né', max_size=8).map(lambda text: f"{text}xyzzy{text[::-1]}")


@given(pairs=st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5), delimiter=st.sampled_from("\t,;"))
def test_what_a_spreadsheet_saves_comes_back(tmp_path_factory, pairs, delimiter):
    pairs = [tuple(side.replace("\n", " ") if side.count("\n") > 1 else side for side in pair) for pair in pairs]
    found = read_back(tmp_path_factory.getbasetemp(), "saved.csv", as_table([("en", "de"), *pairs], delimiter))
    assert [pair[:2] for pair in found] == [tuple(map(tidy, pair)) for pair in pairs]


def test_a_quotation_over_two_pairs_joins_no_rows(tmp_path):
    pairs = [('"I came.', "Ich kam."), ('I left."', "Ich ging.")]
    assert [pair[:2] for pair in read_back(tmp_path, "a.tsv", raw_tsv(pairs))] == pairs
    wrapped = [('"I came."', "Ich kam.")]
    assert read_back(tmp_path, "a.tsv", raw_tsv(wrapped))[0].source == "I came."
    assert read_back(tmp_path, "a.tsv", raw_tsv(wrapped), literal_quotes=True)[0].source == '"I came."'


def test_a_pair_knows_its_line_and_may_lack_a_side(tmp_path):
    found = read_back(tmp_path, "a.tsv", 'en\tde\n\n"one\ntwo"\teins\nthree\n')
    assert [(*pair[:2], pair.line) for pair in found] == [("one two", "eins", 3), ("three", "", 5)]
    assert [pair.line for pair in read_back(tmp_path, "a.tmx", as_tmx(ESCAPED))] == [3, 4, 5]


def test_columns_are_chosen_by_number_or_by_name(tmp_path):
    rows = [(de, "CC-BY", en) for en, de in PAIRS]
    assert [pair[:2] for pair in read_back(tmp_path, "a.tsv", raw_tsv(rows), columns=("3", "1"))] == PAIRS
    headed = raw_tsv([("theirs", "terms", "ours"), *rows])
    assert [pair[:2] for pair in read_back(tmp_path, "a.tsv", headed, columns=("Ours", "theirs"))] == PAIRS


def test_a_file_gives_each_direction_that_it_holds(tmp_path):
    directions = [("en", "de"), ("en", "fr"), ("en", "it")]
    found = read_back(tmp_path, "a.csv", "fr,en,de\nchien,dog,Hund\n", directions)
    assert [pair[:3] for pair in found] == [("dog", "Hund", ("en", "de")), ("dog", "chien", ("en", "fr"))]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.tsv", "one\teins\tCC-BY\n", "3 columns and no header.*--columns"),
        ("a.tsv", "en\tfr\none\tun\n", "no header for en and de"),
        ("a.tsv", "Ours\tEnglish\neins\tone\n", "no header for en and de"),
        ("a.tsv", "en-US\ten-GB\tde\ncolor\tcolour\tFarbe\n", "both 'en-US' and 'en-GB'"),
        ("a.tsv", "1\tone\n2\ttwo\n", "no words in what is read as en"),
        ("a.csv", "en,de,dog,Hund\nde,en,Katze,cat\n", "no words in what is read as de"),
        ("a.csv", "English,German,dog,Hund\nGerman,French,Katze,chat\n", "no words in what is read as de"),
        ("a.txt", "one, two\nthree, four\n", "one column"),
        ("a.csv", "en,de\none, two,eins\n", "line 2, has 3 cells"),
        ("a.csv", 'en,de\n"one,eins\ntwo,zwei\nthree",drei\n', "line 2, .*--literal-quotes"),
        ("a.csv", 'en,de\n"one,eins\ntwo,zwei"\n', "line 2, .*--literal-quotes"),
        ("a.csv", "en,de\n", "no sentence pairs"),
        ("a.xlsx", "PK", "cannot be read as a workbook"),
        ("a.ods", "PK", "save it as CSV"),
        ("a.csv", 'en,de\n"Come here.,Komm her."\n', "line 2, .*--literal-quotes"),
        ("a.csv", "en;de\nruns;läuft\n".encode("cp1252"), "line 2, is not UTF-8.*--encoding"),
        ("a.csv", "src_lang,tgt_lang,src,tgt\nen,fr,one,un\n", "no rows for en and de, but 'en to fr'"),
        ("a.tsv", "Anglais\tEspagnol\none\tuno\n", "no header for en and de"),
        ("a.po", "msgid one\nnonsense\n", "not a gettext file"),
        ("a.po", po_header("fr") + 'msgid "one"\nmsgstr "un"\n', "no languages for en and de, but 'en', 'fr'"),
        ("a.en", "one\n", "a prefix is the path without"),
        ("a.jsonl", '{"en": "one", "fr": "un"}', "no keys for en and de, but 'en', 'fr'"),
        ("a.jsonl", '{"en": "one", "de": ["eins"]}', "record 1, has a 'de' that is not one text"),
        ("a.jsonl", '{"en": "one", "de": "\\ud83d"}', "half of a surrogate pair"),
        ("a.tmx", as_tmx(ESCAPED, ("en", "fr")), "no languages for en and de"),
        ("a.tmx", as_tmx(ESCAPED)[:-9], "not well-formed"),
        ("a.tmx", as_tmx([("a&nbsp;b", "c")]), "line 3, has the entity 'nbsp'"),
        ("a.tmx", as_tmx([("a&nbsp;b", "c")], head='<?xml version="1.0"?>'), "'nbsp' not defined, line 3"),
        ("a.tmx", as_tmx([("&a;", "c")], head='<!DOCTYPE tmx [<!ENTITY a "b">]>'), "has the entity 'a'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, name, text, cause):
    with pytest.raises(CCLError, match=cause):
        read_back(tmp_path, name, text)


def test_prepare_joins_corpora_as_if_they_were_one_prefix(tmp_path):
    for lang, side in zip(("en", "de"), zip(*PAIRS, ("alone", ""), *PAIRS, strict=True), strict=True):
        (tmp_path / f"whole.{lang}").write_text("".join(f"{line}\n" for line in side))
    (tmp_path / "a.tmx").write_text(as_tmx(ESCAPED))
    (tmp_path / "b.tsv").write_text(raw_tsv([("en", "de"), ("alone", ""), *PAIRS]))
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
    (path := tmp_path / "a.tsv").write_text(raw_tsv([("en-GB", "zh-CN"), ("Tea", "茶")]))
    assert [pair[:2] for pair in read_pairs(path, [("en", "zh_cn")])] == [("Tea", "茶")]
    with pytest.raises(CCLError, match="no header for en and zh-TW"):
        list(read_pairs(path, [("en", "zh-TW")]))


def test_a_glossary_does_not_lose_the_rows_above_one_that_looks_like_a_header(tmp_path):
    (path := tmp_path / "a.tsv").write_text(raw_tsv([("Open", "Öffnen"), ("English", "Deutsch"), ("Save", "Sichern")]))
    with pytest.raises(CCLError, match="line 2, looks like a header"):
        list(read_pairs(path, EN_DE))
    assert len(list(read_pairs(path, EN_DE, Layout(("1", "2"))))) == 3


def test_a_line_break_in_a_translation_memory_parts_words(tmp_path):
    unit = ("one<ph>&lt;br/&gt;</ph>two<ph>&lt;img/&gt;</ph>s", 'eins<ph type="lb"/>zwei')
    (path := tmp_path / "a.tmx").write_text(as_tmx([unit]))
    assert [pair[:2] for pair in read_pairs(path, EN_DE)] == [("one two s", "eins zwei")]


@pytest.mark.parametrize(
    ("segment", "expected"),
    [
        ('Hi <ph x="1">{0}</ph>, <ph x="2">%d</ph> new', "Hi {0}, %d new"),
        ('now<ph x="1" type="2"/>then<ph x="2"/>.', "now then."),
        ("a&#xFFFF; &#xD83D;&#xDE00; &#55357;&#56832;&#10;b", "a 😀 😀 b"),
        ("one<ph>&lt;mq:ch/&gt;</ph>two", "one two"),
        ("Tom<ph>&amp;nbsp;</ph>Lee, R<ph>&amp;amp;</ph>D", "Tom Lee, R&D"),
        ("End.<ept>&lt;/p&gt;</ept><bpt>&lt;p&gt;</bpt>Start", "End. Start"),
        (r"un<bpt>{\b </bpt>tie<ept>}</ept>d<ut>\par </ut>up", "untied up"),
        ('a <ph>&lt;a title="<sub>tip</sub>"&gt;</ph>link<!-- c -->s', "a links"),
        ("e&#x1E;mail hy&#31;phen&#xB;next\x0cpage&#x41;", "e-mail hyphen next pageA"),
        (
            'Hi <x id="1" equiv-text="{{name}}"/>, <g id="2">o</g>k<x ctype="lb"/>(<mrk>go</mrk>)',
            "Hi {{name}}, ok (go)",
        ),
    ],
)
def test_inline_codes_keep_placeholders_and_word_boundaries(tmp_path, segment, expected):
    assert texts_read_back(tmp_path, "a.tmx", as_tmx([(segment, "b")])) == [(expected, "b")]
    assert texts_read_back(tmp_path, "a.xlf", as_xliff([(segment, "<target>b</target>")])) == [(expected, "b")]


def test_xliff_2_takes_its_codes_from_the_original_data(tmp_path):
    codes = '<originalData><data id="d">%s</data></originalData>'
    segment = (
        '<segment><source>Hi <ph dataRef="d"/></source><target><pc>Hallo</pc> <ph dataRef="d"/></target></segment>'
    )
    assert texts_read_back(tmp_path, "a.xlf", as_xliff2([codes + segment * 2])) == [("Hi %s", "Hallo %s")] * 2


def test_a_reference_may_straddle_two_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("ccl_fairseq.files.lines._BLOCK", 3)
    assert texts_read_back(tmp_path, "a.tmx", as_tmx([("a&#x1E;b&amp;", "c&#11;&#xD83D;&#xDE00;")])) == [
        ("a-b&", "c 😀")
    ]


@pytest.mark.parametrize("name", ["a.tmx", "a.xlf"])
def test_an_external_entity_is_never_read(tmp_path, name):
    (tmp_path / "secret").write_text("hidden words")
    head = f'<!DOCTYPE a [<!ENTITY x SYSTEM "{(tmp_path / "secret").as_uri()}">]>'
    text = as_tmx([("&x;", "b")], head=head) if name == "a.tmx" else head + as_xliff([("&x;", "<target>b</target>")])
    with pytest.raises(CCLError, match="has the entity 'x'"):
        read_back(tmp_path, name, text)


def test_untranslated_xliff_units_are_counted_and_left_out(tmp_path, capsys):
    units = [
        ("one", "<target>eins</target><alt-trans><target>ein</target></alt-trans>"),
        ("two", '<target state="needs-translation">two</target>'),
        ("three", "<alt-trans><target>drei</target></alt-trans>"),
    ]
    assert texts_read_back(tmp_path, "a.xlf", as_xliff(units)) == [("one", "eins")]
    assert "untranslated or fuzzy are not used (2 in all)" in capsys.readouterr().err


def test_a_half_translated_trados_unit_gives_only_its_translated_sentences(tmp_path, capsys):
    marked = '<g><mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk></g>'
    rest = f"<seg-source>{marked.format('One.', 'Two.')}</seg-source><target>{marked.format('', 'Zwei.')}</target>"
    assert texts_read_back(tmp_path, "a.sdlxliff", as_xliff([("One. Two.", rest)])) == [("Two.", "Zwei.")]
    assert "(1 in all)" in capsys.readouterr().err


def test_gettext_gives_plurals_and_leaves_out_fuzzy_untranslated_and_obsolete_entries(tmp_path, capsys):
    entries = [
        'msgctxt "menu"\nmsgid ""\n"Open\\n"\n"it"\nmsgstr "Otwórz"',
        '#, fuzzy, c-format\nmsgid "Close"\nmsgstr "Otwórz"',
        'msgid "Save"\nmsgstr ""',
        'msgid "%d file"\nmsgid_plural "%d files"\nmsgstr[0] "%d plik"\nmsgstr[1] "%d pliki"\nmsgstr[2] "%d plików"',
        '#~ msgid "Old"\n#~ msgstr "Stary"',
    ]
    header = (
        'Content-Type: text/plain; charset=ISO-8859-2\\n"\n"Plural-Forms: nplurals=3; plural=n==1 ? 0 : n<5 ? 1 : 2;'
    )
    contents = (po_header("pl_PL", header) + "\n\n".join(entries)).encode("iso-8859-2")
    expected = [("Open it", "Otwórz"), ("%d file", "%d plik"), ("%d files", "%d plików")]
    assert texts_read_back(tmp_path, "a.po", contents, [("en", "pl")]) == expected
    assert "(2 in all)" in capsys.readouterr().err
    assert texts_read_back(tmp_path, "a.po", contents, [("pl", "en")]) == [pair[::-1] for pair in expected]


def test_xlsx_numbers_dates_and_errors_become_plain_text(tmp_path):
    values = [0.5, 7, 1234.5, 2024.0, 0.1 + 0.2, datetime.date(2024, 3, 1), True, "#N/A", "one_x000D_\ntwo"]
    formats = [("A2", "0%"), ("A3", "000"), ("A4", "#,##0.00")]
    contents = as_xlsx(formats, pairs=[("en", "de"), *((value, "a") for value in values)])
    expected = ["50%", "007", "1,234.50", "2024", "0.3", "2024-03-01", "TRUE", "", "one two"]
    assert [source for source, _ in texts_read_back(tmp_path, "a.xlsx", contents)] == expected


@pytest.mark.parametrize(
    "header",
    [
        "Allemand\tAnglais",
        "Deutsch\tEnglisch",
        "Saksa\tEnglanti",
        "德语\t英语",
        "Aleman\tIngles",
        "Ziel\tQuelle",
        "Cible (Allemand)\tTexte anglais",
    ],
)
def test_a_header_may_be_in_any_language(tmp_path, header):
    assert texts_read_back(tmp_path, "a.tsv", f"{header}\nHund\tdog\n") == [("dog", "Hund")]


@pytest.mark.parametrize(
    "rows",
    [
        ["source_lang,target_lang,source,target", "en,de,dog,Hund", "de,en,Katze,cat", "en,fr,you,toi", "en,en,a,b"],
        [
            "Source Language,src,Target Language,tgt",
            "English,dog,German,Hund",
            "de-AT,Katze,en-GB,cat",
            "en,you,fr,toi",
        ],
        ["lp,source,reference", "en-de,dog,Hund", "de-en,Katze,cat", "en-fr,you,toi"],
        ["en,translation,lang", "dog,Hund,de", "you,toi,fr", "cat,Katze,de"],
    ],
)
def test_each_row_is_read_by_its_own_language_columns(tmp_path, rows, capsys):
    lines = "".join(json.dumps(record) + "\n" for record in csv.DictReader(rows))
    expected = [("dog", "Hund"), ("cat", "Katze")]
    assert (
        texts_read_back(tmp_path, "a.csv", "\n".join(rows)) == texts_read_back(tmp_path, "a.jsonl", lines) == expected
    )
    assert "rows in other languages" in capsys.readouterr().err
    assert texts_read_back(tmp_path, "a.csv", "\n".join(rows), [("en", "de"), ("en", "fr")]).count(("you", "toi")) == 1


def test_language_columns_count_when_the_text_columns_are_named_by_flag(tmp_path):
    text = "src_lang,tgt_lang,left,right\nen,de,dog,Hund\nde,en,Katze,cat\n"
    assert texts_read_back(tmp_path, "a.csv", text, columns=("left", "right")) == [("dog", "Hund"), ("cat", "Katze")]


@pytest.mark.parametrize("error", ["#N/A", "#NAME?", "#DIV/0!", "#NV", "#WERT!", "#¡VALOR!", "#Н/Д", "Err:502"])
def test_a_spreadsheets_error_value_is_an_empty_cell(tmp_path, error):
    text = f"en,de\ndog,{error}\n#Wow!,#Toll\n"
    assert texts_read_back(tmp_path, "a.csv", text) == [("dog", ""), ("#Wow!", "#Toll")]


def test_quoted_and_unquoted_rows_may_share_a_tsv_file(tmp_path):
    text = 'en\tde\r\n"one\ntwo"\t"eins\nzwei"\r\nSay "no"\tSag nein\r\n"Come.\tKomm."\r\ndog\tHund\r\n'
    expected = [("one two", "eins zwei"), ('Say "no"', "Sag nein"), ('"Come.', 'Komm."'), ("dog", "Hund")]
    assert texts_read_back(tmp_path, "a.tsv", text) == expected


def test_the_encoding_flag_spares_files_in_utf8(tmp_path):
    (tmp_path / "a.en").write_bytes("café\n".encode())
    (tmp_path / "a.de").write_bytes("Café\n".encode("cp1252"))
    with other_encoding("cp1252"):
        assert next(read_pairs(tmp_path / "a", EN_DE))[:2] == ("café", "Café")
    assert texts_read_back(tmp_path, "a.tsv", "en\tde\ndog\tHund\n", encoding="utf-16-le") == [("dog", "Hund")]
    assert texts_read_back(tmp_path, "a.tsv", "en\tde\ndog\t犬\n".encode("iso2022_jp"), encoding="iso2022_jp") == [
        ("dog", "犬")
    ]


def test_prepare_reads_a_code_page_when_it_is_named(tmp_path):
    (table_file := tmp_path / "a.csv").write_bytes(as_table([("en", "de"), *PAIRS], ";").encode("cp1252"))
    command = ["prepare", "text", "-s", "en", "-t", "de", "--vocab-size", 60, "--out", tmp_path / "out"]
    command += ["--train", table_file, "--valid", table_file]
    assert "--encoding" in ccl_refusal(*command)
    ccl(*command, "--encoding", "windows-1252")
    assert (tmp_path / "out" / "valid.ref.de").read_text().splitlines() == [german for _, german in PAIRS]
