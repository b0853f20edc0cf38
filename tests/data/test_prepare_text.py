import gzip
import json
import subprocess
import sys
import unicodedata

import pytest
from fairseq.data import Dictionary
from fairseq.data.data_utils import load_indexed_dataset, post_process
from fairseq_runs import ccl
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from ccl_fairseq.data.difficulty_file import read_difficulties
from ccl_fairseq.data.subwords import sentence_pieces
from ccl_fairseq.errors import CCLError
from ccl_fairseq.files.lines import read_lines

ENGLISH = ["a small dog runs", "two men at the café", "she is 1² … tall", "the <s> tag and </s>", "a dog and two men"]
GERMAN = ["ein Hündchen läuft", "zwei Männer im Café", "sie ist 1² … groß", "das <s> und </s>", "ein Hund，zwei Männer"]


def write_corpus(prefix, english=ENGLISH, german=GERMAN, save=str.encode, ending=""):
    prefix.parent.mkdir(exist_ok=True)
    for lang, lines in (("en", english), ("de", german)):
        prefix.with_name(f"{prefix.name}.{lang}{ending}").write_bytes(save("".join(f"{line}\n" for line in lines)))
    return prefix


def run_prepare(train, out, *flags, valid=None):
    splits = ["--train", train, "--valid", valid or train]
    ccl("prepare", "text", *splits, "-s", "en", "-t", "de", "--vocab-size", 60, "--out", out, *flags)
    return out


