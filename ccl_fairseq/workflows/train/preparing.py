"""From splits to the text and the prepared data in a model's folder."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...data.options import TextOptions
from ...data.pairs.corpus import Pair
from ...data.pairs.sides import Direction
from ...data.prepared_folder import FILTERED_LINES, read_manifest
from ...data.text.prepare import prepare_text
from ...errors import CCLError, note
from ...files.atomic import atomic_file, atomic_folder
from ...files.lines import read_lines
from ...files.tables import text_cell
from ..model.folder import ModelFolder, language_tag
from .choices import Choices
from .defaults import TextSize
from .earlier_model import SEEN
from .splits import EARLIER, SAMPLE, Finding, Splits

_SEVERAL = ("src", "tgt")  # a prepared folder's languages, for several directions


def describe_text(pairs: Sequence[Pair]) -> TextSize:
    """Return the size of the pairs' text, by which the defaults are chosen."""
    letters: set[str] = set()
    size = 0
    for pair in pairs:
        letters.update(text := pair.source + pair.target)
        size += len(text.encode())
    return TextSize(size / 1e6, len(letters))


def tags_for(directions: Sequence[Direction], start: ModelFolder | None) -> list[str]:
    """Return the target-language tags: none for one direction, and under --from those of the earlier model."""
    needed = sorted({language_tag(target) for _, target in directions})
    if start is None:
        return needed if len(directions) > 1 else []
    known = (read_manifest(start.data) or {}).get("tags", [])
    if (known or len(directions) > 1) and (lacking := [tag for tag in needed if tag not in known]):
        raise CCLError(f"The vocabulary of {start.path} has no tag {lacking[0]}; train a new model on all the pairs.")
    return list(known)


def prepare(
    splits: Splits, folder: ModelFolder, choices: Choices, tags: Sequence[str], start: ModelFolder | None = None
) -> dict[str, Any]:
    """Write the folder's text and fairseq's data, and return the record's `counts` and `findings`."""
    langs, parts = write_corpus(splits, folder, bool(tags))
    subwords: dict[str, Any] = {"vocabulary_from": str(start.data)} if start else {"vocab_size": choices.vocab_size}
    options = TextOptions(*langs, max_length=choices.max_length, overwrite=True, **subwords)
    prefixes = {split: folder.corpus / split for split in parts if split not in (EARLIER, SAMPLE)}
    prefixes |= {"valid": folder.corpus / SAMPLE} if SAMPLE in parts else {}
    reports = prepare_text(prefixes, folder.data, options, tags=tags, may_shrink=True)
    if lacking := reports["train"].lacking:
        note(
            f"The vocabulary of --from lacks {len(lacking):,} characters of the training text, which occur "
            f"{sum(lacking.values()):,} times. The model cannot learn them: {' '.join(list(lacking)[:10])}"
        )
    _, *filtered = (line.split("\t") for line in read_lines(folder.data / FILTERED_LINES))
    findings = splits.findings + [Finding(parts["train"][int(row) - 1], "train", why, True) for row, why in filtered]
    counts = {split: len(pairs) for split, pairs in parts.items()} | {"train": reports["train"].kept}
    return write_findings(folder, counts, findings)


def write_corpus(splits: Splits, folder: ModelFolder, with_tags: bool) -> tuple[Direction, dict[str, list[Pair]]]:
    """Write the sets as parallel files, and return the files' endings and the sets that are not empty."""
    langs = _SEVERAL if with_tags or splits.clips else splits.directions[0]
    parts = {split: pairs for split, pairs in splits.pairs.items() if pairs}
    with atomic_folder(folder.corpus) as draft:
        for split, pairs in parts.items():
            tagged = (f"{language_tag(pair.direction[1])} {pair.source}" for pair in pairs)
            _write_lines(draft / f"{split}.{langs[0]}", tagged if with_tags else (pair.source for pair in pairs))
            _write_lines(draft / f"{split}.{langs[1]}", (pair.target for pair in pairs))
            _write_table(draft / f"{split}-origins.tsv", ["file", "line"], ((each.file, each.line) for each in pairs))
        if splits.seen:
            _write_lines(draft / SEEN, sorted(splits.seen))
    return langs, parts


def write_findings(folder: ModelFolder, kept: dict[str, int], findings: Sequence[Finding]) -> dict[str, Any]:
    """Write findings.tsv, and return the record's `counts` and `findings`."""
    header = ["file", "line", "split", "finding", "action", "same as", "source", "target"]
    rows = (
        (pair.file, pair.line, split, what, "left out" if is_out else "kept", other.place if other else "", *pair[:2])
        for pair, split, what, is_out, other in findings
    )
    with atomic_file(folder.findings) as draft:
        _write_table(draft, header, rows)
    counts = Counter((each.split, each.what, each.is_left_out) for each in findings)
    return {
        "counts": kept,
        "findings": [
            dict(zip(("split", "what", "left_out", "count"), (*key, n), strict=True)) for key, n in counts.items()
        ],
    }


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(header)
        writer.writerows([text_cell(str(cell)) for cell in row] for row in rows)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
