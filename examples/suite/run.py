"""Train each system on each corpus of the suite, score it, and print the table. Run it again to go on."""

import argparse
import json
import os
import platform
import re
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from table import FORMAT, KINDS, kind_of, tables

from ccl_fairseq.data.pairs.corpus import Corpus
from ccl_fairseq.errors import CCLError, exit_on_error, note
from ccl_fairseq.evaluation.options import ScoreOptions
from ccl_fairseq.evaluation.scores.printing import as_records
from ccl_fairseq.evaluation.scores.score import Translations
from ccl_fairseq.files.atomic import atomic_file, write_text_atomically
from ccl_fairseq.files.records import read_record, write_record

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]

# Each corpus's folder under --data, and the name there of each of our splits.
MAFAND = {"train": "train.tsv.gz", "valid": "dev.tsv.gz", "test": "test.tsv.gz"}
AMERICASNLP = {"train": "train", "valid": "test", "test": "dev"}  # the published figures are of the dev sets
PLAIN = {"train": "train", "valid": "dev", "test": "test"}
CORPORA = {
    **{pair: (f"mafand/{pair}", MAFAND) for pair in ("en-lug", "fr-ewe", "en-pcm")},
    **{pair: (f"americasnlp/{pair}", AMERICASNLP) for pair in ("es-gn", "es-aym", "es-hch")},
    "chr-en": ("cherokee", PLAIN | {"out_valid": "out_dev", "out_test": "out_test"}),
    "gl-en": ("ted/gl-en", PLAIN),
    "en-de": ("multi30k/raw", {"train": "train", "valid": "val", "test": "test_2016_flickr"}),
}
TEST_SETS = ("test", "out_test")


def write_splits(pair: str, folder: Path, data: Path | None) -> None:
    """Write a corpus's splits as plain parallel files, unless they are there."""
    languages = tuple(pair.split("-"))
    place, names = CORPORA.get(pair, ("", {"train": "", "test": ""}))
    for split, name in names.items():
        files = [folder / f"{split}.{language}" for language in languages]
        if all(file.exists() for file in files):
            continue
        if data is None or pair not in CORPORA:
            raise CCLError(f"{' and '.join(map(str, files))} are needed; for a corpus of the suite, give --data.")
        pairs = list(Corpus([data / place / name], languages).pairs("train"))
        if (pair, split) == ("en-de", "train"):
            pairs = pairs[::3]
        folder.mkdir(parents=True, exist_ok=True)
        for side, file in enumerate(files):
            write_text_atomically(file, "".join(f"{each[side]}\n" for each in pairs))


def git(folder: Path, *arguments: str) -> bytes:
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=False)
    if done.returncode:
        raise CCLError(f"git {' '.join(arguments)} failed in {folder}: {done.stderr.decode().strip()}")
    return done.stdout


@dataclass
class Code:
    """A version of this project, given as a checkout or as a commit of this repository."""

    given: str
    work: Path

    @cached_property
    def commit(self) -> str:
        """The commit, with "-dirty" if files have changed since. A checkout without git goes by its folder's name."""
        checkout = Path(self.given)
        if not (checkout / "ccl_fairseq").is_dir():
            return git(REPOSITORY, "rev-parse", "--short", f"{self.given}^{{commit}}").decode().strip()
        if not (checkout / ".git").exists():
            return checkout.resolve().name.removeprefix("ccl-")
        return git(checkout, "describe", "--always", "--dirty", "--exclude=*").decode().strip()

    @cached_property
    def folder(self) -> Path:
        if (Path(self.given) / "ccl_fairseq").is_dir():
            return Path(self.given).resolve()
        folder = self.work / "commits" / self.commit
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", folder], input=git(REPOSITORY, "archive", self.commit, "ccl_fairseq"), check=True)
        return folder


