"""Whatever a file holds, a reader gives a result or a message that names the file."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccl_fairseq.core.history import read_history
from ccl_fairseq.data.difficulty_file import read_difficulties
from ccl_fairseq.data.images.image_lists import read_image_names
from ccl_fairseq.data.languages import english_name
from ccl_fairseq.data.pairs.corpus import read_pairs
from ccl_fairseq.data.speech.clip_lists import TableLayout, table_clips
from ccl_fairseq.data.speech.mustc import mustc_splits
from ccl_fairseq.errors import CCLError
from ccl_fairseq.evaluation.difficulty_table import read_table
from ccl_fairseq.evaluation.report.diagnosis import warnings
from ccl_fairseq.evaluation.runs import read_run
from ccl_fairseq.evaluation.scores.text import read_hypotheses
from ccl_fairseq.llm.benchmarks.local_data import read_benchmark, read_questions
from ccl_fairseq.llm.records.record_files import read_records

ROW = {"format": 1, "epoch": 1, "num_updates": 7, "train_cl": 1.5, "valid_cl": 2, "competence": 0.5, "mean_weight": 1}
ROW |= {"difficulty_quantiles": [0.5] * 7, "weight_of_heaviest": 0.1, "finished": True, "settings": {"t_max": 1}}
CHAT = [{"role": "user", "content": [{"type": "text", "text": "a"}]}, {"role": "assistant", "content": "b"}]
QUESTION = {"id": "english-1", "question": "a", "answers": [{"text": "b"}]}
PASSAGES = [{"context": text, "qas": [{**QUESTION, "id": f"english-{text}"}]} for text in "ab"]


def read_as_examples(path):
    return read_records(path, None, True, english_name)


def read_as_mustc_segments(path):
    path.with_suffix(".de").write_text("Ja\nNein\n")
    return list(mustc_splits(path.parents[2], "en", "de")["dev"]())


def read_as_score_table(path):
    return [read_table(path).numbers(name).tolist() for name in ("line", "cl")]


def read_as_pairs(path):
    return list(read_pairs(path, [("en", "de")]))


JSON_FILES = {
    "pairs.json": (read_as_pairs, [{"src_lang": "en", "tgt_lang": "de", "source": "a", "target": "b"}]),
    "alpaca.json": (
        read_as_examples,
        [{"instruction": "a", "input": "b", "output": 4, "system": "c", "history": [["d", "e"]]}],
    ),
    "chat.json": (read_as_examples, [{"messages": CHAT, "system": "c", "output": "b"}]),
    "ccl_history.jsonl": (lambda path: [read_history(path), warnings(read_run(path, ""))], ROW),
    "trainer_state.json": (lambda path: read_run(path.parent, ""), {"log_history": [{"step": 1, "eval_loss": 2.5}]}),
    "json.log": (lambda path: read_run(path, ""), {"epoch": 1, "valid_loss": "2.5", "valid_num_updates": "7"}),
    "bbh/bbh/task.json": (
        lambda path: read_benchmark(path.parents[2], "bbh"),
        {"examples": [{"input": "a", "target": 8}]},
    ),
    "tydiqa/dev.json": (lambda path: read_benchmark(path.parents[1], "tydiqa"), {"data": [{"paragraphs": PASSAGES}]}),
}
FILES = {
    **{name: (read, json.dumps(value)) for name, (read, value) in JSON_FILES.items()},
    "clips.csv": (
        lambda path: list(table_clips(path, TableLayout())),
        'sep=;\naudio;start;end_ms;tgt_text;note\na.wav;1,5;2000; "Ja; gut";\nb.wav;0:01;;Nein;x\n',
    ),
    "dev/txt/dev.yaml": (
        read_as_mustc_segments,
        "- {duration: 2, offset: 1.5, wav: &a a.wav}\n- wav: *a\n  start: 1\n  end: '2'\n",
    ),
    "pairs.tsv": (read_as_pairs, 'en\tde\n"a\nb"\t"c ""d"""\n"e\tf"\n'),
    "pairs.tmx": (
        read_as_pairs,
        '<?xml version="1.0" encoding="latin1"?><tmx><tu><tuv lang="en"><seg>a<ph>&#x1E;</ph></seg></tuv>'
        '<tuv lang="de"><seg>b</seg></tuv></tu></tmx>',
    ),
    "pairs.xlf": (
        read_as_pairs,
        "<xliff><file><trans-unit><source>a<x/></source><target>b</target></trans-unit></file></xliff>",
    ),
    "pairs.po": (
        read_as_pairs,
        'msgid ""\nmsgstr "Plural-Forms: plural=n%2;\\n"\n\n#: a.c:1\nmsgid "a"\nmsgid_plural "b"\nmsgstr[1] "c"\n',
    ),
    "table.tsv": (read_as_score_table, "line\tcl\tformat\n1\t2,5\t1\n2\t1.234,5\t1\n"),
    "numbers.txt": (lambda path: read_difficulties(path, 3, None).tolist(), "score\n0,5\n1,234\n7\n"),
    "t.images": (lambda path: list(read_image_names(path, 2)), '"a.jpg"\nb/c.png#1\n'),
    "generated.txt": (lambda path: read_hypotheses(path, 2), "S-1\ta\nH-1\t-0.5\tb\nS-0\tc\nH-0\t-0.5\td\n"),
    "mmlu.csv": (lambda path: read_questions(path, 1), '"Why,\nnow?",w,x,y,z,A\nHow?,w,x,y,z,b\n'),
    "simple.log": (
        lambda path: read_run(path, ""),
        "epoch 001 | valid on 'valid' subset | loss 2 | num_updates 7\nepoch 001 | num_updates 7 | wall 9\n",
    ),
}
INSERTIONS = [
    *(bytes([byte]) for byte in b"\0\xff\r\n\t ,;.:\"'[]{}-*&!?\\0e"),
    b"nan",
    b"1e999",
    b"9" * 5_000,
    b"\\ud83d",
    b"",
]
VALUES = st.sampled_from(
    [None, True, 0, -1, 10**400, 1.5, float("nan"), "", "a", "\ud83d", [], [[]], ["a"], [{}], {}, {"a": 1}]
)


@pytest.fixture(scope="module")
def scratch_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def is_read(folder, name, content):
    """Return whether the content was read, and assert that a refusal names the file."""
    path = folder / name.replace("/", "-") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    try:
        FILES[name][0](path)
    except CCLError as error:
        assert str(folder) in str(error)
        return False
    return True


@pytest.mark.parametrize("name", FILES)
def test_each_undamaged_sample_is_read(scratch_folder, name):
    assert is_read(scratch_folder, name, FILES[name][1].encode())


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=30)
@given(st.data())
def test_damaged_bytes_cause_no_crash(scratch_folder, name, data):
    content = FILES[name][1].encode()
    edits = st.tuples(st.sampled_from(range(len(content))), st.integers(0, 3), st.sampled_from(INSERTIONS))
    for start, length, insertion in data.draw(st.lists(edits, min_size=1, max_size=3)):
        content = content[:start] + insertion + content[start + length :]
    is_read(scratch_folder, name, content)


def walk_json_slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from walk_json_slots(value[key])


@pytest.mark.parametrize("name", JSON_FILES)
@given(st.data())
def test_json_values_of_the_wrong_type_cause_no_crash(scratch_folder, name, data):
    value = copy.deepcopy(JSON_FILES[name][1])
    places = list(walk_json_slots(value))
    owner, key = places[data.draw(st.integers(0, len(places) - 1))]
    owner[key] = data.draw(VALUES)
    is_read(scratch_folder, name, json.dumps(value).encode())
