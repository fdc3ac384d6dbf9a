"""One of the config's `environments`."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio

from sidecar.base.errors import AcpUnavailable, ConfigError
from sidecar.base.tasks import task_group
from sidecar.config.models import Config
from sidecar.config.protected import fence_for
from sidecar.environments.errors import Lost
from sidecar.environments.protocol import EnvironmentSpec
from sidecar.environments.remote.connection import ConnectionLimits, connected
from sidecar.environments.remote.environment import RemoteEnvironment
from sidecar.environments.remote.files import RemoteFiles
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.process.bounds import Bound
from sidecar.workspaces.layout.fences import with_hidden
from sidecar.workspaces.locks import Tell
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.worktree import InUse, Worktree

_BRIEF_WAIT_S = 20


class RemoteMachine:
    queues = True

    def __init__(self, name: str, config: Config, manager: WorkspaceManager) -> None:
        self._name = name
        self._config = config
        self._manager = manager
        self._settings = config.environment(name)
        self._limits = ConnectionLimits()
        self.where = f" on {name}"
        self.max_parallel = self._settings.max_parallel
        self.needs_yes = name not in config.children.allowed_environments

    def require_folders_and_servers(self, folders: Sequence[str], servers: Sequence[str]) -> None:
        if folders or servers:
            raise ConfigError("add_dir and mcp name things of this machine, which a child on another cannot have")

    async def will_confine(self, policy: Policy) -> bool:
        """It is taken at its word only once it has the child, which must then require the sandbox."""
        return policy.sandbox != "off"

    async def missing_sandbox(self, policy: Policy) -> str | None:
        """Its worker refuses the child then."""
        return None

    async def require_own_code(self, check: str, cwd: Path, policy: Policy) -> None:
        """The user's code is not there."""

    def limit(self, bound: Bound, on_excess: Callable[[str], None]) -> None:
        """Its worker does that."""

    async def create_worktree(
        self,
        meta: Metadata,
        spec: EnvironmentSpec,
        *,
        sets_up: bool = True,
        parent: Worktree | None = None,
        start: Worktree | None = None,
    ) -> Worktree:
        assert spec.policy
        if start and start.unfetched and start.unfetched.environment == self._name:
            with suppress(InUse):
                meta.notes += await self._fetch(start, spec.on_waiting)
        meta.far = True
        meta.passed = list(spec.policy.env)
        return await self._manager.create(meta, await self._source(spec), None, None, parent, start)

    async def update_worktree(self, spec: EnvironmentSpec, *, sets_up: bool, onto: str | None) -> None:
        from sidecar.workspaces.updating import update

        assert spec.worktree
        notes = await self._fetch(spec.worktree, spec.on_waiting)  # that work rests on the files that it has now
        hidden = (await self._source(spec)).hidden
        fill = partial(self._manager.fill_again, spec.worktree, hidden, None, None)
        await update(self._manager, spec.worktree, fill, hidden, onto)
        if notes:
            spec.worktree.meta.notes += notes
            spec.worktree.save()

    async def fetch(self, worktree: Worktree, tell: Tell) -> None:
        with suppress(InUse):
            for words in await self._fetch(worktree, lambda reason: None, _BRIEF_WAIT_S):
                tell(words)

    async def _fetch(self, worktree: Worktree, waits: Callable[[str], None], wait_s: float | None = None) -> list[str]:
        """Returns notes. `wait_s` bounds the wait for a worker, a queue included."""
        if worktree.unfetched is None:
            return []
        async with AsyncExitStack() as stack:
            stack.enter_context(worktree.claimed())
            worktree.reload()
            handshake_s = self._config.limits.handshake_s
            connecting = connected(self._name, self._settings, self._limits, handshake_s, waits, most_s=wait_s)
            return await RemoteFiles(await stack.enter_async_context(connecting), worktree).fetch()

    async def _source(self, spec: EnvironmentSpec) -> Fence:
        assert spec.policy
        fence = fence_for(self._config, None, spec.roots, self._manager.state)
        return await anyio.to_thread.run_sync(with_hidden, fence, spec.policy)

    @asynccontextmanager
    async def open_environment(self, spec: EnvironmentSpec) -> AsyncIterator[RemoteEnvironment]:
        worktree = spec.worktree
        assert worktree
        patience_s = self._config.limits.handshake_s
        async with AsyncExitStack() as stack:
            connecting = connected(self._name, self._settings, self._limits, patience_s, spec.on_waiting)
            environment = RemoteEnvironment(await stack.enter_async_context(connecting), spec, worktree)
            if spec.engine:
                stack.enter_context(worktree.claimed())
                worktree.reload()
                worktree.require_files()
                worktree.mark_touched()
            try:
                await environment.open(self._config, fence_for(self._config, spec.engine, spec.roots))
            except Lost:
                raise
            except AcpUnavailable as error:
                raise AcpUnavailable(f"On {self._name}: {error}", error.error_class) from None
            try:
                async with task_group() as tasks:
                    if spec.engine:
                        tasks.start_soon(environment.keep_pulling)
                    yield environment
                    tasks.cancel_scope.cancel()
            finally:
                with anyio.CancelScope(shield=True):
                    await environment.leave()
