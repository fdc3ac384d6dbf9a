"""Time limits that count only the time for which the sidecar runs.

Nothing tells a process of SIGSTOP or a laptop's sleep. So whoever waits looks at the time every `TICK_S`, and a much
longer gap between two looks is taken for a pause.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

TICK_S = 0.1
_GAP_S = 0.5
_READS = 20  # a message takes several turns of the event loop to reach whoever waits for it
_READ_S = 0.001


class Stopwatch:
    """Call it for the seconds since it was made."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._looked = now()
        self._seconds = 0.0

    def __call__(self) -> float:
        before = self._looked
        self._looked = self._now()
        gap = self._looked - before
        if gap < _GAP_S:
            self._seconds += gap
        else:
            self._seconds += TICK_S
        return self._seconds


async def read_waiting_input() -> None:
    """Before a limit is judged."""
    for _ in range(_READS):
        await anyio.sleep(_READ_S)


@contextmanager
def move_on_after(seconds: float | None) -> Iterator[anyio.CancelScope]:
    """As anyio's, but a pause does not count, and waiting input is read before the block is cancelled."""
    loop = asyncio.get_running_loop()
    watch = Stopwatch()
    limit = math.inf if seconds is None else seconds
    timer: asyncio.TimerHandle | None = None

    def look(reads: int) -> None:
        nonlocal timer
        if (left := limit - watch()) > 0:
            timer = loop.call_later(min(left, TICK_S), look, reads)
        elif reads:
            timer = loop.call_later(_READ_S, look, reads - 1)
        else:
            scope.cancel()

    with anyio.CancelScope() as scope:
        if limit < math.inf:
            look(_READS)
        try:
            yield scope
        finally:
            if timer:
                timer.cancel()


@contextmanager
def fail_after(seconds: float | None) -> Iterator[None]:
    with move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise TimeoutError
