"""What a prepared folder holds besides fairseq's own files: the manifest, the kept lines and the references."""

from array import array
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import CCLError
from ..files.atomic import protect_inputs, recover_folder
from ..files.lines import read_lines
from ..files.records import read_record, write_record
from .provenance import digest_of_files

_FORMAT = 1
MANIFEST = "ccl_data.json"
KEPT_LINES = "kept_lines.txt"
FILTERED_LINES = "filtered_lines.tsv"
SUBWORD_MODEL = "sentencepiece.bpe.model"  # the name that fairseq's from_pretrained looks for
BPE_CODES = "bpecodes"  # and its name for subword-nmt's
TOKENIZER_FILE = "tokenizer.json"


def write_manifest(folder: Path, contents: dict[str, Any]) -> None:
    """Write ccl_data.json. Call it last, since it lists the folder's files."""
    write_record(folder / MANIFEST, {**contents, "files": sorted(_list_relative_paths(folder))}, _FORMAT)


def _list_relative_paths(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """Return the contents of ccl_data.json, or None for a folder that `ccl prepare` did not make."""
    return read_record(folder / MANIFEST, _FORMAT) if (folder / MANIFEST).exists() else None


def transcript_letters(folder: Path) -> str:
    """Return the letters of a speech folder's training transcripts, in the order of a CTC layer's rows."""
    return str((read_manifest(folder) or {}).get("transcript_letters", ""))


def subword_model_in(folder: Path) -> Path | None:
    """Return the file of a text folder's subword model, of whichever kind, or None."""
    return next(filter(Path.is_file, (folder / name for name in (SUBWORD_MODEL, BPE_CODES, TOKENIZER_FILE))), None)


def write_kept_lines(path: Path, lines: int, left_out: Container[int]) -> None:
    """Write the numbers from 1 to `lines` that are not left out."""
    with path.open("w") as file:
        file.writelines(f"{number}\n" for number in range(1, lines + 1) if number not in left_out)


def rows_in_corpus(folder: Path | None, split: str, sentences: int) -> tuple[int, Sequence[int]]:
    """Return the number of lines in the user's own corpus, and each sentence's line among them, counting from 0."""
    report = ((folder and read_manifest(folder)) or {}).get("splits", {}).get(split, {})
    if folder is None or split != "train" or report.get("kept") != sentences:
        return sentences, range(sentences)
    return report["lines"], array("q", (int(line) - 1 for line in read_lines(folder / KEPT_LINES)))


def check_destination(out: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse an --out unless it is new, or `overwrite` is given and it holds only prepared files and no input."""
    recover_folder(out)
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    manifest = read_manifest(out)
    if manifest is None:
        raise CCLError(f"{out} exists and was not made by ccl prepare; choose another --out.")
    protect_inputs(out, inputs)
    if not overwrite:
        raise CCLError(f"{out} already holds prepared data; pass --overwrite to replace it, or choose another --out.")
    if others := sorted(_list_relative_paths(out) - {MANIFEST, *manifest.get("files", ())}):
        raise CCLError(
            f"Replacing {out} would delete {', '.join(others[:5])}; move that away, or choose another --out."
        )


def describe_references(folder: Path, split: str, langs: Sequence[str]) -> dict[str, str]:
    """Return the manifest's digests of the subword files that a split's references belong to."""
    return {lang: digest_of_files(folder.glob(f"{split}.{'-'.join(langs)}.{lang}.bin")) for lang in langs}


def read_references(folder: Path, split: str, lang: str) -> list[str] | None:
    """Return a split's original text, or None if the folder has none or the split was replaced since."""
    manifest, path = read_manifest(folder) or {}, reference_file(folder, split, lang)
    stored = manifest.get("references", {}).get(split)
    if stored is None or not path.is_file():
        return None
    is_current = stored == describe_references(folder, split, (manifest["source_lang"], manifest["target_lang"]))
    return list(read_lines(path)) if is_current else None


def reference_file(folder: Path, split: str, lang: str) -> Path:
    """Return the file of a held-out split's own text. Subwords cannot give that back, as some are <unk>."""
    return folder / f"{split}.ref.{lang}"
