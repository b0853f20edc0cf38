"""`ccl benchmark` through the real harness. Most tests script the model's answers, so that the score is known."""

import errno
import gzip
import json
import re
import shutil
import sys
from types import SimpleNamespace

import pytest
from fairseq_runs import SHARED_DATA, ccl, ccl_refusal, needs_shared

pytest.importorskip("lm_eval")

import datasets
import tokenizers
import transformers
from llm_runs import write_tiny_model

from ccl_fairseq.files.lock import locked_folder
from ccl_fairseq.llm.benchmarks import humaneval, scoreboard
from ccl_fairseq.llm.benchmarks.catalogue import BENCHMARKS
from ccl_fairseq.llm.benchmarks.harness import HarnessModel, _task_yaml_files
from ccl_fairseq.llm.benchmarks.local_data import read_benchmark

FEW_SHOT = ["mmlu", "bbh", "gsm8k", "tydiqa"]
PROBLEM = {
    "task_id": "Toy/0",
    "prompt": 'def double(x):\n    """Twice x."""\n',
    "entry_point": "double",
    "test": "def check(candidate):\n    assert candidate(4) == 8\n",
}
# By the words that the last question of a prompt has.
GOLD = {
    "bone 0": "B",
    "bone 1": "C",
    "bone 2": "D",
    "fact 0": "A",
    "two figs": "There are 2. So the answer is 2.",
    "six figs": "So the answer is 6.",
    "not True": "So the answer is False.",
    "ten boxes": " 10 x 120 = 1,200. The answer is 1200.",
    "nine cups": " He has 3 left.",
    "Who rows": " The old ferryman.",
    "Who sings": " Ana",
    "누가 걷": " 민수",
    "Twice x": "\n    return 2 * x\n",
    "Name a colour": " Teal.",
    "Name a tree": " Oak.",
    "Name a bird": " Wren.",
    "Name a fish": " Carp.",
}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, ensure_ascii=False))
    return path


def in_squad_format(*questions):
    paragraphs = [
        {"context": context, "qas": [{"id": name, "question": asked, "answers": [{"text": text} for text in answers]}]}
        for name, context, asked, *answers in questions
    ]
    return {"data": [{"paragraphs": paragraphs}]}


@pytest.fixture
def folder(tmp_path):
    """A --data folder with a few items of each benchmark."""
    data = tmp_path / "benchmark data"
    for subject, word, letters in (("anatomy", "bone", "BCD"), ("global_facts", "fact", "A")):
        rows = [f'"Which, of\nthese, is {word} {n}?",w,x,None,1,{letter}\n' for n, letter in enumerate(letters)]
        write_file(data / f"mmlu/test/{subject}_test.csv", "".join(rows))
        write_file(data / f"mmlu/dev/{subject}_dev.csv", "".join(f"Shot {n}?,w,x,y,z,B\n" for n in range(6)))
    counting = [{"input": "I have two figs.", "target": "2"}, {"input": "I have six figs.", "target": "6"}]
    write_file(data / "bbh/bbh/object_counting.json", {"examples": counting})
    write_file(data / "bbh/bbh/boolean_expressions.json", {"examples": [{"input": "not True is", "target": "False"}]})
    sums = [{"question": "ten boxes?", "answer": "So.\n#### 1,200"}, {"question": "nine cups?", "answer": "#### 3"}]
    write_file(data / "gsm8k/test.jsonl", "\n".join(map(json.dumps, sums)))
    dev = in_squad_format(
        ("english-0", "Bo cooks and bakes.", "Who cooks?", "Bo"),
        ("english-1", "Bo cooks and bakes.", "Who bakes?", "Bo"),
        ("english-2", "The old ferryman rows.", "Who rows?", "old ferryman"),
        ("english-3", "Ana Lee sings.", "Who sings?", "Ana Lee", "Ana"),
        ("korean-0", "지우가 잔다.", "누가 자나요?", "지우"),
        ("korean-1", "민수가 걷는다.", "누가 걷나요?", "민수"),
    )
    write_file(data / "tydiqa/tydiqa-goldp-v1.1-dev.json", dev)
    write_file(data / "humaneval/HumanEval.jsonl", PROBLEM)
    instructions = [{"instruction": f"Name a {thing}."} for thing in ("colour", "tree", "bird", "fish")]
    write_file(data / "alpaca_eval/alpaca_eval.json", instructions)
    return data


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The folder of a tiny language model."""
    return write_tiny_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def script(monkeypatch):
    """Replace the model's answers by scripted ones, and keep the requests."""
    script = SimpleNamespace(answers=dict(GOLD), requests=[])

    def answer(request):
        script.requests.append(request.args)
        found = script.answers[max(script.answers, key=request.args[0].rfind)]
        return found.pop() if isinstance(found, list) else found

    def loglikelihood(_, requests):
        return [(-1.0 if each.args[1] == f" {answer(each)}" else -2.0, False) for each in requests]

    monkeypatch.setattr(HarnessModel, "generate_until", lambda _, requests: [answer(each) for each in requests])
    monkeypatch.setattr(HarnessModel, "loglikelihood", loglikelihood)
    return script


