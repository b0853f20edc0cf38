"""The curriculum, through stock fairseq-train."""

import json
import shutil

import pytest
import torch
from fairseq_runs import (
    EPOCH,
    PLUGIN,
    TRAIN_PAIRS,
    VALID_PAIRS,
    checkpoint,
    curriculum_state,
    history,
    model_weights,
    run,
    train,
    write_user_dir,
)

from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.text.prepare import prepare_text


def expected_weights(scores, competence, by_max=False):
    share_below = (scores[None] < scores[:, None]).float().mean(1)
    difficulty = (scores - scores.min()) / scores.max() if by_max else share_below
    return torch.exp(1 - (competence - difficulty).abs()) - 1


def test_no_flag_gives_the_linear_curriculum(default_run):
    folder, result = default_run
    rows = history(folder)
    assert "The schedule is linear, because no --ccl-t-max is given" in result.log
    assert "Using the fused loss" in result.log
    assert [(row["format"], row["epoch"], row["num_updates"]) for row in rows] == [
        (1, e, e * EPOCH) for e in range(1, 6)
    ]
    assert [row["competence"] for row in rows] == [0.25, 0.5, 0.75, 1, 1]
    assert [row["curriculum_ended"] for row in rows] == [False, False, False, True, True]
    assert [row["finished"] for row in rows] == [False, False, False, False, True]
    assert all(row["scored"] == TRAIN_PAIRS and row["valid_cl"] > 0 for row in rows)
    assert [row["valid_loss"] for row in rows] == result.column("valid", "loss")
    assert [row["valid_bleu"] for row in rows] == result.column("valid", "bleu")
    assert [row["valid_accuracy"] for row in rows] == result.column("valid", "accuracy")


def test_weights_apply_between_the_first_epoch_and_the_end(default_run):
    _, result = default_run
    plain, weighted = result.column("train_inner", "loss"), result.column("train_inner", "weighted_loss")
    differ = [abs(a - b) > 0.002 for a, b in zip(plain, weighted, strict=True)]
    assert differ == [False] * EPOCH + [True] * 3 * EPOCH + [False] * EPOCH


def test_weights_follow_ranks_and_equation_5(default_run):
    folder, _ = default_run
    state, row = curriculum_state(folder, "checkpoint2.pt"), history(folder)[1]
    torch.testing.assert_close(state["weights"], expected_weights(state["scores"]["cl"], 0.5))
    assert row["train_cl"] == pytest.approx(state["scores"]["cl"].mean().item())
    assert row["mean_weight"] == pytest.approx(state["weights"].mean().item())


@pytest.mark.parametrize("tag", ["train", "valid"])
@pytest.mark.parametrize("key", ["train_cl", "valid_cl", "competence", "mean_weight"])
def test_readings_reach_fairseqs_log(default_run, tag, key):
    folder, result = default_run
    assert result.column(tag, key) == pytest.approx([row[key] for row in history(folder)], abs=1e-4)


def test_readings_reach_tensorboard(data, tmp_path):
    pytest.importorskip("tensorboardX")
    train(data, tmp_path, "--max-epoch", 2, "--tensorboard-logdir", tmp_path / "board").ok()
    events = b"".join(path.read_bytes() for path in (tmp_path / "board" / "valid").iterdir())
    assert all(key in events for key in (b"train_cl", b"valid_cl", b"competence", b"mean_weight"))


