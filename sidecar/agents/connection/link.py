"""A link: one engine's process and our connection to it. A lead's link may carry several sessions."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import anyio

from sidecar.agents import failures
from sidecar.agents.spec import AgentSpec, Relay
from sidecar.base import log
from sidecar.base.errors import AcpUnavailable, SidecarError, explained
from sidecar.base.jsonio import Json, as_object
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.environments.errors import Lost
from sidecar.environments.launch_spec import shown_command
from sidecar.environments.protocol import AgentProcess
from sidecar.sandbox import Egress
from sidecar.wire.channel import Channel
from sidecar.wire.peer import NOT_FOUND, Peer, RpcError, connected, no_such_method

MAX_OPEN_REQUESTS = 256
_NOISE_LOGGED = 5


class LinkDown(SidecarError):
    """The engine's process is gone. The message says how, with the end of its stderr."""


class Link:
    def __init__(self, spec: AgentSpec, egress: Egress | None = None) -> None:
        self.spec = spec
        self.sessions: dict[str, Relay] = {}
        self.subagents: set[str] = set()
        """Those of `sessions` that a lead has opened for sub-agents of its own."""
        self.stray: Relay | None = None
        """Takes the messages that name no session of ours."""
        self.pace: Callable[[], Awaitable[None]] | None = None
        self.greeting: Json | None = None
        """The engine's answer to `initialize`."""
        self.users = 0
        self.shared = False
        """Kept running for further sessions when its last one ends."""
        self.excess: str | None = None
        self.ready = asyncio.Event()
        self.closed = asyncio.Event()
        self.models: list[str] = []
        """Those that its latest session offers."""
        self.refusals: dict[str, None] = {}
        """What the sandbox has said of the first connections that it refused."""
        self._egress = egress
        self._early: deque[Json] = deque(maxlen=1000)
        self._stop = asyncio.Event()
        self._down = asyncio.Event()
        self._peer: Peer | None = None
        self._process: AgentProcess | None = None
        self._failure: SidecarError = LinkDown(f"{spec.engine_name} was stopped")
        self._noise = 0

    @property
    def alive(self) -> bool:
        return not (self._stop.is_set() or self._down.is_set())

    @property
    def opening_session(self) -> bool:
        """Whether one of its users has not been told its session's id yet."""
        return len(self.sessions) - len(self.subagents) < self.users

    def stop(self) -> None:
        """Begin to end the process tree; `closed` says when it is gone."""
        self._stop.set()

    @property
    def process(self) -> AgentProcess:
        """There is one once the engine has answered a request."""
        assert self._process
        return self._process

    async def pause(self, started_before: float) -> bool:
        """Whether its process tree now stands still."""
        return self.alive and await self.process.pause(started_before)

    async def resume(self) -> bool:
        """Whether it runs again."""
        return self.alive and await self.process.resume() and self.alive

    async def run(self) -> None:
        """Owns the process. It never raises: a failure goes to whoever sends a request."""
        try:
            egress = self._egress and replace(self._egress, refused=self._refused)
            spec = replace(self.spec, is_stopped=self._stop.is_set)
            async with spec.environment.start_agent(spec, egress) as self._process:
                await self._converse(self._process)
        except SidecarError as error:
            self._failure = error
        except OSError as error:
            self._failure = AcpUnavailable(f"{self.spec.engine_name} cannot start: {explained(error)}")
        finally:
            for event in (self._down, self.ready, self.closed):
                event.set()

    def _refused(self, words: str) -> None:
        assert self._egress
        if len(self.refusals) < 10:
            self.refusals[words] = None
        self._egress.refused(words)

    def obstacles(self, words: str, *, wants_login: bool = False) -> str:
        """Lines to add to a failure that the agent has put in these words."""
        if not self._process:
            return ""
        words += "\n" + self._process.stderr_tail()
        return "".join(f"\n{line}" for line in self._process.explain_failure(words, wants_login=wants_login))

    async def _converse(self, process: AgentProcess) -> None:
        channel = Channel(process.stdout, process.stdin, self, self.spec.config.limits.max_line_bytes, self.on_excess)
        channel.pace = self.pace

        async def notice_end(ended: Callable[[], Awaitable[object]]) -> None:
            await ended()
            if self.alive:
                try:
                    self._failure = LinkDown(self.explain(await process.ending()) + process.exit_cause())
                except Lost as error:
                    self._failure = error
            self.stop()

        async def exited() -> None:
            """Something else may hold its stdout open, and its last words may still be unread."""
            await process.wait()
            await self.ready.wait()
            for _ in range(10):
                if self.pace:
                    await self.pace()
                else:
                    await anyio.lowlevel.checkpoint()
                await anyio.sleep(0.1)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(process.drain_stderr)
            tasks.start_soon(notice_end, channel.ended.wait)
            tasks.start_soon(notice_end, exited)
            async with connected(channel) as self._peer:
                self.ready.set()
                await self._stop.wait()
                self._down.set()
                with anyio.move_on_after(0.2):
                    await channel.drained(0)
            tasks.cancel_scope.cancel()

    def explain(self, what_happened: str) -> str:
        """A message with the command and the end of its stderr."""
        if self._process:
            command = shown_command(self._process.argv)
        else:
            command = self.spec.engine.command
        tail = self._process.stderr_tail() if self._process else ""
        return f"{self.spec.engine_name} (`{command}`) {what_happened}." + (
            f" The end of its stderr:\n{tail}" if tail else ""
        )

    async def request(self, method: str, params: Any) -> Any:
        """Raises RpcError, or a SidecarError that says why the engine is not there."""
        await self.ready.wait()
        if self._peer and not self._down.is_set():
            try:
                return await self._peer.request(method, params)
            except ConnectionError:
                await self._down.wait()
        raise self._failure

    def notify(self, method: str, params: Any) -> None:
        if self._peer:
            self._peer.notify(method, params)

    def origin_of(self, request_id: Any) -> Any:
        """The id of the editor's request that a request of ours to the engine serves."""
        if self._peer and type(request_id) is int:
            return self._peer.channel.origins.get(request_id)
        return None

    def attach(self, session_id: str, relay: Relay) -> None:
        """Route a session's messages, starting with those that came before its id was known."""
        self.sessions[session_id] = relay
        early = self._early
        self._early = deque(maxlen=self._early.maxlen)
        for message in early:
            self.on_notification(message)

    def detach(self, relay: Relay) -> None:
        self.sessions = {key: other for key, other in self.sessions.items() if other is not relay}
        self.subagents &= self.sessions.keys()

    def on_notification(self, message: Json) -> None:
        params = message.get("params")
        session_id = None
        if type(params) is dict:
            session_id = params.get("sessionId")
        if type(session_id) is not str:
            if self.stray and message["method"] != "session/update":
                self.stray.on_notification(message)
        elif relay := self.sessions.get(session_id):
            relay.on_notification(message)
        elif self.opening_session:
            self._early.append(message)

    async def on_request(self, method: str, params: Any) -> Any:
        assert self._peer
        if max(self._peer.channel.unanswered, self._peer.channel.backlog >> 20) > MAX_OPEN_REQUESTS:
            self.on_excess(f"more than {MAX_OPEN_REQUESTS} of its requests, or MiB of our answers, are waiting")
            raise RpcError(NOT_FOUND, "Too many open requests")
        session_id = as_object(params).get("sessionId")
        if isinstance(session_id, str) and session_id in self.sessions:
            return await self.sessions[session_id].on_request(method, params)
        if self.stray and (session_id is None or self.spec.policy is None):
            return await self.stray.on_request(method, params)
        if session_id is None:
            raise no_such_method(method)
        raise RpcError(NOT_FOUND, "Unknown session", {"sessionId": session_id})

    def on_noise(self, line: bytes) -> None:
        self._noise += 1
        engine = self.spec.engine
        if engine.login.prompt and engine.login.prompt.encode() in line and self.spec.policy and self.alive:
            self._failure = AcpUnavailable(failures.described(engine, None, "login", "it asks for a new one"), "login")
            self.stop()
        if self._noise <= _NOISE_LOGGED:
            text = one_line(masked(line[:4000].decode(errors="replace")), 200)
            log.warning("skipped a line that is not ACP", engine=self.spec.engine_name, line=text)

    def on_excess(self, limit: str) -> None:
        if self.alive:
            self.excess = f"{self.spec.engine_name} was stopped: {limit}"
            self._failure = LinkDown(self.excess)
            self.stop()
