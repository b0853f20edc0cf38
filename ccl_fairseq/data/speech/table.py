"""A user's own table of audio files and translations."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import CCLError
from ...files import read_header, read_lines
from .clip import Clip, make_clip

_TIME = re.compile(r"(start|begin|end|stop)($|[^a-z]|time)")
_QUOTES_ADVICE = "if its quotation marks are part of the text, pass --literal-quotes"


@dataclass(frozen=True)
class TableLayout:
    audio_column: str = "audio"
    text_column: str = "tgt_text"
    transcript_column: str | None = None  # src_text, if there is one
    audio_root: Path | None = None  # the table's folder
    literal_quotes: bool = False


def table_clips(path: Path, layout: TableLayout) -> Iterator[Clip]:
    names = {"audio": layout.audio_column, "tgt_text": layout.text_column}
    if layout.transcript_column:
        names["src_text"] = layout.transcript_column
    columns = {key: name.strip().lower() for key, name in names.items()}
    delimiter, header = _header(path, list(columns.values()))
    quoting: Any = csv.QUOTE_NONE if layout.literal_quotes else csv.QUOTE_MINIMAL
    lines = (line.replace("\r", " ") + "\n" for line in read_lines(path))
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True)
    place = f"{path}, line 1,"
    try:
        next(reader)
        place = f"{path}, line 2,"
        for row in reader:
            # A stray quotation mark would make one cell of the rows up to the next one.
            if any(line.count(delimiter) >= len(header) - 1 for cell in row for line in cell.split("\n")[1:]):
                raise CCLError(
                    f"{place} has a quoted cell whose next line looks like a row; remove the line break, "
                    f"or, {_QUOTES_ADVICE}."
                )
            if "".join(row[len(header) :]).strip() or (len(row) < len(header) and "".join(row).strip()):
                raise CCLError(
                    f"{place} has {len(row)} cells and the header has {len(header)}; "
                    f"give each row every column, and quote a cell that holds {delimiter!r}."
                )
            if "".join(row).strip():
                cells = dict(zip(header, row, strict=False))
                fields = cells | {key: cells[name] for key, name in columns.items()}
                name = cells.get("id") or f"{Path(fields['audio']).stem}_{reader.line_num}"
                yield make_clip(place, name, layout.audio_root or path.parent, fields)
            place = f"{path}, line {reader.line_num + 1},"
    except csv.Error as error:
        raise CCLError(f"{place} is not quoted as a spreadsheet would ({error}); {_QUOTES_ADVICE}.") from None


def _header(path: Path, needed: list[str]) -> tuple[str, list[str]]:
    found = read_header(path, needed)
    if found is None:
        raise CCLError(
            f"The first line of {path} must name the columns {' and '.join(needed)}, and is "
            f"{next(read_lines(path), '')[:100]!r}; add a header, or name yours with --audio-column and --text-column."
        )
    times = [name for name in found[1] if _TIME.match(name)]
    if times and "offset" not in found[1] and sorted(times) != ["end", "start"]:
        raise CCLError(
            f"{path} has a column {times[0]}, and would be read as whole files; give segments in seconds, "
            "as offset and duration or as start and end."
        )
    return found
