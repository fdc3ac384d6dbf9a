"""A link: one engine's process and our connection to it. A lead's link may carry several sessions."""

from __future__ import annotations

import asyncio
import shlex
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anyio

from sidecar.agents import failures
from sidecar.agents.connection import obstacles
from sidecar.agents.connection.interpreter import missing_interpreter
from sidecar.agents.connection.launch import Launch, prepared
from sidecar.agents.spec import AgentSpec, Relay
from sidecar.base import log
from sidecar.base.errors import AcpUnavailable, SidecarError, explained
from sidecar.base.jsonio import Json, as_object
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.process.supervised import Process, supervised
from sidecar.sandbox import Egress
from sidecar.wire.channel import Channel
from sidecar.wire.peer import NOT_FOUND, Peer, RpcError, connected, no_such_method

if TYPE_CHECKING:
    from sidecar.environments.far import FarProcess

MAX_OPEN_REQUESTS = 256
_NOISE_LOGGED = 5


class LinkDown(SidecarError):
    """The engine's process is gone. The message says how, with the end of its stderr."""


class Link:
    launch: Launch

    def __init__(self, job: AgentSpec, egress: Egress | None = None, *, with_tools: bool) -> None:
        self.job = job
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
        self.ready, self.closed = asyncio.Event(), asyncio.Event()
        self.models: list[str] = []
        """Those that its latest session offers."""
        self.refusals: dict[str, None] = {}
        """What the sandbox has said of the first connections that it refused."""
        self._egress, self._with_tools = egress, with_tools
        self._early: deque[Json] = deque(maxlen=1000)
        self._stop, self._down = asyncio.Event(), asyncio.Event()
        self._peer: Peer | None = None
        self._process: Process | FarProcess | None = None
        self._failure: SidecarError = LinkDown(f"{job.engine} was stopped")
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

    async def pause(self, started_before: float) -> bool:
        """Whether its process tree now stands still. A far one never does: it would hold a place there."""
        paused = self.alive and isinstance(self._process, Process) and await self._process.pause(started_before)
        if paused:
            self.launch.pause()
        return paused

    async def resume(self) -> bool:
        """Whether it runs again. It does not if its sandbox would now be made in another way."""
        assert isinstance(self._process, Process)
        if not (self.alive and await self.launch.resume(self._process.paused) and self.alive):
            return False
        self._process.resume()
        return True

    async def run(self) -> None:
        """Owns the process. It never raises: a failure goes to whoever sends a request."""
        try:
            egress = self._egress and replace(self._egress, refused=self._refused)
            if self.job.far and egress:
                async with self.job.far.agent(egress) as far:
                    self._process, self.launch = far, Launch(far.argv, far.keys, self.job.cwd, far.session_meta)
                    await self._converse(far)
            else:
                preparing = prepared(self.job, egress, with_tools=self._with_tools, is_stopped=self._stop.is_set)
                async with preparing as self.launch:
                    await self._run_process(self.launch)
        except SidecarError as error:
            self._failure = error
        except OSError as error:
            self._failure = AcpUnavailable(f"{self.job.engine} cannot start: {explained(error)}")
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
        return "".join(
            f"\n{line}" for line in obstacles.of_failure(self.job, self.launch, words, wants_login=wants_login)
        )

    async def _run_process(self, launch: Launch) -> None:
        argv = launch.wrap(launch.argv, launch.cwd)
        try:
            async with supervised(argv, launch.env, launch.cwd, is_agent=True, scratch=launch.scratch) as process:
                self._process = process
                await self._converse(process)
        except (OSError, ValueError) as error:
            self._failure = AcpUnavailable(self.explain(f"could not be started ({explained(error)})"))

    async def _converse(self, process: Process | FarProcess) -> None:
        channel = Channel(process.stdout, process.stdin, self, self.job.config.limits.max_line_bytes, self.on_excess)
        channel.pace = self.pace

        async def notice_end(ended: Callable[[], Awaitable[object]]) -> None:
            await ended()
            if self.alive:
                cause = missing_interpreter(self.job.engine, self.launch.argv[0], self.launch.env)
                self._failure = LinkDown(self.explain(await process.ending()) + cause)
            self.stop()

        async def exited() -> None:
            """Something else may hold its stdout open, and its last words may still be unread."""
            await process.wait()
            await self.ready.wait()
            for _ in range(10):
                await (self.pace() if self.pace else anyio.lowlevel.checkpoint())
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
        command = one_line(masked(shlex.join(self.launch.argv)), 200) if self._process else self.job.spec.command
        tail = self._process.stderr_tail() if self._process else ""
        return f"{self.job.engine} (`{command}`) {what_happened}." + (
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
        return self._peer.channel.origins.get(request_id) if self._peer and type(request_id) is int else None

    def attach(self, session_id: str, relay: Relay) -> None:
        """Route a session's messages, starting with those that came before its id was known."""
        self.sessions[session_id] = relay
        early, self._early = self._early, deque(maxlen=self._early.maxlen)
        for message in early:
            self.on_notification(message)

    def detach(self, relay: Relay) -> None:
        self.sessions = {key: other for key, other in self.sessions.items() if other is not relay}
        self.subagents &= self.sessions.keys()

    def on_notification(self, message: Json) -> None:
        params = message.get("params")
        session_id = params.get("sessionId") if type(params) is dict else None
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
        if self.stray and (session_id is None or self.job.policy is None):
            return await self.stray.on_request(method, params)
        if session_id is None:
            raise no_such_method(method)
        raise RpcError(NOT_FOUND, "Unknown session", {"sessionId": session_id})

    def on_noise(self, line: bytes) -> None:
        self._noise += 1
        spec = self.job.spec
        if spec.login.prompt and spec.login.prompt.encode() in line and self.job.policy and self.alive:
            self._failure = AcpUnavailable(failures.described(spec, None, "login", "it asks for a new one"), "login")
            self.stop()
        if self._noise <= _NOISE_LOGGED:
            text = one_line(masked(line[:4000].decode(errors="replace")), 200)
            log.warning("skipped a line that is not ACP", engine=self.job.engine, line=text)

    def on_excess(self, limit: str) -> None:
        if self.alive:
            self.excess = f"{self.job.engine} was stopped: {limit}"
            self._failure = LinkDown(self.excess)
            self.stop()
