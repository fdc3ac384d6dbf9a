"""What a rule is: a small memory that reads an epoch's steps and raises its voice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from sidecar.progress.reading import Reading
from sidecar.progress.settings import CircuitSettings

Level = Literal["warn", "stop"]


@dataclass(frozen=True)
class Signal:
    level: Level
    count: int


class Rule:
    name: ClassVar[str]
    complaint: ClassVar[str]
    """What has happened, for the agent and the user. `{count}` is filled in."""

    def __init__(self, settings: CircuitSettings) -> None:
        self.settings = settings
        self.begin()

    def begin(self) -> None:
        """Set up an empty memory."""

    def call(self, step: Reading) -> Signal | None:
        return None

    def batch(self, steps: Sequence[Reading]) -> Signal | None:
        """One try: the calls that were issued together. Under `strict` each call is a try."""
        return self.call(steps[-1])

    def prose(self, text: str) -> Signal | None:
        return None


def graded(count: int, *, stop: int, warn: int | None = None) -> Signal | None:
    if count >= stop:
        return Signal("stop", count)
    if warn and count >= warn:
        return Signal("warn", count)
    return None


def gravest(*signals: Signal | None) -> Signal | None:
    return min(filter(None, signals), key=lambda signal: signal.level != "stop", default=None)


class Streak:
    """How many equal things have come in a row."""

    def __init__(self) -> None:
        self._last: object = None
        self.count = 0

    def add(self, key: object) -> int:
        self.count = self.count + 1 if key == self._last else 1
        self._last = key
        return self.count

    def end(self) -> None:
        self._last = None
        self.count = 0