@pytest.fixture
def out(tmp_path):
    """The folder for the results."""
    return tmp_path / "the results"


@pytest.fixture
def command(model, folder, out):
    """A function from further flags to the arguments of `ccl benchmark`."""
    return lambda *flags, model=model: ["benchmark", model, "--data", folder, "--out", out, *flags]


def read_results(out):
    return json.loads((out / "results.json").read_text())


def value_by_benchmark(out, key):
    return {name: task[key] for name, task in read_results(out)["tasks"].items()}


def read_item_records(out, name):
    return [json.loads(line) for line in (out / f"{name}_items.jsonl").read_bytes().splitlines()]


def judge(out, preferences, **changes):
    """Write annotations.json as alpaca_eval does."""
    answers = json.loads((out / "alpaca_eval_outputs.json").read_text())
    setup = {"output_1": "No.", "generator_1": "text_davinci_003", "annotator": "alpaca_eval_gpt4"}
    annotations = [
        {"instruction": each["instruction"], "output_2": each["output"], "preference": preference} | setup | changes
        for each, preference in zip(answers, preferences, strict=False)
    ]
    return write_file(out / "alpaca_eval_gpt4/annotations.json", annotations)


def test_gold_answers_score_100_and_the_judge_completes_the_row(command, script, model, out, capsys):
    ccl(*command("--run-code"))
    assert value_by_benchmark(out, "score") == dict.fromkeys(BENCHMARKS, 100) | {"alpaca_eval": None}
    assert list(value_by_benchmark(out, "items").values()) == [4, 3, 2, 3, 1, 4]
    assert read_results(out)["average"] is None and not any(value_by_benchmark(out, "full").values())
    table = capsys.readouterr().out
    assert table.splitlines()[2].split()[1:] == ["100.0*"] * 5 + ["-", "-"]
    assert "2 of 1,319 items" in table and "subjects: anatomy, global_facts" in table
    assert f"--model_outputs '{out}/alpaca_eval_outputs.json'" in table

    script.requests.clear()
    ccl("benchmark", model, "--out", out, "--judged", judge(out, [2, 1, 1, 1]))
    header, _, row = capsys.readouterr().out.splitlines()[:3]
    assert header.split() == ["Model", "MMLU", "BBH", "GSM", "TyDiQA", "CodeX", "AE", "Average"]
    assert row.split()[-2:] == ["25.0*", "87.5*"] and script.requests == []


def test_wrong_answers_score_0(command, script, out):
    script.answers = dict.fromkeys(GOLD, "So the answer is 77.") | {f"bone {n}": "A" for n in range(3)}
    script.answers["fact 0"] = "D"
    ccl(*command("--tasks", *FEW_SHOT))
    assert value_by_benchmark(out, "score") == dict.fromkeys(FEW_SHOT, 0)


def test_mmlu_is_a_mean_of_questions_and_bbh_and_tydiqa_of_their_parts(command, script, out):
    script.answers |= {
        "fact 0": "B",
        "not True": "So the answer is True.",
        "Who rows": " a ferryman",
        "누가 걷": " 지우",
    }
    ccl(*command("--tasks", "mmlu", "bbh", "tydiqa"))
    english = (100 * 2 / 3 + 100) / 2  # "ferryman" has precision 1 and recall 1/2
    assert value_by_benchmark(out, "score") == pytest.approx({"mmlu": 75, "bbh": 50, "tydiqa": english / 2})


