"""The manual's own view, schedule and measures, under fairseq-train."""

import shlex
import shutil

import pytest
from fairseq_runs import PLUGIN, assert_same_run, ccl, ccl_refusal, curriculum_state, history, run, train
from pages import code_blocks
from report_files import read_tsv

BLOCKS = code_blocks("extending.md", 'python title="ideas.py"')


@pytest.fixture(scope="module")
def manuals_plugin_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "ideas.py"
    path.write_text("\n".join(BLOCKS))
    return path


def test_the_manuals_command_trains_with_its_view_and_its_schedule(data, manuals_plugin_file):
    assert all(len(block.splitlines()) <= 20 for block in BLOCKS)
    shutil.copytree(data, manuals_plugin_file.with_name("bin"))
    (command,) = code_blocks("extending.md", "sh")
    flags = [PLUGIN if word == "ccl_fairseq" else word for word in shlex.split(command.replace("\\\n", ""))[1:]]
    quick = shlex.split(
        "--cpu --distributed-world-size 1 --num-workers 0 --log-format json --log-interval 1 --dropout 0"
    )
    cl = run("train", *flags, *quick, cwd=manuals_plugin_file.parent).ok().column("train_inner", "cl_loss")
    assert cl[0] == 0 and min(cl[len(cl) // 4 :]) > 0  # with no dropout, only the view can have done that
    first = history(manuals_plugin_file.with_name("run"))[0]
    assert first["competence"] == pytest.approx((first["num_updates"] / first["settings"]["duration"]) ** 2)
    assert (first["settings"]["view"], first["settings"]["schedule"]) == ("blank_words", "ease_in")


@pytest.mark.usefixtures("registries_as_they_were")
def test_such_a_run_resumes_exactly_and_its_checkpoint_runs_no_file(data, manuals_plugin_file, tmp_path):
    plugin = shutil.copy(manuals_plugin_file, tmp_path)
    flags = ["--ccl-plugin", plugin, *shlex.split("--ccl-schedule ease_in --ccl-difficulty cl_share --ccl-duration 14")]
    view, whole, broken = ["--ccl-view", "blank_words"], tmp_path / "whole", tmp_path / "broken"
    flags += ["--save-interval-updates", 9]
    train(data, whole, *flags, *view, "--max-update", 16).ok()
    flags += ["--restore-file", whole / "checkpoint_2_9.pt"]
    assert "has --ccl-view blank_words" in train(data, broken, *flags, "--max-update", 16).refusal()
    train(data, broken, *flags, *view, "--max-update", 16).ok()
    assert_same_run(whole, broken)
    assert curriculum_state(whole)["scores"]["cl_share"].max() < 1

    validate = ["validate", data, "--user-dir", PLUGIN, "--path", whole / "checkpoint_last.pt", "--batch-size", 16]
    validate += ["--task", "ccl_translation", "--num-workers", 0]
    assert "give the file that registers it" in run(*validate).refusal()
    assert "valid_cl" in run(*validate, "--model-overrides", repr({"ccl_plugin": str(plugin)})).ok().log
    assert "--ccl-plugin" in ccl_refusal("difficulty", whole, "--split", "valid")
    ccl("difficulty", whole, "--split", "valid", "--ccl-plugin", plugin)
    assert all(float(row["cl"]) > 0 for row in read_tsv(whole / "difficulty.valid.tsv"))


def test_a_fixed_measure_reads_each_pair(data, manuals_plugin_file, tmp_path):
    from fairseq.data.data_utils import load_indexed_dataset

    train(data, tmp_path, "--ccl-plugin", manuals_plugin_file, "--ccl-difficulty", "expansion", "--max-update", 1).ok()
    source, target = (load_indexed_dataset(str(data / f"train.en-xx.{side}")) for side in ("en", "xx"))
    assert curriculum_state(tmp_path)["fixed"].tolist() == pytest.approx(target.sizes / source.sizes)
