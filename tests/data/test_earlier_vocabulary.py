"""ccl prepare text --vocabulary-from"""

import shutil

import pytest
from fairseq.data import Dictionary
from fairseq_runs import ccl, ccl_refusal

from ccl_fairseq.data.prepared_folder import read_manifest


def prepare_argv(corpus, out, *flags):
    splits = ["--train", corpus / "train", "--valid", corpus / "valid"]
    return ["prepare", "text", *splits, "-s", "en", "-t", "xx", "--out", out, *flags]


def read_binarized_files(folder, split):
    return {path.name: path.read_bytes() for path in folder.rglob(f"{split}.*.bin")}


@pytest.mark.parametrize("kind", ["sentencepiece", "bpe", "t5"])
def test_another_corpus_gets_the_same_ids_and_ring_and_its_new_characters_are_reported(
    corpus, tmp_path, capsys, request, kind
):
    flags = {"sentencepiece": ["--vocab-size", 150], "bpe": ["--bpe-merges", 50]}.get(kind)
    flags = flags or ["--tokenizer", request.getfixturevalue("t5")[0]]
    first, second, other = tmp_path / "first", tmp_path / "second", shutil.copytree(corpus, tmp_path / "other")
    ccl(*prepare_argv(corpus, first, *flags, "--cipher-keys", 1, 2))
    (other / "train.en").write_text("the dog sees a cat\nthe ж sees a cat\n")
    (other / "train.xx").write_text("la hundo un gato vidas\nla жя un gato vidas\n")
    capsys.readouterr()
    ccl(*prepare_argv(other, second, "--vocabulary-from", first, "--cipher-keys", 1, 2))

    assert Dictionary.load(str(second / "dict.xx.txt")).symbols == Dictionary.load(str(first / "dict.xx.txt")).symbols
    assert (
        read_binarized_files(second, "valid") == read_binarized_files(first, "valid")
        and len(read_binarized_files(first, "valid")) == 4
    )
    assert read_manifest(second).get("private_subwords", False) == (kind == "sentencepiece")
    assert read_manifest(second)["splits"]["train"]["lacking"] == {"ж": 4, "я": 1}  # the two views keep it
    assert "lacks 2 characters, which occur 5 times; the commonest are ж я" in capsys.readouterr().out


def test_a_folder_without_a_usable_vocabulary_is_refused(corpus, data, filterbanks, tmp_path):
    edited = shutil.copytree(data, tmp_path / "edited")
    with (edited / "dict.xx.txt").open("a") as file:
        file.write("extra 1\n")
    for flags, cause in [
        ([corpus], "is none"),
        ([tmp_path / "absent"], "is none"),
        ([filterbanks], "is none"),
        ([edited], "no longer those of its sentencepiece.bpe.model"),
        ([data, "--source-prefix", "translate:"], "has no --tokenizer"),
    ]:
        assert cause in ccl_refusal(*prepare_argv(corpus, tmp_path / "out", "--vocabulary-from", *flags))


def test_a_prefix_is_not_carried_over_to_other_languages(corpus, t5, tmp_path):
    command = prepare_argv(corpus, tmp_path / "out", "--vocabulary-from", t5[1], "-s", "xx", "-t", "en")
    assert "--source-prefix" in ccl_refusal(*command)
    ccl(*command, "--source-prefix", "back:")
    assert read_manifest(tmp_path / "out")["source_prefix"] == "back:"
