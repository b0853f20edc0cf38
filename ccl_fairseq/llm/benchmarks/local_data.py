"""Benchmarks from a folder of their official releases, in the columns that the harness gets from the hub.

MERGED: MMLU's files: a question, four choices and the answer's letter in each row.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import CCLError, note, quoted
from ...files.names import words_of
from ...files.tables import DELIMITERS, read_rows
from .catalogue import BENCHMARKS, TYDIQA_LANGUAGES
from .json_files import read_object, read_texts, text_of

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


Item = dict[str, Any]
Splits = dict[str, list[Item]]

_OPEN_INSTRUCT_FOLDERS = {"gsm8k": "gsm", "humaneval": "codex_humaneval", "alpaca_eval": "alpaca_farm"}


@dataclass
class LocalData:
    folder: Path
    parts: dict[str, Splits]  # by subject, task or language; an undivided benchmark has one, of its own name
    notes: list[str] = field(default_factory=list)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.parts, sort_keys=True).encode()).hexdigest()


def read_benchmark(data: Path, name: str) -> LocalData:
    if not data.is_dir():
        raise CCLError(f"--data {data} is not a folder.")
    for folder in (data / name, data / _OPEN_INSTRUCT_FOLDERS.get(name, name)):
        if folder.is_dir():
            return _READERS[name](folder)
    raise CCLError(f"{data} has no folder {name}; add it, or leave that benchmark out of --tasks.")


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _some_files(folder: Path, pattern: str) -> list[Path]:
    if paths := _files(folder, pattern):
        return paths
    raise CCLError(f"{folder} has no file like {pattern}.")


def _one_file(folder: Path, pattern: str) -> Path:
    first, *others = _some_files(folder, pattern)
    if others:
        raise CCLError(f"{folder} has both {first.name} and {others[0].name}; keep one.")
    return first


def _parts(folder: Path, pattern: str) -> list[Path]:
    """A file for each subject or task. One under another name would leave its part out unnoticed."""
    paths = _some_files(folder, pattern)
    for other in _files(paths[0].parent, "*"):
        if other not in paths and other.suffix != ".md":
            note(f"{other} is not named like {pattern}, so it is not used.")
    return paths


def _mmlu(folder: Path) -> LocalData:
    parts, shots = {}, BENCHMARKS["mmlu"].shots
    for test in _parts(folder, "test/*_test.csv"):
        subject = test.name.removesuffix("_test.csv")
        dev = folder / "dev" / f"{subject}_dev.csv"
        parts[subject] = {"test": read_questions(test, at_least=1), "dev": read_questions(dev, at_least=shots)}
    return LocalData(folder, parts)


def _bbh(folder: Path) -> LocalData:
    paths = _parts(folder, "bbh/*.json")
    parts = {path.stem: {"test": read_texts(path, "input", "target", under="examples")} for path in paths}
    return LocalData(folder, parts)


def _tydiqa(folder: Path) -> LocalData:
    dev = _tydiqa_questions(_some_files(folder, "*dev*.json*"))
    train = _tydiqa_questions(_files(folder, "*train*.json*"))
    data = LocalData(folder, {})
    for language, questions in sorted(dev.items()):
        if language in train:
            data.parts[language] = {"train": train[language], "validation": questions}
            continue
        shot = questions[0]
        rest = [question for question in questions if question["context"] != shot["context"]]
        if not rest:
            raise CCLError(f"{folder} has one {language} passage and no training file to take the shot from.")
        data.parts[language] = {"train": [shot], "validation": rest}
    if borrowed := sorted(dev.keys() - train.keys()):
        data.notes.append(
            f"There are no training questions in {', '.join(borrowed)}: "
            "the shot is the first dev question, and its passage is not scored."
        )
    return data


def _tydiqa_questions(paths: list[Path]) -> dict[str, list[Item]]:
    """By language, which is the first word of a question's id."""
    questions: dict[str, dict[str, Item]] = defaultdict(dict)
    for path in paths:
        in_file: dict[str, Item] = {}
        for question in _squad_questions(path):
            if in_file.setdefault(question["id"], question) != question:
                note(f"{path} has different questions with the id {quoted(question['id'])}; only the last is used.")
            language = question["id"].partition("-")[0]
            if language not in TYDIQA_LANGUAGES or not question["answers"]["text"]:
                raise CCLError(f"{path}: question {question['id']} needs an answer, and an id such as english-1.")
            questions[language][question["id"]] = question  # the release has a joint file and one for each language
    return {language: list(by_id.values()) for language, by_id in questions.items()}


def _squad_questions(path: Path) -> list[Item]:
    def text(item: Item, key: str) -> str:
        return text_of(item[key], f"{path}: a question", key)

    try:
        questions = [
            {
                "id": text(question, "id"),
                "title": "",
                "context": text(paragraph, "context"),
                "question": text(question, "question"),
                "answers": {"text": [text(answer, "text") for answer in question["answers"]]},
            }
            for article in read_object(path)["data"]
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError):
        raise CCLError(f"{path} is not in SQuAD's format, as the gold-passage release of TyDiQA is.") from None
    if not questions:
        raise CCLError(f"{path} has no questions.")
    return questions


def _undivided(name: str, pattern: str, *keys: str, released: tuple[str, ...] = ()) -> Callable[[Path], LocalData]:
    def read(folder: Path) -> LocalData:
        return LocalData(folder, {name: {"test": read_texts(_one_file(folder, pattern), *keys, released=released)}})

    return read


def _alpaca_eval(folder: Path) -> LocalData:
    """AlpacaFarm's copy keeps an instruction's input apart."""
    released = ("output", "generator", "dataset", "datasplit")
    items = read_texts(_one_file(folder, "*.json*"), "instruction", optional=["input"], released=released)
    joined = ("\n\n".join(text for text in item.values() if text.strip()) for item in items)
    return LocalData(folder, {"alpaca_eval": {"test": [{"instruction": text} for text in joined]}})


_READERS = {
    "mmlu": _mmlu,
    "bbh": _bbh,
    "gsm8k": _undivided("gsm8k", "test.json*", "question", "answer"),
    "tydiqa": _tydiqa,
    "humaneval": _undivided(
        "humaneval", "HumanEval.json*", "task_id", "prompt", "test", "entry_point", released=("canonical_solution",)
    ),
    "alpaca_eval": _alpaca_eval,
}
