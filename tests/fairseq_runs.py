"""Running `ccl` and the stock fairseq commands on a toy corpus."""

import gc
import importlib
import json
import logging
import multiprocessing
import os
import shlex
import sys
import tempfile
import time
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

REPOSITORY = Path(__file__).parents[1]
PLUGIN = REPOSITORY / "ccl_fairseq"
SHARED_DATA = REPOSITORY.parent / "shared" / "data"

TRAIN_PAIRS, VALID_PAIRS, TEST_PAIRS = 102, 21, 50
EPOCH = 7  # updates: an odd number, so that one of two ranks runs a dummy batch
ANY_TINY = shlex.split(
    "--dropout 0.2 --encoder-layers 1 --decoder-layers 1 --encoder-ffn-embed-dim 16 --decoder-ffn-embed-dim 16 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2 --optimizer adam --lr 0.01 --label-smoothing 0.1 "
    "--batch-size 16 --num-workers 0 --log-format json --log-interval 1 --cpu --distributed-world-size 1"
)
TINY = ANY_TINY + shlex.split("--arch transformer --share-all-embeddings --encoder-embed-dim 16 --decoder-embed-dim 16")
CCL = ["--task", "ccl_translation", "--criterion", "ccl_rdrop"]
BLEU = ["--eval-bleu", "--eval-bleu-remove-bpe", "sentencepiece", "--eval-bleu-args", '{"beam":1,"max_len_b":5}']

# Each command gets a process of its own, forked from one that has loaded the libraries and nothing of ours.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["warm_libraries"])
if str(REPOSITORY / "tests") not in (_path := os.environ.get("PYTHONPATH", "")):  # the server is not told sys.path
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_path, str(REPOSITORY / "tests")]))

# Another build of fairseq batches and initialises otherwise, and has other parameters for its optimiser to resume.
on_the_fork = pytest.mark.skipif(
    "ve-fairseq" not in [name.replace("_", "-") for name in packages_distributions()["fairseq"]],
    reason="the files were written on the fork",
)


def needs_shared(name):
    """Return a mark that skips a test if this shared data set is missing."""
    return pytest.mark.skipif(not (SHARED_DATA / name).exists(), reason=f"needs ../shared/data/{name}")


def ccl(*args):
    """Run a ccl command in this process."""
    from ccl_fairseq.cli import main  # not at the top: the forked commands import this module

    main([str(arg) for arg in args])


def ccl_refusal(*args):
    """Run a ccl command that must be refused, and return its message."""
    with pytest.raises(SystemExit, match=r"^ccl: error: ") as refusal:
        ccl(*args)
    return str(refusal.value)


class Result(NamedTuple):
    """A finished fairseq command's exit status and output."""

    code: int
    log: str

    def ok(self):
        """Assert that the command succeeded, and return this result."""
        assert self.code == 0, self.log[-4000:]
        return self

    def refusal(self):
        """Return the one sentence that a refused command ends with."""
        assert self.code != 0 and "Traceback" not in self.log, self.log[-4000:]
        (sentence,) = [line for line in self.log.splitlines() if line.startswith("ccl: error: ")]
        return sentence

    def stats(self, tag):
        """Return the JSON lines logged under a tag, with the tag taken off their keys."""
        marker = f"| {tag} | {{"
        rows = [json.loads("{" + line.split(marker)[1]) for line in self.log.splitlines() if marker in line]
        return [{key.removeprefix(f"{tag}_"): value for key, value in row.items()} for row in rows]

    def column(self, tag, key):
        """Return one key's numbers from the JSON lines logged under a tag."""
        return [float(row[key]) for row in self.stats(tag)]


def become(argv, cwd, stdout, stderr):
    """Make a forked process look like a command just started."""
    os.chdir(cwd)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    sys.stdout = os.fdopen(1, "w", closefd=False)  # the inherited one takes it for the file that it was
    torch.set_num_threads(1)
    gc.disable()  # the process is short-lived
    logging.root.handlers.clear()  # the command sets up its own
    multiprocessing.set_start_method("fork", force=True)  # for its loader workers
    sys.argv = argv


