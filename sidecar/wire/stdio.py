"""The sidecar's own stdin and stdout as streams, whether they are pipes, sockets, files or a terminal."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio


class Descriptor:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        mode = os.fstat(fd).st_mode
        self.pollable = sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(fd))

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if self.pollable:
            await anyio.wait_readable(self._fd)
            data = os.read(self._fd, max_bytes)
        else:
            data = await anyio.to_thread.run_sync(os.read, self._fd, max_bytes, abandon_on_cancel=True)
        if not data:
            raise anyio.EndOfStream
        return data

    def send_at_once(self, data: bytearray) -> int:
        """As much as fits without waiting. A fault is left for `send` to meet."""
        try:
            return os.write(self._fd, data) if self.pollable else 0
        except OSError:
            return 0

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            if not self.pollable:
                rest = rest[await anyio.to_thread.run_sync(os.write, self._fd, rest, abandon_on_cancel=True) :]
                continue
            try:
                rest = rest[os.write(self._fd, rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._fd)


@contextmanager
def protocol_stdio() -> Iterator[tuple[Descriptor, Descriptor]]:
    """Take stdout for the protocol alone: whatever else is printed goes to stderr."""
    out = os.dup(1)
    os.dup2(2, 1)
    sink = Descriptor(out)
    unblock = sink.pollable and not os.isatty(out)  # a terminal shares its flags with the user's shell
    if unblock:
        os.set_blocking(out, False)
    try:
        yield Descriptor(0), sink
    finally:
        if unblock:
            with suppress(OSError):
                os.set_blocking(out, True)
        os.dup2(out, 1)
        os.close(out)
