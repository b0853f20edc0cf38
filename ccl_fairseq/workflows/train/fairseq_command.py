"""Building the fairseq-train command from the choices, running it, and following its log."""

import ctypes
import json
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...core.pacer import ENVIRONMENT_VARIABLE, Pacer
from ...core.settings import flag
from ...errors import CCLError, note
from ...evaluation.runs import entry_in
from ...files.atomic import naming_write_errors, write_text_atomically
from ...files.signals import uninterrupted
from .choices import Choices
from .defaults import FRAMES_IN_A_TOKEN, MOST_TOKENS_OF_A_STEP
from .media import adapt_flags, media_of
from .progress import LOG, Watcher

LAST_CHECKPOINT, COMMAND_FILE = "checkpoint_last.pt", "fairseq-command.sh"
_PR_SET_PDEATHSIG = 1
_METHODS = {
    "staged": "--ccl-recipe staged",
    "rdrop": "--ccl-schedule off",
    "ccl": "--ccl-schedule gap",
    "baseline": "--ccl-views 1 --ccl-schedule off",
}
_OPTIMIZERS = {"muon": "ccl_muon", "adam": "adam"}
_NO_EPOCH_INTERVAL = 1_000_000  # a small corpus has hundreds of epochs, so validating and saving go by updates
_GREEDY = '{"beam":1,"max_len_a":2,"max_len_b":10}'


