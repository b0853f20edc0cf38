import pytest
from fairseq_runs import ccl_refusal


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("average a.pt b.pt --by update --out c.pt", "--by chooses among"),
        ("prepare speech --test a.csv --max-frames 99 --out st", "--max-frames is not used"),
        ("prepare text --train a --valid c -s fr -s en -t de --out bin", "en is used, and fr is not"),
    ],
)
def test_a_flag_that_has_no_effect_is_named_before_the_work(command, named, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ccl_refusal(*command.split())  # the files do not exist
    assert named in capsys.readouterr().err
