import gzip
import json
import tarfile

import numpy as np
import pytest
import soundfile
from fairseq_runs import ccl_refusal

from ccl_fairseq import limits
from ccl_fairseq.core.history import read_history
from ccl_fairseq.data.difficulty_file import read_difficulties
from ccl_fairseq.data.languages import english_name
from ccl_fairseq.data.speech.clip_lists import TableLayout, table_clips
from ccl_fairseq.errors import CCLError
from ccl_fairseq.evaluation.difficulty_table import read_table
from ccl_fairseq.evaluation.runs import read_run
from ccl_fairseq.files.json_values import read_json_values
from ccl_fairseq.files.lines import read_lines
from ccl_fairseq.files.yaml_lists import read_yaml_mappings
from ccl_fairseq.llm.records.record_files import read_records

LONGEST = "é" * limits.MAX_TEXT_CHARACTERS
DEEP = "[" * 100_000 + "]" * 100_000
READERS = {
    "lines": lambda path: list(read_lines(path)),
    "numbers": lambda path: read_difficulties(path, 2, None),
    "clips": lambda path: list(table_clips(path, TableLayout())),
    "table": read_table,
    "records": lambda path: read_records(path, None, True, english_name),
    "yaml": lambda path: list(read_yaml_mappings(path)),
    "history": read_history,
}
TOO_MUCH = {
    "a line": ("lines", f"a\n{LONGEST}a\n", "line 2, has over 1,000,000 characters"),
    "lines that end in CR": ("lines", "a\r" * len(LONGEST), "carriage returns alone"),
    "a number": ("numbers", f"1\n{'1' * 2 * len(LONGEST)}\n", "line 2, has over"),
    "a cell": ("clips", f"audio,tgt_text\na.wav,{LONGEST}a\n", "line 2, .*field limit"),
    "an open quotation": ("table", 'line,cl,a\n1,1,"' + f"{'a' * 999}\n" * 2_000, "line 2, .*field limit"),
    "columns": ("table", "line,cl," + ",".join(map(str, range(1_000))), "line 1, has over 1,000 columns"),
    "a record": ("records", json.dumps({"instruction": LONGEST, "output": "a"}), "record 1: its texts have over"),
    "deep JSON": ("records", f'\n{{"a": {DEEP}}}', r"record 1: .*\(line 2\)"),
    "deep YAML": ("yaml", f"- {{a: b}}\n- {{a: {DEEP}}}", "is not YAML"),
    "a deep history": ("history", f'{{"format": {DEEP}}}', "line 1, is not a row"),
}


@pytest.mark.parametrize(("reader", "text", "named"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_a_file_beyond_a_limit_is_refused_with_its_place(tmp_path, reader, text, named):
    (tmp_path / "input").write_bytes(text.encode())
    with pytest.raises(CCLError, match=f"input.*{named}"):
        READERS[reader](tmp_path / "input")


def test_the_longest_text_is_read(tmp_path):
    (tmp_path / "text").write_bytes(f"{LONGEST}\r\n{LONGEST}".encode("utf-8-sig"))
    assert list(read_lines(tmp_path / "text")) == [LONGEST] * 2
    (tmp_path / "table").write_bytes(f"line,cl,source,target\n1,1,{LONGEST},{LONGEST}".encode())
    assert read_table(tmp_path / "table").text("target", 0) == LONGEST


def test_an_array_on_one_line_may_be_longer_than_a_text(tmp_path, monkeypatch):
    (tmp_path / "data").write_text(json.dumps([{"instruction": "a" * 999, "output": "b"}] * 2_000))
    assert len(READERS["records"](tmp_path / "data")) == 2_000
    monkeypatch.setattr("ccl_fairseq.files.lines.MAX_WHOLE_FILE_BYTES", 1_000)
    with pytest.raises(CCLError, match="has over 1,000 bytes"):
        list(read_json_values(tmp_path / "data"))


def test_aliases_in_yaml_are_never_expanded(tmp_path):
    levels = [f"k{level + 1}: &a{level + 1} [*a{level}, *a{level}]" for level in range(90)]
    (tmp_path / "list").write_text(f"- {{k0: &a0 x, {', '.join(levels)}}}")
    (item,) = read_yaml_mappings(tmp_path / "list")
    assert (item["k0"], item["k90"]) == ("x", None)


def test_a_log_may_hold_long_progress_bars(tmp_path):
    bars = "epoch 001:  50%|#####     | 1/2\r" * 40_000
    (tmp_path / "a.log").write_bytes(f"{bars}epoch 001 | valid on 'valid' subset | loss 2 | num_updates 7\n".encode())
    assert [row["valid_loss"] for row in read_run(tmp_path, "").validations] == [2]


def test_an_archive_is_measured_before_it_is_unpacked(tmp_path):
    member = tarfile.TarInfo("de-en/train.tags.de-en.de")
    member.size = limits.MAX_ARCHIVE_BYTES
    (tmp_path / "de-en.tgz").write_bytes(gzip.compress(member.tobuf()))
    assert "unpacks to over" in ccl_refusal("prepare", "iwslt14", tmp_path / "de-en.tgz", "--out", tmp_path / "out")


@pytest.mark.parametrize(("rate", "seconds", "named"), [(1, 100, "a rate of 1 Hz"), (1_000, 3_601, "over 3,600 s")])
def test_audio_that_would_fill_memory_is_refused(tmp_path, rate, seconds, named):
    soundfile.write(tmp_path / "a.wav", np.zeros(rate * seconds, np.int16), rate)
    (tmp_path / "clips.csv").write_text("audio,tgt_text\na.wav,Ja\n")
    refusal = ccl_refusal("prepare", "speech", "--test", tmp_path / "clips.csv", "--out", tmp_path / "out")
    assert "clips.csv, line 2," in refusal and named in refusal
