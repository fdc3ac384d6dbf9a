"""Keeping a bounded part of what a test prints, line by line."""

from collections import deque

_HEAD_CHARACTERS = 8000
_TAIL_LINES = 40


class Excerpt:
    """The first lines and the last. No line is cut, since a cut secret could not be masked."""

    def __init__(self) -> None:
        self._head: list[str] = []
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._room = _HEAD_CHARACTERS
        self._has_gap = False

    def add(self, line: str) -> None:
        if self._room > 0:
            self._head.append(line)
            self._room -= len(line) + 1
        else:
            self._has_gap = len(self._tail) == _TAIL_LINES
            self._tail.append(line)

    def text(self) -> str:
        gap = ["[…]"] if self._has_gap else []
        return "\n".join([*self._head, *gap, *self._tail])
