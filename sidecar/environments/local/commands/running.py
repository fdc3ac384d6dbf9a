"""One run of a command on a snapshot, in a copy that is brought up to date first."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio

from sidecar.base import awake, folders
from sidecar.base.text import listed, one_line
from sidecar.environments.command import Command, CommandResult, Output
from sidecar.environments.local.commands import users_code
from sidecar.environments.local.commands.context import CommandContext
from sidecar.environments.local.commands.refreshing import Refresh
from sidecar.environments.local.commands.set_up import SetUp
from sidecar.environments.local.commands.shell import Shell, shell_in
from sidecar.environments.local.launching import obstacles
from sidecar.environments.log import open_log
from sidecar.events import WRITING_KINDS
from sidecar.permissions.hosts import is_socket_path
from sidecar.permissions.policy import Policy, extended, with_access
from sidecar.runners.recording import Recording, ReportFolder
from sidecar.sandbox import Egress
from sidecar.sandbox.installations import for_programs, named_programs
from sidecar.sandbox.services import services_in, turn_at
from sidecar.toolchains.project import Project
from sidecar.toolchains.refresh import Changed, concerns_set_up
from sidecar.workspaces.check_out import checked_out, left_out, with_inherited
from sidecar.workspaces.create.ignored import unfrozen_stamps
from sidecar.workspaces.layout.fences import repository_around, with_hidden
from sidecar.workspaces.layout.layout import laid_out
from sidecar.workspaces.snapshot import Snapshot, shown_from
from sidecar.workspaces.survey import differing
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync
_SET_UP = "Set children.worktree_setup to the command that does that inside the project, as in .venv or node_modules."


class _SetUpFailed(Exception):
    pass


async def run_command(
    context: CommandContext, command: Command, snapshot: Snapshot, egress: Egress, result: CommandResult
) -> None:
    """Commands that may reach a service on this machine take turns at it."""
    worktree = context.layout.worktree
    if worktree:
        snapshot = await _run(with_inherited, worktree, snapshot)
    run = _Run(context, command, snapshot, egress, result)
    async with AsyncExitStack() as stack:
        if log := stack.enter_context(open_log(command.log)):
            stack.enter_context(result.output.copied_to(log.add))
        if egress.connections:
            stack.enter_context(egress.connections.set_aside())
        with command.waiting():
            turn = await stack.enter_async_context(turn_at(services_in(run.policy.hosts)))
        await run.on_steady_files()
        if not result.passed and turn.was_shared():
            with command.waiting(), awake.move_on_after(context.config.children.check_timeout_s):
                await turn.keep_children_out()
            await run.on_steady_files()
            result.notes.append("The check failed while a child was using the same service, so it was run again.")
    if worktree:
        result.lacking = await _run(left_out, worktree, snapshot)
    if context.layout.sandbox and not result.passed:
        await _run(_name_services, result, run.policy.hosts)


def _name_services(result: CommandResult, allowed: tuple[str, ...]) -> None:
    words = result.output.text()
    result.services = obstacles.refused_services(words, allowed)
    result.notes += map(obstacles.service_words, result.services)
    if not result.services and (possible := obstacles.possible_services(words, allowed)):
        result.services = possible
        result.notes.append(
            f"The check was refused a connection, and the sandbox keeps it from {listed(possible, 8)}. "
            "If it needs one of them, add that to children.access.hosts, or run `acp-sidecar init`."
        )


class _Run:
    def __init__(
        self, context: CommandContext, command: Command, snapshot: Snapshot, egress: Egress, result: CommandResult
    ) -> None:
        self._context = context
        self._command = command
        self._snapshot = snapshot
        self._egress = egress
        self._result = result
        self._worktree = context.layout.worktree
        self._overlays = context.layout.sandbox.overlays if context.layout.sandbox else None
        self._setup = self._worktree and (context.config.children.worktree_setup or self._worktree.meta.setup)
        # On the user's own files, a layer takes its writes and throws them away, as a reviewer's.
        writes = {}
        if self._overlays and not self._worktree:
            writes = dict.fromkeys(WRITING_KINDS, "reject")
        policy = extended(context.layout.policy, Policy.model_validate({"by_kind": {"execute": "allow", **writes}}))
        self.policy = with_access(policy, context.config.children.access)

    async def on_steady_files(self) -> None:
        """The largest ignored files are not frozen. If the user writes to them meanwhile, it runs once more."""
        if self._worktree is None:
            return await self._up_to_date()
        before = await _run(unfrozen_stamps, self._worktree)
        await self._up_to_date()
        if changed := sorted(differing(before, await _run(unfrozen_stamps, self._worktree))):
            await self._up_to_date()
            names = listed(self._snapshot.shown(changed), 5)
            self._result.notes.append(
                f"These large ignored files changed during the check, so it was run again: {names}."
            )

    async def _up_to_date(self) -> None:
        """A set-up is run where the changes concern it, or once a product has turned out to need it."""
        can_set_up = bool(self._setup)
        changed = await _run(self._changed, "")
        sets_up = can_set_up and await _run(concerns_set_up, changed, self._command.line)
        unbuilt = await self._once(sets_up=sets_up)
        if unbuilt and can_set_up and not (sets_up or self._result.passed):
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
        result = self._result
        result.output.data.clear()
        result.code = None
        result.report = None
        result.obstacle = ""
        result.notes.clear()
        try:
            async with self._shell(sets_up=sets_up) as (shell, copy, cwd, files):
                is_private = bool(copy) or shell.project.root != shell.project.top
                changed = self._changed("" if copy or not cwd else f"{cwd}/")
                if is_private:
                    await shell.stage(list(changed.names), copy.meta.repositories if copy else [""])
                refresh = Refresh(shell, changed, self._command.line, result.output, is_private, bool(self._overlays))
                if copy and sets_up:
                    refresh.set_up = Project(copy.tree, copy.tree)
                is_ready = await refresh.run()
                if is_ready:
                    await self._run_recorded(shell, cwd, files)
                if not is_ready or result.code != 0:
                    await _run(self._name_what_it_lacked, shell)
                if is_ready:
                    unbuilt = await _run(self._account, refresh, cwd)
                    await _run(self._require_own_code, copy)
                    return unbuilt
        except _SetUpFailed:
            result.obstacle = f"children.worktree_setup (`{one_line(self._setup or '', 200)}`) failed on these changes."
            return []
        assert refresh.failed
        result.code = refresh.code
        result.obstacle = f"`{refresh.failed.typed}` is needed for these changes, and failed."
        result.notes.append(f"If `{refresh.failed.typed}` is not how this project is brought up to date: {_SET_UP}")
        return []

    async def _run_recorded(self, shell: Shell, cwd: str, files: ReportFolder) -> None:
        command = self._command
        result = self._result
        recording = await _run(Recording, command.line, command.only, shell.project, cwd, shell.launch.env, files)
        env = recording.env | self._offline(shell.project, cwd)
        with result.output.copied_to(recording.read_output):
            result.code = await shell.run(recording.line, cwd, result.output, env)
        result.report = await _run(recording.report, result.code)

    def _name_what_it_lacked(self, shell: Shell) -> None:
        result = self._result
        result.lacked = shell.lacked(result.output.text())
        result.withheld = [*shell.launch.withheld, *shell.fence.replaced]
        result.notes += [each.words for each in result.lacked]

    def _require_own_code(self, copy: Worktree | None) -> None:
        """At another path than the project's, a result counts only if nothing leads back to the user's code."""
        if copy is None or self._overlays:
            return
        cause = users_code.by_the_command(self._command.line, copy.project, set_up=bool(self._setup))
        if cause := cause or users_code.by_the_copy(copy.tree, copy.project, copy.base):
            self._result.fault = (
                f"it would test your own code in {copy.project} and not the child's: {cause}. {users_code.FIX}."
            )
            self._result.obstacle = self._result.fault

    def _account(self, refresh: Refresh, cwd: str) -> list[str]:
        result = self._result
        if refresh.ran:
            commands = ", ".join(f"`{command}`" for command in dict.fromkeys(refresh.ran))
            result.notes.append(f"Before the check, this was run on its copy: {commands}.")
        unbuilt = refresh.unbuilt()
        spoilers = refresh.spoilers()
        if spoilers or (unbuilt and result.code):
            names = listed(shown_from(cwd, spoilers or unbuilt), 5)
            words = f"{names} was built from the old source, and could not be built again."
            result.obstacle = words if result.code == 0 else ""
            fix = _SET_UP if self._worktree else "Build it, or use a worktree."
            result.notes.append(f"{words} {fix}")
        return unbuilt

    def _offline(self, project: Project, cwd: str) -> dict[str, str]:
        """uv asks its registry about what it has in its cache, and gives up if it is refused."""
        lists_hosts = any(not is_socket_path(host) for host in self.policy.hosts)
        may_fetch = lists_hosts or self.policy.decide("fetch", sandboxed=True) == "allow"
        is_cut_off = self._context.layout.sandbox and not may_fetch
        if is_cut_off and project.nearest(cwd, ["uv.lock"]):
            return {"UV_OFFLINE": "1"}
        return {}

    @asynccontextmanager
    async def _shell(self, *, sets_up: bool) -> AsyncIterator[tuple[Shell, Worktree | None, str, ReportFolder]]:
        """With the workspace that it runs in, its working folder in the project, and the folder for its results."""
        context = self._context
        async with AsyncExitStack() as stack:
            copy = None
            if self._worktree:
                hidden = (await _run(with_hidden, context.layout.fence, self.policy)).hidden
                first = self._worktree.meta.setup
                set_ups = (SetUp(first, context).on_users_files if first else None, self._again if sets_up else None)
                making = checked_out(context.manager, self._worktree, self._snapshot, self._overlays, hidden, *set_ups)
                copy = await stack.enter_async_context(making)
            wanted = replace(context.layout, policy=self.policy, worktree=copy)
            fence = (await stack.enter_async_context(laid_out(context.manager, wanted))).fence
            if self._command.is_users:
                named = await _run(
                    for_programs, named_programs(self._command.line, context.layout.fence.roots), Path.home()
                )
                fence = replace(fence, for_commands=(*fence.for_commands, *named))
            files = ReportFolder(stack.enter_context(folders.scratch()).resolve())
            fence = replace(fence, lent={files.hooks: "read", files.records: "write"})
            cwd = fence.view.real(fence.roots[0])
            if copy:
                top = [cwd, *cwd.parents][len(Path(copy.meta.prefix).parts)]
            else:
                top = next(iter(await _run(repository_around, cwd)), cwd)
            shell = await stack.enter_async_context(shell_in(fence, top, replace(context, layout=wanted), self._egress))
            yield shell, copy, "/".join(cwd.relative_to(top).parts), files

    async def _again(self, copy: Worktree) -> None:
        """The set-up on the changed files, so with the child's rights."""
        assert self._setup
        set_up = SetUp(self._setup, self._context)
        async with set_up.shell(copy, self.policy, self._egress, again=True) as shell:
            said = Output()
            code = await shell.run(set_up.command, copy.meta.prefix, said)
            if code != 0:
                self._result.code = code
                self._result.output.add(said.data)
                await _run(self._name_what_it_lacked, shell)
        if code != 0:
            raise _SetUpFailed
