"""MMLU's files: a question, four choices and the answer's letter in each row."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import CCLError
from ...files.names import words_of
from ...files.tables import DELIMITERS, read_rows

_LETTERS = ("A", "B", "C", "D")


def read_questions(path: Path, at_least: int) -> list[dict[str, Any]]:
    questions = []
    for index, (line, cells) in enumerate(read_rows(path, delimiter := _delimiter(path), compose=False)):
        if index == 0 and _is_header(cells):
            continue
        if not _is_question(cells):
            raise CCLError(
                f"{path}, line {line}, is not a question, four choices and a letter from A to D, "
                f"separated by {delimiter!r}."
            )
        if cells[5].startswith(" "):  # typed with a space after each delimiter; the release's own spaces stay
            cells = [cell.removeprefix(" ") for cell in cells]
        answer = _LETTERS.index(cells[5].strip().upper())
        questions.append({"question": cells[0], "choices": cells[1:5], "answer": answer})
    if len(questions) < at_least:
        raise CCLError(f"{path} has {len(questions)} questions and needs at least {at_least}.")
    return questions


def _delimiter(path: Path) -> str:
    """The one under which the first row makes sense, or else the release's comma."""
    for delimiter in DELIMITERS:
        with suppress(CCLError):
            _, cells = next(read_rows(path, delimiter), (1, []))
            if _is_question(cells) or _is_header(cells):
                return delimiter
    return ","


def _is_question(cells: list[str]) -> bool:
    return len(cells) >= 6 and cells[5].strip().upper() in _LETTERS and not "".join(cells[6:]).strip()


def _is_header(cells: list[str]) -> bool:
    return len(cells) >= 6 and bool({"answer", "target", "label"} & {*words_of(cells[5])})
