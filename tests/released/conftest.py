import json
import shutil

import pytest
from released_runs import FILES, FOLDERS, OWN_PATH, WITH_OWN_PATH


def _enter_copy_of(stored, tmp_path, monkeypatch):
    folder = shutil.copytree(stored, tmp_path / "released").resolve()
    for name in WITH_OWN_PATH[stored]:
        (folder / name).write_text((folder / name).read_text().replace(OWN_PATH, str(folder)))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Change into a copy of the files that commit b15b512 stored."""
    return _enter_copy_of(FILES, tmp_path, monkeypatch)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Change into a copy of the folders that commit 84d028d stored."""
    return _enter_copy_of(FOLDERS, tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def unbroken():
    """Each run's losses and history, as commit b15b512 gave them."""
    return json.loads((FILES / "unbroken.json").read_text())
