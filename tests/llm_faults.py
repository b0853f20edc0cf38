"""Tuning in a process of its own, which dies or waits at a chosen point, or is one of two ranks."""

import os
import resource
import signal
import sys
from pathlib import Path

import pytest
import torch
from fairseq_runs import become, ccl
from llm_runs import tiny_model, trained

from ccl_fairseq.errors import CCLError
from ccl_fairseq.files.lock import hold_folder

_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree")


def _finetune(command, on_change):
    """Run the command, and call `on_change` with the paths just before each change that Python makes to a file."""

    def watch(event, args):
        if event in _CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
            on_change(" ".join(str(arg) for arg in args[:2]))

    silence = os.open(os.devnull, os.O_WRONLY)
    become(["ccl"], Path.cwd(), silence, silence)
    sys.addaudithook(watch)
    ccl(*command)


def finetune_until_killed(command, stage, delay, size):
    """Run the command, which dies `delay` changes after the first to a path that holds `stage`.

    With a `size`, it dies within the next write that takes a file past that, whichever library makes the write.
    """
    changes = []

    def on_change(paths):
        if changes or stage in paths:
            changes.append(paths)
        if len(changes) <= delay:
            return
        if size is None:
            os.kill(os.getpid(), signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # as sudden as SIGKILL
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _finetune(command, on_change)


def finetune_until_told(command, connection):
    """Run the command, which waits for a message after training and before the final model is in place."""

    def on_change(paths):
        if "_model.tmp/config.json" in paths:
            connection.send("saving the model")
            connection.recv()

    _finetune(command, on_change)


def train_as_rank(rank, folder, settings):
    """Train on even and odd data, resume, and be refused a locked folder, as one of two ranks."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # accelerate asks for them, and finds the group made
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    settings = {**settings, "per_device_train_batch_size": 2, "ddp_backend": "gloo"}
    torch.save(trained(folder / "even", tiny_model(), train=12, **settings).state.log_history, folder / f"log{rank}")
    odd = {"train": 9, "ccl_view": "dropout", "ddp_find_unused_parameters": True, **settings}
    trained(folder / "whole", tiny_model("gpt2"), **odd)
    last = trained(folder / "resumed", tiny_model("gpt2"), resume=folder / "whole/checkpoint-5", **odd)
    if rank == 1:
        hold_folder(folder / "taken/_lock")  # to the first rank, this is another run
    last.accelerator.wait_for_everyone()
    with pytest.raises(CCLError, match="Another run is training"):
        trained(folder / "taken", tiny_model(), **settings)
    last.accelerator.end_training()
