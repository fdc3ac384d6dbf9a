"""This machine."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from sidecar.base.errors import Refused
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.config.protected import fence_for
from sidecar.environments.local.commands.context import CommandContext
from sidecar.environments.local.environment import LocalEnvironment
from sidecar.environments.local.launching.confinement import missing_sandbox, require_sandbox, sandbox_under
from sidecar.environments.protocol import EnvironmentSpec
from sidecar.events import LEAD
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.process.bounds import Bound
from sidecar.sandbox import Backend, Egress
from sidecar.workspaces.layout.fences import repository_around, with_hidden
from sidecar.workspaces.layout.layout import Layout, LayoutSpec, laid_out
from sidecar.workspaces.locks import Tell
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync


class LocalMachine:
    where = ""
    queues = False
    needs_yes = False

    def __init__(self, config: Config, manager: WorkspaceManager) -> None:
        self._config = config
        self._manager = manager

    @property
    def max_parallel(self) -> int:
        return self._config.children.max_parallel

    def fence(self, engine: AcpEngineSpec | None, roots: Iterable[Path]) -> Fence:
        return fence_for(self._config, engine, roots, self._manager.state)

    def require_folders_and_servers(self, folders: Sequence[str], servers: Sequence[str]) -> None:
        """They are all here."""

    async def will_confine(self, policy: Policy) -> bool:
        sandbox, _ = await sandbox_under(policy)
        return sandbox is not None

    async def missing_sandbox(self, policy: Policy) -> str | None:
        return await missing_sandbox(policy)

    async def require_own_code(self, check: str, cwd: Path, policy: Policy) -> None:
        from sidecar.environments.local.commands import users_code

        sandbox, _ = await sandbox_under(policy)
        if sandbox and sandbox.overlays:
            return
        for top in repository_around(cwd)[:1]:
            has_set_up = bool(self._config.children.worktree_setup)
            if cause := await _run(partial(users_code.by_the_command, check, top, set_up=has_set_up)):
                raise Refused(
                    f"in a copy at another path, this check would test your own code in {top} and not the child's: "
                    f"{cause}. {users_code.FIX}"
                )

    def limit(self, bound: Bound, on_excess: Callable[[str], None]) -> None:
        bound(self._config.limits.max_memory_mb, self._config.limits.max_processes, on_excess)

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
        sandbox, _ = await self._sandbox(spec)
        source = await _run(with_hidden, self.fence(None, spec.roots), spec.policy)
        meta.passed = list(spec.policy.env)
        meta.setup = self._config.children.worktree_setup if sets_up else None
        return await self._manager.create(meta, source, sandbox, self._set_up(meta, spec, sandbox), parent, start)

    async def fetch(self, worktree: Worktree, tell: Tell) -> None:
        """All of its work is here."""

    async def update_worktree(self, spec: EnvironmentSpec, *, sets_up: bool, onto: str | None) -> None:
        from sidecar.workspaces.updating import update

        worktree = spec.worktree
        assert spec.policy and worktree
        sandbox, _ = await self._sandbox(spec)
        hidden = (await _run(with_hidden, self.fence(None, spec.roots), spec.policy)).hidden

        async def fill(parent: Worktree | None) -> None:
            worktree.meta.setup = self._config.children.worktree_setup if sets_up else None
            set_up = self._set_up(worktree.meta, replace(spec, worktree=None), sandbox)
            await self._manager.fill_again(worktree, hidden, sandbox, set_up, parent)

        await update(self._manager, worktree, fill, hidden, onto)

    def _set_up(
        self, meta: Metadata, spec: EnvironmentSpec, sandbox: Backend | None
    ) -> Callable[[Worktree], Awaitable[None]] | None:
        if not meta.setup:
            return None
        from sidecar.environments.local.commands.set_up import SetUp

        return SetUp(meta.setup, self._command_context(spec, sandbox)).on_users_files

    @asynccontextmanager
    async def open_environment(self, spec: EnvironmentSpec) -> AsyncIterator[LocalEnvironment]:
        sandbox, remark = await self._sandbox(spec)
        fence = replace(self.fence(spec.engine, spec.roots), readable=spec.readable)
        if spec.policy is None:
            yield LocalEnvironment(Layout(fence))
            return
        async with AsyncExitStack() as stack:
            layout = Layout(fence)
            if spec.engine:
                wanted = LayoutSpec(fence, spec.policy, sandbox, spec.worktree, is_lead=spec.owner == LEAD)
                layout = await stack.enter_async_context(laid_out(self._manager, wanted))
            if remark:
                layout.notes.append(remark)
            yield LocalEnvironment(layout, sandbox, self._command_context(spec, sandbox))

    async def open_shell(self, spec: EnvironmentSpec, egress: Egress, on_start: Callable[[Path, bool], None]) -> int:
        """For the user. `on_start` gets its folder and whether it is sandboxed. Returns its exit code."""
        from sidecar.environments.local.commands.interactive import run_shell

        sandbox, _ = await self._sandbox(spec)
        return await run_shell(self._command_context(spec, sandbox), egress, on_start)

    async def _sandbox(self, spec: EnvironmentSpec) -> tuple[Backend | None, str | None]:
        if spec.policy and spec.requires_sandbox:
            await require_sandbox(spec.policy)
        return await sandbox_under(spec.policy)

    def _command_context(self, spec: EnvironmentSpec, sandbox: Backend | None) -> CommandContext:
        assert spec.policy
        fence = replace(self.fence(None, spec.roots), readable=spec.readable)
        layout = LayoutSpec(fence, spec.policy, sandbox, spec.worktree)
        return CommandContext(spec.owner, self._config, self._manager, layout)
