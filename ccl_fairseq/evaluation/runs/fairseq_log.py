"""The validations in what fairseq-train printed, which is all that a run without the plugin leaves."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ...core.history import VALIDATION_SCORES, Row
from ...files import as_number, read_lines
from ...files.json_values import is_number, object_in_line

_SIMPLE_LINE = re.compile(r"epoch \d+(?: \| valid on '(.+?)' subset)?( \| .*|: +\d+ / \d+ .*)")
_SIMPLE_VALUE = re.compile(r"\b(\w+)[ =]([^ ,]+)")
_JSON_LINE = re.compile(r'\{"epoch": .*\}')
_LONGEST_ENTRY = 10_000  # a longer line is the configuration or a sentence, and slow to search


def read_logged_validations(logs: Iterable[Path]) -> list[Row]:
    """Those of the first subset, in the form of ccl_validation.jsonl. Give a resumed run's logs in their order."""
    scores: dict[int, Row] = {}
    clock = {0: 0.0}
    first_subset, last_wall, earlier_seconds = None, 0.0, 0.0
    lines = (line for log in logs for line in read_lines(log, any_line_end=True))
    for subset, values in filter(None, map(entry_in, lines)):
        update = int(values["num_updates"])
        if subset is not None:
            first_subset = first_subset or subset
            if subset == first_subset:
                scores[update] = {f"valid_{key}": values[key] for key in VALIDATION_SCORES if key in values}
        elif "wall" in values:
            # A resumed run starts its clock again, and repeats the updates since its checkpoint.
            if values["wall"] < last_wall or update < next(reversed(clock)):
                clock = {done: seconds for done, seconds in clock.items() if done < max(update, 1)}
                scores = {done: row for done, row in scores.items() if done <= update}
                earlier_seconds = max(clock.values())
            last_wall = values["wall"]
            clock[update] = earlier_seconds + last_wall
    seconds = np.interp(list(scores), list(clock), list(clock.values())).tolist()
    rows = ({"num_updates": update, **row} for update, row in scores.items())
    timed = [{**row, "elapsed_seconds": round(time, 1)} for row, time in zip(rows, seconds, strict=True)]
    return sorted(timed, key=lambda row: row["num_updates"])


def entry_in(line: str) -> tuple[str | None, dict[str, float]] | None:
    """The validation subset, or None in training, and the line's numbers. None for any other line."""
    if len(line) > _LONGEST_ENTRY:
        return None
    if found := _JSON_LINE.search(line):
        subset, texts = _from_json(found[0])
    elif found := _SIMPLE_LINE.search(line):
        subset, texts = found[1], dict(_SIMPLE_VALUE.findall(found[2]))
    else:
        return None
    numbers = {key: as_number(text) for key, text in texts.items()}
    values = {key: number for key, number in numbers.items() if number is not None and is_number(number)}
    return (subset, values) if values.get("num_updates", -1) >= 0 else None


def _from_json(text: str) -> tuple[str | None, dict[str, str]]:
    record = object_in_line(text)
    if record is None:  # two processes wrote into one line
        return None, {}
    tag = next((key.removesuffix("num_updates") for key in record if key.endswith("num_updates")), "")
    texts = {key.removeprefix(tag): str(value) for key, value in record.items()}
    return None if tag in ("", "train_") else tag[:-1], texts
