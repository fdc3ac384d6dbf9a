"""Blocking JSON-RPC over a pair of pipes, a message a line. ACP and MCP both use it, and a turn can cancel it."""

import contextlib
import itertools
import json
import threading
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import IO, Any

Json = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NOT_FOUND = -32002

_CLOSED: Json = {"error": {"code": INTERNAL_ERROR, "message": "The other side closed the connection."}}


class Cancelled(Exception):
    """The turn was cancelled."""


class CancelToken:
    """A latch that wakes whatever the thread of a turn is blocked on."""

    def __init__(self) -> None:
        self.cancelled = False
        self._lock = threading.Lock()
        self._wakers: list[Callable[[], None]] = []

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            for wake in self._wakers:
                wake()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    @contextlib.contextmanager
    def waking(self, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake` if the token is cancelled before the block ends, or already is."""
        with self._lock:
            self._wakers.append(wake)
            if self.cancelled:
                wake()
        try:
            yield
        finally:
            with self._lock:
                self._wakers.remove(wake)


class RpcError(Exception):
    """An error response, received or to be sent."""

    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class Peer:
    """One thread runs `listen`; any other may send, and block for an answer."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._reader = reader
        self._writer = writer
        self._writing = threading.Lock()
        self._ids = itertools.count(1)
        self._waiting: dict[int, Callable[[Json], None]] = {}
        self.closed = False

    def listen(self, handle: Callable[[Json], None]) -> None:
        """Read until EOF. `handle` gets each request and notification: it must not block, and may raise `RpcError`."""
        try:
            for line in self._reader:
                if line.strip():
                    self._receive(line, handle)
        finally:
            self.closed = True
            for request_id in list(self._waiting):
                self._resolve(request_id, _CLOSED)

    def call(
        self,
        method: str,
        params: Json,
        token: CancelToken,
        *,
        timeout_s: float | None = None,
        on_cancel: Callable[[int], None] | None = None,
        on_late: Callable[[Json], None] | None = None,
    ) -> Json:
        """Send a request and return its result.

        Cancelling raises `Cancelled` at once. `on_cancel` then gets the id of the request, and `on_late` its result
        if one still comes.
        """
        token.check()
        replies: SimpleQueue[Json | None] = SimpleQueue()
        handover = threading.Lock()
        abandoned = False

        def deliver(reply: Json) -> None:
            with handover:
                if not abandoned:
                    replies.put(reply)
                elif on_late and isinstance(reply.get("result"), dict):
                    on_late(reply["result"])

        request_id = self.request(method, params, deliver)
        try:
            with token.waking(lambda: replies.put(None)):
                reply = replies.get(timeout=timeout_s)
        except Empty:
            raise RpcError(INTERNAL_ERROR, f"No answer to {method} in {timeout_s:g} s.") from None
        if reply is not None:
            return _result_of(reply)
        with handover:
            abandoned = True
        while not replies.empty():
            deliver(replies.get() or {})
        if on_cancel:
            on_cancel(request_id)
        raise Cancelled

    def request(self, method: str, params: Json, on_reply: Callable[[Json], None] = lambda _reply: None) -> int:
        """Send a request without waiting, and return its id."""
        request_id = next(self._ids)
        self._waiting[request_id] = on_reply
        if self.closed or not self._send({"id": request_id, "method": method, "params": params}):
            self._resolve(request_id, _CLOSED)
        return request_id

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    def respond(self, request_id: object, result: Json) -> None:
        self._send({"id": request_id, "result": result})

    def fail(self, request_id: object, error: RpcError) -> None:
        body: Json = {"code": error.code, "message": " ".join(str(error).split())}
        if error.data:
            body["data"] = error.data
        self._send({"id": request_id, "error": body})

    def _receive(self, line: bytes, handle: Callable[[Json], None]) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            self.fail(None, RpcError(PARSE_ERROR, "The line is not JSON."))
            return
        if not isinstance(message, dict):
            self.fail(None, RpcError(INVALID_REQUEST, "A message must be a JSON object."))
        elif isinstance(message.get("method"), str):
            try:
                handle(message)
            except RpcError as error:
                if "id" in message:
                    self.fail(message["id"], error)
        elif "result" not in message and "error" not in message:
            self.fail(message.get("id"), RpcError(INVALID_REQUEST, "A request needs a method."))
        elif isinstance(message.get("id"), int):
            self._resolve(message["id"], message)

    def _resolve(self, request_id: int, reply: Json) -> None:
        if on_reply := self._waiting.pop(request_id, None):
            on_reply(reply)

    def _send(self, message: Json) -> bool:
        """False if the other side is gone, which `listen` finds out too."""
        rest = memoryview(json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode() + b"\n")
        with self._writing, contextlib.suppress(OSError, ValueError):
            while rest:  # An unbuffered pipe may take only a part.
                rest = rest[self._writer.write(rest) :]
            self._writer.flush()
            return True
        return False


def _result_of(reply: Json) -> Json:
    error = reply.get("error")
    if isinstance(error, dict):
        raise RpcError(error.get("code", INTERNAL_ERROR), str(error.get("message") or "The request failed."))
    if error is not None:
        raise RpcError(INTERNAL_ERROR, str(error))
    return as_object(reply.get("result"))


def as_object(value: object) -> Json:
    """`value` if it is a JSON object, else an empty one."""
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[Json]:
    """The objects of a JSON array; none if `value` is something else."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def texts_in(blocks: object) -> list[str]:
    """The texts among content blocks, which ACP and MCP spell alike."""
    return [b["text"] for b in objects_in(blocks) if b.get("type") == "text" and isinstance(b.get("text"), str)]
