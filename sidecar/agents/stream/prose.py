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
_REPORT_BYTES = 400
_OUTWEIGHS = 3
_CUT = b"[... the start of this answer is left out ...]\n"  # ASCII, or Python would hold all of it twice as wide


class ProseStream:
    def __init__(self, answer_chars: int = ANSWER_CHARS) -> None:
        self._answer_chars = answer_chars
        self._pieces: list[str] = []
        self._size = 0
        self._thought = False
        self._continues = False
        self._message_id: object = None
        self._subagent: str | None = None
        self.forget_answer()

    def forget_answer(self) -> None:
        self._earlier = bytearray()
        self._worked_since = False
        self._begin_run()

    def _begin_run(self) -> None:
        self._run = bytearray()  # as UTF-8: one emoji makes a string four times as large
        self._blocks: deque[tuple[int, int]] = deque()  # the characters and bytes of each
        self._run_size = 0
        self._run_id: object = None
        self._broken = False
        self._cut = False
        self._worked = False
        self._superseded = False

    def add(self, text: str, thought: bool, message_id: object, subagent: str | None = None) -> list[Prose]:
        """Returns the blocks that this chunk completes."""
        changes = thought != self._thought or message_id != self._message_id or subagent != self._subagent
        ended = self.close() if changes else []
        self._thought = thought
        self._message_id = message_id
        self._subagent = subagent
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
        message_id = None
        if isinstance(self._message_id, str):
            message_id = whole(self._message_id)
        text = whole("".join(self._pieces))
        return Prose(
            text=text, thought=self._thought, message_id=message_id, continues=self._continues, subagent=self._subagent
        )

    def close(self) -> list[Prose]:
        block = self.open_block()
        self._pieces = []
        self._size = 0
        self._continues = False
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
        size = len(self._earlier)
        last = len(self._run)
        if self._worked_since:
            return size >= max(_REPORT_BYTES, _OUTWEIGHS * last)
        return size > last

    def _extend_run(self, block: Prose) -> None:
        if self._broken and (not block.text or block.text.isspace()):
            return
        if self._superseded:
            self.forget_answer()
        elif self._broken:
            if not self._earlier_counts():
                self._earlier = self._run
                self._worked_since = False
            self._worked_since |= self._worked
            self._begin_run()
        new_message = self._run and block.message_id != self._run_id and not self._run.endswith(b"\n")
        gap = ""
        if new_message and block.message_id and self._run_id:
            gap = "\n\n"
        before = len(self._run)
        self._run += gap.encode()
        if self._answer_chars == ANSWER_CHARS:
            text = block.text
        else:
            text = block.text[-self._answer_chars :]
        for start in range(0, len(text), BLOCK_CHARS):
            self._run += text[start : start + BLOCK_CHARS].encode()
        self._blocks.append((len(gap) + len(text), len(self._run) - before))
        self._run_id = block.message_id
        self._run_size += self._blocks[-1][0]
        while self._run_size > self._answer_chars and len(self._blocks) > 1:
            chars, size = self._blocks.popleft()
            self._run[: size + len(_CUT) * self._cut] = _CUT
            self._run_size -= chars
            self._cut = True

    def last_words(self) -> str:
        """The answer without an earlier report."""
        return self._run.decode()

    def answer(self) -> str:
        """Of the blocks that have ended. Its ends are trimmed before it is decoded, which spares a copy."""
        if self._earlier_counts():
            text = self._earlier.rstrip() + b"\n\n" + self._run.lstrip()
        else:
            text = self._run
        head = text[:BLOCK_CHARS]
        tail = text[-BLOCK_CHARS:]
        start = len(head) - len(head.lstrip())
        end = len(text) - len(tail) + len(tail.rstrip())
        with memoryview(text) as run:
            return str(run[start:end], "utf-8").strip()
