"""A task or a message, from the arguments, a file or stdin."""

import os
import stat
import sys
from contextlib import suppress
from typing import BinaryIO

from sidecar.base.errors import ConfigError
from sidecar.cli.process import complain
from sidecar.config.models import Config
from sidecar.config.reading import decode_text
from sidecar.pool.admission.caps import too_long

_PIECE_BYTES = 1 << 16


def typed_text(
    words: tuple[str, ...], source: str | None, config: Config, what: str = "task", name: str = "TASK"
) -> str:
    typed = "" if words == ("-",) else " ".join(words)
    piped = not sys.stdin.isatty()
    more = ""
    if source not in (None, "-"):
        path = os.path.expanduser(str(source))
        try:
            with open(path, "rb") as file:
                more = _bounded_text(file, path, config)
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}; check the path") from None
    elif source or words == ("-",) or (piped and not words):
        more = _bounded_text(sys.stdin.buffer, "stdin", config)
    elif piped and _has_input():
        complain(f"stdin is not read when there is a {name}; add `-f -` to attach it")
    task = "\n\n".join(part for part in (typed.strip(), more.strip()) if part)
    if not task:
        raise ConfigError(f"there is no {what}; give one as an argument, with -f FILE, or on stdin")
    return task


def _bounded_text(file: BinaryIO, name: str, config: Config) -> str:
    """A file that is too long is not read at all, and a pipe only as far as the limit."""
    data = bytearray()
    limit = config.limits.max_line_bytes
    size = 0
    with suppress(OSError):
        if stat.S_ISREG((found := os.fstat(file.fileno())).st_mode):
            size = found.st_size - file.tell()
    while max(size, len(data)) <= limit:
        data += (piece := file.read(_PIECE_BYTES))
        if len(piece) < _PIECE_BYTES and len(data) <= limit:
            return decode_text(bytes(data), name)
    raise ConfigError(f"{name}: {too_long(config)}")


def _has_input() -> bool:
    if sys.platform == "win32":
        return False
    import fcntl
    import termios

    try:
        return any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4)))
    except OSError:
        return False
