"""`ccl translate` with models that fairseq trained."""

import errno
import io
import itertools
import os
import re
import shutil
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
import torch
from fairseq_runs import ccl, ccl_refusal, train
from speech_runs import FRAMEMASK, RATE, S2T, SPEECHUT
from untrained_models import (
    PRE_NORM,
    RELEASED,
    cache,  # noqa: F401
    greedily,
    sentences,
    write_checkpoint,
    write_tagged_model,
)

from ccl_fairseq import Translator
from ccl_fairseq.data.subwords.sentence_pieces import read_sentence_pieces
from ccl_fairseq.errors import CCLError
from ccl_fairseq.workflows.model.fairseq_model import load_checkpoint
from ccl_fairseq.workflows.model.finding import find_model
from ccl_fairseq.workflows.model.vocabulary import Vocabulary
from ccl_fairseq.workflows.translate import ctranslate2_search
from ccl_fairseq.workflows.translate.fairseq_search import FairseqSearch


def subword_encoder(data):
    return read_sentence_pieces(data / "sentencepiece.bpe.model").encode


@pytest.fixture
def run(data, tmp_path):
    """A save folder with a checkpoint of random weights."""
    write_checkpoint(tmp_path / "run" / "checkpoint_last.pt", data, **PRE_NORM)
    return tmp_path / "run"


@pytest.mark.parametrize("flags", [PRE_NORM, {"decoder_attention_heads": 4}], ids=["ctranslate2", "fairseq"])
def test_each_line_gets_the_models_own_translation(flags, corpus, data, tmp_path, capsys):
    model, task = write_checkpoint(tmp_path / "model.pt", data, **flags)
    lines = sentences(corpus)
    ccl("translate", tmp_path / "model.pt", "--beam", 1, corpus / "test.en")
    printed = capsys.readouterr()
    assert printed.out.splitlines()[: len(lines)] == [
        greedily(model, task, line, subword_encoder(data)) for line in lines
    ]
    assert ("so fairseq translates" in printed.err) == (flags is not PRE_NORM)


@pytest.mark.parametrize("flags", [PRE_NORM, {"decoder_attention_heads": 4}], ids=["ctranslate2", "fairseq"])
def test_no_run_of_subwords_comes_twice_on_request(flags, corpus, data, tmp_path, monkeypatch):
    write_checkpoint(tmp_path / "model.pt", data, **flags)
    monkeypatch.setattr(Vocabulary, "decode", lambda _, pieces: " ".join(pieces))
    monkeypatch.setattr("ccl_fairseq.workflows.translate.fairseq_search.FIRST_ID", 0)  # an untrained model writes <s>

    def repeats(size):
        found = Translator(tmp_path / "model.pt", beam=2, no_repeat=size).translate(sentences(corpus))
        return [len(runs) - len(set(runs)) for runs in (list(itertools.pairwise(line.split())) for line in found)]

    assert any(repeats(0)) and not any(repeats(2))


def test_an_untidy_file_gives_a_line_for_each_line(run, tmp_path, capsys, monkeypatch):
    first, second, last = "the dog sees a cat", "a red fox helps the queen", "every goat fears this horse"
    lines = [f"\ufeff  {first}\t", "", " \u00a0", f"{second} 😀", " ".join([f"{first}."] * 400), "* * *", last]
    (tmp_path / "new.en").write_bytes("\r\n".join(lines).encode())
    ccl("translate", run, tmp_path / "new.en", "--out", tmp_path / "new.xx")
    one, two, three = Translator(run).translate(iter([first, second, last]))
    expected = [one, "", "", f"{two} 😀", " ".join([f"{one}."] * 400), "* * *", three]
    assert (tmp_path / "new.xx").read_text().split("\n") == [*expected, ""]
    capsys.readouterr()

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{last}\n\n".encode())))
    ccl("translate", run)
    assert capsys.readouterr().out == f"{three}\n\n"


