"""Loading the plugin, and adding its hook to another task."""

import re
import shutil
import sysconfig
from pathlib import Path

import pytest
import torch
from fairseq_runs import CCL, EPOCH, PLUGIN, REPOSITORY, TRAIN_PAIRS, history, run, train, train_args, write_user_dir

CUSTOM_TASK = """
import torch
from fairseq.data import ConcatDataset
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from ccl_fairseq.tasks import CurriculumHook

@register_task("custom", dataclass=TranslationConfig)
class Custom(CurriculumHook, TranslationTask):
"""


def train_custom_task(data, tmp_path, methods, *flags):
    user_dir = write_user_dir(tmp_path / "mine", CUSTOM_TASK + methods)
    return train(data, tmp_path / "run", "--task", "custom", *flags, user_dir=user_dir)


@pytest.mark.parametrize("form", ["name", "relative path", "trailing slash", "symlink", "another copy"])
def test_the_plugin_loads_once_however_it_is_named(data, tmp_path, form):
    if form == "name" and not Path(sysconfig.get_path("purelib"), "ccl_fairseq").exists():
        pytest.skip("the bare name needs the package in site-packages")
    (tmp_path / "link").symlink_to(PLUGIN)
    if form == "another copy":
        shutil.copytree(PLUGIN, tmp_path / "copy" / "ccl_fairseq")
    user_dir, cwd = {
        "name": ("ccl_fairseq", tmp_path),
        "relative path": ("./ccl_fairseq", REPOSITORY),
        "trailing slash": (f"{PLUGIN}/", tmp_path),
        "symlink": ("link", tmp_path),
        "another copy": ("copy/ccl_fairseq", tmp_path),
    }[form]
    result = run("train", *train_args(data, tmp_path / "run", "--max-epoch", 2, user_dir=user_dir), cwd=cwd).ok()
    assert result.log.count("The schedule is") == 1 and len(history(tmp_path / "run")) == 2


def test_the_manuals_own_task_trains_with_a_curriculum(data, tmp_path):
    (source,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / "own-task.md").read_text(), re.DOTALL)[:1]
    user_dir = write_user_dir(tmp_path / "my_plugin", source)
    train(
        data, tmp_path, "--max-epoch", 2, "--ccl-duration", 14, method=[*CCL, "--task", "my_task"], user_dir=user_dir
    ).ok()
    assert [(row["competence"], row["scored"]) for row in history(tmp_path)] == [(0.5, TRAIN_PAIRS), (1, TRAIN_PAIRS)]


def test_a_dataset_whose_ids_collide_is_refused(data, tmp_path):
    methods = """
    def load_dataset(self, split, **kwargs):
        super().load_dataset(split, **kwargs)
        self.datasets[split] = ConcatDataset([self.datasets[split]] * 2)
"""
    assert 'sample["id"]' in train_custom_task(data, tmp_path, methods, "--max-epoch", 2).refusal()


def test_steps_that_overflow_leave_the_curriculum_finite(data, tmp_path):
    """The 3rd step and the first epoch's last give NaN, and fp16 training drops them."""
    methods = f"""
    steps = 0
    def train_step(self, sample, model, **kwargs):
        torch.Tensor.cuda = lambda tensor: tensor  # fairseq assumes a GPU when it handles an overflow
        self.steps += 1
        factor = float("nan") if self.steps in (3, {EPOCH}) else 1
        with model.decoder.layers[0].register_forward_hook(lambda _, __, out: (out[0] * factor, *out[1:])):
            return super().train_step(sample, model, **kwargs)
"""
    flags = ["--max-epoch", 2, "--ccl-t-max", 1, "--ccl-duration", 99, "--validate-interval", 2]
    result = train_custom_task(data, tmp_path, methods, *flags, "--memory-efficient-fp16", "--fp16-init-scale", 4).ok()
    first, second = history(tmp_path / "run")
    assert result.log.count("overflow detected") == 2
    assert (first["epoch"], first["num_updates"], second["num_updates"]) == (1, EPOCH - 2, 2 * EPOCH - 2)
    assert first["scored"] < second["scored"] == TRAIN_PAIRS
    values = [[row["train_cl"], row["competence"], *row["weight_quantiles"]] for row in (first, second)]
    assert torch.tensor(values).isfinite().all()