def test_prompts_have_the_papers_shots(command, script, out):
    ccl(*command("--tasks", *FEW_SHOT))
    cues = {"mmlu": "\nAnswer:", "bbh": "\nA: Let's think step by step.", "gsm8k": "\nA:", "tydiqa": "\nAnswer:"}
    shots = {name: read_item_records(out, name)[0]["prompt"].count(cue) - 1 for name, cue in cues.items()}
    assert shots == value_by_benchmark(out, "shots") == {"mmlu": 5, "bbh": 3, "gsm8k": 8, "tydiqa": 1}
    assert read_item_records(out, "mmlu")[0]["prompt"].endswith(
        "of\nthese, is bone 0?\nA. w\nB. x\nC. None\nD. 1\nAnswer:"
    )
    assert not any(value_by_benchmark(out, "chat_template").values()) and not any(
        value_by_benchmark(out, "truncated_prompts").values()
    )


def test_the_tydiqa_shot_is_from_training_or_else_is_held_out_and_said_to_be(command, script, folder, out, capsys):
    write_file(folder / "tydiqa/train.json", in_squad_format(("korean-9", "하나가 뛴다.", "누가 뛰나요?", "하나")))
    ccl(*command("--tasks", "tydiqa"))
    prompts = {each["item"]["id"]: each["prompt"] for each in read_item_records(out, "tydiqa")}
    assert list(prompts) == ["english-2", "english-3", "korean-0", "korean-1"]
    assert "Who cooks?\n\nAnswer: Bo\n" in prompts["english-2"] and "답변: 하나\n" in prompts["korean-0"]
    assert "no training questions in english: the shot is the first dev question" in capsys.readouterr().out


def test_a_chat_model_gets_the_shots_in_one_turn_and_the_cue_after_it(command, script, model, tmp_path, out):
    chat = shutil.copytree(model, tmp_path / "chat")
    write_file(chat / "chat_template.jinja", "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<reply>")
    ccl(*command("--tasks", *FEW_SHOT, "alpaca_eval", model=chat))
    prompts = {name: read_item_records(out, name)[0]["prompt"] for name in value_by_benchmark(out, "score")}
    assert all(re.findall("<[a-z]+>", prompt) == ["<user>", "<reply>"] for prompt in prompts.values())
    assert prompts["mmlu"].endswith("D. 1<reply> Answer:") and prompts["tydiqa"].endswith("rows?<reply> Answer:")
    assert prompts["bbh"].endswith("not True is<reply> A: Let's think step by step.\n")
    assert prompts["alpaca_eval"] == "<user>Name a colour.<reply>"
    assert all(value_by_benchmark(out, "chat_template").values())

    shutil.rmtree(out)
    ccl(*command("--tasks", "gsm8k", "alpaca_eval", "--no-chat-template", model=chat))
    assert read_item_records(out, "gsm8k")[0]["prompt"].endswith("Q: ten boxes?\nA:")
    assert value_by_benchmark(out, "chat_template") == {"gsm8k": False, "alpaca_eval": True}


def test_pass_at_10_of_two_right_samples_in_twenty(command, script, out):
    script.answers["Twice x"] = ["\n    return x + x\n"] * 2 + ["\n    return x\n"] * 18
    ccl(*command("--tasks", "humaneval", "--run-code"))
    # Both right ones are among the ten not drawn in 10/20 * 9/19 of the draws.
    assert value_by_benchmark(out, "score") == {"humaneval": pytest.approx(100 * (1 - 10 / 20 * 9 / 19))}
    assert [prompt for prompt, _ in script.requests] == [PROBLEM["prompt"].removesuffix("\n")] * 20
    settings = script.requests[0][1]
    assert (settings["do_sample"], settings["temperature"], settings["top_p"]) == (True, 0.8, 0.95)


def test_no_code_runs_without_the_flag(command, script, out, tmp_path, capsys):
    trace = tmp_path / "ran"
    script.answers["Twice x"] = f"\n    open({str(trace)!r}, 'w')\n"
    assert "add --run-code" in ccl_refusal(*command("--tasks", "gsm8k", "humaneval"))
    assert script.requests == [] and not out.exists()
    ccl(*command())
    printed = capsys.readouterr()
    assert "--run-code" in printed.err.splitlines()[0] and "CodeX: not run; it needs --run-code" in printed.out
    assert not trace.exists()
    ccl(*command("--run-code"))
    assert trace.exists()


