"""Reading flat YAML mappings, alone or in a list."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.resolver import BaseResolver

from ..errors import CCLError, quoted
from .lines import read_blocks


class _ItemComposer(Composer, BaseResolver):
    """PyYAML's Python composer on its C parser. The C composer takes a whole document: a gigabyte for MuST-C's list."""

    def __init__(self, path: Path) -> None:
        Composer.__init__(self)
        BaseResolver.__init__(self)
        blocks = read_blocks(path)
        stream: Any = SimpleNamespace(read=lambda _size: next(blocks, ""))
        parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(stream)
        self.check_event, self.peek_event, self.get_event = parser.check_event, parser.peek_event, parser.get_event

    def __iter__(self) -> Iterator[Any]:
        """Yield the node of each item of a list, and of each document that is no list."""
        while not self.check_event(yaml.StreamEndEvent):
            if self.check_event(yaml.MappingStartEvent, yaml.ScalarEvent, yaml.AliasEvent):
                yield self.compose_node(None, 0)
            else:
                self.get_event()


def read_yaml_mappings(path: Path) -> Iterator[dict[str, str | None]]:
    """Yield each mapping in a file. Values stay text, so a speaker may be called "no"; a nested value is None."""
    try:
        for node in (node for node in _ItemComposer(path) if node.value != ""):
            place = f"{path}, line {node.start_mark.line + 1},"
            if not isinstance(node, yaml.MappingNode) or not all(isinstance(key.value, str) for key, _ in node.value):
                raise CCLError(f"{place} is not made of names and values, such as name: value.")
            item: dict[str, str | None] = {}
            for key, value in node.value:
                text = value.value if isinstance(value, yaml.ScalarNode) else None
                if item.setdefault(key.value, text) != text:
                    raise CCLError(f"{place} has the key {quoted(key.value)} twice, with different values.")
            yield item
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        raise CCLError(f"{path}, line {mark.line + 1 if mark else 1}, is not YAML ({error.problem}).") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise CCLError(f"{path} is not YAML ({str(error).splitlines()[0]}).") from None


def read_yaml_mapping(path: Path) -> dict[str, str | None]:
    """Return the one mapping of a settings file, with its values as `read_yaml_mappings` gives them."""
    first, *others = [*read_yaml_mappings(path)] or [{}]
    if others:
        raise CCLError(f"{path} holds a list or several YAML documents; write each setting on a line, as name: value.")
    return first
