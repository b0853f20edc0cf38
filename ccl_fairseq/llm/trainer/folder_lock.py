"""One live run for each output_dir, however many ranks it has."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list

from ...errors import CCLError
from ...run_lock import hold_folder, release_folder

# The Trainer uploads nothing under a name like this. An upload would also end the hold, by closing the lock's file.
LOCK_FOLDER = "_lock"

_arguments_of_holder: dict[Path, Any] = {}


@contextmanager
def holding_output_folder(args: Any) -> Iterator[None]:
    """All ranks enter this together, and are refused together. The holder may enter it again."""
    folder = Path(args.output_dir).resolve()
    if _arguments_of_holder.get(folder) is args:
        yield
        return
    refusal = _hold(folder) if args.process_index == 0 else None
    if args.world_size > 1:
        (refusal,) = broadcast_object_list([refusal])
    if refusal:
        raise CCLError(refusal)
    _arguments_of_holder[folder] = args
    try:
        yield
    finally:
        del _arguments_of_holder[folder]
        release_folder(folder / LOCK_FOLDER)


def _hold(folder: Path) -> str | None:
    """What stands in the way, if anything."""
    in_use = f"Another run is training in {folder}; stop it, or give this one another output_dir."
    if folder in _arguments_of_holder:  # the lock itself only keeps other processes out
        return in_use
    try:
        hold_folder(folder / LOCK_FOLDER)
    except CCLError:
        return in_use
    except OSError as error:
        return f"Cannot write in {folder}: {error.strerror}."
    return None
