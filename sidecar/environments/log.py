"""The file that keeps a command's whole output."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sidecar.base import log
from sidecar.base.redact import masked
from sidecar.base.text import printable, unstyled

LOG_BYTES = 32 << 20
"""Of a longer output, the log has this much of the beginning, and then the end."""
_END_BYTES = 256 << 10
_HELD_CHARACTERS = 32 << 10
"""They wait for the next piece, which may complete a secret."""


class Log:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        self._size = 0
        self._end = bytearray()

    def add(self, data: bytes) -> None:
        self._held += self._decoder.decode(data)
        if len(self._held) > 4 * _HELD_CHARACTERS:
            text = masked(unstyled(self._held)).replace("\r\n", "\n")
            self._held = text[-_HELD_CHARACTERS:]
            self._keep(text[:-_HELD_CHARACTERS])

    def finish(self) -> None:
        self._keep(masked(unstyled(self._held + self._decoder.decode(b"", final=True))))
        left_out = self._size - LOG_BYTES - len(self._end)
        if left_out > 0:
            self._write(f"\n[… {left_out} bytes left out …]\n".encode())
        self._write(self._end)

    def _keep(self, text: str) -> None:
        data = printable(text).encode()
        room = max(LOG_BYTES - self._size, 0)
        self._size += len(data)
        self._write(data[:room])
        self._end += data[room:]
        del self._end[:-_END_BYTES]

    def _write(self, data: bytes | bytearray) -> None:
        with suppress(OSError):  # a full disk must not fail the command
            self._file.write(data)


@contextmanager
def open_log(path: Path | None) -> Iterator[Log | None]:
    """The log at `path`, begun anew. None if there is no path, or if it cannot be written."""
    descriptor = None
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    except OSError:
        log.survived("a command's log cannot be written", path=str(path))
    if descriptor is None:
        yield None
        return
    with open(descriptor, "wb", buffering=0) as file:
        opened = Log(file)
        try:
            yield opened
        finally:
            opened.finish()
