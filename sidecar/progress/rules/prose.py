"""Loops in an agent's text or thought, with no tool call at all."""

import re

from sidecar.progress.reading import Counts, Reading
from sidecar.progress.rules.rule import Rule, Signal, graded, gravest

_READ_CHARS = 1 << 16
_SENTENCE_ENDS = (". ", "! ", "? ", "。", "！", "？")
_SENTENCE_CHARS = 12
_PROBE_CHARS = 64
_TIMES_SAID = 3
_MOSTLY = 0.9
_CHANTED = 150
_VERSES = 4
_LETTERS = re.compile(r"[^\W\d_]{2}")


class ProseLoop(Rule):
    name = "prose_loop"
    complaint = "the same text has been repeated for {count} characters"

    def begin(self) -> None:
        self._sentences = Counts()
        self._repeated = 0
        self._chant: dict[str, int] = {}

    def call(self, step: Reading) -> None:
        self.begin()

    def prose(self, text: str) -> Signal | None:
        read = text[-_READ_CHARS:]
        pieces = _pieces(read)
        if _is_periodic(read):
            repeated = len(read)
        else:
            sentences = [each for each in pieces if len(each) >= _SENTENCE_CHARS and " " in each.strip()]
            counts = zip(sentences, self._sentences.add_each(map(hash, sentences)), strict=True)
            repeated = sum([len(each) + 2 for each, times in counts if times >= _TIMES_SAID])
        if repeated >= _MOSTLY * len(read):
            self._repeated += len(read)
        else:
            self._repeated = 0
        by_length = graded(self._repeated, stop=self.settings.prose_loop, warn=self.settings.prose_loop // 2)
        if self.settings.profile == "strict" or self.settings.is_tuned(self.name):
            return by_length
        chars = self._chanted(pieces) or _chant_at_the_end(read)
        return gravest(by_length, Signal("stop", chars) if chars else None)

    def _chanted(self, pieces: list[str]) -> int:
        """The characters of a sentence that has come too often, with only a few others between; else 0."""
        if len(pieces) > 4 * _VERSES and len(set(pieces)) == len(pieces):  # only its ends can be part of one
            pieces = pieces[: 2 * _VERSES] + pieces[-2 * _VERSES :]
        for piece in filter(None, map(str.strip, pieces)):
            if piece not in self._chant and len(self._chant) == _VERSES:
                self._chant = {}
            times = self._chant.get(piece, 0) + 1
            self._chant[piece] = times
            if times >= _CHANTED and _LETTERS.search(piece):
                return times * (len(piece) + 1)
        return 0


def _chant_at_the_end(text: str) -> int:
    """The same for words with no punctuation."""
    words = text[text.rfind(text[-_PROBE_CHARS:], 0, -1) + _PROBE_CHARS :]
    is_chant = len(words) * _CHANTED <= len(text) and len(words.split()) > 1 and _LETTERS.search(words)
    if is_chant and text.endswith(words * _CHANTED):
        return len(words) * _CHANTED
    return 0


def _pieces(text: str) -> list[str]:
    for end in _SENTENCE_ENDS:  # three times as fast as a regular expression, and each streamed word passes here
        text = text.replace(end, "\n")
    return text.split("\n")


def _is_periodic(text: str) -> bool:
    """One run of words over and over, whatever its punctuation. A ruler or padding has no words."""
    period = text.find(text[:_PROBE_CHARS], 1)
    has_words = 0 < period <= len(text) // _TIMES_SAID and " " in text[: 2 * period].strip()
    return has_words and text.startswith(text[period:])
