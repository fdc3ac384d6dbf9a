"""Files and commands without the client: when it offers no bridge, and for a search, which no bridge has."""

import contextlib
import os
import signal
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import IO, NamedTuple

from sidecar.local.rpc import CancelToken
from sidecar.local.steps import StepFailed

MAX_TEXT = 100_000
"""How much of a file (characters) or of a command's output (bytes) is kept."""
MAX_MATCHES = 200
MAX_FILES = 20_000
MAX_FILE_BYTES = 2_000_000
MAX_LINE_CHARS = 200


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


def search(text: str, root: str, cwd: str, token: CancelToken) -> str:
    """Matching lines as `path:line: text`, with paths relative to `cwd` where they are inside it."""
    matches: list[str] = []
    for count, path in enumerate(_files(root)):
        token.check()
        if count == MAX_FILES:
            return "\n".join([*matches, f"[stopped after {MAX_FILES:,} files]"])
        for number, line in enumerate(_text_of(path).split("\n"), start=1):
            if text in line:
                if len(matches) == MAX_MATCHES:
                    return "\n".join([*matches, f"[stopped after {MAX_MATCHES} matches]"])
                matches.append(f"{path.removeprefix(cwd + os.sep)}:{number}: {line.strip()[:MAX_LINE_CHARS]}")
    return "\n".join(matches) or "No matches."


def _files(root: str) -> Iterator[str]:
    if not stat.S_ISDIR(os.stat(root).st_mode):
        yield root
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name != ".git")
        yield from (os.path.join(folder, name) for name in sorted(names) if name != ".git")


def _text_of(path: str) -> str:
    """Nothing for a link, a special, large or binary file, or one that cannot be read."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            return ""
        with open(path, "rb") as file:
            data = file.read()
    except OSError:
        return ""
    return "" if b"\0" in data else data.decode(errors="replace")
