"""The rules of the `balanced` profile. They ask whether steps still bring anything new."""

from collections import deque
from itertools import islice, takewhile

from sidecar.progress.reading import Reading
from sidecar.progress.rule import Level, Rule, Signal, Streak, graded, gravest
from sidecar.progress.staleness import Repeats, Staleness


class StaleSteps(Rule):
    name = "stale_steps"
    complaint = "{count} of the latest steps brought nothing new"

    def begin(self) -> None:
        limits = self.settings
        self._staleness = Staleness(limits.stale_failures)
        longest = max(limits.stale_window, limits.stale_warn_window, limits.stale_long_window, limits.stale_in_a_row)
        self._weights = deque[float](maxlen=longest)  # the newest first
        self._signal: Signal | None = None

    def call(self, step: Reading) -> Signal | None:
        if (weight := self._staleness.weigh(step)) is None:
            return self._signal
        self._weights.appendleft(weight)
        limits, streak = self.settings, len(list(takewhile(bool, self._weights)))
        self._signal = gravest(
            graded(streak, stop=limits.stale_in_a_row, warn=limits.stale_in_a_row * 2 // 3),
            self._window("stop", limits.stale_window, limits.stale_steps),
            self._window("stop", limits.stale_long_window, limits.stale_long_steps),
            self._window("warn", limits.stale_warn_window, limits.stale_warn_steps),
            self._window("warn", limits.stale_long_window, limits.stale_long_steps * 5 / 6),
        )
        return self._signal

    def _window(self, level: Level, length: int, limit: float) -> Signal | None:
        weights = list(filter(None, islice(self._weights, length)))
        return Signal(level, len(weights)) if sum(weights) >= limit else None


class SameResult(Rule):
    name = "same_result"
    complaint = "the same call has given the same result {count} times"

    def begin(self) -> None:
        self._repeats = Repeats()

    def call(self, step: Reading) -> Signal | None:
        if step.waits:
            return None
        limit = self.settings.same_result
        count = self._repeats.add(step)[0] if step.step.input else 0
        return graded(count, stop=limit, warn=limit * 3 // 4)


class SameCall(Rule):
    name = "same_call"
    complaint = "the same call has been made {count} times in a row"

    def begin(self) -> None:
        self._streak = Streak()

    def call(self, step: Reading) -> Signal | None:
        limit = self.settings.same_call
        return None if step.waits else graded(self._streak.add(step.call), stop=limit, warn=limit * 3 // 4)


class EndlessWait(Rule):
    name = "endless_wait"
    complaint = "waiting has given the same answer {count} times in a row"

    def begin(self) -> None:
        self._streak = Streak()

    def call(self, step: Reading) -> Signal | None:
        limit = self.settings.endless_wait
        if not step.waits:
            self._streak.end()
            return None
        return graded(self._streak.add(step.result), stop=limit, warn=limit * 3 // 4)


RULES = (StaleSteps, SameResult, SameCall, EndlessWait)
