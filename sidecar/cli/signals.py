"""Ending in good order at Ctrl-C, SIGTERM or a closed terminal."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sidecar.cli import INTERRUPTED


@contextmanager
def on_signal(wind_down: Callable[[], None]) -> Iterator[None]:
    """The first signal calls `wind_down` in the event loop. A second exits at once; the keepers then end the agents."""
    loop, seen = asyncio.get_running_loop(), False

    def handle(*_: object) -> None:
        nonlocal seen
        if seen:
            os._exit(INTERRUPTED)
        seen = True
        loop.call_soon_threadsafe(wind_down)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [
        number
        for number in numbers
        if number != getattr(signal, "SIGHUP", 0) or signal.getsignal(number) != signal.SIG_IGN
    ]
    if os.name == "posix":  # the loop's own handlers wake it even when the signal goes to another thread
        for number in numbers:
            loop.add_signal_handler(number, lambda: None)
    earlier = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
