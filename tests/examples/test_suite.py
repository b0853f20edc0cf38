"""The suite's command on a synthetic corpus. A stand-in for `ccl` takes the place of training."""

import json
import os
import random
import shutil
import subprocess
import sys

import pytest
from fairseq_runs import REPOSITORY

SUITE = REPOSITORY / "examples/suite"
pytestmark = pytest.mark.skipif(not shutil.which("taskset"), reason="the suite needs Linux's taskset")

STAND_IN = """
import json, pathlib, sys
if sys.argv[1] == "translate":
    sys.stdout.write(sys.stdin.read().replace("pays", "zahlt").replace("then", "dann").replace("LOST", "x"))
    sys.exit()
flags = dict(zip(sys.argv[3::2], sys.argv[4::2]))
if "--fail" in flags:
    sys.exit("It failed.")
out = pathlib.Path(flags["--out"])
out.mkdir()  # fails if the run is repeated
choices = {"threads": 1, "processes": 1, "device": "cpu", "updates": 7}
record = {"choices": choices, "request": {"--minutes": float(flags["--minutes"])}, "scores": {}}
(out / "ccl_model.json").write_text(json.dumps(record))
"""


def checkout(folder, lost):
    """Make a checkout whose models translate well, but lose one text."""
    (folder / "ccl_fairseq").mkdir(parents=True)
    (folder / "ccl_fairseq/__init__.py").touch()
    (folder / "ccl_fairseq/__main__.py").write_text(STAND_IN.replace("LOST", lost))
    return folder


def run_script(name, *args):
    return subprocess.run([sys.executable, SUITE / name, *map(str, args)], capture_output=True, text=True, check=False)


def rows_of(printed):
    return {cells[0]: cells[1:] for line in printed.splitlines() if (cells := [*map(str.strip, line.split("|")[1:-1])])}


def test_the_suite_scores_each_system_with_its_own_code_and_repeats_no_run(tmp_path):
    data, work = tmp_path / "data/multi30k/raw", tmp_path / "work"
    data.mkdir(parents=True)
    for split in ("train", "val", "test_2016_flickr"):
        (data / f"{split}.en").write_text("then Ada pays Obi 12 euro\n" * 6)
        (data / f"{split}.de").write_text("dann Ada zahlt Obi 12 euro\n" * 6)
    command = [work, "--corpora", "en-de", "--minutes", 2, "--cores", 1, "--systems", "copy,released,today"]
    command += ["--released", checkout(tmp_path / "old", "Obi"), "--today", checkout(tmp_path / "new", "absent")]

    failed = run_script("run.py", *command, "--data", tmp_path / "data", "--", "--fail", "yes")
    assert failed.returncode and "today failed on en-de" in failed.stderr
    assert len((work / "en-de/train.en").read_text().splitlines()) == 2
    (work / "results/en-de_released.json").unlink()  # as if another command had trained it

    done = run_script("run.py", *command)
    assert done.returncode == 0, done.stderr
    copy, released, today = rows_of(done.stdout)["Mean of 1"]
    assert today == "100.0 / 100.0 / 100% / 100%" and released.endswith(" / 50% / 100%")
    assert float(copy.split()[0]) < 50
    result = json.loads((work / "results/en-de_released.json").read_text())
    assert [result[key] for key in ("format", "commit", "minutes", "cores")] == [1, "old", 2, 1]
    assert result["processor"] and result["seconds"] is not None
    assert run_script("table.py", work / "results").stdout == done.stdout


@pytest.mark.skipif("CCL_PEER_PYTHON" not in os.environ, reason="CCL_PEER_PYTHON names no Python with sil-machine")
def test_the_peer_translates_known_words_and_keeps_the_form_of_the_rest(tmp_path):
    words, draw = {"dog": "h+nd", "cat": "k+t", "sees": "s+t", "old": "alt", "the": "de"}, random.Random(1).sample
    rows = [draw(list(words), 4) for _ in range(100)]
    for side, spell in (("en", str), ("xx", words.get)):
        (tmp_path / side).write_text("".join(f"{' '.join(map(spell, row)).capitalize()}.\n" for row in rows))
    peer = [os.environ["CCL_PEER_PYTHON"], SUITE / "peer.py"]
    subprocess.run([*peer, "train", tmp_path / "en", tmp_path / "xx", tmp_path / "model"], check=True)
    output = subprocess.check_output([*peer, "translate", tmp_path / "model"], input="The dog sees Ada.\n\n", text=True)
    assert output == "De h+nd s+t Ada.\n\n"