def test_the_papers_curriculum_takes_t_max_from_a_pilot_run(corpus, tmp_path):
    data, pilot, second = tmp_path / "data", tmp_path / "the pilot", tmp_path / "second"
    # A toy run does not overfit, so validation sentences of twice the length supply the positive gap.
    for lang in ("en", "xx"):
        lines = (corpus / f"valid.{lang}").read_text().splitlines()
        (tmp_path / f"long.{lang}").write_text("".join(f"{line} {line}\n" for line in lines))
    prepare_text({"train": corpus / "train", "valid": tmp_path / "long"}, data, TextOptions("en", "xx", 120))
    flags = ["--max-epoch", 5]
    off = train(data, pilot, *flags, "--ccl-schedule", "off").ok()
    assert all(row["competence"] is None and row["mean_weight"] == 1 for row in history(pilot))
    assert off.column("train_inner", "weighted_loss") == pytest.approx(off.column("train_inner", "loss"), abs=0.001)
    t_max = history(pilot)[3]["gap"]

    gap_flags = [*flags, "--ccl-t-max", pilot]
    result = train(data, second, *gap_flags).ok()
    assert "The schedule is gap" in result.log and "has not finished" not in result.log
    for row in history(second):
        assert row["competence"] == pytest.approx(min(1, max(0, (row["valid_cl"] - row["train_cl"]) / t_max)))
    assert float(checkpoint(second)["cfg"]["criterion"]["ccl_t_max"]) == t_max

    shutil.rmtree(pilot)
    assert b"the pilot" not in (second / "checkpoint_last.pt").read_bytes()
    train(data, second, *gap_flags, "--max-epoch", 6).ok()
    assert history(second)[-1]["settings"]["t_max"] == t_max


def test_a_run_that_stops_in_mid_epoch_has_a_last_row(data, tmp_path):
    result = train(data, tmp_path, "--max-update", 10, "--validate-interval-updates", 2).ok()
    # The log has what is in force, and the curriculum ends at update 8.
    assert result.column("train_inner", "competence") == [0] * 6 + [7 / 8] * 4
    assert [weight == 1 for weight in result.column("train_inner", "mean_weight")] == [True] * 6 + [False] + [True] * 3
    rows = history(tmp_path)
    assert [(row["num_updates"], row["provisional"], row["finished"]) for row in rows] == [
        (7, False, False),
        (10, True, True),
    ]


def test_interval_updates_the_curriculum_within_epochs(data, tmp_path):
    train(data, tmp_path, "--max-epoch", 2, "--ccl-interval", 4, "--ccl-schedule", "sqrt", "--ccl-duration", 12).ok()
    rows = history(tmp_path)
    assert [row["num_updates"] for row in rows] == [4, 7, 8, 12, 14]
    assert [row["competence"] for row in rows] == pytest.approx([(n / 12) ** 0.5 for n in (4, 7, 8, 12, 12)])


def test_a_curriculum_shorter_than_an_epoch_prescores(data, tmp_path):
    result = train(data, tmp_path, "--max-epoch", 1).ok()
    assert [row["num_updates"] for row in history(tmp_path)] == [1, 2, 3, 4, 5, 7]
    assert history(tmp_path)[0]["scored"] == TRAIN_PAIRS
    assert result.column("train_inner", "weighted_loss")[0] != pytest.approx(
        result.column("train_inner", "loss")[0], rel=0.01
    )


def test_probes_and_validation_options_leave_training_alone(data, default_run, tmp_path):
    folder, _ = default_run
    train(data, tmp_path, "--max-epoch", 5, "--validate-interval", 2, "--validate-interval-updates", 3,
          "--max-valid-steps", 0, "--valid-subset", "valid,test").ok()  # fmt: skip
    torch.testing.assert_close(model_weights(tmp_path), model_weights(folder), rtol=0, atol=0)
    assert [row["valid_cl"] for row in history(tmp_path)] == [row["valid_cl"] for row in history(folder)]


def test_the_probe_repeats_itself_on_an_unchanged_model(data, tmp_path):
    train(data, tmp_path, "--max-epoch", 2, "--lr", 1e-30).ok()
    first, second = history(tmp_path)
    assert first["valid_cl"] == second["valid_cl"] and first["train_cl"] != second["train_cl"]


def test_schedule_off_needs_no_validation(data, tmp_path):
    train(data, tmp_path, "--max-epoch", 1, "--ccl-schedule", "off", "--disable-validation").ok()
    (row,) = history(tmp_path)
    assert row["valid_cl"] is None and row["train_cl"] > 0


