"""The real commands for a script to call, without the seconds that each would spend importing fairseq."""

import json
import os
import socket
import socketserver
import sys
import tempfile
import threading
from contextlib import contextmanager
from importlib.metadata import entry_points

from fairseq_runs import PROCESSES, become

_LAUNCHER = """#!{python} -S
import json, os, socket, sys

with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    request = [os.path.basename(sys.argv[0]), sys.argv[1:], os.getcwd(), dict(os.environ)]
    socket.send_fds(server, [b"-"], [1, 2])
    server.sendall(json.dumps(request).encode() + b"\\n")
    sys.exit(server.recv(1)[0])
"""


def _run_for(launcher):
    """Run the command that a launcher sends over its socket, with that launcher's output streams."""
    _, streams, _, _ = socket.recv_fds(launcher, 1, 2)
    command, args, cwd, environment = json.loads(launcher.makefile().readline())
    os.environ.update(environment)
    become([command, *args], cwd, *streams)
    sys.exit(entry_points(group="console_scripts")[command].load()())


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        """Run the requested command in a new process, and send back its exit status."""
        process = PROCESSES.Process(target=_run_for, args=(self.request,))
        process.start()
        process.join()
        self.request.sendall(bytes([process.exitcode % 256]))


@contextmanager
def warm_commands(folder):
    """Write launchers that fork the commands from a warm process, and yield their folder for the PATH."""
    with tempfile.TemporaryDirectory() as scratch:  # pytest's folders can be too long for a socket's name
        address = f"{scratch}/socket"
        for command in ("ccl", "fairseq-train", "fairseq-generate"):
            (folder / command).write_text(_LAUNCHER.format(python=sys.executable, address=address))
            (folder / command).chmod(0o755)
        with socketserver.ThreadingUnixStreamServer(address, _Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield folder
            server.shutdown()
