"""Reading and writing our own records, each of which carries the version of its format."""

import json
from pathlib import Path
from typing import Any

from ..errors import CCLError
from .atomic import write_text_atomically
from .json_values import read_json_object


def check_format(owner: object, found: object, supported: int) -> None:
    """Raise CCLError unless the version found in a file or checkpoint is the supported one."""
    if found is None:
        raise CCLError(f"{owner} has no format version, so ccl did not write it; give the file as ccl wrote it.")
    if found != supported:
        raise CCLError(f"{owner} has format {found} and this release reads {supported}; upgrade ccl-fairseq.")


def read_record(path: Path, version: int) -> dict[str, Any]:
    """Return the JSON object in a file that `write_record` wrote, after checking its version."""
    record = read_json_object(path)
    check_format(path, record.get("format"), version)
    return record


def write_record(path: Path, record: dict[str, Any], version: int) -> None:
    """Write a JSON object atomically, with its version under the key "format"."""
    write_text_atomically(path, json.dumps({"format": version, **record}, indent=2, ensure_ascii=False) + "\n")