def test_weights_follow_length_as_difficulty(data, tmp_path):
    from fairseq.data.data_utils import load_indexed_dataset

    flags = ["--ccl-duration", 14, "--ccl-difficulty", "length", "--ccl-normalize", "max"]
    train(data, tmp_path, "--max-epoch", 1, *flags).ok()
    source = load_indexed_dataset(str(data / "train.en-xx.en"))
    lengths = torch.tensor(source.sizes).float()
    torch.testing.assert_close(curriculum_state(tmp_path)["weights"], expected_weights(lengths, 0.5, by_max=True))


def test_nll_as_difficulty_with_mean_reduction(data, tmp_path):
    flags = ["--ccl-duration", 14, "--ccl-difficulty", "nll", "--ccl-reduction", "mean", "--ccl-normalize", "max"]
    train(data, tmp_path, "--max-epoch", 1, *flags).ok()
    state = curriculum_state(tmp_path)
    assert 3 < state["scores"]["nll"].mean() < 6  # about log(120) a token
    torch.testing.assert_close(state["weights"], expected_weights(state["scores"]["nll"], 0.5, by_max=True))
    assert history(tmp_path)[0]["train_cl"] == pytest.approx(state["scores"]["cl"].mean().item())


def test_a_difficulty_file_is_read_once_and_kept_in_the_checkpoint(data, tmp_path):
    scores = torch.arange(TRAIN_PAIRS) % 13 + 2.0
    path = tmp_path / "my scores.txt"
    path.write_text("".join(f"{score}\n" for score in scores.tolist()))
    flags = ["--ccl-duration", 28, "--ccl-difficulty-file", path]
    train(data, tmp_path, "--max-epoch", 1, *flags).ok()
    path.unlink()
    train(data, tmp_path, "--max-epoch", 2, *flags).ok()
    torch.testing.assert_close(curriculum_state(tmp_path)["weights"], expected_weights(scores, 0.5))


def test_alpha_is_zero_during_its_warmup(data, tmp_path):
    flags = ["--max-update", 4, "--ccl-schedule", "off"]
    warmed = train(data, tmp_path / "a", *flags, "--ccl-alpha-warmup", 3).ok().column("train_inner", "loss")
    without = train(data, tmp_path / "b", *flags, "--ccl-alpha", 0).ok().column("train_inner", "loss")
    assert warmed[:3] == without[:3] and warmed[3] > without[3] + 0.1


def test_early_stopping_before_the_end_warns(data, tmp_path):
    result = train(data, tmp_path, "--max-epoch", 20, "--patience", 2, "--lr", 1e-30).ok()
    assert "early stop since" in result.log and result.log.count("the unbiased stage never ran") == 1
    assert [row["finished"] for row in history(tmp_path)] == [False, False, True]


def test_update_freq_counts_in_the_duration(data, tmp_path):
    train(data, tmp_path, "--max-epoch", 3, "--update-freq", "1,3").ok()
    rows = history(tmp_path)
    assert [row["num_updates"] for row in rows] == [7, 10, 13]
    assert rows[0]["settings"]["duration"] == 10 and rows[-1]["scored"] == TRAIN_PAIRS


# fairseq's --amp asks for CUDA's autocast and loss scaler, which do nothing on a CPU. These are the CPU's.
ON_A_CPU = """
import torch
from fairseq.models.transformer import TransformerDecoderBase
import ccl_fairseq.tasks

torch.cuda.amp.autocast = lambda enabled: torch.autocast("cpu", torch.float16, enabled)
torch.cuda.amp.GradScaler = lambda **options: torch.amp.GradScaler("cpu", **options)

def output_layer(decoder, features, stock=TransformerDecoderBase.output_layer):
    if torch.is_grad_enabled():
        print("A product in training gives", torch.mm(features[0], features[0].T).dtype, flush=True)
    return stock(decoder, features)

TransformerDecoderBase.output_layer = output_layer
"""


