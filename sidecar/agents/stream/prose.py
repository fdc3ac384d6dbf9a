"""An agent's streamed text: joined into blocks for the record, and its last unbroken run kept as the answer.

An agent may write its report, tidy up, and end with "See above." So a run that outweighs the last one stays before it.
"""

from collections import deque

from sidecar.base.redact import is_open_ended
from sidecar.base.text import ends_in_half_a_character, whole
from sidecar.history.entries import Prose

BLOCK_CHARS = 8000
ANSWER_CHARS = 16 << 20
_SECRET_CHARS = 4000
_REPORT_BYTES, _OUTWEIGHS = 400, 3
_CUT = b"[... the start of this answer is left out ...]\n"  # ASCII, or Python would hold all of it twice as wide


class ProseStream:
    def __init__(self, answer_chars: int = ANSWER_CHARS) -> None:
        self._answer_chars = answer_chars
        self._pieces: list[str] = []
        self._size = 0
        self._thought = self._continues = False
        self._message_id: object = None
        self._subagent: str | None = None
        self.forget_answer()

    def forget_answer(self) -> None:
        self._earlier, self._worked_since = bytearray(), False
        self._begin_run()

    def _begin_run(self) -> None:
        self._run = bytearray()  # as UTF-8: one emoji makes a string four times as large
        self._blocks: deque[tuple[int, int]] = deque()  # the characters and bytes of each
        self._run_size = 0
        self._run_id: object = None
        self._broken = self._cut = self._worked = self._superseded = False

    def add(self, text: str, thought: bool, message_id: object, subagent: str | None = None) -> list[Prose]:
        """Returns the blocks that this chunk completes."""
        changes = thought != self._thought or message_id != self._message_id or subagent != self._subagent
        ended = self.close() if changes else []
        self._thought, self._message_id, self._subagent = thought, message_id, subagent
        self._pieces.append(text)
        self._size += len(text)
        if self._size >= BLOCK_CHARS and self._can_be_cut():
            ended += self.close()
            self._continues = True
        return ended

    def _can_be_cut(self) -> bool:
        """Not inside a character, nor inside a secret. The wait for a secret's end is bounded."""
        if ends_in_half_a_character(self._pieces[-1]):
            return False
        return self._size >= BLOCK_CHARS + _SECRET_CHARS or not is_open_ended("".join(self._pieces))

    def open_block(self) -> Prose | None:
        if not self._pieces:
            return None
        message_id = whole(self._message_id) if isinstance(self._message_id, str) else None
        text = whole("".join(self._pieces))
        return Prose(
            text=text, thought=self._thought, message_id=message_id, continues=self._continues, subagent=self._subagent
        )

    def close(self) -> list[Prose]:
        block = self.open_block()
        self._pieces, self._size, self._continues = [], 0, False
        if block and not block.thought:
            self._extend_run(block)
        return [block] if block else []

    def interrupt(self, *, works: bool = True, supersedes: bool = False) -> list[Prose]:
        """A call or a round begins: what was said so far is narration, and the answer only if nothing follows.

        `works` unless the call only keeps a to-do list. A new message `supersedes` even a report.
        """
        ended = self.close()
        self._broken = True
        self._worked |= works
        self._superseded |= supersedes
        return ended

    def _earlier_counts(self) -> bool:
        size, last = len(self._earlier), len(self._run)
        return size >= max(_REPORT_BYTES, _OUTWEIGHS * last) if self._worked_since else size > last

    def _extend_run(self, block: Prose) -> None:
        if self._broken and (not block.text or block.text.isspace()):
            return
        if self._superseded:
            self.forget_answer()
        elif self._broken:
            if not self._earlier_counts():
                self._earlier, self._worked_since = self._run, False
            self._worked_since |= self._worked
            self._begin_run()
        new_message = self._run and block.message_id != self._run_id and not self._run.endswith(b"\n")
        gap, before = "\n\n" if new_message and block.message_id and self._run_id else "", len(self._run)
        self._run += gap.encode()
        text = block.text if self._answer_chars == ANSWER_CHARS else block.text[-self._answer_chars :]
        for start in range(0, len(text), BLOCK_CHARS):
            self._run += text[start : start + BLOCK_CHARS].encode()
        self._blocks.append((len(gap) + len(text), len(self._run) - before))
        self._run_id = block.message_id
        self._run_size += self._blocks[-1][0]
        while self._run_size > self._answer_chars and len(self._blocks) > 1:
            chars, size = self._blocks.popleft()
            self._run[: size + len(_CUT) * self._cut] = _CUT
            self._run_size, self._cut = self._run_size - chars, True

    def last_words(self) -> str:
        """The answer without an earlier report."""
        return self._run.decode()

    def answer(self) -> str:
        """Of the blocks that have ended. Its ends are trimmed before it is decoded, which spares a copy."""
        text = self._earlier.rstrip() + b"\n\n" + self._run.lstrip() if self._earlier_counts() else self._run
        head, tail = text[:BLOCK_CHARS], text[-BLOCK_CHARS:]
        start, end = len(head) - len(head.lstrip()), len(text) - len(tail) + len(tail.rstrip())
        with memoryview(text) as run:
            return str(run[start:end], "utf-8").strip()
