"""Which build of torch `ccl install-comet` asks pip for. The environment's Python is a script that takes notes."""

import pytest
from fairseq_runs import ccl, ccl_refusal

from ccl_fairseq.evaluation.scores import comet

PYTHON = '#!/bin/sh\necho "$4" >> "$CCL_COMET_ENV/asked"\ncase "$4" in *+*) test -n "$PIP_EXTRA_INDEX_URL";; esac\n'


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """Its pip finds a tagged build only when it is given an index."""
    (tmp_path / "bin").mkdir()
    for name in ("python", "pip"):
        (tmp_path / "bin" / name).write_text(PYTHON)
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("CCL_COMET_ENV", str(tmp_path))
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
    return lambda: (tmp_path / "asked").read_text().split()


@pytest.mark.parametrize("build", ["2.13.0+cu126", "2.13.0+rocm6.4"])
def test_no_other_build_for_a_gpu_is_installed_unasked(build, asked, monkeypatch, tmp_path):
    monkeypatch.setattr(comet, "version", lambda _: build)
    assert "accept another build with --torch torch==2.13.0" in ccl_refusal("install-comet")
    ccl("install-comet", "--torch", "torch==2.12.0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", tmp_path.as_uri())
    ccl("install-comet")
    assert asked() == [f"torch=={build}", *["torch==2.12.0"] * 2, *[f"torch=={build}"] * 2]


def test_any_build_runs_on_a_cpu_and_the_user_is_told(asked, monkeypatch, caplog):
    monkeypatch.setattr(comet, "version", lambda _: "2.13.0+cpu")
    ccl("install-comet")
    assert asked() == ["torch==2.13.0+cpu", *["torch==2.13.0"] * 2] and "COMET gets torch==2.13.0," in caplog.text
