"""Wrapping one of fairseq's functions."""

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Function], None]:
    """Put the decorated function in the place of `owner.name`. It gets the original before the arguments."""

    def install(wrapper: Function) -> None:
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))

    return install
