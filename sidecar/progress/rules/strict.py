"""The rules of the `strict` profile. They stop at the first sign of a loop, and so stop some healthy work too."""

import re
from collections import deque

from sidecar.progress.reading import Counts, Reading, overlap, words_of
from sidecar.progress.rules.rule import Rule, Signal, Streak, graded
from sidecar.progress.settings import CircuitSettings

_COMPARED_CHARS = 8000
_LENGTH_TOLERANCE = 0.05
_TEXTS_KEPT = 8
_MALFORMED = re.compile(
    r"InputValidationError|invalid (?:tool )?(?:arguments|param|json|input)|arguments (?:provided )?.{0,20}invalid"
    r"|(?:failed to|could not|cannot|unable to) parse .{0,20}(?:arguments|input)|params must have|missing required",
    re.IGNORECASE,
)
_PROVIDER = re.compile(
    r"rate.?limit|too many requests|overloaded|unavailable|connection reset|ECONNRESET|\b429\b", re.IGNORECASE
)


class SameAction(Rule):
    name = "same_action"
    complaint = "the same call has given the same result {count} times in a row"

    def begin(self) -> None:
        self._streak = Streak()

    def call(self, step: Reading) -> Signal | None:
        return graded(self._streak.add((step.call, step.reported and step.result)), stop=self.settings.same_action)


class ConsecutiveMalformed(Rule):
    name = "consecutive_malformed"
    complaint = "{count} calls in a row had arguments that could not be used"

    def begin(self) -> None:
        self._count = 0

    def call(self, step: Reading) -> Signal | None:
        # A command's own complaint about its flags is an ordinary failure.
        rejected = step.failed and not step.command and _MALFORMED.search(step.output[:300])
        if rejected or step.tool in ("malformed", "invalid"):
            self._count += 1
        else:
            self._count = 0
        return graded(self._count, stop=self.settings.consecutive_malformed)


class SimilarToolError(Rule):
    name = "similar_tool_error"
    complaint = "the same error has come {count} times in a row"

    def begin(self) -> None:
        self._streak = Streak()

    def call(self, step: Reading) -> Signal | None:
        if not step.failed:
            self._streak.end()
        elif step.output.strip() and not _PROVIDER.search(step.output):
            return graded(self._streak.add(step.error), stop=self.settings.similar_tool_error)
        return None


class LongTextRepeat(Rule):
    name = "long_text_repeat"
    complaint = "the same long text has been written {count} times"

    def begin(self) -> None:
        self._texts = deque[tuple[str, int]](maxlen=max(_TEXTS_KEPT, min(self.settings.long_text_repeat, 64)))
        self.was_new = False
        """The latest prose was long and new, which ends the other rules' streaks."""

    def prose(self, text: str) -> Signal | None:
        from rapidfuzz.fuzz import ratio

        self.was_new = False
        if len(text) < self.settings.long_text_chars:
            return None
        head = text[:_COMPARED_CHARS]
        cutoff = 100 * self.settings.long_text_similarity
        count = 1 + sum(
            abs(length - len(text)) <= _LENGTH_TOLERANCE * max(length, len(text))
            and ratio(head, other, score_cutoff=cutoff) > 0
            for other, length in self._texts
        )
        self._texts.append((head, len(text)))
        self.was_new = count == 1
        return graded(count, stop=self.settings.long_text_repeat)


class Findings:
    """A finding is a success with a new result. A write, or a call with no output, is one if the call is new."""

    def __init__(self) -> None:
        self._seen = Counts()

    def is_finding(self, step: Reading) -> bool:
        by_call = step.writes or not step.output.strip()
        return not step.failed and self._seen.add((step.call, step.result) if by_call else step.result) == 1


class SimilarAction(Rule):
    name = "similar_action"
    complaint = "{count} steps in a row were much like the one before, and found nothing"

    def __init__(self, settings: CircuitSettings) -> None:
        self._findings = Findings()
        super().__init__(settings)

    def begin(self) -> None:
        self._before: frozenset[str] = frozenset()
        self._count = 0

    def call(self, step: Reading) -> Signal | None:
        words = step.argument_words | words_of(step.tool)
        alike = overlap(words, self._before) > self.settings.similar_action_overlap
        if not self._findings.is_finding(step) and alike:
            self._count += 1
        else:
            self._count = 0
        self._before = words
        return graded(self._count, stop=self.settings.similar_action, warn=self.settings.similar_action_warn)


class Stalled(Rule):
    name = "stalled"
    complaint = "nothing new has been found for {count} steps"

    def __init__(self, settings: CircuitSettings) -> None:
        self._findings = Findings()
        super().__init__(settings)

    def begin(self) -> None:
        self._count = 0
        self._warnings = 0

    def call(self, step: Reading) -> Signal | None:
        self._count += 1
        if self._findings.is_finding(step):
            self.begin()
        return graded(self._count, stop=self.settings.stalled, warn=self.settings.stalled_warn)

    def warned(self) -> Signal | None:
        """Count a warning of any rule. One that a finding has followed was heeded."""
        self._warnings += 1
        if self._warnings >= self.settings.stalled_warnings:
            return Signal("stop", self._count)
        return None


RULES = (SameAction, ConsecutiveMalformed, SimilarToolError, LongTextRepeat, SimilarAction, Stalled)
STREAKS = (SameAction, ConsecutiveMalformed, SimilarToolError, SimilarAction, Stalled)
"""The rules that new long prose starts afresh."""
