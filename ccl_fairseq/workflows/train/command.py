"""From choices to the flags of fairseq-train."""

import json
import math
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...data.folder import read_manifest
from ...errors import CCLError, note
from .choices import Choices
from .table import MOST_TOKENS_OF_A_STEP

_PLUGIN = Path(__file__).parents[2]
_METHODS = {
    "staged": "--ccl-recipe staged",
    "rdrop": "--ccl-schedule off",
    "ccl": "--ccl-schedule gap",
    "baseline": "--ccl-views 1 --ccl-schedule off",
}
_OPTIMIZERS = {"muon": "ccl_muon", "adam": "adam"}
_NEVER = 1_000_000  # epochs: a small corpus has hundreds, so validating and saving go by updates
_GREEDY = json.dumps({"beam": 1, "max_len_a": 2, "max_len_b": 10})


@dataclass(frozen=True)
class Training:
    """One run of fairseq-train."""

    data: Path
    save_dir: Path
    choices: Choices
    start: Path | None = None  # a checkpoint to go on from
    pilot: Path | None = None  # for the paper's method, the save folder of the same run as rdrop

    @property
    def updates(self) -> int:
        assert self.choices.updates is not None, "pacing has not set the length"
        return self.choices.updates

    @property
    def manifest(self) -> dict[str, Any]:
        if (manifest := read_manifest(self.data)) is None:
            raise CCLError(f"{self.data} holds no prepared data; restore it, or start the run anew.")
        return manifest

    def flags(self) -> list[str]:
        """The user's own come last, and so win."""
        choices, manifest = self.choices, self.manifest
        interval = math.ceil(self.updates / choices.validations)
        words = [self.data, "-s", manifest["source_lang"], "-t", manifest["target_lang"], "--save-dir", self.save_dir]
        words += ["--user-dir", _PLUGIN, "--task", "ccl_translation", "--criterion", "ccl_rdrop"]
        words += _METHODS[choices.method].split()
        words += ["--ccl-t-max", self.pilot] if self.pilot else []
        words += ["--ccl-alpha", choices.alpha] if choices.method != "baseline" else []
        words += ["--finetune-from-model", self.start] if self.start else []
        words += f"""
            --ccl-average {choices.average} {_model(choices)}
            --dropout {choices.dropout} --label-smoothing {choices.label_smoothing} --seed {choices.seed}
            --optimizer {_OPTIMIZERS[choices.optimizer]} --adam-betas (0.9,0.98) --weight-decay {choices.weight_decay}
            --lr {choices.lr} --lr-scheduler polynomial_decay
            --max-update {self.updates} --total-num-update {self.updates}
            --warmup-updates {int(choices.warmup * self.updates)}
            {_batches(choices, manifest["splits"]["train"]["longest"])} {_hardware(choices)}
            --validate-interval {_NEVER} --validate-interval-updates {interval}
            --save-interval {_NEVER} --save-interval-updates {interval} --keep-interval-updates 1
            --no-epoch-checkpoints --log-format json --log-interval {min(50, max(1, self.updates // 200))}
            --best-checkpoint-metric bleu --maximize-best-checkpoint-metric --eval-bleu
        """.split()
        return [*map(str, words), "--eval-bleu-args", _GREEDY, *shlex.split(choices.fairseq_flags)]


def _model(choices: Choices) -> str:
    """Both of the export's forms can hold it."""
    sides = (
        f"--{side}-layers {layers} --{side}-embed-dim {choices.width} --{side}-ffn-embed-dim {choices.ffn_width} "
        f"--{side}-attention-heads {choices.heads} --{side}-normalize-before"
        for side, layers in (("encoder", choices.encoder_layers), ("decoder", choices.decoder_layers))
    )
    return f"--arch transformer --share-all-embeddings {' '.join(sides)}"


def _batches(choices: Choices, longest: int) -> str:
    steps = math.ceil(choices.batch_tokens / choices.processes / MOST_TOKENS_OF_A_STEP)
    tokens = choices.batch_tokens // (choices.processes * steps)
    if tokens <= longest:  # fairseq would skip that sentence
        note(f"Each process takes {longest + 1} subwords a step and not {tokens}, so that the longest sentence fits.")
    return (
        f"--max-tokens {max(tokens, longest + 1)} --update-freq {steps} --required-batch-size-multiple 1 "
        "--max-tokens-valid 4096 --skip-invalid-size-inputs-valid-test"
    )


def _hardware(choices: Choices) -> str:
    flags = "--cpu --num-workers 0" if choices.device == "cpu" else "--num-workers 1"
    flags += f" --distributed-world-size {choices.processes}"
    if choices.processes > 1:
        flags += " --ddp-backend legacy_ddp"
        flags += " --distributed-backend gloo --distributed-no-spawn" * (choices.device == "cpu")
    return flags + f" --{choices.precision}" * (choices.precision != "fp32")
