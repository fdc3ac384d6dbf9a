"""A worker, as the sidecar sees it. Nothing that it says is trusted, and nothing that it asks touches this machine."""

import asyncio
import base64
import os
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import anyio

from sidecar.base import awake
from sidecar.base.errors import AcpUnavailable, ConfigError
from sidecar.base.jsonio import Json, as_text
from sidecar.base.redact import masked, remember
from sidecar.base.tasks import first_of, task_group
from sidecar.base.text import clip, one_line, printable
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.environment import EnvironmentSettings
from sidecar.environments.starting import Queue, cancel_job, command_line, fix_for
from sidecar.environments.stream import PROTOCOL, Lost, Stream
from sidecar.history.rows import new_id
from sidecar.process.supervised import Process, supervised
from sidecar.sandbox import Egress
from sidecar.version import __version__
from sidecar.wire.peer import INTERNAL_ERROR, RpcError, no_such_method

_LOGINS = 6
"""At once, to one host. A server turns away those past ten."""
SENT_ENGINES = "ACP_SIDECAR_SENT_ENGINES"
"""The variable in which a worker hands its `doctor` the other side's engines, as JSON."""


def as_sent(spec: AcpEngineSpec) -> Json:
    """An engine's definition, for a side that lacks it."""
    return spec.model_dump(mode="json", exclude_defaults=True, exclude={"env", "cwd"})


@dataclass
class Reaching:
    """What a session's far children share."""

    queue: Queue = field(default_factory=Queue)
    logins: dict[str, anyio.Semaphore] = field(default_factory=dict)


class FarProcess:
    """An agent there, with the parts of a `Process` that a link uses."""

    def __init__(self, stream: Stream, egress: Egress) -> None:
        self._stream, self.egress = stream, egress
        self.output, self.stdout = anyio.create_memory_object_stream[bytes](4)
        self.stdin = self
        self.argv, self.keys, self.session_meta = list[str](), dict[str, str](), Json()
        self._words, self._tail, self._ended = "", "", asyncio.Event()

    async def send(self, item: bytes) -> None:
        await self._stream.notify("input", data=base64.b64encode(item).decode(), at_work=self.egress.at_work())

    def end(self, words: str, tail: str = "") -> None:
        if not self._ended.is_set():
            self._words, self._tail = one_line(words, 200), printable(masked(tail[-2000:]))
            self._ended.set()
            self.output.close()

    async def wait(self) -> None:
        await self._ended.wait()

    async def drain_stderr(self) -> None:
        """The worker reads that. All that is left to notice is the end of the stream."""
        await self._stream.ended.wait()
        self.end("was cut off")

    def stderr_tail(self) -> str:
        return self._tail

    async def ending(self) -> str:
        return self._words or "closed its output"


