"""Bytes to messages: one JSON-RPC message a line. No I/O."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from sidecar.base.jsonio import Json, TooDeep, decode

_FRAME_START = re.compile(rb'\{\s*"(?:jsonrpc|id|method)"')
_GLUE_TRIES = 4


class Lines:
    """Splits a stream into lines, in time linear in its length however it is cut."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes | None]:
        """The lines that `data` completes. None stands for one over the limit, as soon as it is."""
        lines: list[Any] = data.split(b"\n")
        rest = lines.pop()
        if lines and self._size:
            lines[0] = b"".join([*self._pieces, lines[0]]) if self._size <= self.limit else b""
            self._pieces, self._size = [], 0
        if lines and max(len(lines[0]), len(data)) > self.limit:
            lines = [line if len(line) <= self.limit else None for line in lines]
        if rest and self._size <= self.limit:
            self._pieces.append(rest)
            self._size += len(rest)
            if self._size > self.limit:
                self._pieces = []
                lines.append(None)
        return lines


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
    return _tidy_response(message) if "id" in message and message.keys() & {"result", "error", "jsonrpc"} else None


def _tidy_response(message: Json) -> Json:
    """The SDK stumbles over an error that is no object, and loses one that comes with a null result."""
    error = message.pop("error", None)
    if error is None:
        return message
    fields = error if isinstance(error, dict) else {"message": error}
    code = fields["code"] if type(fields.get("code")) is int else -32603
    return {"id": message["id"], "error": fields | {"code": code, "message": str(fields.get("message", "Error"))}}
