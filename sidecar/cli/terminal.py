"""Reading an answer from the user's terminal."""

import os
import sys
from collections.abc import Callable

import anyio


async def typed_line(prompt: Callable[[], None]) -> str:
    """From the terminal itself, since stdin may have carried the task. What was typed before `prompt` is dropped."""
    if sys.platform == "win32":
        prompt()
        return await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True)
    import termios

    try:
        if os.isatty(0):
            terminal = os.dup(0)
        else:
            terminal = os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        return ""
    try:
        termios.tcflush(terminal, termios.TCIFLUSH)
        prompt()
        await anyio.wait_readable(terminal)
        return os.read(terminal, 1024).decode(errors="replace")
    finally:
        os.close(terminal)
