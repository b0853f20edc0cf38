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
def out(tmp_path):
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
def test_a_signal_leaves_one_whole_folder_and_nothing_else(out, number, step, kept):
    assert signalled(out, number, step) in (-number, 128 + number)
    assert (out / "data").read_text() == kept and not beside(out)


@pytest.mark.parametrize(("step", "kept"), [(1, "old"), (2, "old"), (3, "new")])
def test_after_a_kill_the_next_command_finds_a_whole_folder(out, step, kept, capsys):
    signalled(out, signal.SIGKILL, step)
    assert recover_folder(out) == (step == 2) == ("back in its place" in capsys.readouterr().err)
    assert (out / "data").read_text() == kept and not beside(out)


def test_a_folder_that_comes_back_is_not_replaced_unasked(out):
    signalled(out, signal.SIGKILL, 2)
    with pytest.raises(CCLError, match="exists again"), atomic_folder(out):
        pass
    assert (out / "data").read_text() == "old"


def test_the_old_folder_is_kept_and_named_if_another_has_taken_its_place(out, capsys):
    signalled(out, signal.SIGKILL, 2)
    out.mkdir()
    recover_folder(out)
    (name,) = beside(out)
    assert (out.parent / name / "data").read_text() == "old" and name in capsys.readouterr().err


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
def test_a_failed_second_rename_puts_the_old_folder_back(out, monkeypatch, fault):
    def rename(path, target):
        if path.name == "new":
            raise fault
        return path.replace(target)

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(fault), atomic_folder(out):
        pass
    assert (out / "data").read_text() == "old" and not beside(out)


def test_a_second_writer_is_refused_and_spoils_nothing(out):
    with atomic_folder(out) as folder:
        (folder / "data").write_text("new")
        with pytest.raises(CCLError, match="Another command is writing"), atomic_folder(out):
            pass
    assert (out / "data").read_text() == "new" and not beside(out)


def test_a_forked_worker_does_not_keep_a_dead_runs_lock(out):
    script = (
        "import os, sys, pathlib; from ccl_fairseq.files.lock import hold_folder; "
        "hold_folder(pathlib.Path(sys.argv[1])); os.fork() or sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", script, out], stdin=subprocess.PIPE) as run:
        assert run.wait() == 0  # its child lives on until the pipe closes
        with locked_folder(out), pytest.raises(CCLError, match="Another run"), locked_folder(out):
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


def test_an_output_may_not_be_hold_or_lie_in_an_input(out, tmp_path):
    data, soft, hard = out / "data", tmp_path / "soft", tmp_path / "hard"
    soft.symlink_to(out)
    os.link(data, hard)
    for output, given, relation in [
        (data, data, "is"),
        (soft / "data", data, "is"),
        (hard, data, "is"),
        (out, soft / "data", "contains"),
        (soft, hard, "contains"),
        (out / "new" / "file", soft, "lies inside"),
        (hard, out, "lies inside"),
    ]:
        with pytest.raises(CCLError, match=f"{relation} the input"):
            protect_inputs(output, [tmp_path / "missing", given])
    protect_inputs(out / "other", [data, tmp_path / "missing", Path("-")])
    protect_inputs(Path(os.devnull), [Path(os.devnull)])


def test_an_output_may_not_be_the_redirected_standard_input(out):
    saved = os.dup(0)
    try:
        with (out / "data").open() as file, pytest.raises(CCLError, match="is the input on standard input"):
            os.dup2(file.fileno(), 0)
            protect_inputs(out / "data", [Path("-")])
    finally:
        os.dup2(saved, 0)
        os.close(saved)


def write_with(library, path):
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
def test_a_full_disk_is_reported_with_the_destination(out, library):
    write_with(library, out / "warm")  # importing may write files too
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(CCLError) as of_file, atomic_file(out / "data") as draft:
            write_with(library, draft)
        with pytest.raises(CCLError) as of_folder, atomic_folder(out) as folder, atomic_file(folder / "a") as draft:
            write_with(library, draft)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(of_file.value).startswith(f"Cannot write {out / 'data'}: ")
    assert str(of_folder.value).startswith(f"Cannot write {out}: ")
    assert (out / "data").read_text() == "old" and not beside(out)


def test_only_errors_of_the_output_are_blamed_on_it(out):
    with pytest.raises(OSError, match=r"Cannot write .*nowhere/file: No such file"):
        write_text_atomically(out / "nowhere" / "file", "")
    with pytest.raises(FileNotFoundError), atomic_folder(out):
        (out / "input").read_text()