class Far:
    def __init__(self, name: str, environment: EnvironmentSettings, process: Process) -> None:
        self.name, self.environment, self._process = name, environment, process
        self.stream = Stream(process.stdout, process.stdin, self._handle)
        self.version = ""
        self.capabilities: Json = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}
        """It serves the tool bridge, as an editor can."""
        self.on_excess: Callable[[str], None] = lambda limit: None
        self._protocol: Any = None
        self._agent: FarProcess | None = None

    async def _handle(self, method: str, params: Json) -> Any:
        agent = self._agent
        if method == "hello":
            self.version, self._protocol = one_line(as_text(params.get("version")), 40), params.get("protocol")
            self.stream.live.set()
        elif method == "excess":
            self.on_excess(one_line(as_text(params.get("limit")), 200))
        elif agent and method == "output":
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ValueError):
                await agent.output.send(base64.b64decode(as_text(params.get("data"))))
        elif agent and method == "exited":
            agent.end(as_text(params.get("words")), as_text(params.get("tail")))
        elif agent and method == "refused":
            agent.egress.refused(one_line(as_text(params.get("words")), 400))
        elif agent and method == "unreachable" and type(seconds := params.get("seconds")) is float:
            agent.egress.unreachable(one_line(as_text(params.get("cause")), 400), seconds)
        elif agent and method == "reach" and type(port := params.get("port")) is int:
            return {"allowed": await agent.egress.decide(one_line(as_text(params.get("host")), 260), port)}
        return None

    async def request(self, method: str, params: Json) -> Any:
        if not method.startswith(("fs/", "terminal/")):
            raise no_such_method(method)
        try:
            return await self.stream.request("bridge", name=method, arguments=params)
        except AcpUnavailable as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from None

    @asynccontextmanager
    async def agent(self, egress: Egress) -> AsyncIterator[FarProcess]:
        """The child's engine. Its whole process tree has ended after the block."""
        agent = self._agent = FarProcess(self.stream, egress)
        try:
            facts = await self.stream.request("start")
            agent.argv, agent.keys = words_in(facts.get("argv")), dict.fromkeys(words_in(facts.get("keys")), "set")
            agent.session_meta = facts["meta"] if isinstance(facts.get("meta"), dict) else {}
            yield agent
        finally:
            agent.stdout.close()
            agent.end("was stopped")
            with anyio.CancelScope(shield=True), awake.move_on_after(15), suppress(AcpUnavailable):
                await self.stream.request("stop")

    async def lost(self) -> Lost:
        """With what its command has said, and the fix."""
        how = await self._process.ending() if self.stream.cause == "ended" else self.stream.cause
        said = self._process.stderr_tail()
        begun = "was lost" if self.stream.live.is_set() else "could not be reached"
        fix = "" if self.stream.live.is_set() else fix_for(said, self.name, self.environment)
        return Lost(" ".join(filter(None, [f"The environment {self.name} {begun}: it {how}.", clip(said, 1000), fix])))

    async def greeted(self) -> None:
        await self.stream.notify("knock")
        await first_of(self.stream.live.wait, self.stream.ended.wait)
        if self.stream.ended.is_set():
            raise await self.lost()
        if self._protocol != PROTOCOL:
            raise Lost(
                f"{self.name} has acp-sidecar {self.version}, which {__version__} cannot work with. Install the same."
            )
        variables = {name: os.environ[name] for name in self.environment.forward_env if name in os.environ}
        remember(variables.values())
        await self.stream.request("greet", variables=variables)


def words_in(value: Any) -> list[str]:
    return [one_line(each, 4000) for each in value[:1000] if isinstance(each, str)] if isinstance(value, list) else []


@asynccontextmanager
async def reached(
    name: str, environment: EnvironmentSettings, shared: Reaching, patience_s: float, waits: Callable[[str], None]
) -> AsyncIterator[Far]:
    """A running worker. `waits` is told why it has no place yet; only a login over ssh is bounded by `patience_s`."""
    job, is_ssh = f"acp-sidecar-{new_id()}", environment.type == "ssh"

    async def tell_reasons() -> None:
        told = None
        while True:
            await anyio.sleep(2)
            if environment.type == "slurm" and (reason := await shared.queue.reason_for(job)) and reason != told:
                waits(told := reason)

    async with task_group() as tasks, AsyncExitStack() as stack:
        stack.callback(tasks.cancel_scope.cancel)
        stack.push_async_callback(_end_job, environment, job)
        async with shared.logins.setdefault(name, anyio.Semaphore(_LOGINS if is_ssh else 1 << 20)):
            try:
                argv, env, cwd = command_line(environment, job)
                process = await stack.enter_async_context(supervised(argv, env, cwd, is_agent=True))
            except (OSError, ValueError) as error:
                raise ConfigError(f"environments.{name} cannot be started: {error}; check its settings") from None
            far = Far(name, environment, process)
            tasks.start_soon(_shielded, process.drain_stderr, stack.enter_context(_Until()))
            tasks.start_soon(_shielded, far.stream.run, stack.enter_context(_Until()))
            with awake.move_on_after(patience_s if is_ssh else None) as waiting:
                await first_of(far.greeted, tell_reasons)
            if waiting.cancelled_caught:
                command = one_line(shlex.join(argv), 200)
                raise Lost(
                    f"The environment {name} did not answer within limits.handshake_s. Try it yourself: {command}"
                )
        yield far


class _Until:
    """A scope that only the end of a block cancels, so that work can still come home after a stop."""

    def __enter__(self) -> anyio.CancelScope:
        self._scope = anyio.CancelScope(shield=True)
        return self._scope

    def __exit__(self, *_: object) -> None:
        self._scope.cancel()


async def _shielded(work: Callable[[], Any], scope: anyio.CancelScope) -> None:
    with scope:
        await work()


async def _end_job(environment: EnvironmentSettings, job: str) -> None:
    if environment.type == "slurm":
        with anyio.CancelScope(shield=True):
            await cancel_job(job)
