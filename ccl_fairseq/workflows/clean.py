"""`ccl clean`: write a corpus without its misaligned, untranslated and empty pairs, and a list of those."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.filter.copies import copied_share, is_same
from ..data.filter.misaligned import FEWEST_PAIRS, find_misaligned
from ..data.options import Layout
from ..data.pairs.corpus import Pair, files_of, read_pairs, sentence_key, tidy
from ..data.pairs.sides import Direction
from ..data.provenance import digest_of_files, digest_of_texts
from ..errors import CCLError, note
from ..files.atomic import atomic_file
from ..files.lock import locked_folder
from ..files.records import read_record, write_record
from ..files.signals import uninterrupted
from ..files.tables import text_cell
from ..limits import MAX_PAIRS_IN_MEMORY

_FORMAT, _RECORD = 1, "ccl_clean.json"
_COLUMNS = ("file", "line", "languages", "reason", "score", "source", "target")
_REASONS = _MISALIGNED, _UNTRANSLATED, _EMPTY = "misaligned", "untranslated", "empty"


class _Verdict(NamedTuple):
    reason: str | None = None  # None for a pair that stays
    score: float | None = None


def clean_corpus(
    names: Sequence[str],
    directions: Sequence[Direction],
    layout: Layout,
    prefix: str,
    *,
    threshold: float | None = None,
    keep_copies: bool = False,
    overwrite: bool = False,
) -> None:
    """Write the good pairs of the named corpora to PREFIX.LANG, and list every other pair in PREFIX.removed.tsv."""
    directions = [each for index, each in enumerate(directions) if each[::-1] not in directions[:index]]
    read = (pair for name in names for pair in read_pairs(name, directions, layout, as_written=True))
    pairs = list(itertools.islice(read, MAX_PAIRS_IN_MEMORY + 1))
    if len(pairs) > MAX_PAIRS_IN_MEMORY:
        raise CCLError(f"There are over {MAX_PAIRS_IN_MEMORY:,} pairs, the limit; clean the corpus in parts.")
    found = list(dict.fromkeys(pair.direction for pair in pairs))
    if absent := [lang for each in directions for lang in each if not any(lang in held for held in found)]:
        raise CCLError(f"No pair is in {absent[0]}; add its corpus, or drop it from -s or -t.")
    keys = [(tidy(pair.source), tidy(pair.target), pair.direction) for pair in pairs]
    outputs = _Outputs(prefix, found, digest_of_texts("\t".join((*key[2], *key[:2])) for key in keys))
    outputs.check_names(files_of(names, itertools.chain(*directions)))
    outputs.check_replaceable(overwrite)
    with locked_folder(outputs.work):
        verdicts = {}
        for direction in found:
            texts = [key[:2] for key in keys if key[2] == direction]
            verdicts[direction] = _judge(texts, "-".join(direction), threshold, keep_copies)
        in_order = [verdicts[key[2]][key[:2]] for key in keys]
        outputs.write(zip(pairs, in_order, strict=True))
    counts = Counter(verdict.reason for verdict in in_order)
    print(f"Kept {counts[None]:,} of {len(pairs):,} pairs, in {' and '.join(map(str, outputs.files[:-1]))}.")
    print(f"Removed {', '.join(f'{counts[each]:,} {each}' for each in _REASONS)}. {outputs.removed} lists them.")
    if counts[_UNTRANSLATED] > len(pairs) / 4:
        note("Many pairs are nearly the same on both sides; if the languages are that close, give --keep-copies.")


def _judge(
    texts: Sequence[tuple[str, str]], languages: str, threshold: float | None, keep_copies: bool
) -> dict[tuple[str, str], _Verdict]:
    """Return the verdict on each pair of one direction. Pairs that differ only in case or punctuation share one."""
    verdicts = dict.fromkeys(texts, _Verdict())
    repeats: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for text in verdicts:
        if not all(text):
            verdicts[text] = _Verdict(_EMPTY)
        elif (share := copied_share(*text)) is not None:
            verdicts[text] = _Verdict() if keep_copies else _Verdict(_UNTRANSLATED, share)
        elif not is_same(*text):
            repeats.setdefault(tuple(map(sentence_key, text)), []).append(text)
    if len(repeats) < FEWEST_PAIRS:
        note(
            f"No pair in {languages} is judged for alignment. That takes {FEWEST_PAIRS} different pairs; "
            "clean this corpus together with more text in its languages."
        )
        return verdicts
    gains, is_misaligned = find_misaligned([same[0] for same in repeats.values()])
    print(f"{languages}: a typical pair gains {np.nanmedian(gains):.2f} nats a subword.")
    if threshold is not None:
        is_misaligned = gains < threshold
    elif is_misaligned is None:
        note(
            f"In {languages}, a translation cannot be told from a mismatch, so no pair is removed as misaligned. "
            "Add more text in these languages. It may also be that most pairs are misaligned, as after a missing "
            "line near the start."
        )
        return verdicts
    for same, gain in itertools.compress(zip(repeats.values(), gains.tolist(), strict=True), is_misaligned):
        verdicts |= dict.fromkeys(same, _Verdict(_MISALIGNED, gain))
    return verdicts


class _Outputs:
    """The files under one --out. A record of their digests tells them from files that the user wrote or edited."""

    def __init__(self, prefix: str, directions: Sequence[Direction], digest_of_pairs: str) -> None:
        self._prefix, self._request = prefix, {"the pairs": digest_of_pairs}
        stems = {each: f"{prefix}.{'-'.join(each)}" if directions[1:] else prefix for each in directions}
        self._sides = {direction: [Path(f"{stem}.{lang}") for lang in direction] for direction, stem in stems.items()}
        self.removed, self.work = Path(f"{prefix}.removed.tsv"), Path(f"{prefix}.work")
        self.files = [*itertools.chain(*self._sides.values()), self.removed]

    def check_names(self, inputs: Iterable[Path]) -> None:
        """Refuse an --out that names a folder, or whose files would replace or hide an input."""
        if self._prefix.endswith("/") or Path(self._prefix).name in ("", ".."):
            raise CCLError(f"--out takes the start of the files' names, as in {Path(self._prefix, 'clean')}.")
        if folder := next(filter(Path.is_dir, self.files), None):
            raise CCLError(f"{folder} is a folder; choose another --out.")
        # Beside PREFIX.en.gz, a PREFIX.en would make the input unreadable.
        taken = [path for file in self.files for path in (file, Path(f"{file}.gz")) if path.exists()]
        if lost := next((path for path in inputs if any(map(path.samefile, taken))), None):
            raise CCLError(f"--out {self._prefix} would take the place of the input {lost}; choose another.")

    def check_replaceable(self, overwrite: bool) -> None:
        """Refuse to replace a user's own file, or, without `overwrite`, an output that is edited or of other pairs."""
        saved = read_record(self.work / _RECORD, _FORMAT) if (self.work / _RECORD).is_file() else {}
        # A killed run leaves only hidden files.
        if not saved and self.work.exists() and (not self.work.is_dir() or any(self.work.glob("[!.]*"))):
            raise CCLError(f"{self.work} exists and was not made by ccl clean; choose another --out.")
        header = "\t".join(_COLUMNS).encode()  # it shows whose files they are if the user has deleted the record
        is_ours = saved or (self.removed.exists() and self.removed.read_bytes().startswith(header))
        for path in filter(Path.exists, self.files):
            if not is_ours:
                raise CCLError(f"{path} exists and was not made by ccl clean; move it away, or choose another --out.")
            if not overwrite and not self._request.items() <= saved.get("request", {}).items():
                raise CCLError(f"{path} exists; choose another --out, or give --overwrite to replace it.")
            if not overwrite and digest_of_files([path]) not in saved.get("outputs", ()):
                raise CCLError(f"{path} is not as ccl clean wrote it; move it away, or give --overwrite.")

    def write(self, judged: Iterable[tuple[Pair, _Verdict]]) -> None:
        """Write all the files or none, and then their record."""
        with ExitStack() as renames:
            drafts = {path: renames.enter_context(atomic_file(path)) for path in self.files}
            with ExitStack() as stack:
                files = {
                    path: stack.enter_context(draft.open("w", encoding="utf-8", errors="replace", newline=""))
                    for path, draft in drafts.items()
                }
                table = csv.writer(files[self.removed], "excel-tab", lineterminator="\n")
                table.writerow(_COLUMNS)
                for pair, verdict in judged:
                    if verdict.reason:
                        table.writerow(_removed_pair_tsv_row(pair, verdict))
                    else:
                        for path, text in zip(self._sides[pair.direction], pair[:2], strict=True):
                            files[path].write(text.replace("\r\n", "\n").replace("\n", " ") + "\n")
            digests = [digest_of_files([draft]) for draft in drafts.values()]
            with uninterrupted():
                write_record(self.work / _RECORD, {"request": self._request, "outputs": digests}, _FORMAT)
                for path in self.files:  # or a kill between two renames would leave an old side beside a new one
                    path.unlink(missing_ok=True)
                renames.close()


def _removed_pair_tsv_row(pair: Pair, verdict: _Verdict) -> list[object]:
    score = "" if verdict.score is None else f"{verdict.score:.3f}"
    return [text_cell(pair.file), pair.line, "-".join(pair.direction), verdict.reason, score, *map(text_cell, pair[:2])]
