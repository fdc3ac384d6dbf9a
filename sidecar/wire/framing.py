"""Bytes to messages: one JSON-RPC message a line. No I/O."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from sidecar.base.jsonio import Json, TooDeep, decode

_FRAME_START = re.compile(rb'\{\s*"(?:jsonrpc|id|method)"')
_GLUE_TRIES = 4
_END_BYTES = 1024
_KEY = rb'\s*"\w+"\s*:'
_SCALAR = rb'\s*(?:"(?:[^"\\]|\\.)*"|[-+.\w]+)\s*'
_FIRST_MEMBERS = re.compile(rb"\s*\{(?:%b%b,)*%b" % (_KEY, _SCALAR, _KEY))
_LAST_MEMBERS = re.compile(rb"(?:,%b%b)+\}\s*$" % (_KEY, _SCALAR))


class TooLong(NamedTuple):
    """The two ends of a line over the limit."""

    head: bytes
    tail: bytes

    @classmethod
    def of(cls, line: bytes) -> "TooLong":
        return cls(line[:_END_BYTES], line[-_END_BYTES:])

    def envelope(self) -> Json:
        """The members of its message that can be told from those ends. Some clients send the id last."""
        found: Json = {}
        if first := _FIRST_MEMBERS.match(self.head):
            with suppress(ValueError):
                found |= decode(first[0] + b"null}")
        if last := _LAST_MEMBERS.search(self.tail):
            with suppress(ValueError):
                found |= decode(b"{" + last[0][1:])
        return found


class Lines:
    """Splits a stream into lines, in time linear in its length however it is cut."""

    def __init__(self, limit: int, *, to_the_end: bool = False) -> None:
        """A line over the limit is reported as soon as it is, or, with `to_the_end`, when it has ended."""
        self.limit = limit
        self._to_the_end = to_the_end
        self._begun = bytearray()
        self._skipped: TooLong | None = None

    def feed(self, data: bytes) -> list[bytes | TooLong]:
        """The lines that `data` completes."""
        lines: list[Any] = data.split(b"\n")
        rest = lines.pop()
        skipped = None
        if lines and self._skipped:
            skipped = _extended(self._skipped, lines[0])
            self._skipped = None
            lines[0] = b""
        elif lines and self._begun:
            self._begun += lines[0]
            lines[0] = bytes(self._begun)
            self._begun = bytearray()
        if lines and max(len(lines[0]), len(data)) > self.limit:
            lines = [line if len(line) <= self.limit else TooLong.of(line) for line in lines]
        if skipped and self._to_the_end:
            lines[0] = skipped
        if self._skipped:
            self._skipped = _extended(self._skipped, rest)
        elif rest:
            self._begun += rest
            if len(self._begun) > self.limit:
                self._skipped = TooLong(bytes(self._begun[:_END_BYTES]), bytes(self._begun[-_END_BYTES:]))
                self._begun = bytearray()
                if not self._to_the_end:
                    lines.append(self._skipped)
        return lines


def _extended(line: TooLong, data: bytes) -> TooLong:
    return TooLong((line.head + data[:_END_BYTES])[:_END_BYTES], (line.tail + data[-_END_BYTES:])[-_END_BYTES:])


def parse(line: bytes) -> Json | None:
    """The message on a line, or None for noise. Raises TooDeep."""
    try:
        message = decode(line)
    except TooDeep:
        raise
    except ValueError:
        # A print that lacks its newline is glued to the next message, which may be an awaited response.
        return _glued(line)
    return _message(message)


def _glued(line: bytes) -> Json | None:
    for start in islice(_FRAME_START.finditer(line, 1), _GLUE_TRIES):
        with suppress(ValueError):
            return _message(decode(line[start.start() :]))
    return None


def _message(message: Any) -> Json | None:
    if type(message) is not dict:
        return None
    if "method" in message:
        return message if type(message["method"]) is str else None
    if "id" in message and message.keys() & {"result", "error", "jsonrpc"}:
        return _tidy_response(message)
    return None


def _tidy_response(message: Json) -> Json:
    """The SDK stumbles over an error that is no object, and loses one that comes with a null result."""
    error = message.pop("error", None)
    if error is None:
        return message
    if isinstance(error, dict):
        fields = error
    else:
        fields = {"message": error}
    if type(fields.get("code")) is int:
        code = fields["code"]
    else:
        code = -32603
    return {"id": message["id"], "error": fields | {"code": code, "message": str(fields.get("message", "Error"))}}
