"""The commands that wrote the released files and folders, for the tests to run again."""

import shlex

import pytest
from fairseq_runs import BLEU, CCL, PLUGIN, REPOSITORY, TINY, history, run, train_args
from image_runs import TINY_WITH_IMAGES, with_images
from llm_runs import logged, tiny_model, trained, with_lora
from speech_runs import FRAMEMASK, S2T

FILES, FOLDERS = (REPOSITORY / "tests" / "released" / name for name in ("files", "folders"))
# These hold their own absolute path, which is committed as this word.
WITH_OWN_PATH = {
    FILES: ("tuned/ccl_finetune.json", "speech/config_st.yaml"),
    FOLDERS: ("tuned/model/ccl_finetune.json",),
}
OWN_PATH = "THIS_FOLDER"

# Each is stopped at STOP, within its second epoch, and that checkpoint is kept.
STOP, END = 9, 16
FAIRSEQ_RUNS = {
    "text": ("bin", CCL, [*TINY, *BLEU, "--ccl-alpha-warmup", 2, "--ccl-interval", 4]),
    "images": (
        "bin",
        with_images("features.h5"),
        [*TINY_WITH_IMAGES, *shlex.split("--ccl-t-max 0.05 --ccl-prescore yes --ccl-reduction mean")],
    ),
    "speech": (
        "speech",
        FRAMEMASK,
        [*S2T, *shlex.split("--ccl-schedule sqrt --ccl-difficulty nll --ccl-divergence js")],
    ),
}

TRAINER_STOP = 4
TRAINER_RUNS = {
    "substitution": (
        tiny_model,
        {"ccl_t_max": 0.5, "ccl_interval": 2, "ccl_prescore": "yes", "label_smoothing_factor": 0.1},
    ),
    "dropout": (lambda: tiny_model("marian"), {"ccl_view": "dropout"}),
    "lora": (lambda: with_lora(tiny_model(), lora_dropout=0.3), {"ccl_view": "dropout", "ccl_prescore": "yes"}),
}

FINETUNE = shlex.split("finetune --model base --data records.jsonl --output_dir tuned --optim sgd --ccl_duration 3")
BENCHMARK = shlex.split("benchmark base --data benchmarks --out scores --max-new-tokens 4 --tasks")


def train_fairseq(name, folder, save_dir, updates, user_dir=PLUGIN):
    """What the run logged at each update, and its history."""
    data, method, model = FAIRSEQ_RUNS[name]
    flags = ["--max-update", updates, "--ccl-duration", 15, "--no-epoch-checkpoints", "--log-interval", 1]
    result = run(
        "train", *train_args(data, save_dir, *flags, method=method, model=model, user_dir=user_dir), cwd=folder
    )
    losses = {key: result.ok().column("train_inner", key) for key in ("loss", "cl_loss", "weighted_loss")}
    return {"losses": losses, "history": history(folder / save_dir)}


def train_trainer(name, output_dir, **more):
    model, settings = TRAINER_RUNS[name]
    common = {"max_steps": 8, "eval_strategy": "epoch", "ccl_duration": 7, "learning_rate": 0.02}
    trainer = trained(output_dir, model(), **common, **settings, **more)
    losses = {key: logged(trainer, key) for key in ("loss", "cl_loss", "nll_loss", "mean_weight")}
    return {"losses": losses, "history": history(output_dir)}


_TOY = (
    "--encoder-layers 1 --decoder-layers 1 --width 16 --ffn-width 16 --heads 2 --batch-tokens 128 --beam 1 --device cpu"
)
TRAIN = shlex.split(f"train pairs.tsv -s en -t xx {_TOY} --precision fp32 --validations 2 --lr 0.02 --updates 400")
TUNE = shlex.split(
    "train pairs.tsv -s en -t de --columns 1,2 --from t5 --beam 1 --device cpu --validations 1 --updates 4"
)
COMPARE = shlex.split(f"compare pairs.tsv -s en -t xx {_TOY} --validations 1 --updates 4 --out comparison --arms")
CLEAN = shlex.split("clean noisy -s en -t xx --out cleaned")
CLEAN_MODELS = shlex.split("--encoder-layers 1 --decoder-layers 1 --width 8 --ffn-width 8 --heads 1 --updates 2")
EXPORTS = [(model, form) for model in ("model", "tuned") for form in ("transformers", "ctranslate2")]


def train_on_noisy_pairs(folder, save_dir, user_dir=PLUGIN):
    """Train with the staged recipe and --ccl-drop-implausible, and return the losses and the history."""
    flags = ["--ccl-recipe", "staged", "--ccl-drop-implausible", "--ccl-duration", END, "--max-update", END]
    flags += ["--save-interval-updates", STOP, "--no-epoch-checkpoints"]
    result = run("train", *train_args("noisy-bin", save_dir, *flags, user_dir=user_dir), cwd=folder).ok()
    return {"losses": {"nll_loss": result.column("train_inner", "nll_loss")}, "history": history(folder / save_dir)}


def flattened(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: each for name, part in parts for key, each in flattened(part, f"{path}/{name}").items()}


def assert_same_figures(ours, released, skipped_updates=0):
    """Compare two runs' losses and histories, allowing for another processor's rounding and the log's."""
    losses = {key: values[skipped_updates:] for key, values in released["losses"].items()}
    assert flattened(ours) == {
        key: pytest.approx(value, rel=2e-3, abs=2e-4) if isinstance(value, float) else value
        for key, value in flattened({**released, "losses": losses}).items()
    }
