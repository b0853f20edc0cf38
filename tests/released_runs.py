"""The commands that wrote tests/released/files, for the tests to run again. Paths are relative to that folder."""

import shlex

from fairseq_runs import BLEU, CCL, PLUGIN, REPOSITORY, TINY, history, run, train_args
from image_runs import TINY_WITH_IMAGES, with_images
from llm_runs import logged, tiny_model, trained, with_lora
from speech_runs import FRAMEMASK, S2T

FILES = REPOSITORY / "tests" / "released" / "files"
# These hold their own absolute path, which is committed as this word.
WITH_OWN_PATH, OWN_PATH = ("tuned/ccl_finetune.json", "speech/config_st.yaml"), "THIS_FOLDER"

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
