"""An engine's process on this machine, and the commands that run in its sandbox."""

import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from sidecar.base.errors import AcpUnavailable, explained
from sidecar.base.jsonio import Json
from sidecar.environments.launch_spec import shown_command
from sidecar.environments.local.launching import obstacles
from sidecar.environments.local.launching.interpreter import missing_interpreter
from sidecar.environments.local.launching.launch import Launch, prepared
from sidecar.environments.local.launching.spec import LocalSpec
from sidecar.environments.protocol import Collect
from sidecar.process.supervised import Process, supervised
from sidecar.sandbox import Egress
from sidecar.wire.channel import Sink, Source


async def execute(launch: Launch, argv: list[str], cwd: Path, env: Mapping[str, str], collect: Collect) -> int:
    """In the sandbox of `launch`, with its variables. Returns the exit code, or minus the signal."""
    if sys.platform == "win32":
        inner = argv
        full = inner
        outer_env = launch.env | dict(env)
    else:
        # The agent's variables must not reach the keeper or the sandbox's own programs: think of LD_PRELOAD.
        if env:
            inner = ["/usr/bin/env", "--", *(f"{name}={value}" for name, value in env.items()), *argv]
        else:
            inner = argv
        full = launch.wrap(inner, cwd)
        outer_env = launch.env
    # A sandbox enters the folder itself, which may exist only in a layer.
    async with supervised(full, outer_env, cwd if full == inner else launch.cwd, is_agent=False) as process:
        await process.stdin.aclose()
        async for data in process.stdout:
            await collect(data)
        return await process.wait()


class LocalProcess:
    def __init__(self, spec: LocalSpec, launch: Launch, process: Process) -> None:
        self._spec = spec
        self._launch = launch
        self._process = process

    @property
    def argv(self) -> Sequence[str]:
        return self._launch.argv

    @property
    def session_meta(self) -> Json:
        return self._launch.session_meta

    @property
    def stdin(self) -> Sink:
        return self._process.stdin

    @property
    def stdout(self) -> Source:
        return self._process.stdout

    def has_key(self, name: str) -> bool:
        return bool(self._launch.env.get(name))

    async def wait(self) -> object:
        return await self._process.wait()

    async def drain_stderr(self) -> None:
        await self._process.drain_stderr()

    def stderr_tail(self) -> str:
        return self._process.stderr_tail()

    async def ending(self) -> str:
        return await self._process.ending()

    def exit_cause(self) -> str:
        return missing_interpreter(self._spec.engine_name, self._launch.argv[0], self._launch.env)

    def explain_failure(self, words: str, *, wants_login: bool) -> list[str]:
        return list(obstacles.of_failure(self._spec, self._launch, words, wants_login=wants_login))

    def explain_command(self, output: str, *, has_failed: bool, tell: Callable[[str], None]) -> None:
        for words in obstacles.of_command(self._spec, self._launch, output, has_failed=has_failed):
            tell(words)

    async def execute(self, argv: list[str], cwd: Path, env: Mapping[str, str], collect: Collect) -> int:
        return await execute(self._launch, argv, cwd, env, collect)

    def sweep(self) -> None:
        self._launch.sweep()

    async def pause(self, started_before: float) -> bool:
        if not await self._process.pause(started_before):
            return False
        self._launch.pause()
        return True

    async def resume(self) -> bool:
        if not await self._launch.resume(self._process.paused):
            return False
        self._process.resume()
        return True


@asynccontextmanager
async def started(spec: LocalSpec, egress: Egress | None) -> AsyncIterator[LocalProcess]:
    async with AsyncExitStack() as stack:
        launch = await stack.enter_async_context(prepared(spec, egress))
        argv = launch.wrap(launch.argv, launch.cwd)
        try:
            running = supervised(argv, launch.env, launch.cwd, is_agent=True, scratch=launch.scratch)
            process = await stack.enter_async_context(running)
        except (OSError, ValueError) as error:
            command = shown_command(launch.argv)
            raise AcpUnavailable(
                f"{spec.engine_name} (`{command}`) could not be started ({explained(error)})."
            ) from None
        yield LocalProcess(spec, launch, process)