def test_accents_may_be_typed_either_way(run):
    composed, decomposed = Translator(run).translate(unicodedata.normalize(form, "a Łódź") for form in ("NFC", "NFD"))
    assert composed == decomposed and composed.endswith(" Łódź")


def test_the_target_language_chooses_the_sources_tag(corpus, data, tmp_path):
    folder, text = tmp_path / "model", sentences(corpus)[0]
    model, task = write_tagged_model(tmp_path / "first", corpus, data)
    (tmp_path / "first").rename(folder)
    for target, path in (("xx", folder), ("yy", folder / "model.pt")):
        expected = greedily(model, task, f"<2{target}> {text}", subword_encoder(folder / "data"))
        assert Translator(path, target=target, beam=1).translate([text]) == [expected]
    assert "en to xx, en to yy; choose the target with -t" in ccl_refusal("translate", folder)
    assert "translates only en to xx, en to yy" in ccl_refusal("translate", folder, "-s", "xx", "-t", "yy")
    (folder / "model.pt").unlink()
    assert "has not ended" in ccl_refusal("translate", folder)


def test_a_released_checkpoint_and_a_stock_one_translate(corpus, data, baseline_run):
    for model in (RELEASED / "runs" / "text", baseline_run):
        given = RELEASED / "bin" if RELEASED in model.parents else None
        loaded, text = load_checkpoint(find_model(model, given)), sentences(corpus)[0]
        with torch.no_grad():
            expected = greedily(loaded.model, loaded.task, text, subword_encoder(given or data))
        assert Translator(model, data=given, beam=1).translate([text]) == [expected]


def test_t5s_subwords_come_after_their_prefix(corpus, request, tmp_path):
    pytest.importorskip("transformers")
    _, data = request.getfixturevalue("t5")
    model, task = write_checkpoint(tmp_path / "model.pt", data, **PRE_NORM)
    task.cfg.dataset_impl = "mmap"
    task.load_dataset("test")
    expected = greedily(model, task, "", lambda _: [task.dataset("test").src[0][:-1].tolist()])
    assert Translator(tmp_path / "model.pt", beam=1).translate(sentences(corpus)[:1]) == [expected]


def test_data_that_moved_with_its_run_is_found(run, data, tmp_path):
    write_checkpoint(
        tmp_path / "first/run/checkpoint_best.pt", shutil.copytree(data, tmp_path / "first/bin"), **PRE_NORM
    )
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert Translator(moved / "run").translate(["a dog"]) == Translator(run).translate(["a dog"])


def test_a_kept_conversion_needs_neither_torch_nor_fairseq(run, corpus):
    without = (
        "import sys; from ccl_fairseq.cli import main; main(); assert not sys.modules.keys() & {'torch', 'fairseq'}"
    )
    lines = sentences(corpus)
    expected = Translator(run).translate(lines)
    command = [sys.executable, "-c", without, "translate", run]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert (result.stdout.splitlines(), result.returncode) == (expected, 0)


def test_a_damaged_or_stale_conversion_is_made_again(corpus, data, tmp_path, cache, monkeypatch, capsys):  # noqa: F811
    path, text, data = tmp_path / "model.pt", sentences(corpus)[0], shutil.copytree(data, tmp_path / "bin")

    def translated():
        return Translator(path, beam=1).translate([text])[0]

    write_checkpoint(path, data)
    first, stat = translated(), path.stat()
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    for damaged in (whole[:1000], whole[:20_000] + bytes(1000) + whole[21_000:]):
        entry.write_bytes(damaged)
        assert translated() == first and entry.read_bytes() != damaged

    second = greedily(*write_checkpoint(path, data, seed=1), text, subword_encoder(data))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert translated() == second != first
    shutil.rmtree(cache)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: translated(), range(2))) == [second] * 2

    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(path))  # no folder can be made there
        assert translated() == second and "cannot be kept" in capsys.readouterr().err
    for name in ("dict.en.txt", "dict.xx.txt"):
        (data / name).write_text("".join(reversed((data / name).read_text().splitlines(keepends=True))))
    with pytest.raises(CCLError, match="another dictionary"):
        translated()


