"""Reading benchmarks from a folder of their official releases, into the columns that the harness gets from the hub."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import CCLError, note, note_unused, quoted
from ...files.field_names import words_of
from ...files.json_values import read_json_object, read_json_values
from ...files.tables import DELIMITERS, read_rows
from ..records.json_fields import Keys, exact_text
from ..records.record_files import naming_record
from .catalogue import BENCHMARKS, TYDIQA_LANGUAGES

Item = dict[str, Any]
Splits = dict[str, list[Item]]

_LETTERS = ("A", "B", "C", "D")
_OPEN_INSTRUCT_FOLDERS = {"gsm8k": "gsm", "humaneval": "codex_humaneval", "alpaca_eval": "alpaca_farm"}


class LocalData(NamedTuple):
    """One benchmark's items, as read from `--data`."""

    folder: Path
    parts: dict[str, Splits]  # by subject, task or language; an undivided benchmark has one, of its own name
    notes: list[str]

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.parts, sort_keys=True).encode()).hexdigest()


def read_benchmark(data: Path, name: str) -> LocalData:
    """Read one benchmark from its subfolder of `data`, which may have our name for it or open-instruct's."""
    if not data.is_dir():
        raise CCLError(f"--data {data} is not a folder.")
    folder = data / name if (data / name).is_dir() else data / _OPEN_INSTRUCT_FOLDERS.get(name, name)
    if not folder.is_dir():
        raise CCLError(f"{data} has no folder {name}; add it, or leave that benchmark out of --tasks.")
    if name == "tydiqa":
        return _read_tydiqa(folder)
    parts: dict[str, Splits] = {}
    if name == "mmlu":
        for test in _file_for_each_part(folder, "test/*_test.csv"):
            subject = test.name.removesuffix("_test.csv")
            dev = folder / "dev" / f"{subject}_dev.csv"
            parts[subject] = {"test": read_questions(test, 1), "dev": read_questions(dev, BENCHMARKS[name].shots)}
    elif name == "bbh":
        for path in _file_for_each_part(folder, "bbh/*.json"):
            parts[path.stem] = {"test": _read_items(path, "input", "target", under="examples")}
    else:
        parts[name] = {"test": _read_undivided(folder, name)}
    return LocalData(folder, parts, [])


def read_questions(path: Path, at_least: int) -> list[Item]:
    """Read one of MMLU's CSV files, whose rows hold a question, four choices and the answer's letter."""
    questions = []
    for index, (line, cells) in enumerate(read_rows(path, delimiter := _mmlu_delimiter(path), compose=False)):
        if _is_mmlu_question_row(cells):
            if cells[5].startswith(" "):  # typed with a space after each delimiter; the release's own spaces stay
                cells = [cell.removeprefix(" ") for cell in cells]
            answer = _LETTERS.index(cells[5].strip().upper())
            questions.append({"question": cells[0], "choices": cells[1:5], "answer": answer})
        elif index or not _is_mmlu_header_row(cells):
            expected = f"a question, four choices and a letter from A to D, separated by {delimiter!r}"
            raise CCLError(f"{path}, line {line}, is not {expected}.")
    if len(questions) < at_least:
        raise CCLError(f"{path} has {len(questions)} questions and needs at least {at_least}.")
    return questions


def _mmlu_delimiter(path: Path) -> str:
    """Return the delimiter under which the first row is a question or a header, or else the release's comma."""
    for delimiter in DELIMITERS:
        with suppress(CCLError):
            _, cells = next(read_rows(path, delimiter), (1, []))
            if _is_mmlu_question_row(cells) or _is_mmlu_header_row(cells):
                return delimiter
    return ","


def _is_mmlu_question_row(cells: list[str]) -> bool:
    return len(cells) >= 6 and cells[5].strip().upper() in _LETTERS and not "".join(cells[6:]).strip()


def _is_mmlu_header_row(cells: list[str]) -> bool:
    return len(cells) >= 6 and bool({"answer", "target", "label"} & {*words_of(cells[5])})


def _read_undivided(folder: Path, name: str) -> list[Item]:
    """Read the one file of GSM8K, HumanEval or AlpacaEval."""
    path, *others = _glob_files(folder, {"gsm8k": "test.json*", "humaneval": "HumanEval.json*"}.get(name, "*.json*"))
    if others:
        raise CCLError(f"{folder} has both {path.name} and {others[0].name}; keep one.")
    if name == "gsm8k":
        return _read_items(path, "question", "answer")
    if name == "humaneval":
        return _read_items(path, "task_id", "prompt", "test", "entry_point", ignored=["canonical_solution"])
    # AlpacaFarm's copy keeps an instruction's input apart.
    ignored = ["output", "generator", "dataset", "datasplit"]
    items = _read_items(path, "instruction", optional=["input"], ignored=ignored)
    return [{"instruction": "\n\n".join(text for text in item.values() if text.strip())} for item in items]


