"""`acp-sidecar serve`: the ACP agent that an editor launches. What is not the sidecar's business goes to the lead."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.connection.link import Link
from sidecar.agents.frames import PROTOCOL_VERSION
from sidecar.base import log
from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import Json, as_object, as_text, encode
from sidecar.base.tasks import first_of, task_group
from sidecar.config.loading import shipped_config
from sidecar.editor.greeting import LOGIN_METHOD, greeting
from sidecar.editor.sessions import Sessions, unknown_session
from sidecar.pool.pool import SharedServices
from sidecar.session.links import LeadLinks, default_lead
from sidecar.wire.channel import BACKLOG_BYTES, INVALID_REQUEST, Channel, Sink, Source
from sidecar.wire.peer import INVALID_PARAMS, Peer, RpcError, answer_noise, connected, no_such_method, when_answered

_LAST_ANSWERS_S = 3
_LAST_GREETING_S = 15  # `echo REQUEST | acp-sidecar` has to wait for a lead to start
_NOT_OFFERED = ("session/archive", "session/unarchive", "session/status", "session/set_title")


async def serve(services: SharedServices | SidecarError, source: Source, sink: Sink, quit: anyio.Event) -> None:
    """Until the editor hangs up or `quit` is set. An error in place of services is the reply to each request."""
    async with task_group() as tasks:
        server = _Server(services, tasks, source, sink)
        try:
            await server.run(quit)
        finally:
            server.end_sessions()  # those that the editor opened while the others were ending
            for link in server.links:
                link.stop()


class _Stray:
    """A lead's messages that belong to no session."""

    def __init__(self, server: "_Server", link: Link) -> None:
        self._server = server
        self._link = link

    def on_notification(self, message: Json) -> None:
        self._server.pass_on(message, self._link)

    async def on_request(self, method: str, params: Any) -> Any:
        link = self._link
        session_id = as_object(params).get("sessionId")
        if session_id is not None and not link.opening_session:
            raise unknown_session(session_id)
        if (origin := link.origin_of(as_object(params).get("requestId"))) is not None:
            params = params | {"requestId": origin}
        return await self._server.peer.request(method, params)


