"""One run of a check's command on a snapshot, here or in a worker."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from sidecar.agents.connection import obstacles
from sidecar.base import awake
from sidecar.base.jsonio import Json, as_text
from sidecar.base.text import file_name, listed, one_line
from sidecar.checks import users_code
from sidecar.checks.refreshing import Refresh
from sidecar.checks.set_up import SetUpSpec
from sidecar.checks.shell import REPORTED_BYTES, Output, Shell, shell_in
from sidecar.config.models import Config
from sidecar.environments.far import words_in
from sidecar.events import WRITING_KINDS
from sidecar.permissions.hosts import is_socket_path
from sidecar.permissions.policy import Policy, extended, with_access
from sidecar.sandbox import Egress
from sidecar.sandbox.installations import for_programs, named_programs
from sidecar.sandbox.services import services_in, turn_at
from sidecar.toolchains.project import Project
from sidecar.toolchains.refresh import Changed, concerns_set_up
from sidecar.workspaces.check_out import checked_out, left_out, with_inherited
from sidecar.workspaces.create.ignored import unfrozen_stamps
from sidecar.workspaces.layout.fences import repository_around, with_hidden
from sidecar.workspaces.layout.layout import LayoutSpec, laid_out
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.snapshot import Snapshot, shown_from
from sidecar.workspaces.survey import differing
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync
_SET_UP = "Set children.worktree_setup to the command that does that."


@dataclass(frozen=True)
class CheckSpec:
    command: str
    child_id: str
    config: Config
    manager: WorkspaceManager
    needs: LayoutSpec
    """The child's. With no workspace, the check runs on the user's own files."""
    egress: Egress
    setup: str | None = None
    is_users: bool = False
    """The user has written the command."""
    waiting: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered while it waits for a service."""


@dataclass
class CheckRun:
    """It is filled in as the check goes, so that a cancelled one still has its output."""

    output: Output = field(default_factory=Output)
    code: int | None = None
    """None at the time limit."""
    obstacle: str = ""
    """Why it has not passed, where that is not the check's own exit code."""
    fault: str = ""
    """Why it could not be run at all."""
    lacking: list[str] = field(default_factory=list)
    """What the child has that the check did not see."""
    services: list[str] = field(default_factory=list)
    """Those on this machine that it was refused, as `hosts` would name them."""
    lacked: list[obstacles.Lack] = field(default_factory=list)
    """The hidden paths and withheld variables that it may have failed for."""
    withheld: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.code == 0 and not (self.obstacle or self.fault)

    def as_json(self) -> Json:
        """For a worker to send."""
        words = {"output": self.output.text(REPORTED_BYTES), "obstacle": self.obstacle, "notes": self.notes}
        return words | {"code": self.code, "lacking": list(map(file_name, self.lacking))}

    def take(self, told: Json) -> None:
        """What a worker has sent, which may be anything."""
        self.code = told["code"] if type(told.get("code")) is int else None
        self.output.add(as_text(told.get("output")).encode(errors="replace"))
        self.obstacle = one_line(as_text(told.get("obstacle")))
        self.lacking = words_in(told.get("lacking"))
        self.notes = words_in(told.get("notes"))[:10]


class _SetUpFailed(Exception):
    pass


async def run_check(spec: CheckSpec, snapshot: Snapshot, run: CheckRun) -> None:
    """Checks that may reach a service on this machine take turns at it."""
    if spec.needs.worktree:
        snapshot = await _run(with_inherited, spec.needs.worktree, snapshot)
    check = _Check(spec, snapshot, run)
    connections = spec.egress.connections
    async with AsyncExitStack() as stack:
        stack.enter_context(connections.set_aside() if connections else ExitStack())
        with spec.waiting():
            turn = await stack.enter_async_context(turn_at(services_in(check.policy.hosts)))
        await check.on_steady_files()
        if not run.passed and turn.was_shared():
            with spec.waiting(), awake.move_on_after(spec.config.children.check_timeout_s):
                await turn.keep_children_out()
            await check.on_steady_files()
            run.notes.append("The check failed while a child was using the same service, so it was run again.")
    if spec.needs.worktree:
        run.lacking = await _run(left_out, spec.needs.worktree, snapshot)
    if spec.needs.sandbox and not run.passed:
        await _run(_name_services, run, check.policy.hosts)


