"""The servers on stdio, `serve`, `mcp` and `worker`, and logging in to the lead."""

import os
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.errors import ConfigError, SidecarError
from sidecar.base.tasks import first_of
from sidecar.cli.flags import configured
from sidecar.cli.process import complain, started_up_for_agents
from sidecar.cli.signals import on_signal
from sidecar.config.models import Config
from sidecar.config.reading import expand
from sidecar.editor.server import serve
from sidecar.environments.local.launching.launch import find_program, not_installed
from sidecar.environments.local.launching.variables import own_environment, variables
from sidecar.history.ledger import open_ledger
from sidecar.pool.pool import ChildPool, SharedServices
from sidecar.session.links import default_lead
from sidecar.tools.hub import issue_tools
from sidecar.wire.stdio import protocol_stdio


def _config(flags: dict[str, str | None]) -> Config:
    return configured(
        flags["config"], lead=flags["lead"], lead_policy=flags["policy"], child_policy=flags["child_policy"]
    )


def serve_command(flags: dict[str, str | None]) -> int:
    async def main() -> int:
        quit = anyio.Event()
        services: SharedServices | SidecarError
        async with AsyncExitStack() as stack:
            stack.enter_context(on_signal(quit.set))
            source, sink = stack.enter_context(protocol_stdio())
            try:
                config = _config(flags)
                services = SharedServices(
                    config, await stack.enter_async_context(open_ledger(folders.state_folder())), issue_tools
                )
            except SidecarError as error:  # an editor shows a reply, but not why a process died
                complain(error)
                services = error
            await serve(services, source, sink, quit)
        if not isinstance(services, SidecarError):
            return 0
        return services.exit_code

    started_up_for_agents()
    return anyio.run(main)


def mcp_command(file: str | None, child_policy: str | None, allowed: tuple[str, ...]) -> int:
    from sidecar.api.hosting import hosted_pool
    from sidecar.tools import restart
    from sidecar.tools.standalone import StandaloneServer

    def config_in(folder: Path) -> Config:
        return configured(file, folder=str(folder), child_policy=child_policy, allowed=allowed)

    @asynccontextmanager
    async def opened(config: Config, folder: Path, client: str) -> AsyncIterator[ChildPool]:
        names = [config.children.policy, *config.children.allowed_policies]
        marks = restart.marks(client, names)
        earlier = restart.earlier(str(folder), marks)
        async with hosted_pool(config, "mcp", folder, folders.state_folder(), take_up=earlier) as pool:
            pool.context.session.settings["mcp"] = marks
            free = map(config.policy, names)
            # An agent that may have a child edit the project may as well apply a worktree to it.
            pool.context.lead_policy = next((each for each in free if each.decide("edit") == "allow"), None)
            yield pool

    config = config_in(Path.cwd())

    async def main() -> None:
        quit = anyio.Event()
        with on_signal(quit.set), protocol_stdio() as (stdin, sink):
            source = restart.Greeted(stdin)
            await first_of(source.read_greeting, quit.wait)
            async with opened(config, Path.cwd(), source.client) as pool:
                server = StandaloneServer(pool, lambda root: opened(config_in(root), root, source.client))
                await first_of(lambda: server.serve(source, sink), quit.wait)

    started_up_for_agents()
    anyio.run(main)
    return 0


def login_command(flags: dict[str, str | None], args: tuple[str, ...]) -> int:
    """With `args`, the lead's own terminal auth method; else the login command of its engine file."""
    config = _config(flags)
    spec = config.engine(default_lead(config))
    if args:
        words = [spec.command, *spec.args]
    else:
        words = list(spec.login.command)
    if not words:
        raise ConfigError(f"{spec.name} has no login command; set engines.{spec.name}.login.command. {spec.login.hint}")
    own = words[0] in (spec.command, spec.name) or os.path.basename(spec.command) == words[0]
    if own:
        runner = spec
    else:
        runner = spec.model_copy(update={"command": words[0]})
    program = find_program(runner)
    if program is None:
        raise not_installed(runner)
    rest = [expand(word, variables(), f"engine {spec.name}") for word in words[1:]]
    return subprocess.call([program, *rest, *args], env=own_environment(spec, os.environ))


def worker_command() -> int:
    from sidecar.worker import worker

    async def main() -> None:
        quit = anyio.Event()
        with on_signal(quit.set), protocol_stdio() as (source, sink):
            await worker.serve(source, sink, quit)

    started_up_for_agents()
    anyio.run(main)
    return 0
