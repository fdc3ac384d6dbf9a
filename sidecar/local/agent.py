"""The ACP methods. They run on the reading thread, so whatever blocks gets a thread of its own."""

import os
import threading
import time
from collections.abc import Callable
from typing import IO, NamedTuple

from sidecar.local import rpc
from sidecar.local.rpc import Json, Peer, RpcError, as_object, objects_in, texts_in
from sidecar.local.session import Session
from sidecar.local.turn import Turn
from sidecar.version import __version__

_HELLO = {
    "protocolVersion": 1,
    "agentInfo": {"name": "acp-sidecar-local", "title": "Embedded engine", "version": __version__},
    "agentCapabilities": {"sessionCapabilities": {"close": {}}},
    "authMethods": [],
    "_meta": {"steering": {"supported": True}},
}
_EXIT_S = 2.0


class _Prompt(NamedTuple):
    request_id: object
    turn: Turn
    finished: threading.Event
    """Set just before the answer is sent, because the client may reply to that with the next prompt."""
    thread: threading.Thread


class Agent:
    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._client = Peer(reader, writer)
        self._capabilities: Json | None = None
        self._sessions: dict[str, Session] = {}
        self._prompts: dict[str, _Prompt] = {}  # The latest of each session.
        self._closing: list[threading.Thread] = []
        # A method that returns None answers later, by itself.
        self._methods: dict[str, Callable[[object, Json], Json | None]] = {
            "initialize": self._initialize,
            "session/new": self._new_session,
            "session/prompt": self._prompt,
            "session/close": self._close,
            "_session/steering": self._steer,
        }

    def serve(self) -> None:
        """Answer until EOF, then cancel every turn and stop what the sessions started."""
        try:
            self._client.listen(self._handle)
        finally:
            for session_id in list(self._sessions):
                self._end_session(session_id, then=lambda: None)
            deadline = time.monotonic() + _EXIT_S
            for thread in self._closing:
                thread.join(max(0, deadline - time.monotonic()))

    def _handle(self, message: Json) -> None:
        method = message["method"]
        params = as_object(message.get("params"))
        if "id" not in message:
            self._notified(method, params)
        elif method not in self._methods:
            raise RpcError(rpc.METHOD_NOT_FOUND, f"The embedded engine has no method {method}.")
        elif self._capabilities is None and method != "initialize":
            raise RpcError(rpc.INVALID_REQUEST, f"Send initialize before {method}.")
        elif (result := self._methods[method](message["id"], params)) is not None:
            self._client.respond(message["id"], result)

    def _notified(self, method: str, params: Json) -> None:
        if method == "session/cancel":
            if prompt := self._prompts.get(_string(params, "sessionId")):
                prompt.turn.token.cancel()
        elif method == "$/cancel_request":
            for prompt in self._prompts.values():
                if prompt.request_id == params.get("requestId"):
                    prompt.turn.token.cancel()

    def _initialize(self, _request_id: object, params: Json) -> Json:
        self._capabilities = as_object(params.get("clientCapabilities"))
        return _HELLO

    def _new_session(self, _request_id: object, params: Json) -> Json:
        cwd = _string(params, "cwd")
        if not os.path.isabs(cwd):
            raise RpcError(rpc.INVALID_PARAMS, f"cwd must be an absolute path, not {cwd!r}.")
        session = Session(self._client, self._capabilities or {}, cwd, objects_in(params.get("mcpServers")))
        self._sessions[session.id] = session
        return {"sessionId": session.id}

    def _prompt(self, request_id: object, params: Json) -> None:
        session = self._session(params)
        if (latest := self._prompts.get(session.id)) and not latest.finished.is_set():
            raise RpcError(rpc.INVALID_REQUEST, "A turn is running in this session: wait for it, or cancel it.")
        turn = Turn(session, _texts(params))
        finished = threading.Event()
        thread = threading.Thread(target=self._answer, args=(request_id, turn, finished), daemon=True)
        self._prompts[session.id] = _Prompt(request_id, turn, finished, thread)
        thread.start()

    def _answer(self, request_id: object, turn: Turn, finished: threading.Event) -> None:
        try:
            stop_reason = turn.run()
        except Exception as error:  # A fault of ours must not leave the client waiting. The thread logs it.
            finished.set()
            self._client.fail(request_id, RpcError(rpc.INTERNAL_ERROR, f"The embedded engine failed: {error!r}"))
            raise
        finished.set()
        self._client.respond(request_id, {"stopReason": "cancelled" if turn.token.cancelled else stop_reason})

    def _steer(self, _request_id: object, params: Json) -> Json:
        prompt = self._prompts.get(self._session(params).id)
        injected = prompt is not None and prompt.turn.steer("\n".join(_texts(params)))
        return {"outcome": "injected" if injected else "promptRequired"}

    def _close(self, request_id: object, params: Json) -> Json | None:
        session_id = _string(params, "sessionId")
        if session_id not in self._sessions:
            return {}
        self._end_session(session_id, then=lambda: self._client.respond(request_id, {}))
        return None

    def _end_session(self, session_id: str, then: Callable[[], None]) -> None:
        session = self._sessions.pop(session_id)
        prompt = self._prompts.pop(session_id, None)
        if prompt:
            prompt.turn.token.cancel()

        def end() -> None:
            if prompt:
                prompt.thread.join()
            session.mcp.close()
            then()

        thread = threading.Thread(target=end, daemon=True)
        thread.start()
        self._closing = [other for other in self._closing if other.is_alive()] + [thread]

    def _session(self, params: Json) -> Session:
        session_id = _string(params, "sessionId")
        if session_id not in self._sessions:
            raise RpcError(rpc.NOT_FOUND, f"There is no session {session_id!r}.", {"sessionId": session_id})
        return self._sessions[session_id]


def _string(params: Json, key: str) -> str:
    if not isinstance(value := params.get(key), str):
        raise RpcError(rpc.INVALID_PARAMS, f"{key} must be a string.")
    return value


def _texts(params: Json) -> list[str]:
    if not isinstance(params.get("prompt"), list):
        raise RpcError(rpc.INVALID_PARAMS, "prompt must be a list of content blocks.")
    return texts_in(params["prompt"])
