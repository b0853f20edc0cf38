import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ccl_fairseq.errors import CCLError
from ccl_fairseq.files.atomic import atomic_file, atomic_folder, protect_inputs, recover_folder, write_text_atomically
from ccl_fairseq.files.lock import locked_folder

# Replaces the folder and a file in it, and gets a signal at a step: 0 is the writing, and then come the renames.
WRITER = """
import itertools, os, sys
from pathlib import Path
from ccl_fairseq.files.atomic import atomic_file, atomic_folder

out, number, step = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
steps, rename = itertools.count(), Path.rename

def reach_step():
    if next(steps) == step:
        os.kill(os.getpid(), number)

def signalled_rename(path, target):
    reach_step()
    return rename(path, target)

Path.rename = signalled_rename
with atomic_folder(out) as folder, atomic_file(out.with_name("file")) as draft:
    (folder / "data").write_text("new")
    draft.write_text("new")
    reach_step()
"""


@pytest.fixture
def existing_folder(tmp_path):
    (tmp_path / "my [bin]").mkdir()
    (tmp_path / "my [bin]" / "data").write_text("old")
    return tmp_path / "my [bin]"


def signalled(out, number, step):
    """Run WRITER, which gets that signal at that step, and return its exit status."""

    def heed_signals():  # a shell's background jobs and nohup ignore them
        for each in (signal.SIGINT, signal.SIGHUP):
            signal.signal(each, signal.SIG_DFL)

    command = [sys.executable, "-c", WRITER, out, str(int(number)), str(step)]
    return subprocess.run(command, capture_output=True, preexec_fn=heed_signals).returncode


def beside(out):
    """Return the names of what a writer left beside the folder."""
    return {path.name for path in out.parent.iterdir()} - {out.name, "file"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(("step", "kept"), [(0, "old"), (1, "new"), (2, "new"), (3, "new")])
def test_a_signal_leaves_one_whole_folder_and_nothing_else(existing_folder, number, step, kept):
    assert signalled(existing_folder, number, step) in (-number, 128 + number)
    assert (existing_folder / "data").read_text() == kept and not beside(existing_folder)


@pytest.mark.parametrize(("step", "kept"), [(1, "old"), (2, "old"), (3, "new")])
def test_after_a_kill_the_next_command_finds_a_whole_folder(existing_folder, step, kept, capsys):
    signalled(existing_folder, signal.SIGKILL, step)
    assert recover_folder(existing_folder) == (step == 2) == ("back in its place" in capsys.readouterr().err)
    assert (existing_folder / "data").read_text() == kept and not beside(existing_folder)


def test_a_folder_that_comes_back_is_not_replaced_unasked(existing_folder):
    signalled(existing_folder, signal.SIGKILL, 2)
    with pytest.raises(CCLError, match="exists again"), atomic_folder(existing_folder):
        pass
    assert (existing_folder / "data").read_text() == "old"


def test_the_old_folder_is_kept_and_named_if_another_has_taken_its_place(existing_folder, capsys):
    signalled(existing_folder, signal.SIGKILL, 2)
    existing_folder.mkdir()
    recover_folder(existing_folder)
    (name,) = beside(existing_folder)
    assert (existing_folder.parent / name / "data").read_text() == "old" and name in capsys.readouterr().err


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
def test_a_failed_second_rename_puts_the_old_folder_back(existing_folder, monkeypatch, fault):
    def rename(path, target):
        if path.name == "new":
            raise fault
        return path.replace(target)

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(fault), atomic_folder(existing_folder):
        pass
    assert (existing_folder / "data").read_text() == "old" and not beside(existing_folder)


def test_a_second_writer_is_refused_and_spoils_nothing(existing_folder):
    with atomic_folder(existing_folder) as folder:
        (folder / "data").write_text("new")
        with pytest.raises(CCLError, match="Another command is writing"), atomic_folder(existing_folder):
            pass
    assert (existing_folder / "data").read_text() == "new" and not beside(existing_folder)


def test_a_forked_worker_does_not_keep_a_dead_runs_lock(existing_folder):
    script = (
        "import os, sys, pathlib; from ccl_fairseq.files.lock import hold_folder; "
        "hold_folder(pathlib.Path(sys.argv[1])); os.fork() or sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", script, existing_folder], stdin=subprocess.PIPE) as run:
        assert run.wait() == 0  # its child lives on until the pipe closes
        with (
            locked_folder(existing_folder),
            pytest.raises(CCLError, match="Another run"),
            locked_folder(existing_folder),
        ):
            pass


