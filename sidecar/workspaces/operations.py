"""What becomes of a workspace, for the tools, the editor, programs and the command line alike."""

import os
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from sidecar.base import log
from sidecar.base.errors import ConfigError, Refused
from sidecar.base.files import parents_of
from sidecar.permissions.fence import Fence
from sidecar.sandbox import probe
from sidecar.sandbox.overlays import Overlays
from sidecar.workspaces.apply import transaction
from sidecar.workspaces.apply.branch import make_branch
from sidecar.workspaces.apply.recovery import recover
from sidecar.workspaces.apply.transaction import Landed, Target
from sidecar.workspaces.changes import folded, snapshot_of
from sidecar.workspaces.diff_view import FileChange, file_changes
from sidecar.workspaces.git import GitFailed
from sidecar.workspaces.locks import Tell, checkpoint, explained
from sidecar.workspaces.manager import Shelf
from sidecar.workspaces.metadata import JOURNALS
from sidecar.workspaces.worktree import InUse, Workspace

_run = anyio.to_thread.run_sync


@dataclass(frozen=True)
class Settling:
    shelf: Shelf
    workspace: Workspace
    fence_of: Callable[[Sequence[Path]], Fence]
    """The fence that binds changes to these folders."""
    here: Path
    """The folder that the caller names paths from, and where a renamed project is sought."""
    tell: Tell = log.warning

    async def diff(self, *, stat: bool = False, only: Collection[str] = ()) -> bytes:
        """All of the child's changes, applied or not; or those to some files, named from the project's top."""
        options = ("--stat=100", "--summary") if stat else ("--patch", "--binary")
        with explained("the changes could not be read"):
            await _run(_drop_damaged, self.workspace)
            changes = (await _run(snapshot_of, self.workspace)).all_changes
            changes = {name: change for name, change in transaction.items() if name in only or not only}
            try:
                return await _run(self.workspace.store.compared, changes, *options)
            except GitFailed:
                for file in (file for change in transaction.values() for file in change if file):
                    await _run(_read_through, self.workspace, file.blob)  # it names the damage
                raise

    async def changed_lines(self) -> int:
        """A binary file counts as one."""
        with explained("the changes could not be read"):
            rows = await _run(
                lambda: self.workspace.store.compared(snapshot_of(self.workspace).changes, "--numstat", "-M")
            )
        counts = (row.split(b"\t")[:2] for row in rows.splitlines())
        return sum(int(added) + int(removed) if added.isdigit() else 1 for added, removed in counts)

    async def files(self) -> list[FileChange]:
        """The same, file by file."""
        with explained("the changes could not be read"):
            await _run(_drop_damaged, self.workspace)
            return await _run(file_changes, self.workspace)

    async def in_project(self, paths: Sequence[str] = ()) -> list[Path]:
        """The user's files that it has changed, of those at or below `paths`."""
        if self.workspace.parent:
            return []
        await _run(self.workspace.find_project, self.here)
        with explained("the changes could not be read"):
            snapshot = await _run(lambda: snapshot_of(self.workspace, keep=False))
        changes = snapshot.all_changes if paths else snapshot.changes
        named = {*map(self._name, paths)} or {""}
        return [self.workspace.project / name for name in sorted(changes) if named & {"", name, *parents_of(name)}]

    async def summary(self, record_id: str | None = None) -> Landed:
        """The files that it has changed, and a note on the others. `record_id` is of a turn that has just ended."""
        workspace = self.workspace
        with explained("they could not be read"):
            work = await _run(lambda: snapshot_of(workspace, keep=False))
            if record_id:
                with suppress(InUse), workspace.claimed():
                    workspace.reload()
                    workspace.about.untouched = not work.holds_work
                    workspace.about.record_ids = list(dict.fromkeys([*workspace.about.record_ids, record_id]))
                    workspace.save()
        notes = []
        if work.withheld:
            notes.append(f"It also made {transaction.withheld_words(work, work.withheld)}")
        if work.others:
            others = ", ".join(folded(list(work.others)))
            notes.append(
                f"It also wrote what is ignored or protected, which `apply` lands only if you name it: {others}."
            )
        return Landed(work.shown(work.changes), notes)

    async def apply(
        self,
        paths: Sequence[str] = (),
        branch: str | None = None,
        *,
        by_user: bool = True,
        accepted: Collection[str] | None = None,
    ) -> Landed:
        """`accepted` is as a `Target`'s. Raises HeldBack if there are more."""
        workspace = self.workspace
        async with self._claimed(by_user=by_user) as target:
            target = replace(target, accepted=accepted)
            names = list(map(self._name, paths))
            await _run(_drop_damaged, workspace)
            if branch is not None:
                if target.parent:
                    raise Refused(f"no branch was made: this work belongs in {target.name}. Apply it there first")
                return await _run(make_branch, workspace, branch, target, names)
            if workspace.about.state == "applied" and not names:
                raise Refused(f"the worktree of child {workspace.about.child_id} has been applied or discarded already")
            landed = await _run(transaction.apply, workspace, target, names)
            with anyio.CancelScope(shield=True), suppress(OSError, Refused):  # it stands, and `prune` can do this
                await _run(self.shelf.drop_frozen)
            return landed

    async def undo(self) -> Landed:
        async with self._claimed() as target:
            return await _run(transaction.undo, self.workspace, target)

    async def discard(self) -> None:
        await _run(recover, self.shelf.state, self.tell)
        await self._recover_in(self.workspace.parent)
        with explained("it was not discarded"), self.workspace.claimed():
            await anyio.lowlevel.checkpoint()
            with anyio.CancelScope(shield=True):
                await _run(self.shelf.remove, self.workspace)

    async def _recover_in(self, workspace: Workspace | None) -> None:
        """Opening it puts right what was being applied to it."""
        if workspace and any((workspace.folder / JOURNALS).glob("*ing")):
            async with self.shelf.opened(workspace, await _overlays_for(workspace)):
                if not any((workspace.folder / JOURNALS).glob("*ing")):
                    self.tell(f"An apply to child {workspace.about.child_id} was cut short, and has been put right.")

    @asynccontextmanager
    async def _claimed(self, *, by_user: bool = True) -> AsyncIterator[Target]:
        workspace = self.workspace
        await _run(workspace.find_project, self.here)
        await _run(recover, self.shelf.state, self.tell, workspace.project)
        await self._recover_in(workspace)
        with explained("nothing was changed"), workspace.claimed():
            workspace.reload()
            about = workspace.about
            fence = self.fence_of([workspace.project / name for name in (about.prefix, *about.added, "")])
            if parent := workspace.parent:
                async with self.shelf.opened(parent, await _overlays_for(parent)) as mounted:
                    yield Target(parent.root_in(mounted), fence, self.tell, parent, by_user)
            else:
                yield Target(workspace.project, fence, self.tell, by_user=by_user)

    def _name(self, path: str) -> str:
        """From the project's top. A caller who stands outside the project names it from the session's folder."""
        if "\0" in path:
            raise ConfigError(f"{path!r} cannot be the name of a file")
        top, here = self.workspace.project, self.here.resolve()
        whole = (here if here.is_relative_to(top) else top / self.workspace.about.prefix) / os.path.expanduser(path)
        for reading in (Path(os.path.normpath(whole)), whole.parent.resolve() / whole.name):
            if reading.is_relative_to(top):
                return "/".join(reading.relative_to(top).parts)
        raise ConfigError(f"{path} is not in the project, {top}")


def _read_through(workspace: Workspace, blob: str) -> None:
    for _ in workspace.store.chunks(blob):
        checkpoint()


def _drop_damaged(workspace: Workspace) -> None:
    """As long as the files are there, the store takes them again."""
    for file in workspace.store.folder.glob("objects/??/*") if workspace.has_files else ():
        try:
            _read_through(workspace, file.parent.name + file.name)
        except Refused:
            file.unlink(missing_ok=True)


async def _overlays_for(workspace: Workspace) -> Overlays | None:
    backend = await probe() if workspace.about.kind == "overlay" else ""
    return None if isinstance(backend, str) else backend.overlays
