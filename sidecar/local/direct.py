"""Files and commands without the client, for when it offers no bridge."""

import contextlib
import os
import signal
import stat
import subprocess
import sys
import threading
from typing import IO, NamedTuple

from sidecar.local.cancel import CancelToken
from sidecar.local.steps import StepFailed

MAX_TEXT = 100_000
"""How much of a file (characters) or of a command's output (bytes) is kept."""


class Finished(NamedTuple):
    """A command that has ended. One killed by a signal has the exit code that a shell would give it."""

    exit_code: int
    output: str
    truncated: bool


def read_file(path: str) -> str:
    """The text of a file; one character more than `MAX_TEXT` shows that there is more."""
    # Opening a named pipe would block where no cancel can reach.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise StepFailed(f"{path} is not a regular file.")
    with open(path, encoding="utf-8", errors="replace", newline="") as file:
        return file.read(MAX_TEXT + 1)


def write_file(path: str, text: str) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise StepFailed(f"{path} is not a regular file.")
    data = text.encode()
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)


def run_command(command: str, cwd: str, token: CancelToken) -> Finished:
    """Run a shell command. Cancelling kills it, and what it leaves in the background is killed when it ends."""
    process = subprocess.Popen(
        command if sys.platform == "win32" else ["sh", "-c", command],
        shell=sys.platform == "win32",
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        process_group=None if sys.platform == "win32" else 0,
    )
    tail = bytearray()
    reader = threading.Thread(target=_keep_tail, args=(process.stdout, tail), daemon=True)
    reader.start()
    with token.waking(lambda: _kill_tree(process)):
        code = process.wait()
    _kill_tree(process)
    token.check()
    reader.join(timeout=1)  # A process that left the group may hold the pipe for ever.
    return Finished(code if code >= 0 else 128 - code, tail[-MAX_TEXT:].decode(errors="replace"), len(tail) > MAX_TEXT)


def _keep_tail(pipe: IO[bytes], tail: bytearray) -> None:
    with pipe:
        while chunk := pipe.read(65536):
            tail += chunk
            del tail[: -MAX_TEXT - 1]


def _kill_tree(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        elif process.returncode is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
