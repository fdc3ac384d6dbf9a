"""Forks real `serve` processes from one that has done the imports, which makes each cost milliseconds, not seconds.

Run as a program, it takes a socket for each sidecar over its stdin, and answers with that sidecar's process id.
"""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from tests.support.editor import Editor


class Nursery:
    def __init__(self, control):
        self._control = control

    @asynccontextmanager
    async def editor(self, world):
        """An initialized editor, with the sidecar's `pid`. Leaving the block hangs up and waits."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"?"], [theirs.fileno()])
        pid = int(self._control.recv(16, socket.MSG_WAITALL))
        editor = Editor(*await asyncio.open_connection(sock=ours), world.project)
        editor.pid = pid
        try:
            await editor.initialize()
            yield editor
        finally:
            with suppress(OSError):
                editor.writer.write_eof()
            with suppress(ConnectionError):  # a process that is killed with input unread resets its socket
                await editor.listening
            editor.writer.close()


@contextmanager
def nursery():
    """Its sidecars get the environment as it is now."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen([sys.executable, "-m", __name__], stdin=theirs, cwd=Path(__file__).parents[2])
    with process, ours:
        yield Nursery(ours)


def _main():
    import gc

    import anyio
    import filelock  # noqa: F401

    from sidecar.cli.flags import configured
    from sidecar.cli.serve import serve_command
    from sidecar.history.entries import ENTRY_TYPES
    from sidecar.wire import sdk

    sdk._import()
    configured(None)
    anyio.run(anyio.sleep, 0)
    for entry in ENTRY_TYPES.values():
        entry.model_rebuild()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = socket.socket(fileno=os.dup(0))
    while ends := socket.recv_fds(control, 1, 1)[1]:
        if pid := os.fork():
            os.close(ends[0])
            control.sendall(b"%16d" % pid)
            continue
        try:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            control.close()
            os.dup2(ends[0], 0)
            os.dup2(ends[0], 1)
            os.close(ends[0])
            serve_command(dict.fromkeys(("config", "lead", "policy", "child_policy")))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


if __name__ == "__main__":
    _main()
