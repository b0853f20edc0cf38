"""--bpe-merges, against the tools that the published recipes run."""

import subprocess
import sys

from fairseq_runs import ccl, ccl_refusal, run


def prepare_argv(corpus, out, *flags):
    splits = ["--train", corpus / "train", "--valid", corpus / "valid"]
    return ["prepare", "text", *splits, "-s", "en", "-t", "xx", "--out", out, *flags]


def run_subword_nmt(text, *args):
    command = [sys.executable, "-c", "from subword_nmt.subword_nmt import main; main()", *map(str, args)]
    return subprocess.run(command, input=text, capture_output=True, check=True).stdout


def test_the_folder_is_that_of_subword_nmt_and_fairseq_preprocess(corpus, tmp_path, capsys):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ccl(*prepare_argv(corpus, ours, "--bpe-merges", 50))
    assert capsys.readouterr().err == ""  # no progress bar in a log
    both = (corpus / "train.en").read_bytes() + (corpus / "train.xx").read_bytes()
    assert (ours / "bpecodes").read_bytes() == run_subword_nmt(both, "learn-bpe", "-s", 50)

    names = ("train.en", "train.xx", "valid.en", "valid.xx")
    texts = [(corpus / name).read_bytes() for name in names]
    lines = iter(run_subword_nmt(b"".join(texts), "apply-bpe", "-c", ours / "bpecodes").splitlines(keepends=True))
    for name, text in zip(names, texts, strict=True):
        (tmp_path / name).write_bytes(b"".join(next(lines) for _ in text.splitlines()))
    prefixes = ["--trainpref", tmp_path / "train", "--validpref", tmp_path / "valid"]
    run("preprocess", "-s", "en", "-t", "xx", *prefixes, "--joined-dictionary", "--destdir", theirs).ok()
    files = [path for path in theirs.iterdir() if path.suffix != ".log"]
    assert len(files) == 10
    assert [path.name for path in files if path.read_bytes() != (ours / path.name).read_bytes()] == []


def test_too_many_merges_are_refused_with_the_most_that_works(corpus, tmp_path):
    most = ccl_refusal(*prepare_argv(corpus, tmp_path / "bin", "--bpe-merges", 9999)).rpartition("at most ")[2]
    ccl(*prepare_argv(corpus, tmp_path / "bin", "--bpe-merges", most.rstrip(".")))
    assert (tmp_path / "bin" / "bpecodes").read_text().count("\n") == int(most.rstrip(".")) + 1


def test_sentencepieces_settings_are_not_ignored(corpus, tmp_path):
    assert "--vocab-size" in ccl_refusal(*prepare_argv(corpus, tmp_path / "bin", "--bpe-merges", 9, "--vocab-size", 99))