@dataclass
class SuiteRun:
    """One system on one corpus. Its model is WORK/PAIR/SYSTEM, with SYSTEM.log and SYSTEM.test beside it."""

    pair: str
    system: str
    code: Code | None  # None for copying and the peer
    args: argparse.Namespace

    def __post_init__(self) -> None:
        self.kind = kind_of(self.system)
        self.source, self.target = self.pair.split("-")
        self.folder = self.args.work / self.pair
        self.model, self.log = self.folder / self.system, self.folder / f"{self.system}.log"
        self.result = self.args.results / f"{self.pair}_{self.system}.json"
        self.cores = 1 if self.kind == "peer" else self.args.cores

    @property
    def model_record(self) -> dict[str, Any]:
        path = self.model / "ccl_model.json"
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}

    @property
    def is_trained(self) -> bool:
        if self.kind == "peer":
            return (self.model / "conventions.json").exists()
        return self.kind == "copy" or "scores" in self.model_record

    def call(self, arguments: list[Any], **streams: Any) -> None:
        """Run the system's own program, confined to its cores."""
        environment = os.environ | {"OMP_NUM_THREADS": str(self.cores), "PYTHONUTF8": "1"}
        program = [self.args.peer_python, HERE / "peer.py"]
        if self.code:
            program = [sys.executable, "-m", "ccl_fairseq"]
            environment["PYTHONPATH"] = str(self.code.folder)
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: self.cores]))
        command = list(map(str, ["taskset", "-c", cores, *program, *arguments]))
        subprocess.run(command, cwd=self.args.work, env=environment, check=True, **streams)

    def train(self) -> None:
        """Train or resume, and add to the log the time that it took, as bash's `time` writes it."""
        train = self.folder / "train"
        arguments: list[Any] = ["train", f"{train}.{self.source}", f"{train}.{self.target}", self.model]
        arguments += ["--tuning-pairs", self.args.tuning_pairs] if self.args.tuning_pairs else []
        if self.code:
            arguments = ["train", train, "-s", self.source, "-t", self.target, "--test", self.folder / "test"]
            arguments += ["--out", self.model, *(["--minutes", self.args.minutes] if self.args.minutes else [])]
            arguments += self.args.flags if self.kind == "today" else []
        started, before = time.time(), resource.getrusage(resource.RUSAGE_CHILDREN)
        with self.log.open("a") as log:
            if self.code:
                print(f"commit {self.code.commit}", file=log, flush=True)
            try:
                self.call(arguments, stdout=log, stderr=log)
            finally:
                after = resource.getrusage(resource.RUSAGE_CHILDREN)
                spent = (time.time() - started, after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime)
                for name, seconds in zip(("\nreal", "user", "sys"), spent, strict=True):
                    print(f"{name}\t{seconds // 60:.0f}m{seconds % 60:.3f}s", file=log)

    def score(self, split: str) -> dict[str, Any]:
        """Translate a test set, unless that is done, and return what `ccl score` gives."""
        source = self.folder / f"{split}.{self.source}"
        output = source if self.kind == "copy" else self.folder / f"{self.system}.{split}"
        if not output.exists():
            with atomic_file(output) as draft, source.open() as lines, draft.open("w") as out:
                self.call(["translate", self.model], stdin=lines, stdout=out)
        options = ScoreOptions([self.folder / f"{split}.{self.target}"], self.pair, src=source)
        (record,) = as_records(Translations([output], options).scores())
        keys = ("sentences", "bleu", "chrf", "shares", "bleu_signature", "chrf_signature")
        return {key: record[key] for key in keys}

    def cost(self) -> dict[str, Any]:
        """Return the run's commit, budget and times, from what it left behind."""
        if self.kind == "copy":
            return {}
        log = self.log.read_text(errors="replace") if self.log.exists() else ""

        def seconds(names: str) -> int | None:
            times = re.findall(rf"^(?:{names})\t(\d+)m([\d.]+)s$", log, re.MULTILINE)
            return round(sum(60 * int(minutes) + float(rest) for minutes, rest in times)) if times else None

        cost = {"cores": 1, "processor": processor(), "seconds": seconds("real")}
        cost["processor_seconds"] = seconds("user|sys")
        if self.code:
            choices, request = self.model_record["choices"], self.model_record["request"]
            cost["commit"] = (re.findall(r"^commit (\S+)$", log, re.MULTILINE) or [self.code.commit])[-1]
            cost["cores"] = choices["threads"] * choices["processes"]
            cost |= {"minutes": request.get("--minutes"), "device": choices["device"], "updates": choices["updates"]}
            not_choices = ("the pairs", "--monolingual", "--from", "--minutes")
            cost["flags"] = {flag: value for flag, value in request.items() if flag not in not_choices}
        elif self.args.tuning_pairs:
            cost["flags"] = {"--tuning-pairs": self.args.tuning_pairs}
        return cost

    def finish(self) -> None:
        """Do the steps that are not done, of which the last writes the result."""
        if not self.result.exists():
            if not self.is_trained:
                if self.args.no_train:
                    return
                print(f"Training {self.system} on {self.pair}; the log is {self.log}.", file=sys.stderr)
                self.train()
            splits = [split for split in TEST_SETS if (self.folder / f"{split}.{self.source}").exists()]
            scores = {split: self.score(split) for split in splits}
            self.result.parent.mkdir(parents=True, exist_ok=True)
            record = {"corpus": self.pair, "system": self.system, **self.cost(), "scores": scores}
            write_record(self.result, record, FORMAT)
        stored = read_record(self.result, FORMAT)
        is_other = (stored.get("minutes"), stored.get("cores")) != (self.args.minutes, self.cores)
        if self.code and is_other and not self.args.no_train:
            note(f"{self.system} has run with another budget, and is kept; for a new run, name it {self.system}-2.")


