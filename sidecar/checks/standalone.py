"""A check with no agent: on a stored attempt, or on a copy of the user's present files."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from sidecar.agents.connection.confinement import sandbox_under
from sidecar.base.errors import Refused
from sidecar.checks.running import CheckRun, CheckSpec, run_check
from sidecar.checks.set_up import SetUpSpec
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.config.protected import fence_for
from sidecar.environments.far import Reaching, reached
from sidecar.environments.visit import terms_for, visiting
from sidecar.history.rows import new_id
from sidecar.permissions.fence import Fence
from sidecar.permissions.hosts import join_host
from sidecar.permissions.policy import Policy, with_access
from sidecar.sandbox import Backend, Egress
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.in_place import InPlace
from sidecar.workspaces.layout.fences import repository_around, with_hidden
from sidecar.workspaces.layout.layout import LayoutSpec
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync
_ID = "check"


@dataclass
class StandaloneCheck:
    """Nobody is asked about a host: one that the policy does not allow is refused, and named."""

    command: str
    config: Config
    manager: WorkspaceManager
    policy: Policy
    is_users: bool = True
    """The user has written the command."""
    run: CheckRun = field(default_factory=CheckRun)
    refused_hosts: list[str] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)

    async def on_present_files(self, cwd: Path) -> None:
        """Outside a repository there is no copy, so it runs as for a child with no worktree."""
        sandbox = await self._sandbox()
        fence = self._fence(cwd)
        if not await _run(repository_around, cwd):
            spec = CheckSpec(
                self.command,
                _ID,
                self.config,
                self.manager,
                LayoutSpec(fence, self.policy, sandbox),
                self._egress,
                is_users=True,
            )
            await run_check(spec, await _run(lambda: InPlace(fence).snapshot()), self.run)
        else:
            async with self._copy(fence, sandbox) as worktree:
                await self._on_worktree(worktree, sandbox)
        self.run.notes += dict.fromkeys(self._notes)

    async def on_attempt(self, worktree: Worktree) -> None:
        sandbox = await self._sandbox()
        with worktree.claimed():
            worktree.reload()
            await self._on_worktree(worktree, sandbox)
        self.run.notes += dict.fromkeys(self._notes)

    async def on_far_attempt(self, worktree: Worktree, name: str, engine: AcpEngineSpec) -> None:
        config = self.config
        policy = with_access(self.policy, config.children.access)
        terms = terms_for(worktree.meta.child_id, engine, policy, None, config)
        fence = self._fence(worktree.project / worktree.meta.prefix)
        async with (
            reached(name, config.environment(name), Reaching(), config.limits.handshake_s, lambda reason: None) as far,
            visiting(far, worktree, terms, replace(fence, hidden_patterns=policy.hidden)) as visit,
        ):
            self.run.take(await visit.check(self.command, is_users=self.is_users))

    async def _on_worktree(self, worktree: Worktree, sandbox: Backend | None) -> None:
        meta = worktree.meta
        fence = self._fence(worktree.project / meta.prefix, *(worktree.project / name for name in meta.added))
        needs = LayoutSpec(fence, self.policy, sandbox, worktree=worktree)
        setup = self.config.children.worktree_setup or meta.setup
        spec = CheckSpec(self.command, _ID, self.config, self.manager, needs, self._egress, setup, self.is_users)
        await run_check(spec, await _run(snapshot_of, worktree), self.run)

    @asynccontextmanager
    async def _copy(self, fence: Fence, sandbox: Backend | None) -> AsyncIterator[Worktree]:
        """It holds no work, so `prune` removes what a kill leaves of it."""
        meta = Metadata("copy", "", "", child_id=_ID, record_ids=[new_id()])
        source = await _run(with_hidden, fence, self.policy)
        meta.passed = list(with_access(self.policy, self.config.children.access).env)
        meta.setup = self.config.children.worktree_setup
        needs = LayoutSpec(fence, self.policy, sandbox)
        set_up = SetUpSpec(meta.setup, _ID, self.config, self.manager, needs).on_users_files if meta.setup else None
        worktree = await self.manager.create(meta, source, sandbox, set_up, None)
        self._notes += worktree.meta.notes
        with worktree.claimed():
            try:
                yield worktree
            finally:
                with anyio.CancelScope(shield=True), suppress(Refused):
                    await _run(self.manager.remove, worktree)

    def _fence(self, *roots: Path) -> Fence:
        return fence_for(self.config, None, roots, self.manager.state)

    async def _sandbox(self) -> Backend | None:
        sandbox, remark = await sandbox_under(self.policy)
        self._notes += [remark] if remark else []
        return sandbox

    @property
    def _egress(self) -> Egress:
        return Egress(self._may_reach, self._notes.append)

    async def _may_reach(self, host: str, port: int) -> bool:
        if self.policy.decide("fetch", sandboxed=True) == "allow":
            return True
        self.refused_hosts.append(join_host(host, None if port == 443 else port))
        return False
