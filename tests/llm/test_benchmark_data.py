import json

import pytest

from ccl_fairseq.errors import CCLError
from ccl_fairseq.llm.benchmarks.local_data import read_benchmark, read_questions


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        'sep=,\n"Why, now?",w,x,y,z,B,,\n',
        "Question;A;B;C;D;Answer\rWhy, now?;w;x;y;z;b\r",
        '"Why, now?", w, "x", y, z, B\n',
    ],
)
def test_mmlu_is_read_as_spreadsheets_save_it(tmp_path, text):
    questions = read_questions(write_file(tmp_path / "a.csv", text), 1)
    assert questions == [{"question": "Why, now?", "choices": [*"wxyz"], "answer": 1}]


def test_a_stray_quotation_mark_swallows_no_question(tmp_path):
    with pytest.raises(CCLError, match="line 1, is not quoted"):
        read_questions(write_file(tmp_path / "a.csv", '"Why?,w,x,y,z,A\nIs "it?,w,x,y,z,B\n'), 1)


def test_keys_in_any_case_and_numbers_are_read_and_the_rest_is_named(tmp_path, capsys):
    write_file(tmp_path / "bbh/bbh/a.json", json.dumps({"Examples": [{"Input": "4 + 4", "target": 8, "hint": "add"}]}))
    write_file(tmp_path / "bbh/bbh/b.jsonl", "")
    assert read_benchmark(tmp_path, "bbh").parts == {"a": {"test": [{"input": "4 + 4", "target": "8"}]}}
    printed = capsys.readouterr().err
    assert "the key 'hint' is not used" in printed and "b.jsonl is not named like" in printed


def test_an_alpaca_eval_instruction_keeps_its_input(tmp_path):
    items = [{"instruction": "Translate", "input": "Hallo"}, {"instruction": "Sing", "input": ""}]
    write_file(tmp_path / "alpaca_farm/eval.json", json.dumps(items))
    found = read_benchmark(tmp_path, "alpaca_eval").parts["alpaca_eval"]["test"]
    assert found == [{"instruction": "Translate\n\nHallo"}, {"instruction": "Sing"}]
