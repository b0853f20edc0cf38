"""Running the stock fairseq-train, and following its log."""

import ctypes
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tqdm import tqdm

from ...core.history import VALIDATION_FILE, read_validations
from ...errors import CCLError
from ...evaluation.runs.fairseq_log import entry_in
from .command import Training

LOG, LAST_CHECKPOINT = "train.log", "checkpoint_last.pt"
_PR_SET_PDEATHSIG = 1

Watcher = Callable[[bool, dict[str, float]], None]  # gets whether a logged entry is a validation's, and its numbers


def train(training: Training, label: str = "Training", watch: Watcher | None = None) -> Path:
    """Start or resume the run, under a progress bar. Gives its last checkpoint."""
    has_begun = (training.save_dir / LAST_CHECKPOINT).exists() and (training.save_dir / VALIDATION_FILE).exists()
    saved = (read_validations(training.save_dir) if has_begun else [])[-1:]
    print(f"{'Resuming' if has_begun else label} with this command, whose log is {training.save_dir / LOG}:")
    print(as_typed(training), flush=True)
    with progress_bar(label, saved[0]["num_updates"] if saved else 0, training.updates, watch) as show:
        run_fairseq(training, show)
    return training.save_dir / LAST_CHECKPOINT


@contextmanager
def progress_bar(label: str, reached: int, updates: int, watch: Watcher | None) -> Iterator[Watcher]:
    with tqdm(
        desc=label,
        total=updates,
        initial=reached,
        smoothing=0,  # so that the time left counts the validations
        miniters=1,
        mininterval=0.5 if sys.stderr.isatty() else 30,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,} updates, {remaining} left{postfix}",
        dynamic_ncols=True,
    ) as bar:

        def show(is_validation: bool, values: dict[str, float]) -> None:
            nonlocal reached
            if watch:
                watch(is_validation, values)
            if is_validation and "bleu" in values:
                bar.set_postfix_str(f"validation BLEU {values['bleu']:.1f}", refresh=False)
            reached = int(values["num_updates"])
            bar.update(reached - bar.n)

        yield show
    if reached < updates:
        print(f"Training stopped at update {reached:,} of {updates:,}.")


def as_typed(training: Training) -> str:
    """The command for a shell."""
    commands = _commands(training, "fairseq-train", [], training.save_dir.resolve())
    return " &\n".join(f"OMP_NUM_THREADS={training.choices.threads} {shlex.join(words)}" for words in commands)


def run_fairseq(training: Training, watch: Watcher, more_flags: Sequence[str] = ()) -> None:
    program = shutil.which("fairseq-train", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if program is None:
        raise CCLError("fairseq-train is not on the PATH; install fairseq, or activate its environment.")
    environment = {**os.environ, "OMP_NUM_THREADS": str(training.choices.threads), "PYTHONUNBUFFERED": "1"}
    environment["LOGLEVEL"] = "INFO"  # fairseq's; the entries are logged at that level
    training.save_dir.mkdir(parents=True, exist_ok=True)
    last_lines: list[str] = []
    with ExitStack() as stack:
        log = stack.enter_context((training.save_dir / LOG).open("a", 1, "utf-8"))
        commands = _commands(training, program, more_flags, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        reader, writer = os.pipe()
        output = stack.enter_context(os.fdopen(reader, encoding="utf-8", errors="replace"))
        with os.fdopen(writer, "w") as pipe:
            processes = [
                subprocess.Popen(words, stdout=pipe, stderr=pipe, env=environment, preexec_fn=end_with_parent)
                for words in commands
            ]
        for process in processes:
            stack.callback(process.wait)
            stack.callback(process.terminate)
        for line in output:
            log.write(line)
            last_lines = [*last_lines[-200:], line.strip()]
            if entry := entry_in(line):
                watch(entry[0] is not None, entry[1])
        codes = [process.wait() for process in processes]
    if any(codes):
        raise CCLError(_explain(codes, last_lines, training.save_dir / LOG))


def _commands(training: Training, program: str, more_flags: Sequence[str], scratch: Path) -> list[list[str]]:
    """On GPUs fairseq starts the processes itself."""
    words, choices = [program, *training.flags(), *more_flags], training.choices
    if choices.device == "cuda" or choices.processes == 1:
        return [words]
    words += ["--distributed-init-method", f"file://{scratch}/rendezvous"]
    return [[*words, "--distributed-rank", str(rank)] for rank in range(choices.processes)]


def end_with_parent() -> None:
    """Or after `kill -9` it would train on unseen, and keep the folder from the command that resumes."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _explain(codes: Sequence[int], lines: Sequence[str], log: Path) -> str:
    if refusal := next((line for line in lines if line.startswith("ccl: error: ")), None):
        return f"fairseq-train stopped: {refusal.removeprefix('ccl: error: ')}"
    text = "\n".join(lines)
    if "out of memory" in text or -signal.SIGKILL in codes:
        cause = "was killed or ran out of memory; run the command again, or start anew with a lower --batch-tokens"
    elif "FloatingPointError" in text:
        cause = "met numbers that are not finite; start anew with a lower --lr, or with --precision fp32"
    elif min(codes) < 0:
        cause = f"was ended by {signal.Signals(-min(codes)).name}; run the command again to resume"
    else:
        cause = f"failed with: {next(filter(None, reversed(lines)), 'no message')[:300].rstrip('.')}"
    return f"fairseq-train {cause}. Its log is {log}."
