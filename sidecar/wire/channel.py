"""The transport under the SDK's `Connection`: ordered, batched and with back-pressure.

- Notifications never reach `Connection`, which would give each its own task and so shuffle them. They are handled
  here, synchronously, in order.
- The barrier: after a request or response is handed over, the task that it starts or wakes runs to its first real
  wait before the next line is looked at. So that task can forward it, or hold back what follows.
- Sending never waits. Whoever produces the flood is paused instead, through `pace`.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio

from sidecar.base import log
from sidecar.base.jsonio import Json, TooDeep, encode
from sidecar.wire.framing import Lines, TooLong, parse
from sidecar.wire.stdio import Descriptor

BACKLOG_BYTES = 1 << 20
INVALID_REQUEST = -32600
CANCEL_REQUEST = "$/cancel_request"
GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Source(Protocol):
    async def receive(self) -> bytes: ...


class Sink(Protocol):
    async def send(self, item: bytes) -> None: ...


class Listener(Protocol):
    def on_notification(self, message: Json) -> None: ...

    async def on_request(self, method: str, params: Any) -> Any: ...

    def on_noise(self, line: bytes) -> None:
        """A line that holds no message."""


@dataclass
class Answering:
    """The request that the present task is handling."""

    id: Any
    when_sent: list[Callable[[], None]] = field(default_factory=list)


answering: ContextVar[Answering] = ContextVar("answering")


class Channel:
    def __init__(
        self,
        source: Source,
        sink: Sink,
        listener: Listener,
        max_line_bytes: int,
        on_excess: Callable[[str], None] | None = None,
    ) -> None:
        """`on_excess` hears which limit the other side went past. Without it, that message is refused and we go on."""
        self._on_excess = on_excess
        self.listener = listener
        self.pace: Callable[[], Awaitable[None]] | None = None
        """Awaited before each read."""
        self.cancel_method = CANCEL_REQUEST
        self.origins: dict[Any, Any] = {}
        """For each open request of ours, the id of the request that it serves."""
        self.ended = asyncio.Event()
        self.backlog = 0
        self.unanswered = 0
        self._source = source
        self._sink = sink
        self._lines = Lines(max_line_bytes, to_the_end=on_excess is None)
        self._batch: deque[bytes | TooLong] = deque()
        self._handed_over = False
        self._at_end = False
        self._broken = False
        self._outgoing = bytearray()
        self._posted = asyncio.Event()
        self._written = asyncio.Event()

    async def receive(self) -> Json | None:
        if self._handed_over:
            self._handed_over = False
            await asyncio.sleep(0)  # the barrier: asyncio runs what is ready in the order that it became so
        while True:
            while self._batch:
                if message := self._take():
                    self._handed_over = True
                    return message
            if self._at_end:
                self.ended.set()
                return None
            if self.pace:
                await self.pace()
            try:
                data = await self._source.receive()
            except GONE:
                data = b"\n"
                self._at_end = True
            self._batch = deque(self._lines.feed(data))

    def _take(self) -> Json | None:
        """Deal with the next line, or return its message for `Connection`."""
        line = self._batch.popleft()
        if isinstance(line, TooLong):
            return self._excess(line, f"a line is longer than limits.max_line_bytes ({self._lines.limit})")
        try:
            message = parse(line) if line else None
        except TooDeep as error:
            return self._excess(TooLong.of(line), str(error))
        if message is None:
            if line.strip():
                self.listener.on_noise(line)
        elif "id" in message:
            if "method" in message:
                self.unanswered += 1
                answering.set(Answering(message["id"]))  # inherited by the tasks that handle and answer it
            elif type(message["id"]) is int:
                self.origins.pop(message["id"], None)
            return message
        elif message["method"] == self.cancel_method:
            return message | {"method": CANCEL_REQUEST}
        else:
            del line  # a long one is not held while its message is relayed
            try:
                self.listener.on_notification(message)
            except Exception:
                log.survived("a notification could not be handled", method=message["method"])
        return None

    def _excess(self, line: TooLong, limit: str) -> Json | None:
        """Nobody is left waiting: a request gets an error under its id, and a response becomes an error."""
        if self._on_excess:
            self._on_excess(limit)
            return None
        found = line.envelope()
        known = None
        if type(found.get("id")) in (int, str):
            known = found["id"]
        reply = {"jsonrpc": "2.0", "id": known, "error": {"code": INVALID_REQUEST, "message": f"Skipped: {limit}"}}
        if known is not None and "method" not in found and found.keys() & {"result", "error"}:
            self.origins.pop(known, None)
            return reply
        self.post(encode(reply))
        return None

    async def send(self, message: Json) -> None:
        """For `Connection`, which spells an absent member as null."""
        for owner, member in ((message, "params"), (message.get("error", {}), "data")):
            if owner.get(member, True) is None:
                del owner[member]
        if message.get("method") == CANCEL_REQUEST:
            message["method"] = self.cancel_method
        self.post(encode(message))
        served = answering.get(None)
        if served and "method" not in message:
            self.unanswered -= 1
            for action in served.when_sent:
                action()
        elif served and "id" in message:
            self.origins[message["id"]] = served.id

    def post(self, frame: bytes) -> None:
        if not self._broken:
            self._outgoing += frame
            self._outgoing += b"\n"
            self.backlog += len(frame) + 1
            self._posted.set()

    async def write_forever(self) -> None:
        """One write for all that was posted since the last. Returns when the other side is gone."""
        try:
            while True:
                await self._posted.wait()
                self._posted.clear()
                data = bytes(self._outgoing)
                self._outgoing = bytearray()
                await self._sink.send(data)
                self.backlog -= len(data)
                data = b""  # a long one is not held until the next
                self._written.set()
        except GONE:
            return
        finally:
            self._broken = True
            self.backlog = 0
            self._outgoing.clear()
            self._written.set()

    def write_now(self) -> None:
        """As much as fits without waiting. After a relayed batch, this saves it a turn of the event loop."""
        if isinstance(self._sink, Descriptor) and 0 < self.backlog == len(self._outgoing):  # no write is under way
            written = self._sink.send_at_once(self._outgoing)
            del self._outgoing[:written]
            self.backlog -= written

    async def drained(self, to: int = BACKLOG_BYTES) -> None:
        self.write_now()
        while self.backlog > to:
            self._written.clear()
            await self._written.wait()

    async def finished(self) -> None:
        """Wait until each request has been answered, and the answer written."""
        while (self.unanswered or self.backlog) and not self._broken:
            self._written.clear()
            await self._written.wait()

    async def close(self) -> None:
        self.ended.set()