@pytest.mark.parametrize(
    "program", ["assert 1 == 2", "def f(:", "exit(0)", "import os; os._exit(0)", "input()", "while True: pass"]
)
def test_a_program_that_does_not_reach_its_end_fails(program, monkeypatch):
    monkeypatch.setattr(humaneval, "TIMEOUT_SECONDS", 1)
    assert not humaneval.passes(program)


def test_a_program_sees_neither_our_variables_nor_our_folder(monkeypatch):
    monkeypatch.setenv("CCL_TEST_VARIABLE", "1")
    assert humaneval.passes("import os; assert 'CCL_TEST_VARIABLE' not in os.environ and len(os.listdir()) == 1")


def test_a_sentencepiece_continuation_keeps_its_indentation(model):
    pieces = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "▁a": 1, "▁▁▁": 2, "▁return": 3}, "?"))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    steps = tokenizers.decoders
    pieces.decoder = steps.Sequence([steps.Replace("▁", " "), steps.Fuse(), steps.Strip(" ", left=1)])  # LLaMA's
    harness = HarnessModel(str(model), 1)
    harness.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces)
    assert harness.tokenizer.decode([2, 3]) == "   return"
    assert harness.tok_decode([2, 3]) == "    return"


def test_alpaca_eval_writes_answers_and_reads_only_verdicts_on_them(command, script, out, capsys):
    ccl(*command("--tasks", "alpaca_eval"))
    assert script.requests[0][0].endswith("### Instruction:\nName a colour.\n\n### Response:")
    first = json.loads((out / "alpaca_eval_outputs.json").read_text())[0]
    assert re.fullmatch("tiny-[0-9a-f]{8}", first.pop("generator"))
    assert first == {"instruction": "Name a colour.", "output": "Teal."}

    ccl(*command("--judged", judge(out, [2, 0, 1.5, None])))
    assert value_by_benchmark(out, "score") == {"alpaca_eval": pytest.approx(100 * (1 + 0.5 + 0.5) / 3)}
    table = capsys.readouterr().out
    assert "3 verdicts on 4 answers" in table and "not comparable" not in table
    ccl(*command("--judged", judge(out, [1.25], generator_1="gpt4_1106_preview")))
    assert value_by_benchmark(out, "score") == {"alpaca_eval": 25} and "not comparable" in capsys.readouterr().out

    assert "judges an answer that is not in" in ccl_refusal(*command("--judged", judge(out, [2], output_2="Red.")))
    assert "no verdict" in ccl_refusal(*command("--judged", judge(out, [None, -1])))
    assert "annotations.json beside it" in ccl_refusal(*command("--judged", out / "leaderboard.csv"))
    assert "no AlpacaEval answers" in ccl_refusal(*command("--judged", judge(out, [2]), "--out", out / "other"))
    assert value_by_benchmark(out, "score") == {"alpaca_eval": 25}


def test_only_the_whole_benchmark_uncut_is_a_full_score(command, script, folder, out, capsys):
    write_file(folder / "alpaca_eval/alpaca_eval.json", [{"instruction": f"Count to {n}."} for n in range(805)])
    ccl(*command("--tasks", "alpaca_eval"))
    for verdicts, cell in ((805, "100.0"), (100, "100.0*")):
        capsys.readouterr()
        ccl(*command("--judged", judge(out, [2] * verdicts)))
        assert capsys.readouterr().out.splitlines()[2].split()[-2] == cell
    shutil.rmtree(out)
    ccl(*command("--tasks", "alpaca_eval", "--max-new-tokens", 100))
    assert value_by_benchmark(out, "full") == {"alpaca_eval": False}


