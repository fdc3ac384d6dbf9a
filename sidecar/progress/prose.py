"""Loops in an agent's text or thought, with no tool call at all."""

import re

from sidecar.progress.reading import Counts, Reading
from sidecar.progress.rule import Rule, Signal, graded

_READ_CHARS = 1 << 16
_SENTENCE_END = re.compile(r"[.!?] |[\n。！？]")
_SENTENCE_CHARS, _PROBE_CHARS = 12, 64
_TIMES_SAID = 3
_MOSTLY = 0.9


class ProseLoop(Rule):
    name = "prose_loop"
    complaint = "the same text has been repeated for {count} characters"

    def begin(self) -> None:
        self._sentences, self._repeated = Counts(), 0

    def call(self, step: Reading) -> None:
        self.begin()

    def prose(self, text: str) -> Signal | None:
        read = text[-_READ_CHARS:]
        sentences = [each for each in _SENTENCE_END.split(read) if len(each) >= _SENTENCE_CHARS and " " in each.strip()]
        if _is_periodic(read):
            repeated = len(read)
        else:
            repeated = sum(len(each) + 2 for each in sentences if self._sentences.add(hash(each)) >= _TIMES_SAID)
        self._repeated = self._repeated + len(read) if repeated >= _MOSTLY * len(read) else 0
        return graded(self._repeated, stop=self.settings.prose_loop, warn=self.settings.prose_loop // 2)


def _is_periodic(text: str) -> bool:
    """One run of words over and over, whatever its punctuation. A ruler or padding has no words."""
    period = text.find(text[:_PROBE_CHARS], 1)
    return (
        0 < period <= len(text) // _TIMES_SAID and " " in text[: 2 * period].strip() and text.startswith(text[period:])
    )
