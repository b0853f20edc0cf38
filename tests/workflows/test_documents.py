"""Documents keep everything but their text. A stand-in for the model writes in capitals."""

import io
import re
import shutil
import subprocess
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from ccl_fairseq.data.pairs.corpus import read_pairs
from ccl_fairseq.errors import CCLError
from ccl_fairseq.workflows.documents.formats import translate_document
from ccl_fairseq.workflows.documents.text_formats import translate_html
from ccl_fairseq.workflows.translate.doubts import Translation

W = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def shout(line):
    return re.sub(r"(ccl\d+|%\w)|.", lambda found: found[1] or found[0].upper(), line)


def swap_halves(line):
    """Reorder the words, as a translation may."""
    return " and ".join(line.split(" and ")[::-1])


@pytest.fixture
def translated(tmp_path):
    """Return a document's translation. `asked` holds the lines that the model got."""

    def run(name, content, model=shout, target="de"):
        def translate(lines):
            run.asked += lines
            return [Translation(model(line)) for line in lines]

        run.asked = []
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        data, _, _ = translate_document(tmp_path / name, translate, ("en", target))
        return data if isinstance(content, bytes) else data.decode()

    return run


@pytest.mark.parametrize(
    ("cue", "asked"),
    [
        ("The police have arrested\ntwo people in Lagos.", ["The police have arrested two people in Lagos."]),
        ("We spoke to Mr.\nSmith at home.", ["We spoke to Mr. Smith at home."]),
        ("- Who is it\n- Nobody.", ["Who is it", "Nobody."]),
        ("Go home.\nNow!", ["Go home.", "Now!"]),
        ("{\\an8}<i>Where are all of\nthe children?</i>", ["Where are all of the children?"]),
        ('a <font color="red">red</font> one & more', ["a <ccl0>red</ccl0> one & more"]),
        ("♪ ♪", []),
        ("JOHN: A dog runs.\n- MAN 2: Where?", ["A dog runs.", "Where?"]),
    ],
)
def test_a_cue_is_translated_by_sentences_and_keeps_its_lines(translated, cue, asked):
    layout = "7\n00:00:01,000 --> 00:00:03,500 X1:40\n{}\n\n13\n00:01:17,450 --> 00:01:19,980\n\n"
    loud = re.sub(r"(<.*?>|\{.*?\})|.", lambda found: found[1] or found[0].upper(), cue)
    assert translated("a.srt", layout.format(cue)) == layout.format(loud) and translated.asked == asked


def test_webvtt_keeps_its_blocks_and_escapes_its_text(translated):
    layout = (
        "WEBVTT a film\n\nSTYLE\n::cue {{ color: red }}\n\nNOTE not shown\n\n"
        "opening\n00:01.000 --> 00:03.500 align:start\n<v Ada>{}</v>\n"
    )
    assert translated("a.vtt", layout.format("salt &amp; fat &lt; 1")) == layout.format("SALT &amp; FAT &lt; 1")


@pytest.mark.parametrize(("read", "written"), [("utf-8", "utf-8"), ("utf-8-sig", "utf-8-sig"), ("utf-16", "utf-8-sig")])
def test_line_ends_and_a_byte_order_mark_stay(translated, read, written):
    layout = "1\r\n00:00:01,000 --> 00:00:02,000\r\n{}\r\n2\r\n00:00:03,000 --> 00:00:04,000\r\n{}"
    assert translated("A.SRT", layout.format("é", "b").encode(read)) == layout.format("É", "B").encode(written)


CATALOGUE = r"""# A comment
msgid ""
msgstr ""
"Project-Id-Version: a\nPO-Revision-Date: 2020-01-01 00:00+0000\nLast-Translator: a\nLanguage-Team: a\n"
"Language: pl\nMIME-Version: 1.0\nContent-Transfer-Encoding: 8bit\n"
"Content-Type: text/plain; charset=[ISO-8859-2|UTF-8]\n"
"Plural-Forms: nplurals=3; plural=n==1 ? 0 : n%10>=2 && n%10<=4 ? 1 : 2;\n"

msgid "Done"
msgstr ""
"Skończone"

#, fuzzy
msgid "Guessed"
msgstr "Zgadnięte"

#. For translators
#: a.c:1
#,[| fuzzy,] c-format
msgctxt "count"
msgid "%d file"
msgid_plural "%d files"
msgstr<0> "[|%d FILE]"
msgstr<1> "[|%d FILES]"
[|msgstr<2> "%d FILES"
]
[|#, fuzzy
]#| msgid "Older"
msgid ""
"  say \"yes\" to\n"
"all\tnow\n"
msgstr "[|  SAY \"YES\" TO\nALL\tNOW\n]"

msgid "_Open"
msgstr "_Otwórz"

[|#, fuzzy
]msgid "R&D"
msgstr "[|R&D]"

[|#, fuzzy
]msgid "E_xit"
msgstr "[|_EXIT]"

#~ msgid "Gone"
#~ msgstr ""
"""


