"""Writes ALMA's zh-en files as train.jsonl, valid.jsonl and test.jsonl, whole or as samples."""

import argparse
import json
from pathlib import Path
from typing import Any

from ccl_fairseq.errors import CCLError, exit_on_error
from ccl_fairseq.files.atomic import atomic_folder
from ccl_fairseq.files.json_values import read_json_values
from ccl_fairseq.files.lines import read_lines

NAMES = {"train": "train.zh-en", "valid": "valid.zh-en", "test": "test.en-zh"}


def read_split(prefix: Path) -> list[Any]:
    """The release has a split as JSON, as plain text, or as both."""
    if Path(f"{prefix}.json").exists():
        return list(read_json_values(Path(f"{prefix}.json")))
    paths = [Path(f"{prefix}.{language}") for language in ("zh", "en")]
    chinese, english = (list(read_lines(path if path.exists() else Path(f"{path}.gz"))) for path in paths)
    if len(chinese) != len(english):
        raise CCLError(f"{paths[0]} has {len(chinese):,} lines and {paths[1]} has {len(english):,}.")
    return [{"translation": {"zh": zh, "en": en}} for zh, en in zip(chinese, english, strict=True)]


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="human_written_data/zhen of ALMA's repository")
    parser.add_argument("--sizes", type=int, nargs=3, metavar=("TRAIN", "VALID", "TEST"), help="evenly spaced samples")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    with atomic_folder(args.out) as folder:
        for (split, name), size in zip(NAMES.items(), args.sizes or [0] * 3, strict=True):
            records = read_split(args.corpus / name)
            if 0 < size < len(records):
                records = records[:: len(records) // size][:size]
            lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            (folder / f"{split}.jsonl").write_text("".join(lines), encoding="utf-8")
        sources = (" ".join(record["translation"]["en"].splitlines()) + "\n" for record in records)
        (folder / "test.en").write_text("".join(sources), encoding="utf-8")  # for COMET


if __name__ == "__main__":
    main()