def processor() -> str:
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Flags after -- go to today's ccl train.")
    add, cores = parser.add_argument, len(os.sched_getaffinity(0))
    add("work", type=Path, help="the folder for the splits, models and translations")
    add("--data", type=Path, help="the corpora as their makers give them; needed until WORK has the splits")
    add("--corpora", default=",".join(CORPORA), help="default: %(default)s")
    add("--systems", default=",".join(KINDS), help="default: %(default)s. A name may go on, as in today-short")
    add("--minutes", type=float, help="for each ccl train (default: its own choice)")
    add("--cores", type=int, default=cores, help="for each ccl train (default: all)")
    add("--released", default="84d028d", metavar="CODE", help="a commit or a checkout (default: %(default)s)")
    add("--today", default=str(REPOSITORY), metavar="CODE", help="a commit or a checkout (default: this checkout)")
    add("--peer-python", default=sys.executable, metavar="PYTHON", help="one that has sil-machine[thot]")
    add("--tuning-pairs", type=int, metavar="N", help="the most that the peer tunes on, which is most of its time")
    add("--results", type=Path, help="the folder for the result files (default: WORK/results)")
    add("--no-train", action="store_true", help="only score the runs that have finished")
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:own])
    args.flags, args.work = sys.argv[own + 1 :], args.work.resolve()
    args.corpora, args.systems = args.corpora.split(","), args.systems.split(",")
    args.results = args.results or args.work / "results"
    if os.sep in args.peer_python:  # not resolved, since a virtual environment's Python is a link
        args.peer_python = Path(args.peer_python).absolute()
    if not 1 <= args.cores <= cores:
        parser.error(f"--cores must be between 1 and {cores}")
    if wrong := [pair for pair in args.corpora if not re.fullmatch(r"\w+-\w+", pair)]:
        parser.error(f"a corpus is named by its languages, as en-lug is, and {wrong[0]!r} is not")
    if wrong := [system for system in args.systems if kind_of(system) not in KINDS]:
        parser.error(f"a system's name starts with one of {', '.join(KINDS)}, and {wrong[0]!r} does not")
    return args


def main() -> None:
    args, failures = parse_arguments(), []
    codes = {"released": Code(args.released, args.work), "today": Code(args.today, args.work)}
    for pair in args.corpora:
        write_splits(pair, args.work / pair, args.data)
    for run in (SuiteRun(pair, name, codes.get(kind_of(name)), args) for pair in args.corpora for name in args.systems):
        try:
            run.finish()
        except subprocess.CalledProcessError:
            failures.append(f"{run.system} failed on {run.pair}; see {run.log}.")
    print(tables(args.results, args.corpora, args.systems))
    if failures:
        raise CCLError(" ".join(failures))


if __name__ == "__main__":
    with exit_on_error():
        main()
