"""Loops in an agent's text or thought, with no tool call at all."""

from sidecar.progress.reading import Counts, Reading
from sidecar.progress.rule import Rule, Signal, graded

_READ_CHARS = 1 << 16
_SENTENCE_ENDS = (". ", "! ", "? ", "。", "！", "？")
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
        if _is_periodic(read):
            repeated = len(read)
        else:
            repeated = sum(len(each) + 2 for each in _sentences(read) if self._sentences.add(hash(each)) >= _TIMES_SAID)
        self._repeated = self._repeated + len(read) if repeated >= _MOSTLY * len(read) else 0
        return graded(self._repeated, stop=self.settings.prose_loop, warn=self.settings.prose_loop // 2)


def _sentences(text: str) -> list[str]:
    for end in _SENTENCE_ENDS:  # three times as fast as a regular expression, and each streamed word passes here
        text = text.replace(end, "\n")
    return [each for each in text.split("\n") if len(each) >= _SENTENCE_CHARS and " " in each.strip()]


def _is_periodic(text: str) -> bool:
    """One run of words over and over, whatever its punctuation. A ruler or padding has no words."""
    period = text.find(text[:_PROBE_CHARS], 1)
    return (
        0 < period <= len(text) // _TIMES_SAID and " " in text[: 2 * period].strip() and text.startswith(text[period:])
    )
