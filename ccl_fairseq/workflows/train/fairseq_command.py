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
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...core.history import VALIDATION_FILE, read_validations
from ...core.pacer import ENVIRONMENT_VARIABLE, Pacer
from ...data.prepared_folder import read_manifest
from ...errors import CCLError, note
from ...evaluation.runs import entry_in
from ...files.atomic import naming_write_errors, write_text_atomically
from ...files.signals import uninterrupted
from .choices import Choices
from .defaults import MOST_TOKENS_OF_A_STEP
from .speed_trial import Watcher
from .training_backend import LOG, progress_bar

LAST_CHECKPOINT, COMMAND_FILE = "checkpoint_last.pt", "fairseq-command.sh"
_PR_SET_PDEATHSIG = 1
_PLUGIN = Path(__file__).parents[2]
_METHODS = {
    "staged": "--ccl-recipe staged",
    "rdrop": "--ccl-schedule off",
    "ccl": "--ccl-schedule gap",
    "baseline": "--ccl-views 1 --ccl-schedule off",
}
_OPTIMIZERS = {"muon": "ccl_muon", "adam": "adam"}
_NO_EPOCH_INTERVAL = 1_000_000  # a small corpus has hundreds of epochs, so validating and saving go by updates
_GREEDY = json.dumps({"beam": 1, "max_len_a": 2, "max_len_b": 10})


@dataclass(frozen=True)
class FairseqCommand:
    """One run of fairseq-train."""

    data: Path
    save_dir: Path
    choices: Choices
    start: Path | None = None  # a checkpoint to go on from
    pilot: Path | None = None  # for the paper's method, the save folder of the same run as rdrop
    pacer: Pacer | None = None  # shortens the run to meet a deadline

    @property
    def updates(self) -> int:
        assert self.choices.updates is not None, "pacing has not set the length"
        return self.choices.updates

    @property
    def manifest(self) -> dict[str, Any]:
        """The record of the prepared data, with its languages and sizes."""
        if (manifest := read_manifest(self.data)) is None:
            raise CCLError(f"{self.data} holds no prepared data; restore it, or start the run anew.")
        return manifest

    def flags(self) -> list[str]:
        """Return the command's flags. The user's own come last, and so win."""
        choices, manifest = self.choices, self.manifest
        interval = math.ceil(self.updates / choices.validations)
        words = [self.data, "-s", manifest["source_lang"], "-t", manifest["target_lang"], "--save-dir", self.save_dir]
        words += ["--user-dir", _PLUGIN, "--task", "ccl_translation", "--criterion", "ccl_rdrop"]
        words += _METHODS[choices.method].split()
        words += ["--ccl-t-max", self.pilot] if self.pilot else []
        words += ["--ccl-alpha", choices.alpha] if choices.method != "baseline" else []
        words += ["--finetune-from-model", self.start] if self.start else []
        words += f"""
            --ccl-average {choices.average} {_architecture_flags(choices)}
            --dropout {choices.dropout} --label-smoothing {choices.label_smoothing} --seed {choices.seed}
            --optimizer {_OPTIMIZERS[choices.optimizer]} --adam-betas (0.9,0.98) --weight-decay {choices.weight_decay}
            --lr {choices.lr} --lr-scheduler polynomial_decay
            --max-update {self.updates} --total-num-update {self.updates}
            --warmup-updates {int(choices.warmup * self.updates)}
            {_batch_flags(choices, manifest["splits"]["train"]["longest"])} {_hardware_flags(choices)}
            --validate-interval {_NO_EPOCH_INTERVAL} --validate-interval-updates {interval}
            --save-interval {_NO_EPOCH_INTERVAL} --save-interval-updates {interval} --keep-interval-updates 1
            --no-epoch-checkpoints --log-format json --log-interval {min(50, max(1, self.updates // 200))}
            --best-checkpoint-metric bleu --maximize-best-checkpoint-metric --eval-bleu
        """.split()
        return [*map(str, words), "--eval-bleu-args", _GREEDY, *shlex.split(choices.fairseq_flags)]


def _architecture_flags(choices: Choices) -> str:
    """Return the architecture flags. They are limited to what transformers and CTranslate2 can both run."""
    sides = (
        f"--{side}-layers {layers} --{side}-embed-dim {choices.width} --{side}-ffn-embed-dim {choices.ffn_width} "
        f"--{side}-attention-heads {choices.heads} --{side}-normalize-before"
        for side, layers in (("encoder", choices.encoder_layers), ("decoder", choices.decoder_layers))
    )
    return f"--arch transformer --share-all-embeddings {' '.join(sides)}"


