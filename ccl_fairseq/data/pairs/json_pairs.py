"""Pairs in JSON lines or a JSON array."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...errors import CCLError, note_unused, quoted
from ...files.json_values import as_text, read_json_values
from .sides import Sides, Unit

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def record_units(path: Path, sides: Sides) -> Iterator[Unit]:
    """A record's number stands for its line."""
    keys_by_names: dict[tuple[str, ...], dict[str, str]] = {}
    for number, record in enumerate(read_json_values(path), 1):
        place = f"{path}, record {number},"
        if not isinstance(record, dict):
            source, target = sides.directions[0]
            raise CCLError(f'{place} is not an object; write each pair as {{"{source}": "...", "{target}": "..."}}.')
        if isinstance(record.get("translation"), dict):  # as in Hugging Face's corpora
            record = record["translation"]
        if (names := tuple(record)) not in keys_by_names:
            found = sides.among(names, place)
            keys_by_names[names] = {lang: names[index] for lang, index in found.items()}
            if sides.suffice(found):
                note_unused(path, "key", (name for name in names if name not in keys_by_names[names].values()))
        texts = {}
        for lang, key in keys_by_names[names].items():
            text = "" if record[key] is None else as_text(record[key])
            if text is None or _NOT_TEXT.search(text):
                fault = "is not one text" if text is None else "holds a NUL or half of a surrogate pair"
                raise CCLError(f"{place} has a {quoted(key)} that {fault}; correct or remove the record.")
            texts[lang] = text
        yield number, texts
    if keys_by_names and not any(sides.suffice(keys) for keys in keys_by_names.values()):
        raise CCLError(
            f"{path} has no keys for {sides}, but {', '.join(map(quoted, next(iter(keys_by_names))[:8]))}; "
            "correct -s and -t, or name two keys with --columns SOURCE,TARGET."
        )
