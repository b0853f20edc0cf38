import gzip
import json
import unicodedata

import pytest
from fairseq_runs import SHARED_DATA, needs_shared
from llm_runs import write_records

from ccl_fairseq.errors import CCLError
from ccl_fairseq.llm.families.examples import read_pairs
from ccl_fairseq.llm.records.record_files import Conversation, Translation
from ccl_fairseq.llm.records.validation_split import hold_out

USER, ASSISTANT = {"role": "user", "content": "Café?"}, {"role": "assistant", "content": "Oui\tmerci\u2028!"}
RECORDS = [
    {"instruction": "Café?", "input": "", "output": "Oui\tmerci\u2028!"},
    {"messages": [USER, ASSISTANT], "id": 7},
    {"translation": {"zh": "你好", "en": "Hello"}},
]
EXAMPLES = [
    Conversation(1, [USER, ASSISTANT]),
    Conversation(2, [USER, ASSISTANT]),
    Translation(3, "Chinese", "English", "你好", "Hello"),
    Translation(3, "English", "Chinese", "Hello", "你好"),
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
COLUMNS = dict.fromkeys(["instruction", "input", "output", "messages", "translation"])


def read_record_file(path, pair=None, for_training=True):
    return read_pairs(None, path, pair, for_training=for_training)


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        LINES.rstrip("\n"),
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\\t", "\t"),
        unicodedata.normalize("NFD", LINES),
        json.dumps(json.loads(unicodedata.normalize("NFD", json.dumps(RECORDS, ensure_ascii=False)))),
        json.dumps(RECORDS, indent=2, sort_keys=True),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        json.dumps([COLUMNS | record for record in RECORDS]),
    ],
)
def test_encodings_and_layouts_of_one_file_give_the_same_examples(text, tmp_path):
    (tmp_path / "my data.json").write_bytes(text.encode())
    (tmp_path / "data.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert read_record_file(tmp_path / "my data.json") == read_record_file(tmp_path / "data.jsonl.gz") == EXAMPLES


def test_an_alpaca_record_keeps_its_input_system_and_history(tmp_path):
    record = {"system": "S", "history": [["a", "b"]], "instruction": "c", "input": "d", "output": "e"}
    (example,) = read_record_file(write_records(tmp_path / "data", [record]))
    assert [tuple(message.values()) for message in example.messages] == [
        *[("system", "S"), ("user", "a"), ("assistant", "b"), ("user", "c", "d"), ("assistant", "e")]
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"instruction": "Translate", "Input": "Hallo", "output": "Hello"},
        {"INSTRUCTION": "Translate", "input ": "Hallo", "input": "", "Output": "Hello"},
        {"instruction": "Translate", "context": "Hallo", "response": "Hello"},
        {"instruction": "Translate", "input": "Hallo", "output": "Hello", "messages": [], "translation": {"en": None}},
    ],
)
def test_an_alpaca_record_is_read_under_other_key_names(record, tmp_path, capsys):
    (example,) = read_record_file(write_records(tmp_path / "data", [record]))
    assert [tuple(each.values()) for each in example.messages] == [
        ("user", "Translate", "Hallo"),
        ("assistant", "Hello"),
    ]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "record",
    [
        {
            "Messages": [
                {"Role": role, "Content": text} for role, text in (("System", "S"), ("USER", "ab"), ("Assistant", 4))
            ]
        },
        {"conversations": [{"from": "human", "value": "ab"}, {"from": "gpt", "value": "4"}], "system": "S"},
        {
            "system_prompt": "S",
            "instruction": "ab",
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
                {"role": "assistant", "content": ["4"]},
            ],
        },
    ],
)
def test_a_chat_is_read_under_other_key_names(record, tmp_path):
    (example,) = read_record_file(write_records(tmp_path / "data", [record]))
    assert [tuple(each.values()) for each in example.messages] == [("system", "S"), ("user", "ab"), ("assistant", "4")]


