"""Reading a user's own table of audio files and translations."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...core.settings import setting
from ...errors import CCLError, note_unused
from ...files.numerals import Numerals
from ...files.tables import TableFile, blank_error_values, find_table, top_rows
from .clip import Clip, check_no_time_is_missed, make_clip, number_in, read_span, time_columns

_ROWS_SAMPLED = 10_000  # to tell whether recordings have several rows
_OPTIONAL = {
    "tgt_text": ("tgt_text",),
    "src_text": ("src_text", "source_text", "transcript", "transcription"),
    "speaker": ("speaker", "speaker_id", "speaker_name", "spk", "spk_id"),
    "id": ("id", "utt_id", "utterance_id", "segment_id", "clip_id"),
}


@dataclass(frozen=True)
class TableLayout:
    """How to read a table of clips."""

    audio_column: str = setting("audio", "a speech table's column of file names", "NAME")
    text_column: str = setting("tgt_text", "its column of translations", "NAME")
    transcript_column: str | None = setting(None, "its column of transcripts (default: src_text, if any)", "NAME")
    audio_root: Path | None = setting(None, "where its file names start (default: the table's folder)", "FOLDER")
    literal_quotes: bool = setting(False, "its quotation marks are text, as in CoVoST's and fairseq's tables")


def table_clips(path: Path, layout: TableLayout, *, needs_translations: bool = True) -> Iterator[Clip]:
    """Yield a clip for each row of a table."""
    table, columns = _find_columns(path, layout, needs_translations)
    times = time_columns(tuple(name for name in table.header if name not in columns.values()))

    def rows() -> Iterator[tuple[int, dict[str, str]]]:
        for line, cells in table.rows(literal_quotes=layout.literal_quotes):
            yield line, dict(zip(table.header, cells, strict=True))

    unused = [name for name in table.header if name not in ("", *columns.values(), *(each.name for each in times))]
    recordings = [cells[columns["audio"]] for _, cells in itertools.islice(rows(), _ROWS_SAMPLED)]
    check_no_time_is_missed(str(path), unused, times, repeats=len(set(recordings)) < len(recordings))
    note_unused(path, "column", unused)
    numerals = Numerals(number_in(cells[each.name]) for _, cells in (rows() if times else ()) for each in times)
    for line, cells in rows():
        place = f"{path}, line {line},"
        fields = dict(zip(columns, blank_error_values([cells[name] for name in columns.values()]), strict=True))
        # Counted from the header, so that what is above it changes no name.
        name = fields.get("id", "").strip() or f"{Path(fields['audio'].strip()).stem}_{line - table.header_line + 1}"
        yield make_clip(place, name, layout.audio_root or path.parent, fields, read_span(cells, times, numerals, place))


def clips_to_translate(path: Path, layout: TableLayout) -> Iterator[Clip]:
    """Yield the clips of a table that may lack a column of translations."""
    return table_clips(path, layout, needs_translations=False)


def _find_columns(path: Path, layout: TableLayout, needs_translations: bool) -> tuple[TableFile, dict[str, str]]:
    """Return the table, and its own name for each of fairseq's columns that it has, other than the times."""
    needed = {"audio": layout.audio_column}
    if needs_translations or layout.text_column != TableLayout.text_column:
        needed["tgt_text"] = layout.text_column
    if layout.transcript_column:
        needed["src_text"] = layout.transcript_column
    if (table := find_table(path, [name.strip() for name in needed.values()])) is None:
        first = "\t".join(next(filter(None, top_rows(path)["\t"]), []))
        raise CCLError(
            f"The first line of {path} must name the columns {' and '.join(needed.values())}, and is "
            f"{first[:100]!r}; add a header, or name yours with --audio-column and --text-column."
        )
    columns: dict[str, str] = {}
    for key in dict.fromkeys([*needed, *_OPTIONAL]):
        names = [needed[key].strip()] if key in needed else _OPTIONAL[key]
        found = [table.header[position] for position in map(table.position, names) if position is not None]
        # A column that a flag has taken stands in for no other.
        if free := [name for name in found if key in needed or name.lower() == key or name not in columns.values()]:
            columns[key] = free[0]
    return table, columns
