"""The user's own text of each held-out split. Subwords cannot give it back, since some may be <unk>."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..files import read_lines
from .digests import digest_of_files
from .folder import read_manifest


def keep_references(
    texts: Iterator[tuple[str, ...]], folder: Path, split: str, langs: Sequence[str]
) -> Iterator[tuple[str, ...]]:
    """Write both sides as they pass, because fairseq can train either direction from one folder."""
    source, target = (_path(folder, split, lang) for lang in langs)
    with source.open("w", encoding="utf-8") as sources, target.open("w", encoding="utf-8") as targets:
        for row in texts:
            sources.write(f"{row[0]}\n")
            targets.write(f"{row[1]}\n")
            yield row


def describe_references(folder: Path, split: str, langs: Sequence[str]) -> dict[str, str]:
    """For the manifest: digests of the subword files that the references belong to."""
    return {lang: digest_of_files(folder.glob(f"{split}.{'-'.join(langs)}.{lang}.bin")) for lang in langs}


def read_references(folder: Path, split: str, lang: str) -> list[str] | None:
    """None if the folder has none, or if the split was replaced since."""
    manifest, path = read_manifest(folder) or {}, _path(folder, split, lang)
    stored = manifest.get("references", {}).get(split)
    if stored is None or not path.is_file():
        return None
    is_current = stored == describe_references(folder, split, (manifest["source_lang"], manifest["target_lang"]))
    return list(read_lines(path)) if is_current else None


def _path(folder: Path, split: str, lang: str) -> Path:
    return folder / f"{split}.ref.{lang}"