@pytest.mark.parametrize("typed", ["4", "4.50", "-1e3", "true"])
def test_a_response_without_quotes_is_read_as_it_was_typed(typed, tmp_path):
    (tmp_path / "data").write_text(f'{{"instruction": "a", "input": 0, "output": {typed}}}')
    (example,) = read_record_file(tmp_path / "data")
    assert (example.messages[0]["input"], example.response) == ("0", typed)


def test_keys_that_are_not_used_are_named_once(tmp_path, capsys):
    records = [{**RECORDS[0], "input_lang": "fr"}, {"messages": [{**USER, "name": "Ann"}, ASSISTANT], "id": 7}]
    read_record_file(write_records(tmp_path / "data", records * 2))
    assert capsys.readouterr().err.endswith("data: the keys 'input_lang', 'name', 'id' are not used.\n")


@pytest.mark.parametrize("codes", [("de", "zh", "is"), ("deu_Latn", "zho_Hans", "isl"), ("DE", "zh-CN", "is")])
def test_a_direction_is_chosen_however_languages_are_spelled(codes, tmp_path):
    path = write_records(tmp_path / "data", [{"translation": dict(zip(codes, "abc", strict=True))}])
    assert read_record_file(path, "zh_CN-de") == [Translation(1, "Chinese", "German", "b", "a")]
    assert read_record_file(path, "is-en", for_training=False) == [Translation(1, "Icelandic", "English", "c", None)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"instruction": "a", "output": "b"', "it is not JSON"),
        ("{'instruction': 'a'}", "it is not JSON"),
        ('"text"', "where an object in braces is expected"),
        ('{"prompt": "a", "completion": "b"}', r'needs "instruction".* has \["prompt", "completion"\]'),
        ('{"instruction": null, "output": "b"}', r'needs "instruction".* has \["output"\]'),
        ('{"instruction": "a", "remark": "b"}', 'no "output" to learn from'),
        ('{"instruction": "a", "output": ["b"]}', '"output" is ..b.., where text in quotes'),
        ('{"instruction": "a", "output": "b", "output": "c"}', "the key 'output' twice"),
        ('{"instruction": "a", "input": "b", "Input": "c", "output": "d"}', "both 'input' and 'Input'"),
        ('{"instruction": "a", "inptu": "b", "output": "c"}', 'call it "input"'),
        ('{"instruction": "a", "input": "", "input_text": "b", "output": "c"}', 'call it "input"'),
        ('{"instruction": "Be formal.", "translation": {"en": "a", "de": "b"}}', "'instruction' would be lost"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "only parts of text"),
        ('{"messages": [{"role": "assistant", "content": "a", "weight": 0}]}', '"weight" other than 1'),
        ('{"instruction": "a", "input": NaN, "output": "b"}', '"input" is NaN'),
        ('{"instruction": "\\ud83d", "output": "b"}', "half of a surrogate pair"),
        ('{"instruction": "a", "output": "b", "history": ["x"]}', '"history" must be a list of'),
        ('{"messages": "hello"}', "must be a list of objects"),
        ('{"messages": []}', "must start with the user's"),
        ('{"messages": [{"role": "tool", "content": "a"}]}', '"role" "tool"'),
        ('{"messages": [{"role": "user", "content": "a"}]}', "no last message from the assistant"),
        ('{"messages": [{"role": "user"}]}', '"content" is null'),
        ('{"translation": {"en": "a"}}', "each of two languages"),
        ('{"translation": {"source": "a", "target": "b"}}', '"source" is not the ISO code'),
        ('{"translation": {"en": "a", "de": "b", "fr": "c"}}', "give -l"),
    ],
)
@pytest.mark.parametrize("layout", ["{}\n\n{}\n{}\n", "[{},\n{},\n{}]"], ids=["lines", "array"])
def test_a_bad_record_is_named_by_its_number(bad, message, layout, tmp_path):
    good = json.dumps(RECORDS[0])
    (tmp_path / "data").write_text(layout.format(good, bad, good))
    with pytest.raises(CCLError, match=f"data, record 2: .*{message}"):
        read_record_file(tmp_path / "data")


