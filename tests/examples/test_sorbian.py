"""The Sorbian recipe, on synthetic text."""

import os
import subprocess

import pytest
from fairseq_runs import REPOSITORY, ccl, checkpoint

from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.workflows.compare.outcome import Outcome
from ccl_fairseq.workflows.compare.running import Runner


def run_recipe(folder, ccl_script, *args, **variables):
    """Run the recipe with a shell script in the place of `ccl`."""
    (folder / "ccl").write_text(f"#!/bin/sh\n{ccl_script}\n")
    (folder / "ccl").chmod(0o755)
    environment = os.environ | variables | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    command = [REPOSITORY / "examples/sorbian/run.sh", folder, folder / "my work", *args]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_step_ends_at_its_limit(tmp_path):
    result = run_recipe(tmp_path, "exec sleep 60", STEP="0.1")
    assert result.returncode == 124 and "Run the same command again" in result.stderr


@pytest.mark.usefixtures("warm")
def test_its_command_trains_the_papers_model_with_the_users_flags_last(tmp_path, monkeypatch):
    pairs = synthetic_pairs(80)
    for n, name in enumerate(("train2020", "train2021", "valid", "test")):
        for lang, lines in zip(("hsb", "de"), zip(*pairs[n::4], strict=True), strict=True):
            (tmp_path / f"{name}.{lang}").write_text("\n".join(lines) + "\n")
    tiny = " ".join(f"--{side}-layers 1 --{side}-embed-dim 16" for side in ("encoder", "decoder"))
    flags = ["--device", "cpu", "--precision", "fp32", "--arms", "rdrop", "--validations", "1", "--beam", "1"]
    words = run_recipe(tmp_path, r'printf "%s\0" "$@"', *flags, "--fairseq-flags", tiny).stdout.split("\0")[:-1]
    monkeypatch.setattr(Runner, "fill_equal_time", lambda _, arms, __: (1, dict.fromkeys(arms, 2)))
    monkeypatch.setattr(Outcome, "write_report", lambda *_: None)
    ccl(*words, "--jobs", 1)
    cfg = checkpoint(tmp_path / "my work/runs/rdrop_seed-1/run")["cfg"]
    assert (cfg["model"]["arch"], cfg["model"]["encoder_layers"]) == ("transformer_iwslt_de_en", 1)
    assert (cfg["optimization"]["lr"], cfg["lr_scheduler"]["warmup_updates"]) == ([5e-4], 4_000)
    assert "| R-Drop " in (tmp_path / "my work/tables.md").read_text()
