"""The rules of the `balanced` profile. They ask whether steps still bring anything new."""

from collections import deque
from collections.abc import Sequence
from itertools import islice, takewhile

from sidecar.progress.reading import Reading
from sidecar.progress.rules.rule import Level, Rule, Signal, Streak, graded, gravest
from sidecar.progress.rules.staleness import Repeats, Staleness


class StaleSteps(Rule):
    name = "stale_steps"
    complaint = "{count} of the latest steps brought nothing new"

    def begin(self) -> None:
        limits = self.settings
        self._staleness = Staleness(limits.stale_failures)
        longest = max(limits.stale_window, limits.stale_warn_window, limits.stale_long_window, limits.stale_in_a_row)
        self._weights = deque[float](maxlen=longest)  # the newest first
        self._signal: Signal | None = None

    def batch(self, steps: Sequence[Reading]) -> Signal | None:
        if (weight := self._staleness.weigh(steps)) is None:
            return self._signal
        self._weights.appendleft(weight)
        limits = self.settings
        streak = len(list(takewhile(bool, self._weights)))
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
        if sum(weights) >= limit:
            return Signal(level, len(weights))
        return None


class SameResult(Rule):
    name = "same_result"
    complaint = "the same call has given the same result {count} times"

    def begin(self) -> None:
        self._repeats = Repeats()

    def batch(self, steps: Sequence[Reading]) -> Signal | None:
        counts = [self._repeats.add(step)[0] for step in steps if step.step.input and not step.waits]
        return _up_to(self.settings.same_result, min(counts, default=0))


class SameAnswer(Rule):
    name = "same_answer"
    complaint = "{count} calls in a row have asked much the same, and had the same answer"

    def begin(self) -> None:
        self._answers: set[tuple[int, int]] = set()
        self._calls: set[frozenset[int]] = set()  # plain repeats are the other rules' business

    def batch(self, steps: Sequence[Reading]) -> Signal | None:
        if any(step.writes or step.waits or not step.reported for step in steps):
            self.begin()
            return None
        if (answers := {(step.subject, step.steady_result) for step in steps}) != self._answers:
            self._answers = answers
            self._calls = set()
        self._calls.add(frozenset(step.call for step in steps))
        return _up_to(self.settings.same_answer, len(self._calls))


class SameCall(Rule):
    name = "same_call"
    complaint = "the same call has been made {count} times in a row"

    def begin(self) -> None:
        self._streak = Streak()

    def batch(self, steps: Sequence[Reading]) -> Signal | None:
        calls = {step.call for step in steps if not step.waits}
        if not calls:
            return None
        return _up_to(self.settings.same_call, self._streak.add(calls))


class EndlessWait(Rule):
    name = "endless_wait"
    complaint = "waiting has given the same answer {count} times in a row"

    def begin(self) -> None:
        self._streak = Streak()

    def batch(self, steps: Sequence[Reading]) -> Signal | None:
        if not all(step.waits for step in steps):
            self._streak.end()
            return None
        return _up_to(self.settings.endless_wait, self._streak.add({step.result for step in steps}))


def _up_to(limit: int, count: int) -> Signal | None:
    return graded(count, stop=limit, warn=limit * 3 // 4)


RULES = (StaleSteps, SameResult, SameAnswer, SameCall, EndlessWait)
