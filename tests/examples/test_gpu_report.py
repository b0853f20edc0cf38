"""The table of `make gpu`, from the same kinds of check on a CPU."""

import sys

from fairseq_runs import REPOSITORY


def test_results_failures_and_overruns_share_one_table(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(REPOSITORY / "scripts")])
    from check_gpu import Check, checks, report

    assert sum(check.seconds for check in checks(tmp_path, "cuda")) <= 560  # preparing the corpus takes the rest
    (tmp_path / "test_it.py").write_text("def test_one(): assert 1\ndef test_two(): assert 0\n")
    chosen = [
        Check("Tests", f"-m pytest --quiet --disable-plugin-autoload -p no:cacheprovider {tmp_path}/test_it.py", 200),
        Check("Loss", "scripts/benchmark_loss.py --sizes 4 9 3 --arms plain", 200),
        Check("Slow", "-c 'import time; time.sleep(99)'", 0),
    ]
    table, is_well = report(chosen, tmp_path, "cpu")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[4:]]
    assert not is_well and {len(row) for row in rows} == {6} and "fairseq" in table.splitlines()[0]
    assert rows[0][1].endswith("::test_two") and rows[1][1].startswith("1 failed, 1 passed")
    assert [row[:2] for row in rows[2:]] == [
        ["Tests", "**exit status 1**"],
        ["Loss", "plain"],
        ["Slow", "**stopped after 0 s**"],
    ]
