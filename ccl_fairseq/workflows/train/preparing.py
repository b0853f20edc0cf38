"""The text in a model's folder: the sets of pairs, and the lines that were left out of them."""

import csv
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...data.images.captions import photograph_id
from ...data.images.image_lists import image_list
from ...data.pairs.corpus import Pair
from ...data.pairs.sides import Direction
from ...errors import CCLError
from ...files.atomic import atomic_file, atomic_folder
from ...files.lines import read_lines
from ...files.tables import text_cell
from ..model.folder import ModelFolder, language_tag
from .splits import Finding, Splits

SEEN = "seen.txt"  # in corpus/: the digests of the sentences that the models before this one were trained on
SEVERAL = ("src", "tgt")  # the files' endings for several directions, and for speech


def write_corpus(splits: Splits, folder: ModelFolder, with_tags: bool) -> tuple[Direction, dict[str, list[Pair]]]:
    """Write the sets as parallel files, and return the files' endings and the sets that are not empty."""
    langs = SEVERAL if with_tags or splits.clips else splits.directions[0]
    parts = {split: pairs for split, pairs in splits.pairs.items() if pairs}
    with atomic_folder(folder.corpus) as draft:
        for split, pairs in parts.items():
            tagged = (f"{language_tag(pair.direction[1])} {pair.source}" for pair in pairs)
            _write_lines(draft / f"{split}.{langs[0]}", tagged if with_tags else (pair.source for pair in pairs))
            _write_lines(draft / f"{split}.{langs[1]}", (pair.target for pair in pairs))
            if splits.photographs:
                _write_lines(image_list(draft, split), (photograph_id(splits.photographs[pair]) for pair in pairs))
            _write_tsv(draft / f"{split}-origins.tsv", ["file", "line"], ((each.file, each.line) for each in pairs))
        if splits.seen:
            _write_lines(draft / SEEN, sorted(splits.seen))
    return langs, parts


def prepared_file(folder: ModelFolder, split: str) -> Path:
    """Return the file in which a pretrained model's run keeps a set of pairs."""
    return folder.data / f"{split}.jsonl"


def write_prepared(folder: ModelFolder, parts: Mapping[str, Sequence[Pair]]) -> None:
    """Write each split's pairs as JSON lines, with their languages."""
    with atomic_folder(folder.data) as draft:
        for split, pairs in parts.items():
            rows = (json.dumps([*pair.direction, *pair[:2]], ensure_ascii=False) for pair in pairs)
            _write_lines(draft / prepared_file(folder, split).name, rows)


def read_prepared(folder: ModelFolder, split: str) -> dict[Direction, list[tuple[str, str]]]:
    """Return a split's pairs by direction, as `write_prepared` wrote them."""
    path, pairs = prepared_file(folder, split), defaultdict(list)
    lines = list(read_lines(path))
    try:
        for source_lang, target_lang, source, target in map(json.loads, lines):
            pairs[source_lang, target_lang].append((source, target))
    except (TypeError, ValueError):
        raise CCLError(f"{path} is not as ccl train wrote it; restore it, or start the run anew.") from None
    return dict(pairs)


def write_findings(folder: ModelFolder, kept: dict[str, int], findings: Sequence[Finding]) -> dict[str, Any]:
    """Write findings.tsv, and return the record's `counts` and `findings`."""
    header = ["file", "line", "split", "finding", "action", "same as", "source", "target"]
    rows = (
        (pair.file, pair.line, split, what, "left out" if is_out else "kept", other.place if other else "", *pair[:2])
        for pair, split, what, is_out, other in findings
    )
    with atomic_file(folder.findings) as draft:
        _write_tsv(draft, header, rows)
    counts = Counter((each.split, each.what, each.is_left_out) for each in findings)
    keys = ("split", "what", "left_out", "count")
    return {"counts": kept, "findings": [dict(zip(keys, (*key, n), strict=True)) for key, n in counts.items()]}


def _write_tsv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(header)
        writer.writerows([text_cell(str(cell)) for cell in row] for row in rows)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
