"""The registries of views, schedules and measures, and loading a user's file that adds to them."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Generic, TypeVar

from ..errors import CCLError

Kind = TypeVar("Kind")


class Registry(Generic[Kind]):
    """The classes that a flag chooses from by name."""

    def __init__(self, flag: str, *bases: type[Kind]) -> None:
        self._flag, self._bases = flag, bases
        self.classes: dict[str, type[Kind]] = {}

    def register(self, name: str) -> Callable[[type], type]:
        if not isinstance(name, str):
            raise CCLError(f'The decorator takes the name that {self._flag} will know the class by, as in ("mine").')

        def add(kind: type) -> type:
            if not issubclass(kind, self._bases):
                raise CCLError(f"{kind.__name__} must subclass {' or '.join(base.__name__ for base in self._bases)}.")
            taken = self.classes.get(name, kind)
            # A notebook's cell that is run again defines the same class anew.
            if taken is not kind and (taken.__name__ != kind.__name__ or taken.__module__.startswith(__package__)):
                raise CCLError(f"{self._flag} {name} is {taken.__name__} already; give {kind.__name__} another name.")
            self.classes[name] = kind
            return kind

        return add

    def find(self, name: str) -> type[Kind]:
        if name not in self.classes:
            raise CCLError(
                f"{self._flag} must be one of {', '.join(self.classes)}, not {name!r}. "
                "For one of your own, give the file that registers it as --ccl-plugin."
            )
        return self.classes[name]


def load_plugin(file: str | Path) -> None:
    """Run a user's Python file, once, so that its classes register themselves."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise CCLError(f"--ccl-plugin takes a Python file, and there is none at {path}.")
    _import_plugin_once(path)


@functools.cache
def _import_plugin_once(path: Path) -> None:
    loader = SourceFileLoader(f"ccl_plugin_{path.stem}", str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path))
    module.__file__ = loader.path
    sys.modules[loader.name] = module  # where dataclasses and pickle look for it
    loader.exec_module(module)