def training_flags(choices: Choices, manifest: dict[str, Any]) -> dict[str, str]:
    """Return fairseq-train's flags for the choices and a prepared folder's record, but for paths and the user's own.

    They are grouped by choice or by purpose, so that `ccl compare` can put the user's in the place of some.
    """
    updates = choices.updates or 0
    interval, log_interval = math.ceil(updates / choices.validations), min(50, max(1, updates // 200))
    groups = {
        "machine": f"{_hardware_flags(choices)} --skip-invalid-size-inputs-valid-test --eval-bleu-args {_GREEDY}",
        "run": f"""-s {manifest["source_lang"]} -t {manifest["target_lang"]} --seed {choices.seed}
            --max-update {updates} --log-format json --log-interval {log_interval}
            --eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric""",
        "method": f"--task ccl_translation --criterion ccl_rdrop {_METHODS[choices.method]}",
        "alpha": f"--ccl-alpha {choices.alpha}" * (choices.method != "baseline"),
        "average": f"--ccl-average {choices.average}",
        "model": f"""{_architecture_flags(choices)} {_batch_size_flags(choices, manifest)}
            --optimizer {_OPTIMIZERS[choices.optimizer]} --adam-betas (0.9,0.98) --lr-scheduler polynomial_decay""",
        **{
            name: f"{flag(name)} {getattr(choices, name)}"
            for name in ("lr", "dropout", "label_smoothing", "weight_decay")
        },
        "decay": f"--total-num-update {updates}",
        "warmup": f"--warmup-updates {int(choices.warmup * updates)}",
        "precision": f"--{choices.precision}" * (choices.precision != "fp32"),
        "validations": f"""--validate-interval {_NO_EPOCH_INTERVAL} --validate-interval-updates {interval}
            --save-interval {_NO_EPOCH_INTERVAL} --save-interval-updates {interval} --keep-interval-updates 1
            --no-epoch-checkpoints""",
    }
    return adapt_flags(groups, manifest)


def _architecture_flags(choices: Choices) -> str:
    """Return the architecture flags. They are limited to what transformers and CTranslate2 can both run."""
    sides = (
        f"--{side}-layers {layers} --{side}-embed-dim {choices.width} --{side}-ffn-embed-dim {choices.ffn_width} "
        f"--{side}-attention-heads {choices.heads} --{side}-normalize-before"
        for side, layers in (("encoder", choices.encoder_layers), ("decoder", choices.decoder_layers))
    )
    return f"--arch transformer --share-all-embeddings {' '.join(sides)}"


def _batch_size_flags(choices: Choices, manifest: dict[str, Any]) -> str:
    longest, scale = manifest["splits"]["train"]["longest"], FRAMES_IN_A_TOKEN if media_of(manifest) == "speech" else 1
    steps = math.ceil(choices.batch_tokens / choices.processes / (scale * MOST_TOKENS_OF_A_STEP))
    tokens = choices.batch_tokens // (choices.processes * steps)
    if tokens <= longest:  # fairseq would skip that sentence
        note(f"Each process takes {longest + 1} subwords a step and not {tokens}, so that the longest sentence fits.")
        tokens = longest + 1
    valid = f"--max-tokens-valid {scale * 4096}"
    return f"--max-tokens {tokens} --update-freq {steps} --required-batch-size-multiple 1 {valid}"


def _hardware_flags(choices: Choices) -> str:
    flags = "--cpu --num-workers 0" if choices.device == "cpu" else "--num-workers 1"
    flags += f" --distributed-world-size {choices.processes}"
    if choices.processes > 1:
        flags += " --ddp-backend legacy_ddp" + " --distributed-no-spawn" * (choices.device == "cpu")
    return flags


def write_script(flags: Sequence[str | Path], save_dir: Path, choices: Choices, is_paced: bool) -> None:
    """Save the command as a shell script, which finds its files wherever the model's folder is moved."""

    def quoted(word: str | Path) -> str:
        if isinstance(word, Path) and (word := word.absolute()).is_relative_to(folder := save_dir.absolute().parent):
            return f'"$folder"/{shlex.quote(str(word.relative_to(folder)))}'
        return shlex.quote(str(word))

    pace = f" {ENVIRONMENT_VARIABLE}={quoted(save_dir)}" * is_paced
    command = f"OMP_NUM_THREADS={choices.threads}{pace} fairseq-train {' '.join(map(quoted, flags))}"
    lines = (" ".join([command, *own, '"$@"']) for own in _flags_of_processes(choices, "/tmp/ccl-rendezvous-$$"))
    write_text_atomically(save_dir / COMMAND_FILE, 'folder=$(dirname "$0")/..\n' + " &\n".join(lines) + "\n")


def run_fairseq(
    flags: Sequence[str | Path], save_dir: Path, choices: Choices, watch: Watcher, pacer: Pacer | None
) -> None:
    """Run fairseq-train to its end, log its output in the save folder, and pass each logged entry to `watch`."""
    program = shutil.which("fairseq-train", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if program is None:
        raise CCLError("fairseq-train is not on the PATH; install fairseq, or activate its environment.")
    environment = {**os.environ, "OMP_NUM_THREADS": str(choices.threads), "PYTHONUNBUFFERED": "1"}
    environment["LOGLEVEL"] = "INFO"  # fairseq's; the entries are logged at that level
    environment[ENVIRONMENT_VARIABLE] = json.dumps(asdict(pacer)) if pacer else ""
    last_lines, refusal = deque[str](maxlen=200), ""
    with naming_write_errors(save_dir / LOG), ExitStack() as stack:
        log = stack.enter_context((save_dir / LOG).open("a", 1, "utf-8"))
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        reader, writer = os.pipe()
        output = stack.enter_context(os.fdopen(reader, encoding="utf-8", errors="replace"))
        processes = []
        with os.fdopen(writer, "w") as pipe, uninterrupted():  # so that no signal leaves a process behind
            for own in _flags_of_processes(choices, f"{scratch}/rendezvous"):
                words = [program, *flags, *own]
                process = subprocess.Popen(words, stdout=pipe, stderr=pipe, env=environment, preexec_fn=end_with_parent)
                processes.append(stack.enter_context(process))
                stack.callback(process.kill)  # it may swallow a SIGTERM while it starts, and it saves atomically
        for line in output:
            log.write(line)
            last_lines.append(line.strip())
            refusal = refusal or line.partition("ccl: error: ")[2].strip()
            if entry := entry_in(line):
                watch(entry[0] is not None, entry[1])
        codes = [process.wait() for process in processes]
    if any(codes) and refusal:
        raise CCLError(f"fairseq-train stopped: {refusal}")
    if any(codes):
        raise CCLError(_explain_fairseq_failure(codes, last_lines, save_dir / LOG))


def _flags_of_processes(choices: Choices, rendezvous: str) -> list[list[str]]:
    """Return the further flags of each process to start. On GPUs there is one, and fairseq starts the others."""
    if choices.processes == 1:
        return [[]]
    meeting = ["--distributed-init-method", f"file://{rendezvous}"]  # all runs of a Slurm job would take one port
    ranks = range(1 if choices.device == "cuda" else choices.processes)
    return [[*meeting, "--distributed-rank", str(rank)] for rank in ranks]


def end_with_parent() -> None:
    """Have this process end when its parent does, or after `kill -9` it would train on and keep the folder locked."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _explain_fairseq_failure(codes: Sequence[int], lines: Sequence[str], log: Path) -> str:
    text = "\n".join(lines)
    if "out of memory" in text or -signal.SIGKILL in codes:
        cause = "was killed or ran out of memory; run the command again, or start anew with a lower --batch-tokens"
    elif "No space left on device" in text or "PytorchStreamWriter failed" in text:
        cause = f"cannot write in {log.parent}; make room on the disk, and run the command again"
    elif "FloatingPointError" in text:
        cause = "met numbers that are not finite; start anew with a lower --lr, or with --precision fp32"
    elif min(codes) < 0:
        cause = f"was ended by {signal.Signals(-min(codes)).name}; run the command again to resume"
    else:
        cause = f"failed with: {next(filter(None, reversed(lines)), 'no message')[:300].rstrip('.')}"
    return f"fairseq-train {cause}. Its log is {log}."
