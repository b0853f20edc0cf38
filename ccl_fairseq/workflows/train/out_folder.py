"""The --out folder of a command that resumes. A run in it is replaced only by a finished one, and file by file."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import CCLError, note
from ...files.atomic import protect_inputs
from ...files.lock import FILE_NAME as LOCK
from ...files.lock import locked_folder
from ...files.records import read_record
from ...files.signals import uninterrupted

NEW_RUN = "new-run"
_OLD_RECORD = "replaced.json"  # in that folder, while the old run is being deleted
Record = dict[str, Any]


class FolderKind(NamedTuple):
    """What one command's folders hold. A record's `request` has all that a resuming command must repeat."""

    command: str
    record: str  # the name of the file by which the command knows its folders
    version: int
    own_files: Callable[[Path, Record], Iterable[Path]]  # the files and links that it wrote, besides that one
    has_saved: Callable[[Path], bool]  # whether replacing the run would lose work
    is_finished: Callable[[Path, Record], bool]

    def read(self, folder: Path) -> Record | None:
        """Return a folder's record, or None if the folder is missing or empty. Refuse anyone else's folder."""
        if (folder / self.record).is_file():
            return read_record(folder / self.record, self.version)
        leftovers = (LOCK, f".{self.record}.")  # of a start that was killed
        if folder.exists() and not (
            folder.is_dir() and all(path.name.startswith(leftovers) for path in folder.iterdir())
        ):
            raise CCLError(f"{folder} exists and was not made by {self.command}; choose another --out.")
        return None


@contextmanager
def run_folder(
    out: Path, kind: FolderKind, request: Mapping[str, Any], overwrite: bool, inputs: Iterable[Path] = ()
) -> Iterator[tuple[Path, Record | None]]:
    """Lock `out`, and yield the folder to work in with its saved record, or with None for a new run.

    If `out` holds another run, the folder is a subfolder, which takes that run's place when the block succeeds.
    """
    draft, inputs = out / NEW_RUN, list(inputs)
    was_replacing = (draft / kind.record).is_file() and not (out / kind.record).exists()
    if not was_replacing:
        kind.read(out)  # before the lock leaves a file there
    with locked_folder(out), _print_resume_hint_on_interrupt():
        if was_replacing:
            _finish_replacing(out, kind)
        old, new = kind.read(out), kind.read(draft)
        if new is None or _differences(new, request):
            if old is None or not (_differences(old, request) or (overwrite and kind.is_finished(out, old))):
                yield out, old
                return
            for folder, record in ((out, old), (draft, new)):
                if record is not None:
                    _check_replaceable(folder, record, kind, request, overwrite, inputs)
            if new is not None:
                _remove_run(draft, new, kind)
            own = {*kind.own_files(out, old), out / kind.record, out / LOCK}
            if not kind.has_saved(out) and own.issuperset(files_in(out)):
                _remove_run(out, old, kind)
                yield out, None
                return
            new = None
        print(f"The new run is made in {draft}, and replaces the one in {out} once it has finished.")
        draft.mkdir(exist_ok=True)
        yield draft, new
        with uninterrupted():
            (out / kind.record).rename(draft / _OLD_RECORD)  # after a kill from here on, any command finishes the job
            _finish_replacing(out, kind)


@contextmanager
def _print_resume_hint_on_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note("Stopped. Run the same command to resume.")
        raise


def _finish_replacing(out: Path, kind: FolderKind) -> None:
    """Delete what is left of the old run, and move the new one to its place."""
    if (old := out / NEW_RUN / _OLD_RECORD).exists():
        _remove_run(out, read_record(old, kind.version), kind)
        old.unlink()
    _move(out / NEW_RUN, out, last=kind.record)


def files_in(folder: Path) -> list[Path]:
    """Return the files and links below a folder, without following links."""
    paths = (Path(root, name) for root, folders, files in os.walk(folder) for name in (*folders, *files))
    return [path for path in paths if path.is_symlink() or not path.is_dir()]


def _differences(record: Record, request: Mapping[str, Any]) -> list[str]:
    """Return the names in which a record's request differs from this one."""
    saved = record.get("request", {})
    return [name for name in {**request, **saved} if saved.get(name) != request.get(name)]


def _check_replaceable(
    folder: Path, record: Record, kind: FolderKind, request: Mapping[str, Any], overwrite: bool, inputs: list[Path]
) -> None:
    """Refuse to replace a run that has saved work without --overwrite, or one whose files are inputs."""
    if not overwrite and record.get("request") and kind.has_saved(folder):
        raise CCLError(
            f"{folder} holds a run that differs in {_differences(record, request)[0]}; repeat its command to resume "
            "it, choose another --out, or give --overwrite to start anew."
        )
    for path in kind.own_files(folder, record):
        if not path.is_symlink():
            protect_inputs(path, inputs)


def _remove_run(folder: Path, record: Record, kind: FolderKind) -> None:
    """Delete the files that the command wrote, the record last, and the subfolders that this leaves empty."""
    for path in [*kind.own_files(folder, record), folder / kind.record]:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            os.removedirs(path.parent)  # it stops at --out, which holds the lock's file


def _move(source: Path, target: Path, last: str = "") -> None:
    """Move a file or folder to the target, merging folders. A user's file that is in the way gets another name."""
    if source.is_dir() and not source.is_symlink() and target.is_dir():
        for path in sorted(source.iterdir(), key=lambda path: path.name == last):
            _move(path, target / path.name)
        source.rmdir()
        return
    if os.path.lexists(target):
        kept = target.rename(target.with_name(f"{target.name}.yours-{secrets.token_hex(2)}"))
        note(f"The new run has a file {target}, so yours is now {kept}.")
    source.rename(target)
