"""The shell recipes, as a user runs them. Only the demo starts the installed commands cold."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from fairseq_runs import REPOSITORY, TINY, checkpoint, history
from iwslt_release import write_release_with_a_gap
from llm_runs import alpaca_records, write_records, write_tiny_model
from report_files import Page
from speech_runs import CLIPS, OWN, S2T, SPEECHUT

from ccl_fairseq.data.text.multi30k import write_multi30k_split

pytestmark = pytest.mark.skipif(
    not Path(sysconfig.get_path("purelib"), "ccl_fairseq").exists(),
    reason="`--user-dir ccl_fairseq` needs the package in site-packages; `make test` puts it there",
)


def run_recipe(script, *args, code=0, **variables):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = [REPOSITORY / "examples" / script, *map(str, args)]
    result = subprocess.run(command, env={**os.environ, "PATH": path, **variables}, capture_output=True, text=True)
    assert result.returncode == code, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stderr if code else result.stdout


def test_the_demo_learns_its_task(tmp_path):
    printed = run_recipe("demo/run.sh", tmp_path / "my demo")
    assert float(re.search(r"en-xx: BLEU ([\d.]+)", printed)[1]) > 90
    ours, theirs = ((tmp_path / "my demo" / name).read_text().splitlines() for name in ("test.xx", "corpus/test.xx"))
    assert sum(line == reference for line, reference in zip(ours, theirs, strict=True)) > 80


def read_markdown_table(path):
    return [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in path.read_text().split("\n\n")[0].split("\n")[2:]
    ]


@pytest.mark.parametrize(("model", "arm"), [("text", "best"), ("tiny", "cipherdaug"), ("vl_t5", "baseline")])
@pytest.mark.usefixtures("warm")
def test_the_multi30k_recipe_from_the_repository_to_the_table(illustrated, request, tmp_path, model, arm):
    for split, name in (("train", "train"), ("valid", "val"), ("test", "test_2017_mscoco")):
        columns = ((illustrated / f"{split}.{end}").read_text().splitlines() for end in ("en", "xx", "images"))
        write_multi30k_split(tmp_path / "data" / "task1", name, list(zip(*columns, strict=True)))
    variables = {"MODEL": model, "ARMS": arm, "TESTS": "mscoco", "VOCAB_SIZE": "120", "AVERAGE": "2", "UPDATES": "99"}
    variables |= {"FEATURES": str(illustrated / "features.h5"), "GENERATE_FLAGS": "--max-len-b 5 --beam 1 --cpu"}
    if model == "vl_t5":
        variables["T5"] = str(request.getfixturevalue("t5")[0])
    work, flags = tmp_path / "my work", ["--max-epoch", 2, "--batch-size", 32, "--best-checkpoint-metric", "loss"]
    flags += ["--eval-bleu-args", '{"beam": 1, "max_len_b": 5}', "--num-workers", 0]
    flags += ["--cpu", "--distributed-world-size", 1]
    if model != "vl_t5":
        flags += ["--encoder-layers", 1, "--decoder-layers", 1]
    run_recipe("multi30k/run.sh", tmp_path, work, *flags, **variables)
    (score,) = json.loads((work / model / arm / "mscoco.best.json").read_text())
    assert [row[:2] for row in read_markdown_table(work / model / "mscoco.md")] == [[arm, f"{score['bleu']:.2f}"]]
    assert (work / model / arm / "ccl_history.jsonl").exists() == (arm != "baseline")
    assert "was made by" in run_recipe("multi30k/prepare.sh", tmp_path / "other", work, code=2, **variables)


@pytest.mark.usefixtures("warm")
def test_the_wmt14_recipe_scores_its_staged_arm_though_fairseq_refuses_another(corpus, tmp_path):
    for path in corpus.iterdir():
        (tmp_path / path.name.replace(".xx", ".de")).write_bytes(path.read_bytes())
    variables = {"MERGES": "60", "AVERAGE": "1", "GENERATE_FLAGS": "--max-len-b 5 --beam 1 --cpu"}
    (pilot := tmp_path / "my work/rdrop").mkdir(parents=True)
    (pilot / "trained").touch()  # with no gap to give
    flags = [*TINY, "--max-epoch", 1]
    errors = run_recipe("wmt14/run.sh", tmp_path, pilot.parent, *flags, code=1, ARMS="rdrop-ccl staged", **variables)
    assert "ccl: error: " in errors and "These arms failed, as told above: rdrop-ccl." in errors
    assert [row[0] for row in read_markdown_table(tmp_path / "my work" / "test.md")] == ["staged"]
    assert history(tmp_path / "my work" / "staged")[0]["settings"]["stages"]["recipe"] == "staged"


@pytest.mark.usefixtures("warm")
def test_the_iwslt14_recipe_from_the_archive_to_the_table(corpus, tmp_path):
    archive, work = write_release_with_a_gap(tmp_path, corpus), tmp_path / "my work"
    flags = [*TINY, "--max-update", 21, "--warmup-updates", 5, "--eval-bleu-args", '{"beam": 1, "max_len_b": 5}']
    variables = {"MERGES": "60", "AVERAGE": "2", "ALPHA_WARMUP": "3", "GENERATE_FLAGS": "--max-len-b 9 --beam 1 --cpu"}

    arms = ["baseline", "cipherdaug", "cipherdaug-ccl"]
    run_recipe("iwslt14/prepare.sh", archive, work, **variables)
    assert "train rdrop first" in run_recipe("iwslt14/train.sh", work, "rdrop-ccl", code=2)
    run_recipe("iwslt14/train.sh", work, "cipherdaug", *flags, "--max-update", 9, **variables)  # stopped early
    run_recipe("iwslt14/run.sh", archive, work, *flags, ARMS=" ".join(arms), **variables)

    table = read_markdown_table(work / "test.md")
    assert [(row[0], row[3]) for row in table] == list(zip(arms, ["", "baseline", "cipherdaug"], strict=True))
    for arm, row in zip(arms, table, strict=True):
        scores = [json.loads((work / arm / f"test.{name}.json").read_text())[-1] for name in ("best", "average")]
        assert [cell.rstrip("†‡") for cell in row[1:3]] == [f"{score['bleu_compound_split']:.2f}" for score in scores]
        assert checkpoint(work / arm)["optimizer_history"][-1]["num_updates"] == 21
    assert [history(work / arm)[0]["settings"]["schedule"] for arm in arms[1:]] == ["off", "gap"]

    def written():
        return {path: path.stat().st_mtime_ns for pattern in ("*/*.pt", "*/*.txt") for path in work.glob(pattern)}

    before = written()
    for step, own in (("train", flags), ("average", []), ("generate", variables["GENERATE_FLAGS"].split())):
        run_recipe(f"iwslt14/{step}.sh", work, "cipherdaug", *own, **variables)
    assert written() == before

    run_recipe("iwslt14/train.sh", work, "cipherdaug-length", *flags, **variables)
    ccl, rival = (history(work / arm)[-1]["settings"] for arm in ("cipherdaug-ccl", "cipherdaug-length"))
    assert rival == {**ccl, "difficulty": "length"}


@pytest.mark.parametrize(("model", "flags", "arm"), [("s2t", S2T, "rdrop"), ("speechut", SPEECHUT, "framemask")])
@pytest.mark.usefixtures("warm")
def test_the_mustc_recipe_from_the_corpus_to_the_table(mustc, tmp_path, model, flags, arm):
    flags = [*flags, "--max-epoch", 2, "--update-freq", 1, "--warmup-updates", 2]
    variables = {"MODEL": model, "VOCAB_SIZE": "40", "AVERAGE": "2", "GENERATE_FLAGS": "--max-len-b 5 --cpu"}
    errors = run_recipe(
        "mustc/run.sh", mustc, tmp_path / "my work", *flags, code=1, ARMS=f"{arm}-ccl {arm}", **variables
    )
    assert f"These arms failed, as told above: {arm}-ccl." in errors  # it has no pilot yet
    work = tmp_path / "my work" / model
    assert history(work / arm)[-1]["settings"]["criterion"] == f"ccl_{arm}"
    assert (work / arm / "tst-COMMON.average.txt").read_text().count("\nD-") == CLIPS["tst-COMMON"]
    (score,) = json.loads((work / arm / "tst-COMMON.best.json").read_text())
    assert [row[:2] for row in read_markdown_table(work / "tst-COMMON.md")] == [[arm, f"{score['bleu']:.2f}"]]


@pytest.mark.usefixtures("warm")
def test_a_recipe_runs_our_best_arm_for_each_seed(mustc, tmp_path):
    variables = {"VOCAB_SIZE": "40", "AVERAGE": "1", "GENERATE_FLAGS": "--max-len-b 5 --cpu", "ARMS": "best"}
    assert "whole numbers" in run_recipe("mustc/run.sh", mustc, tmp_path, code=2, SEEDS="1 x")
    run_recipe("mustc/run.sh", mustc, tmp_path, *OWN, "--max-epoch", 1, SEEDS="3,4", **variables)
    table = tmp_path / "s2t" / "tst-COMMON.md"
    assert [row[0] for row in read_markdown_table(table)] == ["seed-3/best", "seed-4/best"]
    assert re.search(r"\| best +\| +2 \|", table.read_text())
    assert checkpoint(tmp_path / "s2t/seed-4/best")["cfg"]["common"]["seed"] == 4


@pytest.mark.usefixtures("warm")
def test_every_alma_arm_from_the_release_to_the_tables(tmp_path):
    pytest.importorskip("peft")
    english = [record["output"] for record in alpaca_records(12)]
    (tmp_path / "train.zh-en.en").write_text("\n".join(english))
    (tmp_path / "train.zh-en.zh").write_text("\n".join("猫狗鸟"[: 1 + len(line) % 3] for line in english))
    # So short a pilot has no gap of its own to give, so the validation pairs are long.
    for name in ("valid.zh-en.json", "test.en-zh.json"):
        write_records(tmp_path / name, [{"translation": {"en": f"{line} " * 9, "zh": "猫" * 50}} for line in english])
    variables = {"MODEL": str(write_tiny_model(tmp_path / "model")), "SIZES": "8 2 3", "STEPS": "4", "BATCH": "4"}
    work = tmp_path / "my work"
    run_recipe("alma/run.sh", tmp_path, work, "--use_cpu", GENERATE_FLAGS="--max_new_tokens 4", **variables)
    pilot, ours = (history(work / arm)[-1] for arm in ("cl", "ccl"))
    assert (ours["settings"]["schedule"], ours["settings"]["t_max"], ours["scored"]) == ("gap", pilot["gap"], 16)
    assert [row[0] for row in Page(work / "report.html").table("Updates")[1:]] == ["plain", "cl", "ccl"]
    assert all(f"{arm}.zh" in (work / "test.md").read_text() for arm in ("plain", "cl", "ccl"))
    assert "multiple of MICRO_BATCH" in run_recipe("alma/train.sh", work, "cl", code=2, MICRO_BATCH="3", **variables)


@pytest.mark.usefixtures("warm")
def test_the_alpaca_recipe_from_the_records_to_a_benchmark(tmp_path):
    pytest.importorskip("lm_eval")
    data, work = write_records(tmp_path / "alpaca.json", alpaca_records(10)), tmp_path / "my work"
    (tmp_path / "alpaca_eval").mkdir()
    write_records(tmp_path / "alpaca_eval/outputs.json", [{"instruction": "Greet."}])
    variables = {"MODEL": str(write_tiny_model(tmp_path / "tiny-13B")), "STEPS": "2", "BATCH": "4"}
    variables["BENCHMARK_FLAGS"] = f"--tasks alpaca_eval --data {tmp_path} --max-new-tokens 4"
    assert "train cl first" in run_recipe("alpaca/train.sh", data, work, "ccl", code=2, **variables)
    printed = run_recipe("alpaca/run.sh", data, work, "--use_cpu", ARMS="ccl-linear", **variables)
    assert "the paper's 0.00015 x its batch of 128" in printed and history(work / "ccl-linear")[-1]["finished"]
    (answer,) = json.loads((work / "ccl-linear.benchmark/alpaca_eval_outputs.json").read_text())
    assert answer["instruction"] == "Greet."