def test_refusals_name_the_remedy_and_write_nothing(run, corpus, data, tmp_path):
    text, out = corpus / "test.en", tmp_path / "out.xx"
    (tmp_path / "latin.en").write_bytes("a dog\na caf\u00e9\n".encode("latin-1"))
    write_checkpoint(tmp_path / "moved.pt", shutil.copytree(data, tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    bare = shutil.copytree(data, tmp_path / "bare", ignore=shutil.ignore_patterns("*.model"))
    for arguments, words in [
        ([tmp_path / "none", text], "does not exist"),
        ([data, text], "holds no model"),
        ([text, text], "checkpoint"),
        ([tmp_path / "moved.pt", text], "give its prepared folder as --data"),
        ([run, text, "--data", corpus], "is not the prepared folder"),
        ([run, text, "--data", bare], "copy a SentencePiece model"),
        ([RELEASED / "runs" / "images", text, "--data", data], "use fairseq-generate"),
        ([run, tmp_path / "latin.en"], "line 2, is not UTF-8"),
        ([run, tmp_path / "talk.wav"], "give a speech model"),
        ([run, out], "Cannot read"),
        ([run, text, "--beam", 0], "between 1 and 100"),
        ([run, text, "--device", "gpu"], "takes auto, cpu"),
        ([run, text, "--device", "cuda:99"], "--device cpu"),
    ]:
        assert words in ccl_refusal("translate", *arguments, "--out", out)
    assert not out.exists()
    with pytest.raises(CCLError, match="list of lines"):
        Translator(run).translate("a dog")


@pytest.mark.parametrize(("kind", "model"), [("filterbanks", S2T), ("waveforms", SPEECHUT)])
def test_a_recording_reaches_the_model_as_in_training(kind, model, mustc, request, tmp_path, monkeypatch, capsys):
    data = request.getfixturevalue(kind)
    train(data, tmp_path, "--max-update", 1, method=FRAMEMASK, model=model).ok()
    _, task, *_ = load_checkpoint(find_model(tmp_path))
    task.load_dataset("dev_st")
    split = mustc / "en-de" / "data" / "dev"
    seconds = float((split / "txt" / "dev.yaml").read_text().split("duration: ")[1].split(",")[0])
    soundfile.write(tmp_path / "a.wav", soundfile.read(split / "wav" / "ted_1.wav", round(seconds * RATE))[0], RATE)

    seen, search = [], FairseqSearch.search
    monkeypatch.setattr(FairseqSearch, "search", lambda self, batch, _: seen.append(batch) or search(self, batch, 3))
    capsys.readouterr()
    ccl("translate", tmp_path, tmp_path / "a.wav")
    torch.testing.assert_close(seen[0]["src_tokens"][0], task.dataset("dev_st")[0].source, atol=1e-4, rtol=0)
    (line,) = capsys.readouterr().out.splitlines()
    assert line

    soundfile.write(tmp_path / "silent.flac", np.zeros(RATE), RATE)
    soundfile.write(tmp_path / "long.flac", np.random.default_rng(0).normal(0, 0.1, (70 * 8000, 2)), 8000)
    (tmp_path / "list.txt").write_text("silent.flac\n\na.wav\nlong.flac\n")
    monkeypatch.chdir(tmp_path)
    seen.clear()
    ccl("translate", ".", "list.txt")
    *first, long = capsys.readouterr().out.splitlines()
    lengths = torch.cat([batch["src_lengths"] for batch in seen]) / (100 if kind == "filterbanks" else RATE)
    assert first == ["", "", line] and long and lengths.max() <= 30
    assert 0 <= 70.01 + seconds - float(lengths.sum()) <= 0.03 * len(lengths)  # a piece's ends fill no whole frame
    ccl("translate", ".", "long.flac", "--out", "long.SRT")
    times = re.findall(r"^(\S+) --> (\S+)$", (tmp_path / "long.SRT").read_text(), re.MULTILINE)
    assert (times[0][0], times[-1][1]) == ("00:00:00,000", "00:01:10,000") and times[0][1] == times[1][0]
    assert "one recording, and 3" in ccl_refusal("translate", ".", "list.txt", "--out", "all.vtt")
    assert "is the input a.wav" in ccl_refusal("translate", "checkpoint_last.pt", "list.txt", "--out", "a.wav")
    assert "Input 2 names none.wav" in ccl_refusal("translate", ".", "a.wav", "none.wav")


def test_no_output_replaces_the_model_its_data_or_the_input(corpus, data, tmp_path, monkeypatch):
    folder, text = tmp_path / "model", shutil.copy(corpus / "test.en", tmp_path / "new.en")
    write_tagged_model(folder, corpus, data)
    write_checkpoint(tmp_path / "alone.pt", shutil.copytree(data, tmp_path / "bin"), **PRE_NORM)
    (tmp_path / "link").symlink_to(folder / "model.pt")
    for model, out in [
        (folder, folder / "model.pt"),
        (folder, tmp_path / "link"),
        (folder, text),
        (folder, folder / "data/dict.xx.txt"),
        (folder / "model.pt", folder / "ccl_model.json"),
        (tmp_path / "alone.pt", tmp_path / "bin/dict.en.txt"),
    ]:
        before = out.read_bytes()
        assert "choose another output" in ccl_refusal("translate", model, text, "-t", "xx", "--out", out)
        assert out.read_bytes() == before
    with text.open() as redirected:
        command = [sys.executable, "-m", "ccl_fairseq", "translate", folder, "--out", text]
        assert b"on standard input" in subprocess.run(command, stdin=redirected, capture_output=True).stderr


def test_a_translation_beside_the_model_can_be_written_again(run, monkeypatch):
    monkeypatch.chdir(run)
    (run / "new.en").write_text("a dog\n")
    expected = Translator(run).translate(["a dog"])
    for model, out in ((run, run / "new.xx"), (".", run / "out.txt"), ("checkpoint_last.pt", run / "out")):
        out.write_text("an earlier translation\n")
        ccl("translate", model, "new.en", "--out", out.name)
        assert out.read_text().splitlines() == expected


def test_the_cores_are_counted_where_there_is_no_affinity(run, monkeypatch):
    expected = Translator(run).translate(["a dog"])
    monkeypatch.delattr(os, "sched_getaffinity")  # as on macOS
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert Translator(run).translate(["a dog"]) == expected


def test_a_full_disk_under_standard_output_is_named(run, corpus, monkeypatch):
    monkeypatch.setattr(sys, "stdout", Mock(**{"write.side_effect": OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))}))
    assert "Cannot write standard output" in ccl_refusal("translate", run, corpus / "test.en", "--beam", 1)


def test_a_checkpoints_own_plugin_is_not_imported(run, tmp_path):
    (plugin := tmp_path / "named_plugin").mkdir()
    (plugin / "__init__.py").touch()
    state = torch.load(run / "checkpoint_last.pt", weights_only=True)
    state["cfg"]["common"]["user_dir"] = str(plugin)
    torch.save(state, run / "checkpoint_last.pt")
    assert Translator(run).translate(["a dog"]) and plugin.name not in sys.modules


def test_a_gpu_without_ctranslate2s_library_gives_way_to_the_cpu_with_a_note(run, monkeypatch, capsys):
    monkeypatch.setattr(ctranslate2_search.ctranslate2, "get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(ctranslate2_search, "_CUBLAS", "libmissing.so")
    assert Translator(run).translate(["a dog"]) == Translator(run, device="cpu").translate(["a dog"])
    assert capsys.readouterr().err.count("so it translates on the CPU") == 1
