"""A check with no agent: on a stored attempt, or on a copy of the user's present files."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from sidecar.base.errors import Refused
from sidecar.checks.baselines import Baselines, baseline_key
from sidecar.checks.examination import Examination
from sidecar.checks.runner import CheckRunner
from sidecar.checks.verdict import Verdict
from sidecar.config.models import Config
from sidecar.environments.command import Command, CommandResult
from sidecar.environments.machines import Machines
from sidecar.environments.protocol import EnvironmentSpec
from sidecar.history.rows import new_id
from sidecar.permissions.hosts import join_host
from sidecar.permissions.policy import Policy, with_access
from sidecar.sandbox import Egress
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.in_place import InPlace
from sidecar.workspaces.layout.fences import repository_around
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
    no_worse: bool = False
    verdict: Verdict = field(init=False)
    refused_hosts: list[str] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.verdict = Verdict(self.command)

    async def on_present_files(self, cwd: Path) -> None:
        """Outside a repository there is no copy, so it runs as for a child with no worktree."""
        spec = self._spec((cwd,))
        if not await _run(repository_around, cwd):
            return await self._check(spec, None)
        async with self._copy(spec) as worktree:
            await self._check(replace(spec, worktree=worktree), None)

    async def on_attempt(self, worktree: Worktree, machine: str | None, *, requires_sandbox: bool) -> None:
        with worktree.claimed():
            worktree.reload()
            roots = tuple(worktree.project / name for name in (worktree.meta.prefix, *worktree.meta.added))
            await self._check(replace(self._spec(roots), worktree=worktree, requires_sandbox=requires_sandbox), machine)

    def _spec(self, roots: tuple[Path, ...]) -> EnvironmentSpec:
        return EnvironmentSpec(_ID, with_access(self.policy, self.config.children.access), roots)

    async def _check(self, spec: EnvironmentSpec, machine: str | None) -> None:
        async with Machines(self.config, self.manager).named(machine).open_environment(spec) as environment:
            if spec.worktree:
                snapshot = await _run(snapshot_of, spec.worktree)
            else:
                snapshot = (await _run(InPlace, environment.fence)).snapshot()
            egress = unasking(self.policy, self.refused_hosts, self._notes)
            runner = CheckRunner(environment, Command(self.command, self.is_users), egress)

            async def baseline() -> CommandResult | None:
                if not snapshot.changes:
                    return None
                start = snapshot.without(snapshot)
                key = baseline_key(start, self.command, machine, self.policy, self.config)
                return (await Baselines(self.manager.state).of(key, _ID, lambda: runner.run(start)))[0]

            await Examination(runner, snapshot, snapshot, self.verdict, no_worse=self.no_worse).carry_out(baseline)
        self.verdict.notes += dict.fromkeys([*environment.notes, *self._notes])

    @asynccontextmanager
    async def _copy(self, spec: EnvironmentSpec) -> AsyncIterator[Worktree]:
        """It holds no work, so `prune` removes what a kill leaves of it."""
        meta = Metadata(child_id=_ID, record_ids=[new_id()])
        worktree = await Machines(self.config, self.manager).local.create_worktree(meta, spec)
        self._notes += worktree.meta.notes
        with worktree.claimed():
            try:
                yield worktree
            finally:
                with anyio.CancelScope(shield=True), suppress(Refused):
                    await _run(self.manager.remove, worktree)


def unasking(policy: Policy, refused: list[str], notes: list[str]) -> Egress:
    """A host that the policy does not allow is refused, and added to `refused`."""

    async def may_reach(host: str, port: int) -> bool:
        if policy.decide("fetch", sandboxed=True) == "allow":
            return True
        refused.append(join_host(host, None if port == 443 else port))
        return False

    return Egress(may_reach, notes.append)
