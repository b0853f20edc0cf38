"""Matching the names of columns and keys, however a user spells them."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable


@functools.lru_cache(4096)
def bare(name: str) -> str:
    """Return a name's letters and digits in lower case, so that `tgt_text`, `Tgt Text` and `tgtText` are equal."""
    return "".join(words_of(name))


def words_of(name: str) -> list[str]:
    """Split a name into its words, in lower case and without accents."""
    letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", letters).lower())


def misspelling_of(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that `name` is probably a typo of, or None."""
    typed = bare(name)
    names = {bare(each): each for each in known}
    alike = [each for each in names if each[:1] == typed[:1] and abs(len(each) - len(typed)) < 2]
    return next((names[each] for each in difflib.get_close_matches(typed, alike, 1, 0.8)), None)
