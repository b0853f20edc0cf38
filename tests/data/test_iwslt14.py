import gzip
import shutil

import pytest
from fairseq_runs import SHARED_DATA, ccl, ccl_refusal, needs_shared
from iwslt_release import write_release

REAL = SHARED_DATA / "iwslt14"
GERMAN = ["Ein Titel", "Viel zu viele Wörter hier", "", "ja " * 176, *(f"Satz {n}" for n in range(2, 48))]
ENGLISH = ["A Title", "Too few", "", "yes " * 176, *(f"Line {n}" for n in range(2, 48))]
TEST = {"de": ["R&D, usw.", *"bcde"], "en": ["It’s in the U.S.", *"BCDE"]}


@pytest.fixture
def release_archive(tmp_path):
    return write_release(tmp_path, {"de": GERMAN, "en": ENGLISH}, TEST)


def read_file_lines(path):
    return path.read_text().splitlines()


@needs_shared("iwslt14")
def test_the_real_test_set_is_the_standard_one(tmp_path, capsys):
    ccl("prepare", "iwslt14", REAL / "raw", "--out", tmp_path / "text")
    for lang in ("de", "en"):
        standard = gzip.decompress((REAL / "tok" / f"test.{lang}.gz").read_bytes())
        assert (tmp_path / "text" / f"test.{lang}").read_bytes() == standard and standard.count(b"\n") == 6750
    assert "no training or validation text" in capsys.readouterr().out


@needs_shared("iwslt14")
def test_real_training_lines_lose_their_tags(release_archive, tmp_path):
    for lang in ("de", "en"):
        shutil.copy(REAL / "iwslt16_tags" / f"train.tags.en-de.{lang}", tmp_path / "de-en" / f"train.tags.de-en.{lang}")
    ccl("prepare", "iwslt14", tmp_path / "de-en", "--out", tmp_path / "text")
    train, valid, filtered = (
        read_file_lines(tmp_path / "text" / name) for name in ("train.en", "valid.en", "filtered_lines.tsv")
    )
    assert len(train) + len(valid) + len(filtered) - 1 == 198 - 4
    assert train[0] == "david gallo : life in the deep oceans" and "&lt;" not in "".join(train + valid)


@pytest.mark.parametrize("release", ["de-en.tgz", "de-en", "."])
def test_the_standard_split_and_filters(release_archive, tmp_path, release):
    out = tmp_path / "text"
    ccl("prepare", "iwslt14", tmp_path / release, "--out", out)
    assert read_file_lines(out / "valid.de") == ["satz 23", "satz 46"]
    assert read_file_lines(out / "train.en") == ["a title", *(f"line {n}" for n in range(2, 48) if n % 23)]
    assert [line.split("\t")[0] for line in read_file_lines(out / "filtered_lines.tsv")] == ["line", "5", "6", "7"]
    assert read_file_lines(out / "test.de") == ["r &amp; d , usw .", *"bcde"]
    assert read_file_lines(out / "test.en") == ["it &apos;s in the u.s .", *"bcde"]


def test_preparing_the_text_cannot_replace_it(release_archive, tmp_path):
    text = tmp_path / "text"
    ccl("prepare", "iwslt14", release_archive, "--out", text)
    command = ["prepare", "text", "--train", text / "train", "--valid", text / "valid", "-s", "de", "-t", "en"]
    assert "contains the input" in ccl_refusal(*command, "--bpe-merges", 5, "--out", text, "--overwrite")
    assert read_file_lines(text / "valid.de") == ["satz 23", "satz 46"]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("de-en.tgz", lambda data: data[:400], "not a whole tar archive"),
        ("de-en.tgz", lambda data: b"<html>Quota exceeded</html>", "not a whole tar archive"),
        ("de-en/train.tags.de-en.en", lambda data: data + b"One more\n", "has 53 lines and"),
        ("de-en/train.tags.de-en.en", lambda data: b"\n".join(data.splitlines()[::-1]), "misaligned"),
        ("de-en/train.tags.de-en.en", None, "train.tags.de-en.en.gz exists"),
        ("de-en/IWSLT14.TED.tst2011.de-en.en.xml", lambda data: b"", "1 segments and"),
        ("de-en/IWSLT14.TED.tst2011.de-en.en.xml", lambda data: data.replace(b"</seg>", b"\n</seg>"), "whole <seg>"),
        ("de-en/IWSLT14.TED.tst2011.de-en.en.xml", None, "lacks IWSLT14.TED.tst2011.de-en.en.xml"),
    ],
)
def test_a_damaged_release_is_named(release_archive, tmp_path, name, damage, cause):
    path = tmp_path / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert cause in ccl_refusal("prepare", "iwslt14", tmp_path / name.split("/")[0], "--out", tmp_path / "text")
    assert not (tmp_path / "text").exists()