class _Server:
    peer: Peer

    def __init__(self, services: SharedServices | SidecarError, tasks: TaskGroup, source: Source, sink: Sink) -> None:
        self._services = services
        self._tasks = tasks
        if isinstance(services, SharedServices):
            config = services.config
        else:
            config = shipped_config()
        self._channel = Channel(source, sink, self, config.limits.max_line_bytes)
        self.links = LeadLinks(tasks, lambda link: _Stray(self, link), self._pace)
        self._sessions: Sessions | None = None
        self._greeted = anyio.Event()
        self._leaving = anyio.Event()
        self._before_greeting: list[Json] = []

    async def run(self, quit: anyio.Event) -> None:
        if isinstance(self._services, SharedServices):
            with suppress(SidecarError):  # first of all, so that it starts while we import the SDK
                self.links.launch(self._services.config, default_lead(self._services.config))
        async with connected(self._channel) as self.peer:
            await first_of(self._channel.ended.wait, quit.wait)
            self._leaving.set()
            if self._sessions:
                for session in self._sessions.open():
                    session.leave()
                    session.conversation.cancel()
            with anyio.move_on_after(_LAST_ANSWERS_S if self._greeted.is_set() else _LAST_GREETING_S):
                await first_of(self._channel.finished, quit.wait)
            for ended in self.end_sessions():
                await ended.wait()
            with anyio.move_on_after(0.2):
                await self._channel.finished()

    def end_sessions(self) -> list[asyncio.Event]:
        return self._sessions.end_all() if self._sessions else []

    async def _pace(self) -> None:
        """An editor that has hung up may never read again, and must not keep the leads from ending."""
        self._channel.write_now()
        if self._channel.backlog > BACKLOG_BYTES:
            await first_of(self._channel.drained, self._leaving.wait)

    def pass_on(self, message: Json, link: Link | None = None) -> None:
        """It waits behind what its lead has sent before."""
        sessions = self._sessions.open() if self._sessions else ()
        ahead = (each.writer for each in sessions if each.lead.agent and each.lead.agent.link is link)
        if writer := next((each for each in ahead if each.holding), None):
            writer.send(message)
        elif self._greeted.is_set():
            self._channel.post(encode(message))
        elif len(self._before_greeting) < 1000:
            self._before_greeting.append(message)

    async def on_request(self, method: str, params: Any) -> Any:
        if method == "initialize":
            return await self._initialize(params)
        if not self.links.hello:
            raise RpcError(INVALID_REQUEST, "Send initialize first")
        if isinstance(self._services, SidecarError):
            raise self._services
        if not (params is None or isinstance(params, dict) or method.startswith("_")):
            raise RpcError(INVALID_PARAMS, "params must be an object")
        sessions = self._open_sessions(self._services)
        fields = as_object(params)
        ours: dict[str, Callable[[Json], Awaitable[Any]]] = {
            "session/new": sessions.new,
            "session/load": sessions.load,
            "session/resume": sessions.resume,
            "session/fork": sessions.fork,
            "session/list": sessions.listing,
            "session/close": sessions.close,
            "session/delete": sessions.delete,
        }
        session_id = fields.get("sessionId")
        outer_id, _, child_id = as_text(session_id).partition(":")
        if child_id and sessions.get(outer_id):
            raise RpcError(INVALID_PARAMS, "A child's session can only be cancelled")
        if method in ours:
            return await ours[method](fields)
        if method in _NOT_OFFERED:
            raise no_such_method(method)
        if session := sessions.get(session_id):
            own = {
                "session/prompt": session.prompt,
                "session/set_mode": session.set_mode,
                "session/set_config_option": session.set_option,
            }
            if method in own:
                return await own[method](fields)
            return await session.forward(method, fields)
        if link := self._link_with(session_id):
            return await link.request(method, params)
        if session_id is not None:
            raise unknown_session(session_id)
        if method in ("session/prompt", "session/set_mode", "session/set_config_option"):
            raise RpcError(INVALID_PARAMS, "sessionId is missing")
        if method == "authenticate" and fields.get("methodId") == LOGIN_METHOD:
            return {}  # it happens outside; the next session shows whether it worked
        config = sessions.latest_config
        return await (await self.links.greeted(config, default_lead(config))).request(method, params)

    def _open_sessions(self, services: SharedServices) -> Sessions:
        self._sessions = self._sessions or Sessions(services, self.links, self.peer, self._tasks)
        return self._sessions

    async def _initialize(self, params: Any) -> Json:
        """It succeeds even without a lead, so that the error comes with `session/new`, where editors show it."""
        if type(as_object(params).get("protocolVersion")) is not int:
            raise RpcError(INVALID_PARAMS, "protocolVersion must be a number")
        offered = as_object(params.get("clientCapabilities"))
        self.links.hello = params | {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": offered}
        leads: Json = {}
        spec = None
        if isinstance(self._services, SharedServices):
            config = self._services.config
            try:
                spec = config.engine(default_lead(config))
                leads = (await self.links.greeted(config, spec.name)).greeting or {}
            except (SidecarError, RpcError) as error:
                log.warning("the lead did not start", error=error)
        when_answered(self._after_greeting)
        return greeting(params, leads, spec)

    def _after_greeting(self) -> None:
        self._greeted.set()
        while self._before_greeting:
            self.pass_on(self._before_greeting.pop(0))

    def _link_with(self, session_id: object) -> Link | None:
        """The link of a lead that has a sub-agent of its own by this id."""
        return next((link for link in self.links if as_text(session_id) in link.subagents), None)

    def on_notification(self, message: Json) -> None:
        method = message["method"]
        params = message.get("params")
        session_id = as_object(params).get("sessionId")
        outer_id, _, child_id = as_text(session_id).partition(":")
        session = None
        if self._sessions:
            session = self._sessions.get(outer_id)
        if session and child_id:
            if method == "session/cancel" and (child := session.pool.child(child_id)) and child.running:
                child.stop()
        elif session and method == "session/cancel":
            session.conversation.cancel(params)
        elif session:
            session.conversation.notify_lead(method, as_object(params))
        else:
            for link in self.links:
                if link.greeting and (session_id is None or link is self._link_with(session_id)):
                    link.notify(method, params)

    def on_noise(self, line: bytes) -> None:
        if self._channel.backlog < BACKLOG_BYTES:
            answer_noise(self._channel)
