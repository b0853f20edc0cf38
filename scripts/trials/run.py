"""One trial of the stages, through the stock commands: trains, translates, and writes a small result file.

Flags that it does not know go to fairseq-train. Run it again to go on, or with --test to add the test scores.
"""

import argparse
import json
import os
import resource
import subprocess
import sysconfig
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from corpora import TRIALS, Trial
from sacrebleu import BLEU, CHRF

from ccl_fairseq.core.history import read_history, read_validations
from ccl_fairseq.data.text.prepare import prepare_text
from ccl_fairseq.errors import CCLError, exit_on_error
from ccl_fairseq.files.atomic import atomic_folder, write_text_atomically
from ccl_fairseq.files.lines import read_lines
from ccl_fairseq.kernels.cpu import description
from ccl_fairseq.workflows.train.defaults import LENGTH_PENALTIES
from ccl_fairseq.workflows.translate.translator import Translator

FORMAT = 1
# Every arm has the same optimiser, decay and averaging. The last checkpoint is the one that is scored.
EVERY_ARM = (
    "--task ccl_translation --criterion ccl_rdrop --ccl-schedule off --ccl-average 0.05 --arch transformer "
    "--share-all-embeddings --label-smoothing 0.1 --optimizer ccl_muon --lr 1e-2 --weight-decay 0.1 "
    "--lr-scheduler polynomial_decay --max-tokens 1024 --required-batch-size-multiple 1 --max-tokens-valid 4096 "
    "--validate-interval 10 --save-interval 10 --no-epoch-checkpoints --num-workers 0 --distributed-world-size 1"
)


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser("python scripts/trials/run.py", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("corpus", choices=TRIALS)
    add("root", type=Path, help="the Multi30K repository, or the folder of AmericasNLP's language pairs")
    add("work", type=Path, help="a folder for the data and the runs")
    add("name", help="of the run and its result file")
    add("--updates", type=int, required=True, help="the run's length; the first tenth is the warm-up")
    add("--results", type=Path, help="for the result file (default: WORK/results)")
    add("--test", action="store_true", help="score the test set too")
    add("--train-only", action="store_true", help="leave the scoring to another call, which needs no GPU")
    args, own_flags = parser.parse_known_args()
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    os.environ.setdefault("OMP_NUM_THREADS", "1")

    trial, work = TRIALS[args.corpus], args.work / args.corpus
    prepare(trial, args.root, work)
    length = f"--max-update {args.updates} --total-num-update {args.updates} --warmup-updates {args.updates // 10}"
    flags = [*f"{EVERY_ARM} {trial.model} {length}".split(), *own_flags]
    run = work / "runs" / args.name
    cost = train(work / "bin", run, flags)
    if args.train_only:
        return
    result = {
        "format": FORMAT,
        "corpus": args.corpus,
        "updates": args.updates,
        "own_flags": own_flags,
        "flags": flags,
        **cost,
        "stages": read_history(run)[-1]["settings"]["stages"],
        "validations": [[row["num_updates"], row["valid_nll_loss"]] for row in read_validations(run)],
        **scores(trial, work, run, ("choose", "test")[: 1 + args.test]),
    }
    path = (args.results or args.work / "results") / args.corpus / f"{args.name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in result.items())
    write_text_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")
    shown = (result[key] for key in ("cpu_seconds", "length_penalty", "choose", "test") if key in result)
    print(path, result["validations"][-1], *shown)


def prepare(trial: Trial, root: Path, work: Path) -> None:
    if (work / "bin").exists():
        return
    splits = trial.read(root)
    with atomic_folder(work / "text") as draft:
        for split, pairs in splits.items():
            for lang, lines in zip(trial.langs, zip(*pairs, strict=True), strict=True):
                (draft / f"{split}.{lang}").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    prefixes: dict[str, str | Path] = {split: work / "text" / split for split in splits}
    prepare_text(prefixes, work / "bin", trial.text)


def train(data: Path, run: Path, flags: list[str]) -> dict[str, Any]:
    """The whole command's cost. Other work on the machine disturbs its processor time less than the clock."""
    record = run / "trained.json"
    if not record.exists():
        if (run / "checkpoint_last.pt").exists():
            raise CCLError(f"{run} was stopped on the way, so its time is not known; delete it.")
        run.mkdir(parents=True, exist_ok=True)
        before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
        command = ["fairseq-train", str(data), "--user-dir=ccl_fairseq", *flags, "--log-format=simple"]
        with (run / "train.log").open("wb") as log:
            subprocess.run([*command, f"--save-dir={run}"], stdout=log, stderr=log, check=True)
        cost: dict[str, Any] = {
            "cpu_seconds": round(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before),
            "processor": {key: description().get(key) for key in ("model name", "cpu family", "model")},
        }
        if "--cpu" not in flags and torch.cuda.is_available():
            cost |= {"clock_seconds": round(time.monotonic() - start), "gpu": torch.cuda.get_device_name()}
        write_text_atomically(record, json.dumps({"flags": flags, **cost}))
    trained = json.loads(record.read_text())
    if trained.pop("flags") != flags:
        raise CCLError(f"{run} was trained with other flags; give another name.")
    return trained


def scores(trial: Trial, work: Path, run: Path, splits: Sequence[str]) -> dict[str, Any]:
    """By `ccl translate`, under the length penalty that `ccl train` would choose on the validation set."""
    metrics = {"bleu": BLEU(force=True, tokenize="none" if trial.is_tokenised else "13a"), "chrf": CHRF()}

    def score(split: str, penalty: float) -> dict[str, float]:
        sources, references = (list(read_lines(work / "text" / f"{split}.{lang}")) for lang in trial.langs)
        found = Translator(run / "checkpoint_last.pt", length_penalty=penalty).translate(sources)
        return {name: round(metric.corpus_score(found, [references]).score, 2) for name, metric in metrics.items()}

    valid = {penalty: score("valid", penalty) for penalty in LENGTH_PENALTIES}
    best = max(valid, key=lambda penalty: sum(valid[penalty].values()))
    return {"valid": valid, "length_penalty": best, **{split: score(split, best) for split in splits}}


if __name__ == "__main__":
    main()
