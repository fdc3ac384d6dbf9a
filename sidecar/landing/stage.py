"""A throw-away copy of the files that attempts are to land on, where checks run on any merge of them."""

from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace

import anyio

from sidecar.base.errors import Refused
from sidecar.checks.baselines import Baselines, baseline_key
from sidecar.checks.runner import CheckRunner
from sidecar.checks.standalone import unasking
from sidecar.config.models import Config
from sidecar.environments.command import Command, CommandResult
from sidecar.environments.machines import Machines
from sidecar.environments.protocol import Environment, EnvironmentSpec
from sidecar.history.rows import new_id
from sidecar.landing.candidate import Candidate
from sidecar.permissions.policy import Policy, with_access
from sidecar.workspaces.blobs import BlobStore, Changes, versions_in
from sidecar.workspaces.changes import base_of
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync
_ID = "check"


@dataclass(frozen=True)
class LandingContext:
    config: Config
    manager: WorkspaceManager
    machines: Machines
    baselines: Baselines


@dataclass(frozen=True)
class Site:
    """Where, and with which rights, a candidate's check ran. It runs just so on the merged files."""

    machine: str | None
    policy: str
    """As JSON."""
    folders: tuple[str, ...]
    requires_sandbox: bool


@dataclass(frozen=True)
class Trial:
    """One distinct check."""

    site: Site
    command: str
    is_users: bool

    @classmethod
    def of(cls, candidate: Candidate) -> "Trial | None":
        terms = candidate.terms
        if not (terms and terms.grant.check):
            return None
        grant = terms.grant
        policy = grant.policy.model_copy(update={"sandbox": "required"}) if grant.needs_sandbox else grant.policy
        meta = candidate.operations.worktree.meta
        machine = grant.plan.shared.get("on") if grant.plan else grant.on
        site = Site(machine, policy.model_dump_json(), (meta.prefix, *meta.added), candidate.ran_sandboxed)
        return cls(site, terms.grant.check.command, terms.grant.check.is_users)


class Stage:
    """Use it from one task. Its copies last until `stack` is closed."""

    def __init__(self, context: LandingContext, stack: AsyncExitStack, like: Worktree, parent: Worktree | None) -> None:
        """`like` is any of the attempts' worktrees, whose store holds the versions of all merges."""
        self._context = context
        self._stack = stack
        self._like = like
        self._parent = parent
        self._job = new_id()
        self._opened: dict[Site, tuple[Environment, Snapshot]] = {}
        self._runs: dict[tuple[Trial, str], CommandResult] = {}
        self.notes: list[str] = []

    async def run(self, trial: Trial, moves: Changes, *, again: bool = False) -> CommandResult:
        """The same files are run only once, unless `again`."""
        runner, snapshot = await self._prepared(trial, moves)
        key = (trial, snapshot.digest)
        if again or key not in self._runs:
            self._runs[key] = await runner.run(snapshot)
        return self._runs[key]

    async def baseline(self, trial: Trial, start: Changes) -> CommandResult:
        runner, snapshot = await self._prepared(trial, start)
        context = self._context
        policy = Policy.model_validate_json(trial.site.policy)
        key = baseline_key(snapshot, trial.command, trial.site.machine, policy, context.config)
        return (await context.baselines.of(key, self._job, lambda: runner.run(snapshot)))[0]

    async def _prepared(self, trial: Trial, moves: Changes) -> tuple[CheckRunner, Snapshot]:
        if trial.site not in self._opened:
            self._opened[trial.site] = await self._open(trial.site)
        environment, base = self._opened[trial.site]
        assert isinstance(base.store, BlobStore)
        await _run(base.store.adopt, self._like.store, versions_in(moves))
        egress = unasking(Policy.model_validate_json(trial.site.policy), [], self.notes)
        runner = CheckRunner(environment, Command(trial.command, trial.is_users), egress)
        return runner, base.with_changes(dict(sorted(moves.items())))

    async def _open(self, site: Site) -> tuple[Environment, Snapshot]:
        """The copy holds no work, so `prune` removes what a kill leaves of it."""
        context = self._context
        machine = context.machines.named(site.machine)
        policy = with_access(Policy.model_validate_json(site.policy), context.config.children.access)
        roots = tuple(self._like.project / name for name in site.folders)
        spec = EnvironmentSpec(_ID, policy, roots, requires_sandbox=site.requires_sandbox)
        meta = Metadata(child_id=_ID, record_ids=[new_id()])
        worktree = await machine.create_worktree(meta, spec, parent=self._parent)
        self._stack.enter_context(worktree.claimed())
        self._stack.push_async_callback(self._remove, worktree)
        environment = await self._stack.enter_async_context(machine.open_environment(replace(spec, worktree=worktree)))
        return environment, await _run(base_of, worktree)

    async def _remove(self, worktree: Worktree) -> None:
        with anyio.CancelScope(shield=True), suppress(Refused):
            await _run(self._context.manager.remove, worktree)