def test_a_stopped_run_resumes_at_the_next_benchmark(command, script, out, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(HarnessModel, "generate_until", interrupt)
        ccl(*command("--tasks", "mmlu", "gsm8k"))
    assert value_by_benchmark(out, "score") == {"mmlu": 100}
    script.requests.clear()
    ccl(*command("--tasks", "mmlu", "gsm8k", "--json"))
    assert value_by_benchmark(out, "score") == {"mmlu": 100, "gsm8k": 100} and len(script.requests) == 2
    assert json.loads(capsys.readouterr().out) == read_results(out) and read_results(out)["format"] == 1


def test_results_of_another_model_settings_or_data_are_not_mixed_in(command, script, model, folder, out, tmp_path):
    flags = ["--tasks", "gsm8k", "--limit", 1]
    copy = shutil.copytree(model, tmp_path / "copy")
    ccl(*command(*flags, model=copy))
    before = read_results(out)
    assert value_by_benchmark(out, "items") == {"gsm8k": 1}
    ccl(*command(*flags))  # the same files under another name
    write_tiny_model(copy, initializer_range=0.1)
    assert "an earlier state of" in ccl_refusal(*command(*flags, model=copy))
    assert "another model" in ccl_refusal(*command(*flags, model="some/other"))
    assert "made with --limit 1" in ccl_refusal(*command("--tasks", "gsm8k"))
    assert "made without --no-chat-template" in ccl_refusal(*command(*flags, "--no-chat-template"))
    write_file(folder / "gsm8k/test.jsonl", {"question": "New?", "answer": "#### 1"})
    assert "gsm8k on other data" in ccl_refusal(*command(*flags))
    assert read_results(out) == before and len(script.requests) == 1
    for content, cause in (({"format": 2}, "has format 2"), ({"format": 1}, "damaged"), ({}, "ccl did not write it")):
        write_file(out / "results.json", content)
        assert cause in ccl_refusal(*command(*flags))


def test_a_folder_that_another_run_holds_is_refused(command, script, out):
    ccl(*command("--tasks", "alpaca_eval"))
    before, verdicts = read_results(out), judge(out, [2])
    with locked_folder(out):
        for flags in (["--tasks", "gsm8k"], ["--judged", verdicts]):
            assert "Another run is" in ccl_refusal(*command(*flags))
    assert read_results(out) == before


@pytest.mark.parametrize("name", ["results.json", "alpaca_eval_items.jsonl", "alpaca_eval_outputs.json"])
def test_a_users_file_in_the_folder_is_not_overwritten(name, command, script, out):
    path = write_file(out / name, '{"mine": 1}')
    assert str(path) in ccl_refusal(*command("--tasks", "gsm8k", "alpaca_eval"))
    assert path.read_text() == '{"mine": 1}' and script.requests == []


def test_a_full_disk_leaves_nothing_in_the_way_of_the_next_run(command, script, out, monkeypatch):
    def fail(path, *_):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    with monkeypatch.context() as patch:
        patch.setattr(scoreboard, "write_record", fail)
        refusal = ccl_refusal(*command("--tasks", "alpaca_eval"))
    assert "No space left" in refusal and str(out) in refusal
    ccl(*command("--tasks", "alpaca_eval"))
    assert value_by_benchmark(out, "items") == {"alpaca_eval": 4}


def test_real_generation_repeats_and_cut_prompts_are_reported(command, tmp_path, out, capsys):
    short = write_tiny_model(tmp_path / "short", max_position_embeddings=256)
    flags = ["--run-code", "--limit", 1, "--max-new-tokens", 6, "--batch-size", 20]
    ccl(*command(*flags, model=short))
    assert list(value_by_benchmark(out, "truncated_prompts").values()) == [2, 2, 1, 0, 0, 0]
    table = capsys.readouterr().out
    assert "1 of 1 prompts lost their beginning: the model's context of 256 tokens leaves them 250" in table
    samples = read_item_records(out, "humaneval")[0]["outputs"]
    assert len(samples) == 20 and len(set(samples)) > 10 and max(map(len, samples)) <= 6
    shutil.rmtree(out)
    ccl(*command(*flags, "--tasks", "humaneval", model=short))
    assert read_item_records(out, "humaneval")[0]["outputs"] == samples


def test_an_encoder_decoder_keeps_to_the_length_too(command, tmp_path, out):
    flags = ["--tasks", "humaneval", "--run-code", "--max-new-tokens", 6, "--batch-size", 20]
    ccl(*command(*flags, model=write_tiny_model(tmp_path / "t5", "t5")))
    assert max(map(len, read_item_records(out, "humaneval")[0]["outputs"])) == 6


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("mmlu/test/anatomy_test.csv", "Why?,w,x,y,z,A\nWhy?;w;x;y;z;A\n", "anatomy_test.csv, line 2, is not a"),
        ("mmlu/dev/anatomy_dev.csv", "Why?,w,x,y,z,A\n", "anatomy_dev.csv has 1 questions and needs at least 5"),
        ("mmlu/test/virology_test.csv", "Why?,w,x,y,z,A\n", "virology_dev.csv: No such file"),
        ("bbh/bbh/juggling.json", {"examples": [{"input": "a", "target": "b"}]}, "juggling, which is not one of BBH's"),
        ("bbh/bbh/snarks.json", {"examples": []}, "snarks.json holds no list of items under 'examples'"),
        ("gsm8k/test.jsonl", '{"question": "a", "answer": "b"}\n{"question', "test.jsonl, record 2: it is not JSON"),
        ("gsm8k/test.jsonl", {"question": "a"}, 'test.jsonl, record 1: "answer" is null'),
        ("tydiqa/more_dev.json", {"data": [1]}, "more_dev.json is not in SQuAD's format"),
        ("tydiqa/more_dev.json", in_squad_format(("welsh-1", "a", "b", "c")), "question welsh-1 needs"),
        (
            "tydiqa/more_dev.json",
            in_squad_format(("finnish-1", "a", "b", "c")),
            "one finnish passage and no training file",
        ),
        ("alpaca_eval/other.json", [], "both alpaca_eval.json and other.json"),
    ],
)
def test_bad_data_is_refused_before_anything_runs(command, script, folder, out, name, content, cause):
    write_file(folder / name, content)
    assert cause in ccl_refusal(*command())
    assert script.requests == [] and not out.exists()


