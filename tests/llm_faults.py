"""`ccl finetune` in a process of its own, which dies or waits at a chosen point."""

import os
import resource
import signal
import sys
from pathlib import Path

from fairseq_runs import become, ccl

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