def test_a_termination_that_a_library_swallows_still_stops_the_program():
    script = """
import contextlib, signal, time
from ccl_fairseq.files.signals import exit_on_termination
with exit_on_termination():
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    time.sleep(30)
    print("went on")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stdout) == (143, b"")


def test_contents_reach_the_disk_before_their_name_does(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, len([*tmp_path.glob("out*")]))))
    write_text_atomically(tmp_path / "out.txt", "new")
    with atomic_folder(tmp_path / "out") as folder:
        (folder / "data").write_text("new")
    expected = [("out.txt", 0), ("", 1), ("out/data", 1), ("out", 1), ("", 2)]
    assert synced == [((tmp_path / name).stat().st_ino, outputs) for name, outputs in expected]


def test_an_output_may_not_be_hold_or_lie_in_an_input(existing_folder, tmp_path):
    data, soft, hard = existing_folder / "data", tmp_path / "soft", tmp_path / "hard"
    soft.symlink_to(existing_folder)
    os.link(data, hard)
    for output, given, relation in [
        (data, data, "is"),
        (soft / "data", data, "is"),
        (hard, data, "is"),
        (existing_folder, soft / "data", "contains"),
        (soft, hard, "contains"),
        (existing_folder / "new" / "file", soft, "lies inside"),
        (hard, existing_folder, "lies inside"),
    ]:
        with pytest.raises(CCLError, match=f"{relation} the input"):
            protect_inputs(output, [tmp_path / "missing", given])
    protect_inputs(existing_folder / "other", [data, tmp_path / "missing", Path("-")])
    protect_inputs(Path(os.devnull), [Path(os.devnull)])


def test_an_output_may_not_be_the_redirected_standard_input(existing_folder):
    saved = os.dup(0)
    try:
        with (existing_folder / "data").open() as file, pytest.raises(CCLError, match="is the input on standard input"):
            os.dup2(file.fileno(), 0)
            protect_inputs(existing_folder / "data", [Path("-")])
    finally:
        os.dup2(saved, 0)
        os.close(saved)


def write_array_with(library, path):
    import numpy as np

    numbers = np.zeros(100_000)
    if library == "python":
        path.write_bytes(numbers.tobytes())
    elif library == "numpy":
        numbers.tofile(path)
    elif library == "torch":
        pytest.importorskip("torch").save(numbers, path)
    else:
        pytest.importorskip("safetensors.numpy").save_file({"numbers": numbers}, path)


@pytest.mark.parametrize("library", ["python", "numpy", "torch", "safetensors"])
def test_a_full_disk_is_reported_with_the_destination(existing_folder, library):
    write_array_with(library, existing_folder / "warm")  # importing may write files too
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(CCLError) as of_file, atomic_file(existing_folder / "data") as draft:
            write_array_with(library, draft)
        with (
            pytest.raises(CCLError) as of_folder,
            atomic_folder(existing_folder) as folder,
            atomic_file(folder / "a") as draft,
        ):
            write_array_with(library, draft)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(of_file.value).startswith(f"Cannot write {existing_folder / 'data'}: ")
    assert str(of_folder.value).startswith(f"Cannot write {existing_folder}: ")
    assert (existing_folder / "data").read_text() == "old" and not beside(existing_folder)


def test_only_errors_of_the_output_are_blamed_on_it(existing_folder):
    with pytest.raises(OSError, match=r"Cannot write .*nowhere/file: No such file"):
        write_text_atomically(existing_folder / "nowhere" / "file", "")
    with pytest.raises(FileNotFoundError), atomic_folder(existing_folder):
        (existing_folder / "input").read_text()