def _batch_flags(choices: Choices, longest: int) -> str:
    steps = math.ceil(choices.batch_tokens / choices.processes / MOST_TOKENS_OF_A_STEP)
    tokens = choices.batch_tokens // (choices.processes * steps)
    if tokens <= longest:  # fairseq would skip that sentence
        note(f"Each process takes {longest + 1} subwords a step and not {tokens}, so that the longest sentence fits.")
    return (
        f"--max-tokens {max(tokens, longest + 1)} --update-freq {steps} --required-batch-size-multiple 1 "
        "--max-tokens-valid 4096 --skip-invalid-size-inputs-valid-test"
    )


def _hardware_flags(choices: Choices) -> str:
    flags = "--cpu --num-workers 0" if choices.device == "cpu" else "--num-workers 1"
    flags += f" --distributed-world-size {choices.processes}"
    if choices.processes > 1:
        flags += " --ddp-backend legacy_ddp"
        flags += " --distributed-backend gloo --distributed-no-spawn" * (choices.device == "cpu")
    return flags + f" --{choices.precision}" * (choices.precision != "fp32")


def train(command: FairseqCommand, label: str = "Training", watch: Watcher | None = None) -> None:
    """Start or resume the run under a progress bar, and leave its command in the save folder."""
    has_begun = (command.save_dir / LAST_CHECKPOINT).exists() and (command.save_dir / VALIDATION_FILE).exists()
    saved = (read_validations(command.save_dir) if has_begun else [])[-1:]
    command.save_dir.mkdir(parents=True, exist_ok=True)
    commands = _commands(command, "fairseq-train", [], command.save_dir.resolve())
    lines = (f"OMP_NUM_THREADS={command.choices.threads} {shlex.join(words)}" for words in commands)
    write_text_atomically(script := command.save_dir / COMMAND_FILE, " &\n".join(lines) + "\n")
    print(f"{'Resuming' if has_begun else label} with the command in {script}. Its log is {LOG} there.", flush=True)
    with progress_bar(label, saved[0]["num_updates"] if saved else 0, command.updates, watch, command.pacer) as show:
        run_fairseq(command, show)


def run_fairseq(command: FairseqCommand, watch: Watcher, more_flags: Sequence[str] = ()) -> None:
    """Run fairseq-train to its end, log its output, and pass each logged entry to `watch`."""
    program = shutil.which("fairseq-train", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if program is None:
        raise CCLError("fairseq-train is not on the PATH; install fairseq, or activate its environment.")
    environment = {**os.environ, "OMP_NUM_THREADS": str(command.choices.threads), "PYTHONUNBUFFERED": "1"}
    environment["LOGLEVEL"] = "INFO"  # fairseq's; the entries are logged at that level
    environment[ENVIRONMENT_VARIABLE] = json.dumps(asdict(command.pacer)) if command.pacer else ""
    command.save_dir.mkdir(parents=True, exist_ok=True)
    last_lines, refusal = deque[str](maxlen=200), ""
    with naming_write_errors(command.save_dir / LOG), ExitStack() as stack:
        log = stack.enter_context((command.save_dir / LOG).open("a", 1, "utf-8"))
        commands = _commands(command, program, more_flags, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        reader, writer = os.pipe()
        output = stack.enter_context(os.fdopen(reader, encoding="utf-8", errors="replace"))
        processes = []
        with os.fdopen(writer, "w") as pipe, uninterrupted():  # so that no signal leaves a process behind
            for words in commands:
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
        raise CCLError(_explain_failure(codes, last_lines, command.save_dir / LOG))


def _commands(command: FairseqCommand, program: str, more_flags: Sequence[str], scratch: Path) -> list[list[str]]:
    """Return one command for each process on a CPU, or a single one on GPUs, where fairseq starts the others."""
    words, choices = [program, *command.flags(), *more_flags], command.choices
    if choices.device == "cuda" or choices.processes == 1:
        return [words]
    words += ["--distributed-init-method", f"file://{scratch}/rendezvous"]
    return [[*words, "--distributed-rank", str(rank)] for rank in range(choices.processes)]


def end_with_parent() -> None:
    """Have this process end when its parent does, or after `kill -9` it would train on and keep the folder locked."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _explain_failure(codes: Sequence[int], lines: Sequence[str], log: Path) -> str:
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