def catalogue(side):
    """Return the catalogue before (1) or after (2) translating."""
    return re.sub(r"<(\d)>", r"[\1]", re.sub(r"\[([^|\]]*)\|([^\]]*)\]", lambda found: found[side], CATALOGUE))


def test_gettext_gains_only_the_missing_translations_and_their_flags(translated):
    assert translated("a.po", catalogue(1).encode("iso-8859-2"), target="pl").decode() == catalogue(2)
    assert 'say "yes" to all' in translated.asked
    assert translated("a.po", catalogue(2), target="pl") == catalogue(2) and not translated.asked


def test_a_plural_with_some_of_its_forms_is_kept_and_named(translated, capsys):
    text = 'msgid "a file"\nmsgid_plural "files"\nmsgstr[0] "eine Datei"\nmsgstr[1] ""\n'
    assert translated("a.po", text) == text
    assert "only some of its plural forms" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext's msgfmt")
def test_a_template_becomes_a_catalogue_that_msgfmt_accepts(translated):
    template = re.sub(r"nplurals=3.*;", "nplurals=INTEGER; plural=EXPRESSION;", catalogue(1))
    found = translated("a.pot", template.replace("ISO-8859-2", "CHARSET"), target="pl")
    subprocess.run(["msgfmt", "--check", "--use-fuzzy", "-o", "/dev/null", "-"], input=found.encode(), check=True)
    assert "nplurals=3" in found and "msgstr[2]" in found


XLIFF = """<?xml version="1.0" encoding="UTF-8"?>
<!-- kept -->
<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2"><file source-language="en" target-language="de">
<body><trans-unit id="0"><source>yes</source><target>jawohl</target></trans-unit>{}</body></file></xliff>
"""
NEW = '<target state="needs-review-translation" state-qualifier="mt-suggestion">{}</target>'
CODES = '<g id="1">{}</g> <x id="2"/> &amp; <bpt id="3">&lt;b&gt;</bpt>{}<ept id="3">&lt;/b&gt;</ept><ph id="4">br</ph>'
MARKED = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        (f"<source>{CODES.format('a', 'b')}</source>", "", NEW.format(CODES.format("A", "B"))),
        ("<source>a</source>", "<target/>", NEW.format("A")),
        ("<source>a</source>", '<target state="new">a</target>', NEW.format("A")),
        ("<source>a</source>", *['<target state="new">mine</target>'] * 2),
        ("<source>a</source>", *["<target>a</target>"] * 2),
        ("<source><![CDATA[a < b]]></source>", "", NEW.format("A &lt; B")),
        (
            f"<source>a b</source><seg-source>{MARKED.format('a', 'b')}</seg-source>",
            f"<target>{MARKED.format('mine', '')}</target>",
            NEW.format(MARKED.format("mine", "B")),
        ),
    ],
)
def test_xliff_gains_only_the_missing_translations(translated, tmp_path, source, before, after):
    unit = '<trans-unit id="1">{}{}<note>kept</note></trans-unit>'
    found = translated("a.xlf", XLIFF.format(unit.format(source, before)))
    assert found == XLIFF.format(unit.format(source, after))
    (tmp_path / "a.xlf").write_text(found)
    assert len(list(read_pairs(tmp_path / "a.xlf", [("en", "de")]))) == 1 + ("state" not in after)


def test_xliff_2_marks_the_segment(translated):
    layout = (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"{}><file id="f">'
        '<unit id="1" translate="no"><segment><source>no</source></segment></unit>'
        '<unit id="2"><segment{}><source><pc id="1">a</pc> and <ph id="2"/></source>{}</segment></unit></file></xliff>'
    )
    marks, target = ' state="translated" subState="ccl:needs-review"', '<ph id="2"/> and <pc id="1">a</pc>'
    expected = layout.format(' trgLang="de"', marks, f"<target>{target}</target>")
    assert translated("a.xliff", layout.format("", "", ""), swap_halves) == expected


def test_html_keeps_its_markup_and_its_code(translated):
    layout = """<!DOCTYPE html><meta charset=utf-8><title>[a title]</title><style>p > b {}</style>
<script>if (a<b) say("<p>no</p>")</script><!-- <p>no</p> -->
<P CLASS=x>[one] <a href='/?a=1&amp;b=>' title="[a link]">[two] <b>[three]</b></a> &amp; <code>x<i>y</i></code><br/>
<p translate=no>brand<p>[after] <img src=a.png data-x="<img alt='no'>" alt="[a dog]"> &lt;[script]&gt;</input>
<meta name=description content="[a page]"><input type=submit value="[go]" title="[a b]"><input value="id">
<div class="notranslate"><div>kept</div> too</div><pre>as  is</pre><li>&copy;&nbsp;2020"""
    before, after = (re.sub(r"\[(.*?)\]", lambda found, f=f: f(found[1]), layout) for f in (str, str.upper))
    assert translated("a.html", before) == after
    assert "one <ccl0>two <ccl1>three</ccl1></ccl0> & {ccl4}" in translated.asked