def test_what_is_missing_is_named(command, folder, monkeypatch):
    shutil.rmtree(folder / "bbh")
    assert "has no folder bbh" in ccl_refusal(*command())
    assert "is not a folder" in ccl_refusal(*command("--data", folder / "absent"))
    assert "--limit must lie between 1 and" in ccl_refusal(*command("--limit", 0))
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    assert "pip install '.[benchmark]'" in ccl_refusal(*command())


def test_files_as_windows_saves_them_in_open_instructs_folders_read_the_same(folder):
    clean = {name: read_benchmark(folder, name).parts for name in BENCHMARKS}
    for path in list(folder.rglob("*.*")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n")
    plain = folder / "humaneval/HumanEval.jsonl"
    plain.with_suffix(".jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    for ours, theirs in (("gsm8k", "gsm"), ("humaneval", "codex_humaneval"), ("alpaca_eval", "alpaca_farm")):
        (folder / ours).rename(folder / theirs)
    assert {name: read_benchmark(folder, name).parts for name in BENCHMARKS} == clean


def test_the_harness_has_every_subject_task_and_language():
    assert [len(_task_yaml_files(name)) for name in BENCHMARKS] == [57, 27, 1, 9, 1, 1]


def test_without_data_the_harness_asks_the_hub(model, folder, script, out, monkeypatch):
    def load_dataset(path, name):
        if path != "openai/gsm8k":
            raise ConnectionError(f"Couldn't reach '{path}'\nand more")
        return {"test": datasets.Dataset.from_list(read_benchmark(folder, "gsm8k").parts["gsm8k"]["test"])}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    ccl("benchmark", model, "--out", out, "--tasks", "gsm8k")
    assert (value_by_benchmark(out, "score"), value_by_benchmark(out, "data")) == ({"gsm8k": 100}, {"gsm8k": "the hub"})
    refusal = ccl_refusal("benchmark", model, "--out", out, "--tasks", "mmlu")
    assert refusal.endswith("Cannot get mmlu from the hub (Couldn't reach 'cais/mmlu'); give --data FOLDER.")


@needs_shared("llm_eval")
def test_the_official_releases_are_read_whole():
    counts = {
        name: [len(splits.get("test") or splits["validation"]) for splits in data.parts.values()]
        for name in BENCHMARKS
        if (data := read_benchmark(SHARED_DATA / "llm_eval", name))
    }
    assert counts == {
        "mmlu": [100, 135, 100, 270],
        "bbh": [250] * 4,
        "gsm8k": [1319],
        "tydiqa": [439, 275],
        "humaneval": [164],
        "alpaca_eval": [805],
    }


@needs_shared("llm_eval")
def test_humanevals_own_solutions_pass_and_empty_ones_fail():
    lines = gzip.decompress((SHARED_DATA / "llm_eval/humaneval/HumanEval.jsonl.gz").read_bytes()).splitlines()
    for problem in map(json.loads, lines[::40]):
        samples = ["\n" + problem["canonical_solution"]] + ["\n    pass\n"] * 10
        assert humaneval.score_samples(problem, [samples]) == {"pass_at_10": pytest.approx(10 / 11)}
