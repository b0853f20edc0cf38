"""Telling our own columns and keys under a user's spelling."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable


@functools.lru_cache(4096)
def bare(name: str) -> str:
    """The same for `tgt_text`, `Tgt Text` and `tgtText`."""
    return "".join(words_of(name))


def words_of(name: str) -> list[str]:
    """In lower case and without accents."""
    letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", letters).lower())


def misspelling_of(name: str, ours: Iterable[str]) -> str | None:
    """The one of our names that is a slip of the finger away."""
    typed = bare(name)
    alike = {bare(each): each for each in ours if bare(each)[:1] == typed[:1] and abs(len(bare(each)) - len(typed)) < 2}
    return next((alike[each] for each in difflib.get_close_matches(typed, alike, 1, 0.8)), None)
