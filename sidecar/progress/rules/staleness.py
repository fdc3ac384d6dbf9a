"""How little a step has brought: 0 for something new, 1 for an exact repeat, and in between for a fruitless try."""

from collections.abc import Sequence

from sidecar.progress.reading import Counts, Reading

FRESH = 0.0
FRUITLESS = 0.75
REPEAT = 1.0
_TELLING_CHARS = 80  # a shorter output, such as "OK", recurs in healthy work
_SHORT_CHARS = 400


class Repeats:
    """How often a call has given its present result."""

    def __init__(self) -> None:
        self._in_epoch = Counts()
        self._since_edit = Counts()
        self._edits = Counts()

    def add(self, step: Reading) -> tuple[int, int]:
        """The times that count against it, and all times."""
        if step.writes and not step.failed and self._edits.add(step.call) == 1:
            self._since_edit.clear()
        if not step.reported:
            return 0, 0
        key = step.call, step.steady_result
        lately = self._since_edit.add(key)
        ever = self._in_epoch.add(key)
        return lately if step.is_passing_check else ever, ever  # to run one after each new edit is healthy


class Staleness:
    def __init__(self, failures: int) -> None:
        self._limit = failures
        self._failures = 0
        self._seen = Counts()
        self._repeats = Repeats()
        self._last_call: int | None = None

    def weigh(self, steps: Sequence[Reading]) -> float | None:
        """A try is as good as the best of its calls, and has failed if they all have."""
        telling = [step for step in steps if not (step.failed and step.waits)]
        if telling:
            if all(step.failed for step in telling):
                self._failures += 1
            else:
                self._failures = 0
        return min((weight for step in telling if (weight := self._weigh(step)) is not None), default=None)

    def _weigh(self, step: Reading) -> float | None:
        """None for a step that proves nothing: a wait, or a success whose output the engine did not report."""
        if step.waits or not (step.reported or step.writes or step.failed):
            return None
        counted, ever = self._repeats.add(step)
        repeat = self._again(step.writes, "write", step.call, step.failed) or counted > 1
        moving_poll = step.call == self._last_call and ever == 1
        self._last_call = step.call
        output = step.output
        own_words = step.output_words - step.argument_words
        short_answer = (step.failed or (step.step.kind == "search" and bool(own_words))) and 0 < len(
            output
        ) <= _SHORT_CHARS
        signs = [  # each is worked out, since some remember
            ever > 1,
            self._failures >= self._limit and not moving_poll,
            self._again(not step.writes and len(output) > _TELLING_CHARS, "output", step.steady_result),
            self._again(short_answer, "answer", hash(own_words)),
            step.step.kind == "other" and bool(step.output_words) and not own_words,  # it only echoes its request
        ]
        if repeat and step.step.input:  # without arguments, two calls cannot be known to be the same
            return REPEAT
        return FRUITLESS if repeat or any(signs) else FRESH

    def _again(self, applies: bool, *key: object) -> bool:
        return applies and self._seen.add(key) > 1