@pytest.mark.parametrize(
    ("content", "pair", "message"),
    [
        (b" \n", None, "holds no record"),
        (b"[]", None, "holds no record"),
        (json.dumps(RECORDS)[:-1].encode(), None, "ends before its array does"),
        (LINES.encode("utf-16-le"), None, "save the file as UTF-8"),
        (LINES.encode(), "en-de", "record 3: it has no German sentence"),
        (LINES.encode(), "en-xx", "two known languages"),
        (json.dumps(RECORDS[:2]).encode(), "en-zh", "drop -l"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, pair, message, tmp_path):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(CCLError, match=message):
        read_record_file(tmp_path / "data", pair)


def write_and_hold_out(folder, records, pair=None, **earlier):
    return hold_out(folder, read_record_file(write_records(folder / "data", records), pair), **earlier)


def test_a_tenth_is_held_out_with_both_directions_of_its_pairs(tmp_path):
    records = [{"translation": {"de": f"Satz {n}", "en": f"Sentence {n}"}} for n in range(50)]
    train, valid = write_and_hold_out(tmp_path, records)
    assert (len(train), len(valid)) == (90, 10)
    assert not {example.record for example in train} & {example.record for example in valid}
    assert [len(part) for part in write_and_hold_out(tmp_path, records[:2])] == [2, 2]
    assert {example.record for example in write_and_hold_out(tmp_path, records, earlier=[3, 4])[1]} == {3, 4}


@pytest.mark.parametrize(
    "record",
    [
        lambda shared, own: {"instruction": "Explain.", "input": shared, "output": own},
        lambda shared, own: {"instruction": own, "output": shared},
        lambda shared, own: {"history": [[f"{own}?", shared]], "instruction": own, "output": f"So {own}"},
        lambda shared, own: {"translation": {"en": own, "de": shared}},
    ],
    ids=["prompt", "answer", "earlier turn", "target"],
)
def test_held_out_records_share_no_text_with_training(record, tmp_path):
    spellings = ("Text {}", "text {}.", "TEXT  {}!")
    records = [record(spellings[n % 3].format(n // 3), f"Own {n}") for n in range(300)]
    train, valid = write_and_hold_out(tmp_path, records, "en-de" if "translation" in records[0] else None)
    assert len(valid) == 30
    assert not {(each.record - 1) // 3 for each in train} & {(each.record - 1) // 3 for each in valid}


def test_a_labelling_task_keeps_its_classes_in_training_and_its_prompts_apart(tmp_path, caplog):
    records = [{"instruction": f"Text {n % 150}", "output": f"Class {n % 10}"} for n in range(300)]
    train, valid = write_and_hold_out(tmp_path, records)
    assert len(valid) == 30 and len({each.response for each in train}) == 10 and "shares answers" in caplog.text
    assert not {each.messages[0]["content"] for each in train} & {each.messages[0]["content"] for each in valid}
    with pytest.raises(CCLError, match="give --valid"):
        write_and_hold_out(tmp_path, RECORDS[:1] * 30)


@needs_shared("alma")
@needs_shared("alpaca")
def test_published_alpaca_and_alma_files_are_read_whole():
    assert len(read_record_file(SHARED_DATA / "alpaca/alpaca_en_demo.json")) == 999
    assert len(read_record_file(SHARED_DATA / "alma/valid.zh-en.json")) == 2 * 1002
    assert len(read_record_file(SHARED_DATA / "alma/test.en-zh.json", "en-zh", for_training=False)) == 2037


@pytest.mark.parametrize("more", [{"input": "", "context": "A letter."}, {"context": {"from": "a letter"}}])
def test_a_context_that_is_not_the_input_is_named(more, tmp_path, capsys):
    (example,) = read_record_file(
        write_records(tmp_path / "data", [{"instruction": "Greet.", "output": "Hello", **more}])
    )
    assert "input" not in example.messages[0] and "context" in capsys.readouterr().err
