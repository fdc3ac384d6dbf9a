"""Cancellation for blocking code."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Cancelled(Exception):
    """The turn was cancelled."""


class CancelToken:
    """A latch that wakes whatever the thread of a turn is blocked on."""

    def __init__(self) -> None:
        self.cancelled = False
        self._lock = threading.Lock()
        self._wakers: list[Callable[[], None]] = []

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            for wake in self._wakers:
                wake()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    @contextmanager
    def waking(self, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake` if the token is cancelled before the block ends, or already is."""
        with self._lock:
            self._wakers.append(wake)
            if self.cancelled:
                wake()
        try:
            yield
        finally:
            with self._lock:
                self._wakers.remove(wake)
