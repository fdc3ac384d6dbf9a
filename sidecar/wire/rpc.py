"""Requests and notifications between two of our own processes, as lines of JSON, which every scheduler and container
passes whole. A sidecar speaks it with its workers, and with the user's shell.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from sidecar.base import awake, log
from sidecar.base.errors import SidecarError, explained
from sidecar.base.jsonio import Json, as_object, as_text, encode
from sidecar.base.tasks import task_group
from sidecar.base.text import clip, printable
from sidecar.wire.channel import GONE, Sink, Source
from sidecar.wire.framing import Lines, TooLong, parse

SILENCE_S = 18.0
_NOISE_BYTES = 1 << 20
_OPEN_REQUESTS = 300
Handler = Callable[[str, Json], Awaitable[Any]]


class Disconnected(SidecarError):
    """The other side is gone."""


class Failed(SidecarError):
    """What the other side has raised."""

    def __init__(self, message: str, error_class: str, exit_code: int) -> None:
        super().__init__(message)
        self.error_class = error_class
        self.exit_code = exit_code


class Rpc:
    def __init__(self, source: Source, sink: Sink, handle: Handler, line_bytes: int = 64 << 20) -> None:
        """Notifications are handled in order, and requests side by side."""
        self._source = source
        self._sink = sink
        self._handle = handle
        self._line_bytes = line_bytes
        self._queue, self._unsent = anyio.create_memory_object_stream[bytes](16)
        self._ids = itertools.count()
        self._open_requests = 0
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self.live = asyncio.Event()
        """Once this is set, it says something every few seconds, and takes a longer silence for the end."""
        self.ended = asyncio.Event()
        self.cause = "ended"

    async def run(self) -> None:
        try:
            async with task_group() as tasks:
                tasks.start_soon(self._write)
                tasks.start_soon(self._beat)
                self.cause = await self._read(tasks)
                tasks.cancel_scope.cancel()
        finally:
            self._queue.close()
            self._unsent.close()
            self.ended.set()
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_result({})

    async def _read(self, tasks: anyio.abc.TaskGroup) -> str:
        lines = Lines(self._line_bytes)
        noise = 0
        while noise < _NOISE_BYTES and self._open_requests <= _OPEN_REQUESTS:
            try:
                with awake.fail_after(SILENCE_S if self.live.is_set() else None):
                    data = await self._source.receive()
            except TimeoutError:
                return f"was silent for {SILENCE_S:g} s"
            except GONE:
                return "ended"
            for line in lines.feed(data):
                message = None
                with suppress(ValueError):
                    message = None if isinstance(line, TooLong) else parse(line)
                if message is None:  # such as the greeting of a login shell
                    if isinstance(line, TooLong):
                        noise += _NOISE_BYTES
                    else:
                        noise += len(line) + 1
                elif "method" not in message:
                    if (
                        type(message["id"]) is int
                        and (answer := self._waiting.pop(message["id"], None))
                        and not answer.done()
                    ):
                        answer.set_result(message)
                elif "id" in message:
                    self._open_requests += 1
                    tasks.start_soon(self._answer, message)
                elif message["method"] != "beat":
                    await self._handle(message["method"], as_object(message.get("params")))
        return "sent more than a worker does"

    async def _write(self) -> None:
        with suppress(*GONE):
            async for line in self._unsent:
                await self._sink.send(line)
        self._unsent.close()

    async def _beat(self) -> None:
        await self.live.wait()
        while True:
            await anyio.sleep(SILENCE_S / 6)
            await self.notify("beat")

    async def _answer(self, request: Json) -> None:
        try:
            reply = {"result": await self._handle(request["method"], as_object(request.get("params")))}
        except Exception as error:
            if not isinstance(error, SidecarError | OSError):
                log.survived("a request failed", method=request["method"])
            code = getattr(error, "exit_code", 1)
            reply = {"error": {"code": code, "message": explained(error), "data": getattr(error, "error_class", "")}}
        await self._send({"id": request["id"], **reply})
        self._open_requests -= 1

    async def _send(self, message: Json) -> None:
        with suppress(*GONE):
            await self._queue.send(encode(message) + b"\n")

    async def notify(self, method: str, **params: Any) -> None:
        await self._send({"method": method, "params": params})

    async def request(self, method: str, **params: Any) -> Json:
        """Raises Disconnected and Failed."""
        answer = asyncio.get_running_loop().create_future()
        number = next(self._ids)
        self._waiting[number] = answer
        try:
            await self._send({"id": number, "method": method, "params": params})
            reply = {}
            if not (self.ended.is_set() and not answer.done()):
                reply = await answer
        finally:
            self._waiting.pop(number, None)
        if error := reply.get("error"):
            raise Failed(printable(clip(error["message"], 4000)), as_text(error.get("data")), error["code"])
        if not reply:
            raise Disconnected(f"its stream {self.cause}")
        return as_object(reply.get("result"))