def _read_items(
    path: Path, *keys: str, under: str | None = None, optional: Collection[str] = (), ignored: Collection[str] = ()
) -> list[Item]:
    """Return the texts under some keys of a file's objects, or of those `under` one key. Note any other key."""
    objects = list(read_json_values(path))
    if under and len(objects) == 1 and isinstance(objects[0], dict):
        with naming_record(path, 1):
            objects = Keys(objects[0]).take(under)
    if not objects or not isinstance(objects, list):
        raise CCLError(f"{path} holds no list of items{f' under {under!r}' if under else ''}.")
    items, unused = [], dict[str, None]()
    for number, each in enumerate(objects, 1):
        with naming_record(path, number):
            found = Keys(each if isinstance(each, dict) else {})
            values = {key: value for key in (*keys, *optional) if (value := found.take(key)) is not None or key in keys}
            found.refuse_lookalikes([key for key in optional if key not in values])
            items.append({key: exact_text(value, key) for key, value in values.items()})
        unused |= dict.fromkeys(key for key in found.unused if key not in ignored)
    note_unused(path, "key", unused)
    return items


def _read_tydiqa(folder: Path) -> LocalData:
    """Read TyDiQA. A language with no training questions gives up its first dev passage as the shot."""
    dev = _questions_by_language(_glob_files(folder, "*dev*.json*"))
    train = _questions_by_language(_glob_files(folder, "*train*.json*", required=False))
    parts = {}
    for language, questions in sorted(dev.items()):
        scored = [each for each in questions if language in train or each["context"] != questions[0]["context"]]
        if not scored:
            raise CCLError(f"{folder} has one {language} passage and no training file to take the shot from.")
        parts[language] = {"train": train.get(language, questions[:1]), "validation": scored}
    lacking = ", ".join(sorted(dev.keys() - train.keys()))
    remedy = "the shot is the first dev question, and its passage is not scored"
    return LocalData(folder, parts, [f"There are no training questions in {lacking}: {remedy}."] if lacking else [])


def _questions_by_language(paths: list[Path]) -> dict[str, list[Item]]:
    """Group TyDiQA's questions by the language that starts their ids, and drop repeats between files."""
    questions: dict[str, dict[str, Item]] = defaultdict(dict)
    for path in paths:
        in_file: dict[str, Item] = {}
        for question in _read_squad(path):
            if in_file.setdefault(question["id"], question) != question:
                note(f"{path} has different questions with the id {quoted(question['id'])}; only the last is used.")
            language = question["id"].partition("-")[0]
            if language not in TYDIQA_LANGUAGES or not question["answers"]["text"]:
                raise CCLError(f"{path}: question {question['id']} needs an answer, and an id such as english-1.")
            questions[language][question["id"]] = question  # the release has a joint file and one for each language
    return {language: list(by_id.values()) for language, by_id in questions.items()}


def _read_squad(path: Path) -> list[Item]:
    """Return the questions of a file in SQuAD's format."""
    squad, questions = read_json_object(path), list[Item]()
    with suppress(KeyError, TypeError):
        paragraphs = (paragraph for article in squad["data"] for paragraph in article["paragraphs"])
        for question in (each | {"context": part["context"]} for part in paragraphs for each in part["qas"]):
            with naming_record(path, len(questions) + 1):
                texts = {key: exact_text(question[key], key) for key in ("id", "context", "question")}
                answers = [exact_text(answer["text"], "text") for answer in question["answers"]]
            questions.append({**texts, "title": "", "answers": {"text": answers}})
        if questions:
            return questions
    raise CCLError(f"{path} is not in SQuAD's format, as the gold-passage release of TyDiQA is, or has no questions.")


def _glob_files(folder: Path, pattern: str, required: bool = True) -> list[Path]:
    paths = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
    if required and not paths:
        raise CCLError(f"{folder} has no file like {pattern}.")
    return paths


def _file_for_each_part(folder: Path, pattern: str) -> list[Path]:
    """Find the files of a benchmark's subjects or tasks, and note any neighbour that the pattern leaves out."""
    paths = _glob_files(folder, pattern)
    for other in _glob_files(paths[0].parent, "*"):
        if other not in paths and other.suffix != ".md":
            note(f"{other} is not named like {pattern}, so it is not used.")
    return paths