def bytes_by_file(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def decode_split(folder, split, lang):
    dictionary = Dictionary.load(str(folder / f"dict.{lang}.txt"))
    rows = load_indexed_dataset(str(folder / f"{split}.en-de.{lang}"))
    assert all(rows[index][-1] == dictionary.eos() for index in range(len(rows)))
    return [post_process(dictionary.string(rows[index]), "sentencepiece") for index in range(len(rows))]


@pytest.fixture(scope="module")
def clean_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return run_prepare(write_corpus(folder / "train"), folder / "out", "--test", folder / "train")


def test_fairseq_reads_back_the_very_text(clean_data):
    for split in ("train", "valid", "test"):
        assert (decode_split(clean_data, split, "en"), decode_split(clean_data, split, "de")) == (ENGLISH, GERMAN)


def test_the_dictionary_lists_the_subword_models_pieces(clean_data):
    dictionary = Dictionary.load(str(clean_data / "dict.de.txt"))
    model = SentencePieceProcessor(model_file=str(clean_data / "sentencepiece.bpe.model"))
    assert dictionary.symbols == [model.id_to_piece(piece) for piece in range(len(model))]


@pytest.mark.parametrize(
    ("save", "ending"),
    [
        pytest.param(lambda text: text.encode("utf-8-sig"), "", id="bom"),
        pytest.param(lambda text: text.encode("utf-16"), "", id="utf-16"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode(), "", id="crlf"),
        pytest.param(lambda text: text[:-1].encode(), "", id="no last newline"),
        pytest.param(lambda text: gzip.compress(text.encode()), ".gz", id="gzip"),
        pytest.param(lambda text: unicodedata.normalize("NFD", text).encode(), "", id="decomposed"),
        pytest.param(lambda text: text.replace("\n", "  \n").encode(), "", id="trailing spaces"),
        pytest.param(lambda text: text.replace(" ", " \t\r\x0c\x85\xa0\u2028", 1).encode(), "", id="other spaces"),
    ],
)
def test_other_ways_of_saving_a_file_give_the_same_folder(clean_data, tmp_path, save, ending):
    prefix = write_corpus(tmp_path / "my corpus" / "v1.2", save=save, ending=ending)
    assert bytes_by_file(run_prepare(prefix, tmp_path / "my bin", "--test", prefix)) == bytes_by_file(clean_data)


def test_only_training_is_filtered_and_every_line_is_accounted_for(tmp_path, capsys):
    english = ["", *ENGLISH, "dog " * 100, "a", "dog"]
    german = ["leer", *GERMAN, "Hund " * 100, "Hund " * 7, " "]
    out = run_prepare(
        write_corpus(tmp_path / "t", english, german), tmp_path / "out", "--max-length", 40, "--max-ratio", 3
    )
    assert decode_split(out, "train", "de") == GERMAN
    assert decode_split(out, "valid", "de") == [line.strip() for line in german]
    assert (out / "kept_lines.txt").read_text().split() == ["2", "3", "4", "5", "6"]
    assert [line.split("\t")[0] for line in (out / "filtered_lines.tsv").read_text().splitlines()] == ["line", *"1789"]
    printed = capsys.readouterr().out
    for line in (
        "train: kept 5 of 9",
        "filtered 2: a side is empty",
        "--max-length",
        "--max-ratio",
        "valid: kept 9 of 9",
    ):
        assert line in printed

    scores = tmp_path / "scores.txt"
    scores.write_bytes("".join(f"{10 * line}\r\n" for line in range(1, 10)).encode("utf-8-sig"))
    assert read_difficulties(scores, 5, out).tolist() == [20, 30, 40, 50, 60]
    scores.write_text("1\n2\n3\n4\n5\n\n")
    assert read_difficulties(scores, 5, tmp_path).tolist() == [1, 2, 3, 4, 5]  # not a folder of ours
    with pytest.raises(CCLError, match="5 numbers and the corpus given to ccl prepare has 9 lines"):
        read_difficulties(scores, 5, out)


@pytest.mark.parametrize("line", ["-1", "nan", "inf", "", "0,5,1", "difficulty"])
def test_a_bad_difficulty_is_named(tmp_path, line):
    (tmp_path / "scores.txt").write_text(f"1\n{line}\n3\n")
    with pytest.raises(CCLError, match=f"scores.txt, line 2, holds '{line}'"):
        read_difficulties(tmp_path / "scores.txt", 3, None)


def test_unknown_characters_and_overlong_validation_lines_are_reported(tmp_path, capsys):
    valid = write_corpus(tmp_path / "valid", ["a ☃", "a " * 2000], ["ein", "ein"])
    run_prepare(write_corpus(tmp_path / "train"), tmp_path / "out", valid=valid)
    printed = capsys.readouterr().out
    assert "1 subwords are <unk>" in printed and "--max-source-positions" in printed


def test_sampling_for_subwords_loses_no_character(tmp_path, monkeypatch):
    monkeypatch.setattr(sentence_pieces, "SAMPLE_CHARACTERS", 500)
    out = run_prepare(
        write_corpus(tmp_path / "t", ENGLISH * 200 + ["rare ☃"], GERMAN * 200 + ["selten"]), tmp_path / "out"
    )
    assert decode_split(out, "train", "en")[-1] == "rare ☃"


@pytest.mark.parametrize(
    ("files", "flags", "cause"),
    [
        ({"german": GERMAN[1:]}, [], r"train.en has 5 lines and .*train.de has 4"),
        ({"german": [*GERMAN[1:], "", " "]}, [], "train.de has 6; lines with the same number"),
        ({"save": lambda text: text.encode("cp1252", "replace")}, [], "train.de, line 1, is not UTF-8"),
        ({"save": lambda text: text.encode("utf-16-le")}, [], "train.en, line 1, .* UTF-16"),
        ({"save": lambda text: text.replace("\n", "\r").encode()}, [], "carriage returns"),
        ({"save": lambda text: gzip.compress(text.encode())[:-9], "ending": ".gz"}, [], "Cannot read .*train.en.gz"),
        ({"ending": ".gz"}, [], "train.en.gz: Not a gzipped file"),
        ({"ending": ".txt"}, [], "Neither .*train.en nor"),
        ({"english": [], "german": []}, [], "holds no text"),
        ({}, ["--test", "absent"], "absent.en"),
        ({}, ["--vocab-size", 10_000], r"use at most \d+"),
        ({}, ["--vocab-size", 10], r"use at least \d+"),
        ({}, ["--max-length", 1], "Every training pair was filtered"),
        ({}, ["-t", "en"], "must differ"),
        ({}, ["-t", "../de"], "not a language code"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, files, flags, cause):
    with pytest.raises(SystemExit, match=cause):
        run_prepare(write_corpus(tmp_path / "corpus" / "train", **files), tmp_path / "out", *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]


def test_a_plain_and_a_gzipped_copy_are_ambiguous(tmp_path):
    write_corpus(tmp_path / "train", ending=".gz")
    with pytest.raises(SystemExit, match="Both"):
        run_prepare(write_corpus(tmp_path / "train"), tmp_path / "out")


def test_a_folder_is_replaced_only_if_it_is_ours_on_request_and_on_success(tmp_path):
    prefix = write_corpus(tmp_path / "corpus" / "train")
    out = run_prepare(prefix, tmp_path / "out")
    before = bytes_by_file(out)
    for folder, flags, cause in [
        (out, [], "--overwrite"),
        (out, ["--overwrite", "--vocab-size", 9999], "too small"),
        (prefix.parent, ["--overwrite"], "not made by ccl prepare"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            run_prepare(prefix, folder, *flags)
    assert bytes_by_file(out) == before
    run_prepare(prefix, out, "--overwrite", "--vocab-size", 61)
    assert json.loads((out / "ccl_data.json").read_text()).items() >= {"format": 1, "vocab_size": 61}.items()
    (out / "notes.txt").write_text("mine")
    with pytest.raises(SystemExit, match=r"would delete notes\.txt"):
        run_prepare(prefix, out, "--overwrite")


def test_help_imports_nothing_heavy():
    script = "import sys, ccl_fairseq.cli; print({'torch', 'fairseq', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@given(
    lines=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\n\r\ufeff")), max_size=6),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_only_a_line_feed_ends_a_line(tmp_path_factory, lines, end):
    path = tmp_path_factory.getbasetemp() / "lines.txt"
    path.write_bytes("".join(line + end for line in lines).encode())
    assert list(read_lines(path)) == [unicodedata.normalize("NFC", line) for line in lines]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out", "other"], "--out is given twice, and .*out would be ignored"),
        (["--test", ""], "--test is empty"),
        (["--cipher-keys", 1, "--cipher-keys", 2], "list all its values after one"),
        (["--tokenizer", ""], "--tokenizer is empty"),
        (["--vocab-size", 10_000, "--bpe-merges", 5], "--bpe-merges would ignore --vocab-size"),
        (["--vocabulary-from", "earlier"], "--vocabulary-from would ignore --vocab-size"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(tmp_path, flags, cause):
    with pytest.raises(SystemExit, match=cause):
        run_prepare(write_corpus(tmp_path / "train"), tmp_path / "out", *flags)
