"""Runs a program on a new terminal, inside the sandbox. It is passed as text, so it imports nothing of ours.

Stdin carries packets of keys and of sizes, and stdout gets what the program prints.
"""

import fcntl
import os
import pty
import signal
import struct
import sys
import termios
import threading
from contextlib import suppress

_HEAD = struct.Struct("!cH")
_KEYS = b"k"
_SIZE = b"s"


def keys(data: bytes) -> bytes:
    return _HEAD.pack(_KEYS, len(data)) + data


def size(columns: int, lines: int) -> bytes:
    body = struct.pack("HHHH", lines, columns, 0, 0)
    return _HEAD.pack(_SIZE, len(body)) + body


def _take_packets(terminal: int) -> None:
    with suppress(OSError, struct.error):
        while True:
            kind, length = _HEAD.unpack(sys.stdin.buffer.read(_HEAD.size))
            body = sys.stdin.buffer.read(length)
            if kind == _SIZE:
                fcntl.ioctl(terminal, termios.TIOCSWINSZ, body)
            else:
                while body:
                    body = body[os.write(terminal, body) :]
    os._exit(1)  # the user's terminal has gone


def _pass_output(terminal: int) -> None:
    with suppress(OSError):  # Linux reports the end as an error
        while data := os.read(terminal, 1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def _main(argv: list[str]) -> None:
    pid, terminal = pty.fork()
    if pid == 0:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it
        os.execv(argv[0], argv)
    threading.Thread(target=_take_packets, args=(terminal,), daemon=True).start()
    output = threading.Thread(target=_pass_output, args=(terminal,), daemon=True)
    output.start()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    output.join(1)  # a job in the background may still hold the terminal
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    _main(sys.argv[1:])
