"""One of the config's `environments`."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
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
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.process.bounds import Bound
from sidecar.workspaces.layout.fences import with_hidden
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.worktree import Worktree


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

    def require_offers(self, folders: Sequence[str], servers: Sequence[str]) -> None:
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
        meta.far = True
        meta.passed = list(spec.policy.env)
        return await self._manager.create(meta, await self._source(spec), None, None, parent, start)

    async def update_worktree(self, spec: EnvironmentSpec, *, sets_up: bool, onto: str | None) -> None:
        from sidecar.workspaces.updating import update

        assert spec.worktree
        hidden = (await self._source(spec)).hidden
        fill = partial(self._manager.fill_again, spec.worktree, hidden, None, None)
        await update(self._manager, spec.worktree, fill, hidden, onto)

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