def test_the_links_of_a_menu_are_translated_one_by_one(translated):
    menu = "<p><a>{}</a><a>{}</a> | <a>{}</a>"
    assert translated("a.html", menu.format(*"xyz")) == menu.format(*"XYZ") and translated.asked == list("xyz")


def test_a_cue_with_tags_on_each_line_is_wrapped_between_them(translated):
    cue = "1\n00:00:01,000 --> 00:00:02,000\n<i>a {}</i>\n<i>is here</i>\n"
    longer = "very very very very long man"
    assert translated("a.srt", cue.format("man"), lambda line: line.replace("man", longer)) == cue.format(longer)


def test_a_page_stays_readable_whatever_its_encoding(translated):
    assert translated("a.htm", b"<p>a", lambda _: "ü") == b"<p>&#252;"
    assert translated("a.htm", b"<meta charset=iso-8859-1>\x93\xe9") == "<meta charset=UTF-8>“É".encode()


@given(st.lists(st.sampled_from(["<p>", "</p>", "<b>", "</b>", "<br/>", "<code>", "</code>", "<!--x-->", "a", "\n"])))
def test_any_soup_of_tags_keeps_them_all(parts):
    (found,) = translate_html([page := "".join(parts)], lambda lines: lines)
    assert found.split() == page.split()


def test_word_keeps_formats_links_fields_and_its_other_files(translated):
    docx = pytest.importorskip("docx")
    document = docx.Document()
    paragraph = document.add_paragraph("cats", "Quote")
    paragraph.add_run(" an")
    paragraph.add_run("d ")
    paragraph.add_run("dogs").bold = True
    document.add_table(1, 1).cell(0, 0).text = "a and b\tc and d"
    document.sections[0].header.paragraphs[0].text = "top and tail"
    field = '<r><fldChar w:fldCharType="begin"/></r><r><instrText>PAGE</instrText></r><r><t>4</t></r>'
    field += '<r><fldChar w:fldCharType="end"/></r>'
    link = '<hyperlink w:anchor="a"><r><t>he</t></r><proofErr/><r><t>re</t></r></hyperlink>'
    written = f'<p xmlns="{W}" xmlns:w="{W}">{link}<r><t xml:space="preserve"> and page </t></r>{field}</p>'
    document.element.body.insert(1, etree.fromstring(written))
    document.save(before := io.BytesIO())

    after = io.BytesIO(translated("a.docx", before.getvalue(), swap_halves))
    first, second = (found := docx.Document(after)).paragraphs
    assert [(run.text, run.bold) for run in first.runs] == [("dogs", True), (" and cats", None)]
    assert first.style.name == "Quote" and found.tables[0].cell(0, 0).text == "b and a\td and c"
    assert found.sections[0].header.paragraphs[0].text == "tail and top"
    assert second.text == "page 4 and here" and [each.text for each in second.hyperlinks] == ["here"]
    assert re.findall(r"begin|PAGE|>4<|end", second._p.xml) == ["begin", "PAGE", ">4<", "end"]
    old, new = map(zipfile.ZipFile, (before, after))
    changed = [name for name in old.namelist() if old.read(name) != new.read(name)]
    assert changed == ["word/document.xml", "word/header1.xml"]


def test_an_entity_reads_no_file(translated, tmp_path):
    (tmp_path / "other.txt").write_text("private")
    declared = XLIFF.replace("<!-- kept -->", f'<!DOCTYPE xliff [<!ENTITY e SYSTEM "{tmp_path / "other.txt"}">]>')
    found = translated("a.xlf", declared.format('<trans-unit id="1"><source>a &e;</source></trans-unit>'))
    assert "private" not in found.lower()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.srt", "Only prose.", "as SRT: it has no line of times"),
        ("a.srt", b"1\n0:0:1 --> 0:0:2\n\xe9", "line 3, is not UTF-8"),
        ("a.po", "Only prose.", "as gettext: Syntax error"),
        ("a.po", catalogue(2), "it names 'pl' where the model has de"),
        ("a.xlf", XLIFF.replace('"de"', '"fr-CA"'), "it names 'fr-CA'"),
        ("a.xlf", XLIFF.replace('"en"', '"fr"'), "it names 'fr' where the model has en"),
        ("a.xlf", "<xliff>", "as XLIFF: Premature end"),
        ("a.xlf", "<tmx/>", "it is not XLIFF"),
        ("a.docx", b"\xd0\xcf", "as Word: File is not a zip file"),
    ],
)
def test_a_wrong_file_is_refused(translated, name, content, message):
    with pytest.raises(CCLError, match=message):
        translated(name, content)


def test_a_word_file_may_not_unpack_without_end(translated, monkeypatch):
    monkeypatch.setattr("ccl_fairseq.workflows.documents.xml_formats.MAX_DOCUMENT_BYTES", 1_000)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", " " * 2_000)
    with pytest.raises(CCLError, match="unpacks to over 1,000 bytes"):
        translated("a.docx", packed.getvalue())