def _main(command, args, log, cwd):
    """Run a fairseq command in this forked process, with its output in the file `log`."""
    with Path(log).open("w") as file:
        become([command, *args], cwd, file.fileno(), file.fileno())
    importlib.import_module(f"fairseq_cli.{command}").cli_main()


def run_together(command, *arg_lists, cwd=None):
    """Run a fairseq command once for each list of arguments, all at the same time."""
    with tempfile.TemporaryDirectory() as scratch:
        logs = [Path(scratch, f"{index}.log") for index in range(len(arg_lists))]
        processes = [
            PROCESSES.Process(target=_main, args=(command, [str(arg) for arg in args], log, cwd or scratch))
            for args, log in zip(arg_lists, logs, strict=True)
        ]
        for process in processes:
            process.start()
        deadline = time.monotonic() + 240
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()  # a hang fails its test, not the whole suite
            process.join()
        return [Result(process.exitcode, log.read_text()) for process, log in zip(processes, logs, strict=True)]


def run(command, *args, cwd=None):
    """Run one fairseq command, and return its `Result`."""
    return run_together(command, args, cwd=cwd)[0]


def train_args(data, save_dir, *flags, method=CCL, model=TINY, user_dir=PLUGIN):
    """Return fairseq-train's arguments for a toy model."""
    plugin = ["--user-dir", user_dir] if user_dir else []
    return [data, *plugin, *method, *model, "--save-dir", save_dir, *flags]


def train(data, save_dir, *flags, **options):
    """Train a toy model with fairseq-train, and return the `Result`."""
    return run("train", *train_args(data, save_dir, *flags, **options))


def train_on_two_ranks(data, save_dir, *flags, **options):
    with tempfile.TemporaryDirectory() as scratch:
        shared = [
            *train_args(data, save_dir, *flags, **options),
            *shlex.split("--distributed-world-size 2 --distributed-backend gloo --distributed-no-spawn"),
            *["--ddp-backend", "legacy_ddp", "--distributed-init-method", f"file://{scratch}/rendezvous"],
        ]
        return run_together("train", *([*shared, "--distributed-rank", rank] for rank in (0, 1)))


def train_both(*args, **options):
    """Train on two ranks, both of which must succeed."""
    return [result.ok() for result in train_on_two_ranks(*args, **options)]


def history(save_dir, *, without=("elapsed_seconds",)):
    """Return the rows of a run's ccl_history.jsonl, less the keys in `without`."""
    rows = map(json.loads, Path(save_dir, "ccl_history.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if key not in without} for row in rows]


def checkpoint(save_dir, name="checkpoint_last.pt"):
    """Load one of a save folder's checkpoints."""
    return torch.load(Path(save_dir, name), weights_only=True)


def model_weights(save_dir):
    """Return the weights in a run's last checkpoint, without unused buffers."""
    # Some builds save an uninitialised placeholder, and spare copies (fc1_weight) that loading overwrites.
    unused = ("_float_tensor", "_weight", "_bias")
    return {name: value for name, value in checkpoint(save_dir)["model"].items() if not name.endswith(unused)}


def curriculum_state(save_dir, name="checkpoint_last.pt"):
    """Return the curriculum that a run's checkpoint holds."""
    return checkpoint(save_dir, name)["task_state"]["ccl"]["curriculum"]


def assert_same_run(first, second):
    """Compare two runs bit for bit: the model, the sentences' scores and weights, and the history."""
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(model_weights(first), model_weights(second), **exact)
    for key in ("scores", "cl_sums", "weights"):
        torch.testing.assert_close(curriculum_state(first)[key], curriculum_state(second)[key], **exact)
    assert history(first) == history(second)


def assert_resumes_exactly(fit, folder, *flags, at):
    """Train once with a checkpoint at update `at`, and again from that checkpoint. `fit` takes a folder and flags."""
    flags = [*flags, "--save-interval-updates", at]
    fit(folder / "whole", *flags)
    (start,) = (folder / "whole").glob(f"checkpoint_*_{at}.pt")
    fit(folder / "resumed", *flags, "--restore-file", start)
    assert_same_run(folder / "resumed", folder / "whole")


def write_user_dir(folder, source):
    """Write a user's own plugin with this source, and return its folder."""
    folder.mkdir()
    (folder / "__init__.py").write_text(source)
    return folder
