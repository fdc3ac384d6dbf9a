"""Breakers: an engine that keeps failing is left alone for a while. No I/O; time is injected."""

import time
from collections.abc import Callable

ENGINE_FAULTS = frozenset({"login", "quota", "rate_limit", "provider", "crash", "unavailable", "engine"})
"""The error classes that are the engine's doing, not the task's. Only these count, and only these fail over."""
MAX_FAILED_ENGINES = 3
_AT_ONCE = {"login": 300.0, "quota": 900.0, "rate_limit": 120.0}  # an engine reports these after its own retries
_IN_A_ROW, _COOL_DOWN_S = 3, 60.0


class Breakers:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._streaks: dict[str, tuple[str, int]] = {}
        self._open_until: dict[str, float] = {}

    def note(self, engine: str, error_class: str | None) -> None:
        """Count a turn or a start. None is a success."""
        if error_class is None:
            self._streaks.pop(engine, None)
            self._open_until.pop(engine, None)
        elif error_class in ENGINE_FAULTS:
            earlier, count = self._streaks.get(engine, (error_class, 0))
            count = count + 1 if earlier == error_class else 1
            self._streaks[engine] = error_class, count
            if error_class in _AT_ONCE or count >= _IN_A_ROW:
                self._open_until[engine] = self._now() + _AT_ONCE.get(error_class, _COOL_DOWN_S)

    def is_open(self, engine: str) -> bool:
        return self._open_until.get(engine, 0) > self._now()
