"""Pairs in a translation memory."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from xml.parsers import expat

from ...errors import CCLError, note, note_unused, quoted
from ...files.lines import read_blocks
from ...limits import MAX_NESTING, MAX_TEXT_CHARACTERS
from .sides import Sides, Unit

_FORMATTING = {"bpt", "ept", "it", "ph", "ut"}  # they hold the original document's markup
_BREAK = re.compile(r"<(?:\w+:)?(?:br|tab)\b|\\(?:n|t|line|tab)\b", re.IGNORECASE)  # in HTML, Word, strings and RTF


def tmx_units(path: Path, sides: Sides) -> Iterator[Unit]:
    tags_by_names: dict[tuple[str, ...], dict[str, str]] = {}
    for line, texts in _Memory(path):
        if (names := tuple(texts)) not in tags_by_names:
            found = sides.among(names, f"{path}, line {line},")
            tags_by_names[names] = {lang: names[index] for lang, index in found.items()}
        yield line, {lang: texts[tag] for lang, tag in tags_by_names[names].items()}
    present = dict.fromkeys(name for names in tags_by_names for name in names)
    if present and not any(sides.suffice(tags) for tags in tags_by_names.values()):
        raise CCLError(f"{path} has no unit in {sides}, but {', '.join(map(quoted, present))}; correct -s and -t.")
    used = {tag for tags in tags_by_names.values() for tag in tags.values()}
    note_unused(path, "language", (name for name in present if name not in used))


class _Memory:
    """Gives each unit's texts by their language tags. expat, unlike ElementTree, knows the line."""

    def __init__(self, path: Path) -> None:
        self._path, self._parser = path, expat.ParserCreate()
        self._parser.buffer_text = True
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._start, self._end
        self._parser.CharacterDataHandler = self._add
        self._parser.EntityDeclHandler = self._parser.SkippedEntityHandler = self._refuse_entity
        self._open: list[str] = []
        self._ready: list[Unit] = []
        self._unit: Unit = (0, {})
        self._tag = self._text = ""

    def __iter__(self) -> Iterator[Unit]:
        try:
            for block in read_blocks(self._path):
                self._parser.Parse(block)
                yield from self._ready
                self._ready.clear()
            self._parser.Parse(b"", True)
        except CCLError:
            raise
        except (expat.ExpatError, ValueError, LookupError) as error:  # the last two are for an encoding
            raise CCLError(f"{self._path} is not well-formed XML ({error}); export it again, as UTF-8.") from None
        yield from self._ready

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._open.append(name)
        if len(self._open) > MAX_NESTING:
            self._refuse(f"is nested over {MAX_NESTING} deep, the limit")
        if name == "tu":
            self._unit = (self._parser.CurrentLineNumber, {})
        elif name == "tuv":
            self._tag, self._text = attributes.get("xml:lang") or attributes.get("lang", ""), ""
        elif name == "ph" and attributes.get("type") in ("lb", "pb"):
            self._part_words()

    def _part_words(self) -> None:
        self._text = self._text.rstrip(" ") + " "

    def _add(self, text: str) -> None:
        if "seg" in self._open and _FORMATTING.isdisjoint(self._open):
            self._text += text
            if len(self._text) > MAX_TEXT_CHARACTERS:
                self._refuse(f"has a segment of over {MAX_TEXT_CHARACTERS:,} characters, the limit; split or remove it")
        elif self._open[-1:] == ["ph"] and _BREAK.search(text):
            self._part_words()

    def _end(self, name: str) -> None:
        self._open.pop()
        if name == "tu":
            self._ready.append(self._unit)
        elif name == "tuv" and self._unit[1].setdefault(self._tag, self._text) != self._text:
            note(f"{self._path}: where a unit has several texts in {quoted(self._tag)}, only the first is used.")

    def _refuse_entity(self, name: str, *_: Any) -> None:
        self._refuse(f"has the entity {quoted(name)}, which TMX does not allow; write the character itself")

    def _refuse(self, fault: str) -> NoReturn:
        raise CCLError(f"{self._path}, line {self._parser.CurrentLineNumber}, {fault}.")
