"""The connection to a worker. Nothing that it says is trusted, and nothing that it asks touches this machine."""

import os
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import anyio

from sidecar.base import awake
from sidecar.base.errors import AcpUnavailable, ConfigError
from sidecar.base.jsonio import Json, as_text
from sidecar.base.redact import remember
from sidecar.base.tasks import first_of, task_group
from sidecar.base.text import clip, one_line
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.environment import EnvironmentSettings
from sidecar.environments.errors import Lost
from sidecar.environments.remote.starting import SlurmQueue, cancel_job, command_line, fix_for
from sidecar.history.rows import new_id
from sidecar.process.supervised import Process, supervised
from sidecar.version import __version__
from sidecar.wire.rpc import Disconnected, Failed, Handler, Rpc

PROTOCOL = 4
_COMMAND_START_S = 600
_LOGINS = 6
"""At once, to one host. A server turns away those past ten."""
SENT_ENGINES = "ACP_SIDECAR_SENT_ENGINES"
"""The variable in which a worker hands its `doctor` the other side's engines, as JSON."""


def as_sent(spec: AcpEngineSpec) -> Json:
    """An engine's definition, for a side that lacks it."""
    return spec.model_dump(mode="json", exclude_defaults=True, exclude={"env", "cwd"})


@dataclass
class ConnectionLimits:
    """What a session's connections to one machine share."""

    queue: SlurmQueue = field(default_factory=SlurmQueue)
    logins: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(_LOGINS))


async def _ignore(method: str, params: Json) -> None:
    pass


class Connection:
    def __init__(self, name: str, settings: EnvironmentSettings, process: Process) -> None:
        self.name = name
        self.settings = settings
        self.rpc = Rpc(process.stdout, process.stdin, self._handle)
        self.version = ""
        self.on_message: Handler = _ignore
        self._process = process
        self._protocol: Any = None

    async def _handle(self, method: str, params: Json) -> Any:
        if method != "hello":
            return await self.on_message(method, params)
        self.version = one_line(as_text(params.get("version")), 40)
        self._protocol = params.get("protocol")
        self.rpc.live.set()
        return None

    async def request(self, method: str, **params: Any) -> Json:
        """Raises Lost, and what the worker has raised as AcpUnavailable."""
        try:
            return await self.rpc.request(method, **params)
        except Disconnected:
            raise await self.lost() from None
        except Failed as error:
            is_known = error.error_class in ("unavailable", "sandbox", "login")
            raise AcpUnavailable(str(error), error.error_class if is_known else "environment") from None

    async def lost(self) -> Lost:
        """With what its command has said, and the fix."""
        if self.rpc.cause == "ended":
            how = await self._process.ending()
        else:
            how = self.rpc.cause
        said = self._process.stderr_tail()
        if self.rpc.live.is_set():
            begun = "was lost"
        else:
            begun = "could not be reached"
        fix = ""
        if not self.rpc.live.is_set():
            fix = fix_for(said, self.name, self.settings)
        return Lost(" ".join(filter(None, [f"The environment {self.name} {begun}: it {how}.", clip(said, 1000), fix])))

    async def greeted(self) -> None:
        await self.rpc.notify("knock")
        await first_of(self.rpc.live.wait, self.rpc.ended.wait)
        if self.rpc.ended.is_set():
            raise await self.lost()
        if self._protocol != PROTOCOL:
            raise Lost(
                f"{self.name} has acp-sidecar {self.version}, which {__version__} cannot work with. Install the same."
            )
        variables = {name: os.environ[name] for name in self.settings.forward_env if name in os.environ}
        remember(variables.values())
        await self.request("greet", variables=variables)


def words_in(value: Any) -> list[str]:
    if not isinstance(value, list):
        return []
    return [one_line(each, 4000) for each in value[:1000] if isinstance(each, str)]


@asynccontextmanager
async def connected(
    name: str,
    settings: EnvironmentSettings,
    shared: ConnectionLimits,
    handshake_s: float,
    waits: Callable[[str], None],
    *,
    most_s: float | None = None,
) -> AsyncIterator[Connection]:
    """A running worker. `waits` is told why it has no slot yet; only `most_s` counts that time too."""
    slurm_job = f"acp-sidecar-{new_id()}"
    is_ssh = settings.type == "ssh"
    start_s = settings.start_s or (_COMMAND_START_S if settings.type == "command" else handshake_s)

    async def run_out_of_time() -> None:
        if settings.type == "slurm":
            await _scheduled(shared.queue, slurm_job, waits)
        with awake.move_on_after(start_s):
            await anyio.sleep_forever()
        raise Lost(
            f"The environment {name} did not answer within {start_s:g} s. Raise environments.{name}.start_s, "
            f"or try it yourself: {one_line(shlex.join(argv), 400)}"
        )

    async with task_group() as tasks, AsyncExitStack() as stack:
        stack.callback(tasks.cancel_scope.cancel)
        stack.push_async_callback(_end_job, settings, slurm_job)
        async with shared.logins if is_ssh else nullcontext():
            try:
                argv, env, cwd = await anyio.to_thread.run_sync(command_line, settings, slurm_job)
                process = await stack.enter_async_context(supervised(argv, env, cwd, is_agent=True))
            except (OSError, ValueError) as error:
                raise ConfigError(f"environments.{name} cannot be started: {error}; check its settings") from None
            connection = Connection(name, settings, process)
            tasks.start_soon(_shielded, process.drain_stderr, stack.enter_context(_Until()))
            tasks.start_soon(_shielded, connection.rpc.run, stack.enter_context(_Until()))
            with awake.move_on_after(most_s) as waiting:
                await first_of(connection.greeted, run_out_of_time)
            if waiting.cancelled_caught:
                raise Lost(f"The environment {name} had no worker ready within {most_s:g} s.")
        yield connection


async def _scheduled(queue: SlurmQueue, name: str, waits: Callable[[str], None]) -> None:
    told = None
    while True:
        await anyio.sleep(2)
        job = await queue.job(name)
        if job.is_running:
            return
        if job.reason and job.reason != told:
            told = job.reason
            waits(told)


class _Until:
    """A scope that only the end of a block cancels, so that work can still be pulled after a stop."""

    def __enter__(self) -> anyio.CancelScope:
        self._scope = anyio.CancelScope(shield=True)
        return self._scope

    def __exit__(self, *_: object) -> None:
        self._scope.cancel()


async def _shielded(work: Callable[[], Any], scope: anyio.CancelScope) -> None:
    with scope:
        await work()


async def _end_job(settings: EnvironmentSettings, slurm_job: str) -> None:
    if settings.type == "slurm":
        with anyio.CancelScope(shield=True):
            await cancel_job(slurm_job)
