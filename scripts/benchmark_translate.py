"""ccl translate against fairseq-generate: the time of each whole command on one core, and its BLEU."""

import argparse
import os
import resource
import statistics
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import sacrebleu
from measure import hardware

import ccl_fairseq
from ccl_fairseq.data.prepared_folder import read_manifest, read_references
from ccl_fairseq.files.lines import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path, help="its prepared folder, with SentencePiece subwords")
    parser.add_argument("source", type=Path, help="the source side of that folder's --split, as text")
    parser.add_argument("--split", default="valid")
    parser.add_argument("--beam", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3, help="the commands take turns, and the median counts")
    args = parser.parse_args()
    references = read_references(args.data, args.split, (read_manifest(args.data) or {})["target_lang"])
    if references is None or len(references) != len(list(read_lines(args.source))):
        raise SystemExit(f"{args.source} is not the {args.split} set of {args.data}, or that has no references.")

    theirs = ["fairseq-generate", args.data, "--path", args.checkpoint, "--user-dir", ccl_fairseq.__path__[0], "--cpu"]
    theirs += ["--gen-subset", args.split, "--post-process", "sentencepiece", "--beam", args.beam]
    ours = ["ccl", "translate", args.checkpoint, args.source, "--data", args.data, "--device", "cpu"]
    commands = {
        "`fairseq-generate`": theirs,
        "The same, in batches of 64 and with our limit on length": [
            *theirs,
            *["--batch-size", 64, "--max-len-a", 2, "--max-len-b", 10],
        ],
        "`ccl translate`, converting the model": [*ours, "--beam", args.beam],
        "`ccl translate` after that": [*ours, "--beam", args.beam],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    lines = {}
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name, command in commands.items():
                taken, lines[name] = _run([str(word) for word in command], cache)
                seconds[name].append(taken)

    print(f"{len(references):,} sentences at beam {args.beam}, on {hardware('cpu')}:\n")
    print("| Command | CPU seconds | Speed | BLEU | Lines as in the first row |\n|---|---|---|---|---|")
    first = next(iter(commands))
    for name in commands:
        taken, bleu = statistics.median(seconds[name]), sacrebleu.corpus_bleu(lines[name], [references]).score
        speed = statistics.median(seconds[first]) / taken
        same = sum(one == other for one, other in zip(lines[name], lines[first], strict=True))
        print(f"| {name} | {taken:.1f} | {speed:.1f}x | {bleu:.2f} | {same:,} |")


def _run(command: list[str], cache: str) -> tuple[float, list[str]]:
    start = _seconds_of_children()
    environment = os.environ | {"OMP_NUM_THREADS": "1", "XDG_CACHE_HOME": cache}
    program = Path(sysconfig.get_path("scripts"), command[0])
    result = subprocess.run([program, *command[1:]], env=environment, capture_output=True, encoding="utf-8")
    if result.returncode:
        raise SystemExit(result.stderr)
    lines = result.stdout.split("\n")[:-1]
    if command[0] == "fairseq-generate":
        rows = (line[2:].split("\t") for line in lines if line.startswith("D-"))
        lines = [row[2] for row in sorted(rows, key=lambda row: int(row[0]))]
    return _seconds_of_children() - start, lines


def _seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
