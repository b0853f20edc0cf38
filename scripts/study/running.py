"""One run, through the stock commands. Each step is skipped once it is done."""

import hashlib
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from arms import CHECKPOINTS, FLAGS
from scales import Scale

from ccl_fairseq.errors import CCLError
from ccl_fairseq.evaluation.difficulty.table import read_table
from ccl_fairseq.evaluation.scores.text import Text, read_hypotheses
from ccl_fairseq.files.atomic import atomic_file, write_text_atomically
from ccl_fairseq.files.lines import read_lines
from ccl_fairseq.workflows.compare.plan import Job, Result
from ccl_fairseq.workflows.compare.results import FORMAT, training_record, write_pilot
from ccl_fairseq.workflows.compare.significance import bleu_counts

_AVERAGED = "5"  # epochs, as in CipherDAug
_CIPHER = ["--cipher-keys", "1", "--cipher-alphabet", "latin"]
# Without these glibc's page faults take a fifth of a baseline's time on a CPU. They change no result.
_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


@dataclass
class Runner:
    scale: Scale
    work: Path
    extra_flags: list[str]
    threads: int
    comet: bool

    def prepare(self, corpus: Path) -> None:
        text, scale = self.work / "text", self.scale
        if not text.exists():
            scale.write_text(corpus, text)
        splits = [f"--{split}={text / split}" for split in ("train", "valid", "test")]
        command = ["ccl", "prepare", "text", *splits, "-s", scale.source, "-t", scale.target, *scale.prepare.split()]
        for name, flags in (("bin", []), ("bin-cipher", _CIPHER)):
            if not (self.work / name).exists():
                self._call([*command, *flags, "--out", self.work / name], self.work / "prepare.log")

    def description(self, job: Job) -> Result:
        """What two runs of one name must share."""
        settings = [word for flag, value in job.settings.items() for word in (f"--{flag}", str(value))]
        flags = [*FLAGS[job.arm], *self.scale.train.split(), *settings, "--seed", str(job.seed)]
        text = hashlib.sha256(b"".join(path.read_bytes() for path in sorted((self.work / "text").iterdir())))
        return {"format": FORMAT, "flags": [*flags, *self.extra_flags], "pilot": job.pilot, "text": text.hexdigest()}

    def run(self, job: Job, pilot: Result | None) -> Result:
        folder, description = self.work / "runs" / job.name, self.description(job)
        data = self.work / ("bin-cipher" if job.arm.startswith("cipherdaug") else "bin")
        self._train(folder, data, description["flags"], pilot)
        result = {**description, **training_record(folder)}
        return {**result, "test": self._test(folder, data, job.arm == "rdrop")} if job.is_final else result

    def _train(self, folder: Path, data: Path, flags: list[str], pilot: Result | None) -> None:
        begun_with, trained = folder / "flags", folder / "trained"
        if (folder / "checkpoint_last.pt").exists() and begun_with.read_text() != " ".join(flags):
            raise CCLError(f"{folder} was begun with other flags; give the same ones, or another work folder.")
        if trained.exists():  # started on a finished run, fairseq would make one more update
            return
        folder.mkdir(parents=True, exist_ok=True)
        write_text_atomically(begun_with, " ".join(flags))
        if pilot is not None:
            flags = [*flags, "--ccl-t-max", str(write_pilot(folder, pilot))]
        command = ["fairseq-train", str(data), "--user-dir", "ccl_fairseq", *flags, "--log-format", "simple"]
        self._call([*command, "--save-dir", folder], folder / "train.log")
        trained.touch()

    def _test(self, folder: Path, data: Path, with_difficulty: bool) -> Result:
        scale, log = self.scale, folder / "test.err"
        source, reference = (self.work / "text" / f"test.{lang}" for lang in (scale.source, scale.target))
        self._call(["ccl", "average", folder, "--last", _AVERAGED, "--out", folder / "checkpoint_average.pt"], log)
        generate = ["fairseq-generate", str(data), "--user-dir", "ccl_fairseq", "--beam", "5", "--max-tokens", "4096"]
        score = ["ccl", "score", f"--ref={reference}", f"--src={source}", f"-l{scale.source}-{scale.target}", "--json"]
        score += ["--compound-split"] * scale.compound_split + ["--comet"] * self.comet
        record: Result = {}
        for name in CHECKPOINTS:
            translations, scores = folder / f"test.{name}.txt", folder / f"test.{name}.json"
            self._call(
                [*generate, *scale.generate.split(), "--path", folder / f"checkpoint_{name}.pt"], log, translations
            )
            scores.unlink(missing_ok=True)  # --comet may be new
            self._call([*score, translations], log, scores)
            (figures,) = json.loads(scores.read_text())
            record[name] = {key: value for key, value in figures.items() if key not in ("system", "notes")}
            record[name]["counts"] = self._counts(translations, reference)
        if with_difficulty:
            self._call(["ccl", "difficulty", folder / "checkpoint_best.pt", "--split", "test", "--data", data], log)
            record["cl"] = read_table(folder / "difficulty.test.tsv").numbers("cl").round(3).tolist()
        return record

    def _counts(self, translations: Path, reference: Path) -> Result:
        references = Text(str(reference), self.scale.target, list(read_lines(reference)))
        system = Text(str(translations), self.scale.target, read_hypotheses(translations, len(references.lines)))
        if self.scale.compound_split:
            return bleu_counts(system.compound_split, references.compound_split, "none")
        return bleu_counts(system.natural, references.natural, "13a")

    def _call(self, command: list[str | Path], log: Path, out: Path | None = None) -> None:
        """What it prints goes to `out`, which is then never made again, or else to the log."""
        if out is not None and out.exists():
            return
        environment = {**_ALLOCATOR, "OMP_NUM_THREADS": str(self.threads), **os.environ}
        try:
            with log.open("ab") as errors:
                if out is None:
                    subprocess.run(command, stdout=errors, stderr=errors, env=environment, check=True)
                    return
                with atomic_file(out) as draft, draft.open("wb") as output:
                    subprocess.run(command, stdout=output, stderr=errors, env=environment, check=True)
        except subprocess.CalledProcessError:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise CCLError(f"{command[0]} failed, and {log} ends with: {last_line}") from None
