"""The processes that leads run in. Under passthrough, sessions that would start the same one share it."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.connection import handshake
from sidecar.agents.connection.link import Link
from sidecar.agents.spec import AgentSpec, Relay
from sidecar.base.errors import AcpUnavailable
from sidecar.base.jsonio import Json
from sidecar.child.failover import Breakers
from sidecar.config.models import Config
from sidecar.environments.local.environment import LocalEnvironment
from sidecar.events import LEAD
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import PASSTHROUGH
from sidecar.pool.admission.engines import chosen_engine
from sidecar.workspaces.layout.layout import Layout


class LeadLinks:
    def __init__(self, tasks: TaskGroup, stray: Callable[[Link], Relay], pace: Callable[[], Awaitable[None]]) -> None:
        self.hello: Json = {}
        """The editor's `initialize`."""
        self.pace = pace
        """Waits while the editor is behind with its reading."""
        self._tasks = tasks
        self._stray = stray
        self._links: dict[str, Link] = {}
        self._retired: list[Link] = []  # no longer shared, but some sessions are still on them
        self._greeting: defaultdict[str, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))

    def __iter__(self) -> Iterator[Link]:
        return iter([*self._links.values(), *self._retired])

    def launch(self, config: Config, engine: str) -> Link:
        """The engine's link, started now unless it runs already."""
        key = _process_key(config, engine)
        link = self._links.get(key)
        if not (link and link.alive and link.shared):
            self._retired = [each for each in (*self._retired, link) if each and each.alive]
            spec = AgentSpec(
                child_id=LEAD,
                engine=config.engine(engine),
                config=config,
                policy=None,
                environment=LocalEnvironment(Layout(Fence((_own_folder(),)))),
                is_shared=True,
            )
            link = Link(spec)
            self._links[key] = link
            link.shared = True
            link.stray = self._stray(link)
            link.pace = self.pace
            self._tasks.start_soon(link.run)
        return link

    async def greeted(self, config: Config, engine: str) -> Link:
        """Raises AcpUnavailable, or the engine's own RpcError."""
        link = self.launch(config, engine)
        if link.greeting is None:
            async with self._greeting[_process_key(config, engine)]:
                await link.ready.wait()
                try:
                    async with handshake.explained(link):
                        await handshake.greet(link, self.hello)
                except BaseException:
                    link.stop()
                    raise
        return link

    def release_idle(self, config: Config) -> None:
        """Let go the processes that no session uses, but for the one that the next session would."""
        keep = None
        with suppress(AcpUnavailable):
            keep = None
            if config.lead.policy == PASSTHROUGH:
                keep = _process_key(config, default_lead(config))
        for key, link in self._links.items():
            if key != keep and not link.users and link.greeting:
                link.stop()


def default_lead(config: Config) -> str:
    """The user's usual agent, whatever has failed lately."""
    return chosen_engine(config, config.lead.engine, Breakers())


def _process_key(config: Config, engine: str) -> str:
    """All that a link takes from the config, which may differ from folder to folder."""
    return repr((config.engine(engine), config.limits.handshake_s, config.limits.max_line_bytes))


def _own_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:  # the editor started us in a folder that is gone
        return Path.home()
