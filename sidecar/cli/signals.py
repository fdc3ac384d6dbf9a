"""Ending in good order at Ctrl-C, SIGTERM or a closed terminal."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sidecar.base.tasks import NO_EXIT
from sidecar.cli.process import INTERRUPTED


@contextmanager
def on_signal(wind_down: Callable[[], None], *, patient: bool = False) -> Iterator[None]:
    """The first signal calls `wind_down` in the event loop. A second exits at once, unless `patient`."""
    loop = asyncio.get_running_loop()
    seen = False

    def handle(*_: object) -> None:
        nonlocal seen
        if seen and not patient:
            with NO_EXIT:
                os._exit(INTERRUPTED)
        seen = True
        loop.call_soon_threadsafe(wind_down)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [
        number
        for number in numbers
        if number != getattr(signal, "SIGHUP", 0) or signal.getsignal(number) != signal.SIG_IGN
    ]
    # no other gets signals
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    earlier = {number: signal.getsignal(number) for number in numbers}
    for number in numbers:
        if os.name == "posix":  # this wakes the loop even when the signal goes to another thread
            loop.add_signal_handler(number, lambda: None)
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            if os.name == "posix":
                loop.remove_signal_handler(number)
            signal.signal(number, handler)
