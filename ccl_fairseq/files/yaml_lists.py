"""Flat YAML mappings. A list of them comes item by item: whole, MuST-C's training list would take over a gigabyte."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.resolver import BaseResolver

from ..errors import CCLError, quoted
from ..limits import MAX_NESTING
from .lines import read_lines

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class _Stream:
    """What the parser reads from."""

    def __init__(self, path: Path) -> None:
        self._lines = read_lines(path, any_line_end=True)

    def read(self, _size: int) -> str:
        return next((f"{line}\n" for line in self._lines), "")


class _Items(Composer, BaseResolver):
    """PyYAML's Python composer on its C parser. The C composer takes a whole document, and crashes on a deep one."""

    def __init__(self, path: Path) -> None:
        Composer.__init__(self)
        BaseResolver.__init__(self)
        parser: Any = _PARSER(_Stream(path))  # type: ignore[arg-type]
        self.check_event, self.peek_event, self.get_event = parser.check_event, parser.peek_event, parser.get_event
        self._path, self._depth = path, 0

    def __iter__(self) -> Iterator[Any]:
        while not self.check_event(yaml.StreamEndEvent):
            event = self.get_event()
            if isinstance(event, yaml.SequenceStartEvent):
                while not self.check_event(yaml.SequenceEndEvent):
                    yield self.compose_node(None, 0)
            elif isinstance(event, yaml.MappingStartEvent) or (isinstance(event, yaml.ScalarEvent) and event.value):
                raise CCLError(f"{self._path}, line {_line(event)}, does not start a YAML list item.")

    def documents(self) -> Iterator[Any]:
        while not self.check_event(yaml.StreamEndEvent):
            if isinstance(self.get_event(), yaml.DocumentStartEvent):
                yield self.compose_node(None, 0)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise CCLError(
                f"{self._path}, line {_line(self.peek_event())}, is nested over {MAX_NESTING} deep, the limit."
            )
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def read_yaml_mappings(path: Path) -> Iterator[dict[str, str | None]]:
    """Every value stays a text, so a speaker called "no" or "007" keeps their name. A list or a mapping is None."""
    return _mappings(path, _Items(path), "a list item of names and values, such as - {name: value}")


def read_yaml_mapping(path: Path) -> dict[str, str | None]:
    """A file of settings, with values as above."""
    documents = (node for node in _Items(path).documents() if node.value != "")
    first, *others = [*_mappings(path, documents, "a line such as name: value")] or [{}]
    if others:
        raise CCLError(f"{path} holds several YAML documents; keep one.")
    return first


def _mappings(path: Path, nodes: Iterable[Any], expected: str) -> Iterator[dict[str, str | None]]:
    try:
        for node in nodes:
            place = f"{path}, line {_line(node)},"
            if not isinstance(node, yaml.MappingNode) or not all(_is_text(key) for key, _ in node.value):
                raise CCLError(f"{place} is not {expected}.")
            item: dict[str, str | None] = {}
            for key, value in node.value:
                text = value.value if _is_text(value) else None
                if item.setdefault(key.value, text) != text:
                    raise CCLError(f"{place} has the key {quoted(key.value)} twice, with different values.")
            yield item
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        raise CCLError(f"{path}, line {mark.line + 1 if mark else 1}, is not YAML ({error.problem}).") from None
    except yaml.YAMLError as error:
        raise CCLError(f"{path} is not YAML ({str(error).splitlines()[0]}).") from None


def _line(event_or_node: Any) -> int:
    return event_or_node.start_mark.line + 1


def _is_text(node: Any) -> bool:
    return isinstance(node, yaml.ScalarNode)
