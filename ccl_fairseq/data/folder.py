"""What a prepared folder holds besides fairseq's own files.

MERGED: The user's own text of each held-out split. Subwords cannot give it back, since some may be <unk>.
"""

import json
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import CCLError
from ..files.atomic import recover_folder
from ..files.json_values import read_json_object
from ..files.lines import read_lines
from .provenance import digest_of_files

FORMAT = 1
MANIFEST = "ccl_data.json"
KEPT_LINES = "kept_lines.txt"
FILTERED_LINES = "filtered_lines.tsv"
SUBWORD_MODEL = "sentencepiece.bpe.model"  # the name that fairseq's from_pretrained looks for
BPE_CODES = "bpecodes"  # and its name for subword-nmt's
TOKENIZER_FILE = "tokenizer.json"


def write_manifest(folder: Path, contents: dict[str, Any]) -> None:
    """Call it last: it lists the folder's files."""
    manifest = {"format": FORMAT, **contents, "files": sorted(_files(folder))}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None for a folder that `ccl prepare` did not make."""
    path = folder / MANIFEST
    if not path.exists():
        return None
    try:
        manifest = read_json_object(path)
    except CCLError as error:
        raise CCLError(f"{path} is damaged ({error}); run ccl prepare again.") from None
    if manifest.get("format") != FORMAT:
        raise CCLError(f"{path} has format {manifest.get('format')} and this release reads {FORMAT}; upgrade.")
    return manifest


def subword_model_in(folder: Path) -> Path | None:
    """Of a text folder."""
    return next(filter(Path.is_file, (folder / name for name in (SUBWORD_MODEL, BPE_CODES, TOKENIZER_FILE))), None)


def rows_in_corpus(folder: Path | None, split: str, sentences: int) -> tuple[int, Sequence[int]]:
    """How many lines the user's own corpus had, and the place of each sentence among them, counting from 0."""
    report = ((folder and read_manifest(folder)) or {}).get("splits", {}).get(split, {})
    if folder is None or split != "train" or report.get("kept") != sentences:
        return sentences, range(sentences)
    return report["lines"], array("q", (int(line) - 1 for line in read_lines(folder / KEPT_LINES)))


def check_destination(out: Path, overwrite: bool) -> None:
    """Only files that `ccl prepare` wrote are ever replaced, and only on request."""
    recover_folder(out)
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    manifest = read_manifest(out)
    if manifest is None:
        raise CCLError(f"{out} exists and was not made by ccl prepare; choose another --out.")
    if not overwrite:
        raise CCLError(f"{out} already holds prepared data; pass --overwrite to replace it, or choose another --out.")
    if others := sorted(_files(out) - {MANIFEST, *manifest["files"]}):
        raise CCLError(
            f"Replacing {out} would delete {', '.join(others[:5])}; move that away, or choose another --out."
        )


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
