"""A command on a terminal of its own, as in a terminal window."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

CTRL_C = "\x03"
_TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class Window:
    def __init__(self, process: subprocess.Popen[bytes], descriptor: int) -> None:
        self._process = process
        self._descriptor = descriptor
        self._shown = b""

    @property
    def text(self) -> str:
        """All that it has shown so far, without the control codes."""
        return re.sub(r"\x1b\[[\d;?]*\w|\r", "", self._shown.decode(errors="replace"))

    def _read(self) -> bool:
        chunk = b""
        with suppress(OSError):  # EIO, when the other end has closed
            chunk = os.read(self._descriptor, 1 << 16)
        self._shown += chunk
        return bool(chunk)

    def until(self, words: str) -> None:
        while words not in self.text:
            assert self._read(), f"it ended without showing {words!r}:\n{self.text[-3000:]}"

    def type(self, keys: str) -> None:
        os.write(self._descriptor, keys.encode())

    def exit_code(self) -> int:
        while self._read():
            pass
        return self._process.wait()


@contextmanager
def window(argv: Sequence[object], cwd: Path, env: Mapping[str, str]) -> Iterator[Window]:
    """Leaving the block closes the window, which hangs up on what still runs in it."""
    ours, theirs = os.openpty()
    command = [sys.executable, "-IS", "-c", _TAKE_TERMINAL, *map(str, argv)]
    env = {**env, "TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "160"}
    with subprocess.Popen(command, cwd=cwd, env=env, stdin=theirs) as process:
        os.close(theirs)
        opened = Window(process, ours)
        try:
            yield opened
        finally:
            os.close(ours)
            print(opened.text[-3000:])  # pytest shows this when the test fails
