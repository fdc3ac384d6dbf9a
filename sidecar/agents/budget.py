"""What one turn may spend, across engines. Time stands still while the user is asked or the sidecar is suspended."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import anyio

from sidecar.base.awake import TICK_S, Stopwatch


class Clock:
    def __init__(self, timeout_s: float | None, idle_s: float | None, now: Callable[[], float] | None = None) -> None:
        self.timeout_s = timeout_s or math.inf
        self.idle_s = idle_s or math.inf
        self._now = now or Stopwatch()
        self._began = self._now()
        self._heard = self._began
        self._paused_at = self._began
        self._pauses = 0

    def heard(self) -> None:
        self._heard = self._now()

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._pauses:
            self._paused_at = self._now()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._began += self._now() - self._paused_at
                self.heard()

    def next_limit(self, *, busy: bool) -> tuple[float, str]:
        """The seconds until a limit could be reached, and its stop reason. A busy agent is not idle."""
        if busy or self._pauses:
            self.heard()
        now = self._now()
        spent = (self._paused_at if self._pauses else now) - self._began
        return min((self.timeout_s - spent, "timeout"), (self._heard + self.idle_s - now, "idle"))

    async def run_out(self) -> None:
        while (seconds := self.next_limit(busy=True)[0]) > 0:
            await anyio.sleep(min(seconds, TICK_S))


class Budget:
    """Its clock runs only inside `counting`: an engine's start has a limit of its own."""

    def __init__(self, idle_s: float | None = None) -> None:
        self.clock = Clock(None, idle_s)
        self.calls = 0
        self.cost_usd = 0.0
        self._pause = ExitStack()
        self._pause.enter_context(self.clock.paused())

    @contextmanager
    def counting(self, timeout_s: float) -> Iterator[None]:
        self.clock.timeout_s = timeout_s
        self._pause.close()
        try:
            yield
        finally:
            self._pause.enter_context(self.clock.paused())
