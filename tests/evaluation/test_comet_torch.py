"""Which Python and which torch `ccl install-comet` uses. The environment's Python is a script that takes notes."""

from types import SimpleNamespace

import pytest
from fairseq_runs import ccl, ccl_refusal

from ccl_fairseq.evaluation.scores import comet

PYTHON = '#!/bin/sh\necho "$4" >> "$CCL_COMET_ENV/asked"\ncase "$4" in *+*) test -n "$PIP_EXTRA_INDEX_URL";; esac\n'


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """Fake COMET's environment, whose pip finds a tagged build of torch only when it is given an index."""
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


def test_a_python_that_is_too_new_gives_way_to_an_older_one_or_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(comet, "sys", SimpleNamespace(version_info=(3, 13)))
    monkeypatch.setenv("CCL_COMET_ENV", str(tmp_path / "env"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert f"conda create --prefix {tmp_path / 'env'} python=3.12" in ccl_refusal("install-comet")
    (tmp_path / "python3.11").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/called\nexit 1\n')
    (tmp_path / "python3.11").chmod(0o755)
    ccl_refusal("install-comet")
    assert (tmp_path / "called").read_text() == f"-m venv {tmp_path / 'env'}\n"
    (tmp_path / "env" / "lib" / "python3.13").mkdir(parents=True)
    (tmp_path / "env" / "bin").mkdir()
    (tmp_path / "env" / "bin" / "python").touch()
    assert "too new for COMET" in ccl_refusal("install-comet")
