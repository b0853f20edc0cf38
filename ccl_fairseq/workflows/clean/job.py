"""The whole of `ccl clean`."""

import itertools
import json
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...core.settings import flag
from ...data.filter.copies import copied_share, is_same
from ...data.filter.plausibility import can_judge, find_threshold
from ...data.pairs.parallel import find_file
from ...data.pairs.reading import Pair, is_prefix, read_pairs, tidy
from ...data.pairs.sides import Direction
from ...data.provenance import digest_of_files, digest_of_texts
from ...errors import CCLError, note
from ...files.atomic import write_text_atomically
from ...files.json_values import read_json_object
from ...files.lock import hold_folder, release_folder
from ..train.choices import Overrides
from ..train.corpora import Corpora
from ..train.splits import read_corpora
from .judges import FEWEST_PAIRS, Judges
from .outputs import Outputs, Verdict

FORMAT, RECORD = 1, "ccl_clean.json"
EMPTY, UNTRANSLATED, MISALIGNED = "empty", "untranslated", "misaligned"


@dataclass
class Cleaning:
    corpora: Corpora
    outputs: Outputs
    overrides: Overrides = field(default_factory=dict)
    threshold: float | None = None
    keep_copies: bool = False
    overwrite: bool = False
    started: float = field(default_factory=time.monotonic)  # the minutes count from here

    def run(self) -> list[tuple[Pair, Verdict]]:
        """Gives each pair of the input, in order."""
        asked = self.corpora.directions()
        self._asked = [each for index, each in enumerate(asked) if each[::-1] not in asked[:index]]
        pairs = read_corpora(self.corpora.names["train"], self._asked, self.corpora.layout)
        sizes = Counter(pair.direction for pair in pairs)
        if absent := [lang for each in asked for lang in each if not any(lang in found for found in sizes)]:
            raise CCLError(f"No pair is in {absent[0]}; add its corpus, or drop it from -s or -t.")
        directions = list(sizes)
        self.outputs.check(directions, self._input_files())
        request = {"the pairs": digest_of_texts("\t".join((*pair.direction, *pair[:2])) for pair in pairs)}
        request |= {flag(name): value for name, value in self.overrides.items() if name != "threads"}
        resumes = self._can_resume(request, directions)
        hold_folder(self.outputs.work)
        try:
            if not resumes:
                self._begin(request)
            verdicts: dict[tuple[str, str, Direction], Verdict] = {}  # a repeated pair is judged once
            for direction, size in sizes.items():
                different = {pair[:3]: pair for pair in pairs if pair.direction == direction}
                found = self._judge(list(different.values()), size / len(pairs))
                verdicts |= zip(different, found, strict=True)
                self.started = time.monotonic()
            judged = [(pair, verdicts[pair[:3]]) for pair in pairs]
            self.outputs.write(directions, self._as_written(judged))
            self._write_record(request, [digest_of_files([path]) for path in self.outputs.files(directions)])
        finally:
            release_folder(self.outputs.work)
        self._summarise(judged, directions)
        return judged

    def _judge(self, pairs: Sequence[Pair], share_of_time: float) -> list[Verdict]:
        """Of one direction's pairs."""
        verdicts, doubtful = [Verdict()] * len(pairs), []
        for row, (source, target, *_) in enumerate(pairs):
            if not source or not target:
                verdicts[row] = Verdict(EMPTY)
            elif (share := copied_share(source, target)) is not None:
                verdicts[row] = Verdict() if self.keep_copies else Verdict(UNTRANSLATED, share)
            elif not is_same(source, target):
                doubtful.append(row)
        name, minutes = "-".join(pairs[0].direction), self.overrides.get("minutes")
        overrides = self.overrides | ({"minutes": share_of_time * minutes} if minutes else {})
        folds = Judges(self.outputs.work / name, overrides, self.started).score([pairs[row] for row in doubtful])
        if not folds:
            note(
                f"No pair in {name} is judged for alignment. That takes two halves of {FEWEST_PAIRS} different pairs "
                "that share no sentence; clean this corpus together with more text in its languages."
            )
            return verdicts
        gains, decoys = np.concatenate([each.gains for each in folds]), np.concatenate([each.decoys for each in folds])
        threshold = self.threshold
        if threshold is None and all(can_judge(fold.gains, fold.decoys) for fold in folds):
            threshold = find_threshold(gains, decoys)
        if threshold is None:
            note(
                f"The models for {name} are too weak to tell a translation from a mismatch, so no pair is removed as "
                "misaligned. Train them for longer, or add more text in these languages. It may also be that most "
                "pairs are misaligned, as after a missing line near the start."
            )
        words = f"{name}: a typical pair gains {np.nanmedian(gains):.2f} nats a subword."
        if threshold is not None:
            caught = np.mean(decoys[~np.isnan(decoys)] < threshold)
            words += f" The threshold is {threshold:.2f}, which catches {caught:.0%} of pairs mismatched on purpose."
        print(words)
        for row, gain in zip((row for fold in folds for row in fold.rows), gains.tolist(), strict=True):
            verdicts[doubtful[row]] = Verdict(MISALIGNED if threshold is not None and gain < threshold else None, gain)
        return verdicts

    def _input_files(self) -> Iterator[Path]:
        for name in self.corpora.names["train"]:
            if is_prefix(name, self._asked):
                yield from filter(None, (find_file(name, lang) for each in self._asked for lang in each))
            else:
                yield Path(name)

    def _can_resume(self, request: Overrides, directions: Sequence[Direction]) -> bool:
        """If not, it makes sure that starting anew loses nothing unasked."""
        work = self.outputs.work
        if (work / RECORD).is_file():
            saved = read_json_object(work / RECORD)
            then = saved.get("request", {}) if saved.get("format") == FORMAT else {"the release": True}
            changed = [name for name in {**then, **request} if then.get(name) != request.get(name)]
            if not changed:
                for path in filter(Path.exists, [] if self.overwrite else self.outputs.files(directions)):
                    if digest_of_files([path]) not in saved.get("outputs", ()):
                        raise CCLError(f"{path} is not as ccl clean wrote it; move it away, or give --overwrite.")
                return True
            if then and not self.overwrite and any(work.glob("*/model-*/run/*.pt")):
                raise CCLError(
                    f"{work} holds a run that differs in {changed[0]}; repeat its command to resume it, "
                    "choose another --out, or give --overwrite to start anew."
                )
        elif work.exists() and (not work.is_dir() or any(work.glob("[!.]*"))):  # a killed start leaves hidden files
            raise CCLError(f"{work} exists and was not made by ccl clean; choose another --out.")
        if not self.overwrite and (taken := next(filter(Path.exists, self.outputs.files(directions)), None)):
            raise CCLError(f"{taken} exists; choose another --out, or give --overwrite to replace it.")
        return False

    def _begin(self, request: Overrides) -> None:
        self._write_record({})  # so that nothing resumes from half of the old run
        for folder in filter(Path.is_dir, self.outputs.work.glob("[!.]*-*")):
            shutil.rmtree(folder)
        self._write_record(request)

    def _write_record(self, request: Overrides, outputs: Sequence[str] = ()) -> None:
        """By the digests of the outputs, a later command knows whether they have been edited."""
        text = json.dumps({"format": FORMAT, "request": request, "outputs": outputs}, indent=2)
        write_text_atomically(self.outputs.work / RECORD, text + "\n")

    def _as_written(self, judged: Sequence[tuple[Pair, Verdict]]) -> Iterator[tuple[Pair, Verdict]]:
        """The input is read once more, so that the memory holds its text only once."""
        names, layout = self.corpora.names["train"], self.corpora.layout
        again = (pair for name in names for pair in read_pairs(name, self._asked, layout, as_written=True))
        for pair, row in itertools.zip_longest(again, judged):
            if pair is None or row is None or (tidy(pair.source), tidy(pair.target)) != row[0][:2]:
                raise CCLError(f"{(pair or row[0]).file} changed while it was cleaned; give --overwrite to start anew.")
            yield pair, row[1]

    def _summarise(self, judged: Sequence[tuple[Pair, Verdict]], directions: Sequence[Direction]) -> None:
        counts = Counter(verdict.reason for _, verdict in judged)
        *corpus, removed = self.outputs.files(directions)
        reasons = ", ".join(f"{counts[reason]:,} {reason}" for reason in (MISALIGNED, UNTRANSLATED, EMPTY))
        print(f"Kept {counts[None]:,} of {len(judged):,} pairs, in {' and '.join(map(str, corpus))}.")
        print(f"Removed {reasons}. {removed} lists them.")
        if counts[UNTRANSLATED] > len(judged) / 4:
            note("Many pairs are nearly the same on both sides; if the languages are that close, give --keep-copies.")
