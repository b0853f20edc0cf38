import json
import shutil

import pytest
from released_runs import FILES, OWN_PATH, WITH_OWN_PATH


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A copy of what the released commit stored, as the current folder."""
    folder = shutil.copytree(FILES, tmp_path / "files").resolve()
    for name in WITH_OWN_PATH:
        (folder / name).write_text((folder / name).read_text().replace(OWN_PATH, str(folder)))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def unbroken():
    """Each run's losses and history, as the released commit gave them."""
    return json.loads((FILES / "unbroken.json").read_text())
