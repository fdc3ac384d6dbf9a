"""Carrying on with another engine, for a lead or a child. One that keeps failing is left alone for a while."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sidecar.base.errors import AcpUnavailable
from sidecar.config.models import Config

_T = TypeVar("_T")
ENGINE_FAULTS = frozenset({"login", "quota", "rate_limit", "provider", "crash", "unavailable", "engine", "empty"})
"""The error classes that are the engine's doing, not the task's. Only these count, and only these fail over."""
MAX_FAILED_ENGINES = 3
_AT_ONCE = {"login": 300.0, "quota": 900.0, "rate_limit": 120.0}  # an engine reports these after its own retries
_IN_A_ROW = 3
_COOL_DOWN_S = 60.0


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


def class_of_start(error: Exception) -> str:
    if isinstance(error, AcpUnavailable):
        return error.error_class
    return "unavailable"


async def with_failover(
    config: Config,
    breakers: Breakers,
    engine: str,
    leg: Callable[[str, bool], Awaitable[tuple[_T, str | None]]],
    switch: Callable[[str, _T], Awaitable[None]],
) -> _T:
    """Run a leg on `engine` and, while that is at fault, on those that the user has listed to follow.

    `leg` returns its result and its error class. It is told if the engine has just failed and another is at hand.
    `switch` is told of the next engine, and of the failed result.
    """
    tried: list[str] = []

    def follower() -> str | None:
        listed = (name for each in tried if each in config.engines for name in config.engines[each].fallback)
        usable = (name for name in listed if name not in tried and not breakers.is_open(name))
        if len(tried) < MAX_FAILED_ENGINES:
            return next(usable, None)
        return None

    while True:
        tried.append(engine)
        shunned = breakers.is_open(engine) and follower() is not None
        result, error_class = await leg(engine, shunned)
        if not (shunned and error_class):
            breakers.note(engine, error_class)
        if error_class not in ENGINE_FAULTS or not (engine := follower() or ""):
            return result
        await switch(engine, result)