def _name_services(run: CheckRun, allowed: tuple[str, ...]) -> None:
    words = run.output.text()
    run.services = obstacles.refused_services(words, allowed)
    run.notes += map(obstacles.service_words, run.services)
    if not run.services and (possible := obstacles.possible_services(words, allowed)):
        run.services = possible
        run.notes.append(
            f"The check was refused a connection, and the sandbox keeps it from {listed(possible, 8)}. "
            "If it needs one of them, add that to children.access.hosts, or run `acp-sidecar init`."
        )


class _Check:
    def __init__(self, spec: CheckSpec, snapshot: Snapshot, run: CheckRun) -> None:
        self._spec = spec
        self._snapshot = snapshot
        self._run = run
        self._worktree = spec.needs.worktree
        self._overlays = spec.needs.sandbox.overlays if spec.needs.sandbox else None
        # On the user's own files, a layer takes its writes and throws them away, as a reviewer's.
        writes = dict.fromkeys(WRITING_KINDS, "reject") if self._overlays and not self._worktree else {}
        policy = extended(spec.needs.policy, Policy.model_validate({"by_kind": {"execute": "allow", **writes}}))
        self.policy = with_access(policy, spec.config.children.access)

    async def on_steady_files(self) -> None:
        """The largest ignored files are not frozen. If the user writes to them meanwhile, it runs once more."""
        if self._worktree is None:
            return await self._up_to_date()
        before = await _run(unfrozen_stamps, self._worktree)
        await self._up_to_date()
        if changed := sorted(differing(before, await _run(unfrozen_stamps, self._worktree))):
            await self._up_to_date()
            names = listed(self._snapshot.shown(changed), 5)
            self._run.notes.append(f"These large ignored files changed during the check, so it was run again: {names}.")

    async def _up_to_date(self) -> None:
        """A set-up is run where the changes concern it, or once a product has turned out to need it."""
        can_set_up = bool(self._spec.setup and self._worktree)
        changed = await _run(self._changed, "")
        sets_up = can_set_up and await _run(concerns_set_up, changed, self._spec.command)
        unbuilt = await self._once(sets_up=sets_up)
        if unbuilt and can_set_up and not (sets_up or self._run.passed):
            await self._once(sets_up=True)

    def _changed(self, prefix: str) -> Changed:
        """`prefix` leads from the project's top to where the snapshot's names begin."""
        snapshot = self._snapshot
        names = [prefix + name for name in snapshot.changes if not name.startswith("/")]
        return Changed(
            names,
            lambda name: snapshot.read(name.removeprefix(prefix)),
            lambda name: not name.startswith(prefix) or snapshot.is_source(name.removeprefix(prefix)),
        )

    async def _once(self, *, sets_up: bool) -> list[str]:
        """Returns the stale products that were not built again."""
        run, spec = self._run, self._spec
        run.output.data.clear()
        run.code = None
        run.obstacle = ""
        run.notes.clear()
        try:
            async with self._shell(sets_up=sets_up) as (shell, copy, cwd):
                is_private = bool(copy) or shell.project.root != shell.project.top
                changed = self._changed("" if copy or not cwd else f"{cwd}/")
                if is_private:
                    await shell.stage(list(changed.names), copy.meta.repositories if copy else [""])
                refresh = Refresh(shell, changed, spec.command, run.output, is_private, bool(self._overlays))
                if copy and sets_up:
                    refresh.set_up = Project(copy.tree, copy.tree)
                is_ready = await refresh.run()
                if is_ready:
                    run.code = await shell.run(spec.command, cwd, run.output, self._offline(shell.project, cwd))
                if not is_ready or run.code != 0:
                    await _run(self._name_what_it_lacked, shell)
                if is_ready:
                    unbuilt = await _run(self._account, refresh, cwd)
                    await _run(self._require_own_code, copy)
                    return unbuilt
        except _SetUpFailed:
            run.obstacle = f"children.worktree_setup (`{one_line(spec.setup or '', 200)}`) failed on these changes."
            return []
        assert refresh.failed
        run.code = refresh.code
        run.obstacle = f"`{refresh.failed.typed}` is needed for these changes, and failed."
        run.notes.append(f"If `{refresh.failed.typed}` is not how this project is brought up to date: {_SET_UP}")
        return []

    def _name_what_it_lacked(self, shell: Shell) -> None:
        run = self._run
        run.lacked = shell.lacked(run.output.text())
        run.withheld = [*shell.launch.withheld, *shell.fence.replaced]
        run.notes += [each.words for each in run.lacked]

    def _require_own_code(self, copy: Worktree | None) -> None:
        """At another path than the project's, a result counts only if nothing leads back to the user's code."""
        if copy is None or self._overlays:
            return
        cause = users_code.by_the_command(self._spec.command, copy.project, set_up=bool(self._spec.setup))
        if cause := cause or users_code.by_the_copy(copy.tree, copy.project, copy.base):
            self._run.fault = self._run.obstacle = (
                f"it would test your own code in {copy.project} and not the child's: {cause}. {users_code.FIX}."
            )

    def _account(self, refresh: Refresh, cwd: str) -> list[str]:
        run = self._run
        if refresh.ran:
            run.notes.append(f"Before the check, this was run on its copy: {'; '.join(dict.fromkeys(refresh.ran))}.")
        unbuilt = refresh.unbuilt()
        spoilers = refresh.spoilers()
        if spoilers or (unbuilt and run.code):
            names = listed(shown_from(cwd, spoilers or unbuilt), 5)
            words = f"{names} was built from the old source, and could not be built again."
            run.obstacle = words if run.code == 0 else ""
            run.notes.append(f"{words} {_SET_UP}" if self._worktree else f"{words} Build it, or use a worktree.")
        return unbuilt

    def _offline(self, project: Project, cwd: str) -> dict[str, str]:
        """uv asks its registry about what it has in its cache, and gives up if it is refused."""
        lists_hosts = any(not is_socket_path(host) for host in self.policy.hosts)
        may_fetch = lists_hosts or self.policy.decide("fetch", sandboxed=True) == "allow"
        is_cut_off = self._spec.needs.sandbox and not may_fetch
        return {"UV_OFFLINE": "1"} if is_cut_off and project.nearest(cwd, ["uv.lock"]) else {}

    @asynccontextmanager
    async def _shell(self, *, sets_up: bool) -> AsyncIterator[tuple[Shell, Worktree | None, str]]:
        """With the workspace that it runs in, and its working folder in the project."""
        spec = self._spec
        async with AsyncExitStack() as stack:
            copy = None
            if self._worktree:
                hidden = (await _run(with_hidden, spec.needs.fence, self.policy)).hidden
                first = self._worktree.meta.setup
                set_ups = (self._set_up(first).on_users_files if first else None, self._again if sets_up else None)
                making = checked_out(spec.manager, self._worktree, self._snapshot, self._overlays, hidden, *set_ups)
                copy = await stack.enter_async_context(making)
            needs = replace(spec.needs, policy=self.policy, worktree=copy)
            fence = (await stack.enter_async_context(laid_out(spec.manager, needs))).fence
            if spec.is_users:
                named = await _run(for_programs, named_programs(spec.command, spec.needs.fence.roots), Path.home())
                fence = replace(fence, for_commands=(*fence.for_commands, *named))
            cwd = fence.view.real(fence.roots[0])
            if copy:
                top = [cwd, *cwd.parents][len(Path(copy.meta.prefix).parts)]
            else:
                top = next(iter(await _run(repository_around, cwd)), cwd)
            shell = await stack.enter_async_context(
                shell_in(fence, top, needs, spec.child_id, spec.config, spec.egress)
            )
            yield shell, copy, "/".join(cwd.relative_to(top).parts)

    def _set_up(self, command: str) -> SetUpSpec:
        spec = self._spec
        return SetUpSpec(command, spec.child_id, spec.config, spec.manager, spec.needs)

    async def _again(self, copy: Worktree) -> None:
        """The set-up on the changed files, so with the child's rights."""
        assert self._spec.setup
        set_up = self._set_up(self._spec.setup)
        async with set_up.shell(copy, self.policy, self._spec.egress, again=True) as shell:
            said = Output()
            code = await shell.run(set_up.command, copy.meta.prefix, said)
            if code != 0:
                self._run.code = code
                self._run.output.add(said.data)
                await _run(self._name_what_it_lacked, shell)
        if code != 0:
            raise _SetUpFailed