@pytest.mark.parametrize(
    "precision",
    [["--fp16", "--fp16-no-flatten-grads", "--fp16-init-scale", 4], ["--amp", "--amp-init-scale", 4]],
    ids=["fp16", "amp"],
)
def test_reduced_precision_keeps_the_table_in_fp32(data, default_run, tmp_path, precision):
    plugin = write_user_dir(tmp_path / "on_a_cpu", ON_A_CPU)
    log = train(data, tmp_path, "--max-epoch", 2, *precision, user_dir=plugin).ok().log
    assert "gives torch.float16" in log and "gives torch.float32" not in log
    assert curriculum_state(tmp_path)["scores"]["cl"].dtype == torch.float32
    assert history(tmp_path)[0]["train_cl"] == pytest.approx(history(default_run[0])[0]["train_cl"], rel=0.1)


def test_a_folder_from_fairseq_preprocess_trains(corpus, tmp_path):
    (tmp_path / "long.en").write_text("the dog sees a cat and " * 3 + "\n")
    (tmp_path / "long.xx").write_text("la hundo un gato vidas " * 3 + "\n")
    run("preprocess", "-s", "en", "-t", "xx", "--trainpref", corpus / "train", "--validpref", tmp_path / "long",
        "--joined-dictionary", "--destdir", tmp_path / "bin").ok()  # fmt: skip
    result = train(tmp_path / "bin", tmp_path / "run", "--max-epoch", 2, "--ccl-prescore", "yes").ok()
    assert [row["scored"] for row in history(tmp_path / "run")] == [TRAIN_PAIRS] * 2
    assert "--ccl-reduction mean removes it" in result.log


def test_fairseq_validate_repeats_the_runs_figures(data, default_run):
    folder, _ = default_run
    flags = ["--user-dir", PLUGIN, "--task", "ccl_translation", "--batch-size", 16, "--log-format", "json", "--cpu"]
    result = run("validate", data, "--path", folder / "checkpoint_last.pt", *flags).ok()
    stats, row = result.stats("valid")[-1], history(folder)[-1]
    assert float(stats["loss"]) == pytest.approx(row["valid_loss"], abs=0.001)
    assert float(stats["valid_cl"]) == pytest.approx(row["valid_cl"], abs=1e-4)
    assert float(stats["bsz"]) == VALID_PAIRS


def test_fairseq_hydra_train_trains_and_resumes(data, tmp_path):
    stack = {"layers": 1, "embed_dim": 16, "ffn_embed_dim": 16, "attention_heads": 2}
    sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in stack.items()}
    (tmp_path / "toy.yaml").write_text(f"""# @package _group_
common: {{user_dir: {json.dumps(str(PLUGIN))}, cpu: true}}
task: {{_name: ccl_translation, data: {json.dumps(str(data))}}}
criterion: {{_name: ccl_rdrop, ccl_t_max: 0.5, ccl_prescore: yes}}
model: {json.dumps({"_name": "transformer_tiny", "dropout": 0.2, **sizes})}
dataset: {{batch_size: 16, num_workers: 0}}
optimization: {{max_epoch: 2, lr: [0.01]}}
optimizer: {{_name: adam}}
lr_scheduler: {{_name: fixed}}
checkpoint: {{save_dir: {json.dumps(str(tmp_path / "run"))}}}
distributed_training: {{distributed_world_size: 1}}
""")
    command = ["hydra_train", "--config-dir", tmp_path, "--config-name", "toy"]
    run(*command).ok()
    run(*command, "optimization.max_epoch=3").ok()
    rows = history(tmp_path / "run")
    assert [row["epoch"] for row in rows] == [1, 2, 3]
    assert rows[0]["settings"].items() >= {"schedule": "gap", "t_max": 0.5, "prescore": True}.items()
    assert checkpoint(tmp_path / "run")["cfg"]["criterion"]["ccl_t_max"] == "0.5"
