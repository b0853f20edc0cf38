import json
import shutil

import pytest
from fairseq_runs import REPOSITORY, ccl

from ccl_fairseq.evaluation.scores.faithfulness import count_shares
from ccl_fairseq.workflows.model.folder import ModelFolder
from ccl_fairseq.workflows.train.summary import describe_scores, model_section


@pytest.mark.parametrize(
    ("source", "reference", "translation", "key", "count", "of"),
    [
        ("Pay 93,400 by 2019.", "Zahle 93.400 bis 2019.", "Zahle 93 400 bis 2019.", "numbers_kept", 2, 2),
        ("Pay 93,400 by 2019.", "Zahle 93.400 bis 2019.", "Zahle 9400 bis 2019.", "numbers_kept", 1, 2),
        ("I have 2 dogs.", "Ich habe zwei Hunde.", "Ich habe Hunde.", "numbers_kept", 0, 0),
        ("It ended 1 to 1.", "Es endete 1 zu 1.", "Es endete 1.", "numbers_kept", 1, 2),
        ("It is 7.", "Es ist 7.", "Es ist 7 7 7.", "numbers_kept", 1, 1),
        ("Then Ada left Lagos.", "Ada verließ dann Lagos.", "Ada verließ Lago.", "names_kept", 1, 2),
        ("In the rain.", "In dem Regen.", "Im Regen.", "names_kept", 0, 0),
        ("<b>%s</b> at a@b.org", "<b>%s</b> bei a@b.org", "<b>%s bei a@b.org", "placeholders_kept", 3, 4),
        ("Monday", "Montag", "Montag Montag.", "lines_repeating", 1, 1),
        ("No, no, no!", "Nein, nein, nein!", "Nein, nein, nein!", "lines_repeating", 0, 1),
    ],
)
def test_shares_by_hand(source, reference, translation, key, count, of):
    assert count_shares([translation], [reference], [source])[key] == {"count": count, "of": of}


def test_score_gives_what_was_kept_only_with_the_source(tmp_path, capsys):
    texts = {"src": "I paid Ada 12.\nGood.\n", "ref": "Ich gab Ada 12.\nGut.\n", "hyp": "Ich gab Ada 21.\nGut gut.\n"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    command = ["score", tmp_path / "hyp", "--ref", tmp_path / "ref", "-l", "en-de"]
    ccl(*command, "--json")
    assert json.loads(capsys.readouterr().out)[0]["shares"] == {"lines_repeating": {"count": 1, "of": 2}}
    ccl(*command, "--src", tmp_path / "src")
    header, _, row = capsys.readouterr().out.split("\n\n")[1].splitlines()
    assert " ".join(header.split()) == "System Numbers kept Names kept Lines that repeat themselves"
    assert " ".join(row.split()).endswith("hyp 0.0% of 1 100.0% of 1 50.0% of 2")


@pytest.mark.parametrize(
    ("copying", "loss"),
    [((1, 19), None), ((1, 25), "chrF 20.0 against 25.0."), ((3.3, 19), "BLEU 2.0 against 3.3.")],
)
def test_a_model_that_scores_under_copying_says_so_first(tmp_path, copying, loss):
    folder = ModelFolder(shutil.copytree(REPOSITORY / "tests/released/folders/model", tmp_path / "model"))
    record = folder.read_record()
    (by_split,) = record["scores"].values()
    by_split["test"] |= {"bleu": 2, "chrf": 20, "bleu_of_copying": copying[0], "chrf_of_copying": copying[1]}
    by_split["test"]["shares"] = count_shares(["a 1"], ["b 1 2"], ["c 1 2"])
    folder.write_record(record)
    for lines in (list(describe_scores(record)), model_section(folder).answers):
        assert lines[0].startswith("Warning") == bool(loss) and lines[0].endswith(loss or ".")
        assert "Numbers kept: 50.0% of 2. Lines that repeat themselves: 0.0% of 1." in lines
