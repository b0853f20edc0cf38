import io
import shlex
import sys

import pytest
from fairseq.data import Dictionary
from fairseq.data.data_utils import load_indexed_dataset, post_process
from fairseq_runs import SHARED_DATA, ccl, ccl_refusal, needs_shared
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.data.augment.cipher import Alphabet, Cipher, find_views, stored_alphabet
from ccl_fairseq.errors import CCLError

GERMAN = ["Zwei Männer, 3 Größen", "", "ein Hund &amp; zwei Katzen", "zu süß!"]
ENGLISH = ["two men, 3 sizes", "nothing", "a dog &amp; two cats", "too sweet!"]


@pytest.fixture
def run_encipher(monkeypatch, capsysbinary):
    def run(text, *flags):
        capsysbinary.readouterr()
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode() if isinstance(text, str) else text))
        )
        ccl("encipher", *flags)
        return capsysbinary.readouterr().out.decode()

    return run


def write_corpus_and_argv(folder, *flags, german=GERMAN):
    for lang, lines in (("de", german), ("en", ENGLISH)):
        (folder / f"text.{lang}").write_text("".join(f"{line}\n" for line in lines))
    text = ["--train", folder / "text", "--valid", folder / "text", "-s", "de", "-t", "en"]
    return ["prepare", "text", *text, "--out", folder / "my bin", *(flags or ["--vocab-size", 60])]


@pytest.mark.parametrize(
    ("plain", "key", "expected"),
    [
        ("bzw", 1, "cax"),
        ("Zebra, 42 Öl!", 2, "Bgdtc, 42 Ön!"),
        ("it &apos;s &quot; a &amp; b &#91; amp", 1, "ju &apos;t &quot; b &amp; c &#91; bnq"),
        ("cax", -1, "bzw"),
        ("a\tb\u2028c  d", 27, "b\tc\u2028d  e"),
    ],
)
def test_the_latin_ring(run_encipher, plain, key, expected):
    assert run_encipher(plain, "--key", key, "--alphabet", "latin") == f"{expected}\n"


@needs_shared("multi30k")
def test_the_corpus_ring_is_cipherdaugs(run_encipher):
    train = SHARED_DATA / "multi30k" / "raw" / "train.de.gz"
    assert (
        run_encipher("Zwei Männer, 3 Größen: zu süß!", "--key", 1, "--train", train)
        == "axfj Nèoofs, 3 Hsüàfo: Äv tAà!\n"
    )


@pytest.mark.parametrize(("plain", "expected"), [("да, аб", "аб, бд"), ("一二。", "二一。"), ("कि ख", "खि क")])
def test_any_script_gives_a_ring(run_encipher, plain, expected):
    assert run_encipher(plain, "--key", 1, "--alphabet", "corpus") == f"{expected}\n"


@given(st.text(st.characters(exclude_characters="&")), st.integers(-99, 99))
def test_the_opposite_key_deciphers(text, key):
    for alphabet in (Alphabet.latin(), Alphabet.from_corpus(text + "ab")):
        assert Cipher(alphabet, -key)(Cipher(alphabet, key)(text)) == text


def test_encipher_reads_text_as_windows_saves_it(run_encipher):
    assert run_encipher("\ufeffa\u0308b\r\n\r\nz", "--key", 1) == "äc\n\na\n"


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [("ä".encode("latin-1"), [1], "Standard input, line 1, is not UTF-8"), ("a", [26], "changes nothing")],
)
def test_encipher_refuses_bad_input_and_flags(run_encipher, text, flags, cause):
    with pytest.raises(SystemExit, match=cause):
        run_encipher(text, "--key", *flags)


@pytest.mark.parametrize(
    ("flags", "scheme"),
    [(["--vocab-size", 60], "sentencepiece"), (["--bpe-merges", 5, "--cipher-alphabet", "latin"], "subword_nmt")],
)
def test_views_are_the_ciphertext_of_encipher_and_skip_filtered_lines(tmp_path, run_encipher, flags, scheme):
    ccl(*write_corpus_and_argv(tmp_path, "--cipher-keys", 1, 2, *flags))
    folder = tmp_path / "my bin"
    dictionary = Dictionary.load(str(folder / "dict.de.txt"))
    for split, lines in (("train", [line for line in GERMAN if line]), ("valid", GERMAN)):
        for key, stem in zip((1, 2), find_views(folder, split, "de", "en"), strict=True):
            rows = load_indexed_dataset(str(stem))
            stored = [post_process(dictionary.string(rows[index]), scheme) for index in range(len(rows))]
            assert stored == run_encipher("\n".join(lines), "--key", key, "--data", folder).splitlines()


def test_the_ring_is_stored_and_is_the_training_sources(tmp_path):
    ccl(*write_corpus_and_argv(tmp_path, "--cipher-keys", 1, "--vocab-size", 40, german=["bä", "Z", "a 1", "a"]))
    assert stored_alphabet(tmp_path / "my bin") == Alphabet("corpus", ["Zabä"])


@pytest.mark.parametrize(
    ("flags", "german", "cause"),
    [
        (["--cipher-keys", 0], GERMAN, "gives the plain text"),
        (["--cipher-keys", 1, 27, "--cipher-alphabet", "latin"], GERMAN, "keys from 1 to 25"),
        (["--cipher-keys", 1, "--cipher-alphabet", "latin"], ["да ok", "нет", "да", "да"], "--cipher-alphabet corpus"),
        (["--cipher-keys", 1], ["1", "2", "3", "4"], "fewer than two different letters"),
        (["--cipher-alphabet", "latin"], GERMAN, "add --cipher-keys"),
    ],
)
def test_a_cipher_that_would_do_nothing_is_refused(tmp_path, flags, german, cause):
    assert cause in ccl_refusal(*write_corpus_and_argv(tmp_path, *flags, german=german))
    assert not (tmp_path / "my bin").exists()


def run_the_suggested_command(folder, source="de", target="en"):
    with pytest.raises(CCLError) as refusal:
        find_views(folder / "my bin", "train", source, target)
    command = shlex.split(str(refusal.value).partition("run: ccl ")[2])
    ccl(*(folder / "text" if word.endswith("_PREFIX") else word for word in command))
    return str(refusal.value)


def test_plain_data_names_a_command_that_works_and_spares_the_folder(tmp_path):
    ccl(*write_corpus_and_argv(tmp_path))
    assert "has no enciphered views" in run_the_suggested_command(tmp_path)
    assert len(find_views(tmp_path / "my bin-cipher", "train", "de", "en")) == 2


def test_views_of_the_other_side_are_refused(tmp_path):
    ccl(*write_corpus_and_argv(tmp_path, "--cipher-keys", 3, "--vocab-size", 60))
    assert "encipher de, not en" in run_the_suggested_command(tmp_path, "en", "de")
    assert len(find_views(tmp_path / "my bin-new", "train", "en", "de")) == 1


@pytest.mark.parametrize("name", ["cipher/train.key3.de-en.de.bin", "train.de-en.de.bin"])
@pytest.mark.parametrize("removed", [False, True])
def test_views_that_no_longer_line_up_are_mended_by_the_command_named(tmp_path, name, removed):
    ccl(
        *write_corpus_and_argv(
            tmp_path, "--cipher-keys", 3, "--cipher-alphabet", "latin", "--bpe-merges", 4, "--max-ratio", 9
        )
    )
    path = tmp_path / "my bin" / name
    original = path.read_bytes()
    path.unlink() if removed else path.write_bytes(original[::-1])  # as many sentences, but other ones
    assert "do not line up" in run_the_suggested_command(tmp_path)
    assert path.read_bytes() == original
