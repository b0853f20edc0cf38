"""Tables of captions with photographs."""

import pytest

from ccl_fairseq.data.images.captions import find_caption_table, read_captions
from ccl_fairseq.errors import CCLError


def read(folder, name, text, **options):
    (folder / "a b.JPG").touch()
    (folder / name).write_bytes(text.encode())
    return [
        (each.text, each.photograph.name, to) for _, each, to in read_captions(folder / name, ("en", "de"), **options)
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.tsv", "image\ten\tde\na b.JPG\tYes, a dog\tHund\n"),
        ("t.tsv", "Yes, a dog\tHund\ta b.JPG"),
        ("t.tsv", "My captions\n\nid\tGerman\tfoto\tEnglish\n7\tHund\t.\\a b.JPG \tYes, a dog\n\n"),
        ("t.csv", '\ufeffsrc,tgt,file\r\n"Yes, a dog",Hund,a b.JPG\r\n'),
        ("t.csv", "sep=;\nde;caption;file\nHund;Yes, a dog;a b.JPG\n"),
        ("t.csv", 'en,de,file\n"Yes, a dog",Hund,"a b.JPG"\n'),
    ],
)
def test_a_table_is_read_however_it_was_saved(name, text, tmp_path):
    assert read(tmp_path, name, text) == [("Yes, a dog", "a b.JPG", "Hund")]
    assert read(tmp_path, name, text, needs_translations=False) == [("Yes, a dog", "a b.JPG", "")]


@pytest.mark.parametrize(
    ("text", "fault"),
    [("x\ty\tz\ta b.JPG\n", "which texts"), ("x\ta b.JPG\n", "which texts"), ("x\ty\tgone.png\n", "line 1, has the")],
)
def test_what_is_unclear_or_missing_is_refused(text, fault, tmp_path):
    with pytest.raises(CCLError, match=fault):
        read(tmp_path, "t.tsv", text)


def test_links_are_no_photographs(tmp_path):
    (tmp_path / "t.tsv").write_text("en\tde\timage\ndog\tHund\thttps://example.org/a.jpg\n")
    assert find_caption_table(tmp_path / "t.tsv") is None
