"""The tutorial's commands, as they stand on the page, on the first lines of its corpus."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from fairseq_runs import REPOSITORY, history

pytestmark = pytest.mark.skipif(
    not Path(sysconfig.get_path("purelib"), "ccl_fairseq").exists(),
    reason="`--user-dir ccl_fairseq` needs the package in site-packages; `make test` puts it there",
)

SHRINK = "sed -i '201,$d' corpus/train.* pairs.tsv && sed -i '5,$d' corpus/valid.* corpus/test.*\n"
SHORT_RUN = 'ccl() { if [ "$1" = train ]; then set -- "$@" --updates 2 --beam 1; fi; command ccl "$@"; }\n'


@pytest.mark.usefixtures("warm")
def test_the_tutorial_runs(tmp_path):
    page = (REPOSITORY / "docs" / "tutorial.md").read_text()
    make_corpus, *steps = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", "".join([make_corpus, SHRINK, SHORT_RUN, *steps])],
        cwd=tmp_path,
        env={**os.environ, "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]

    first_pair, _, log = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    assert first_pair in result.stdout and "en-xx: BLEU" in result.stdout and (tmp_path / "exported").is_dir()
    assert re.search(re.sub(r"-?[\d.]+", r"-?[\\d.]+", log.splitlines()[0]), result.stdout)
    rows = history(tmp_path / "run")
    assert [row["epoch"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert [row["competence"] for row in rows] == pytest.approx([row["num_updates"] / 200 for row in rows])
    assert {row["competence"] for row in history(tmp_path / "vanilla")} == {None}
    assert re.search(r"^run\.txt .*\(p = ", result.stdout, re.MULTILINE)
    assert "hardest" in (tmp_path / "report.html").read_text().lower()
