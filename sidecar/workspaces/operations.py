"""What becomes of a workspace, for the tools, the editor, programs and the command line alike."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from sidecar.base import log
from sidecar.base.errors import ConfigError, Refused
from sidecar.base.files import parents_of
from sidecar.base.folders import scratch
from sidecar.permissions.fence import Fence
from sidecar.workspaces.apply import transaction
from sidecar.workspaces.apply.accounts import with_earlier
from sidecar.workspaces.apply.part import Part, Selection, part_of
from sidecar.workspaces.apply.recovery import recover
from sidecar.workspaces.apply.target import Target
from sidecar.workspaces.apply.transaction import ApplyResult
from sidecar.workspaces.blobs import BlobStore, Change, Changes, alike, versions_in
from sidecar.workspaces.changes import folded, snapshot_of
from sidecar.workspaces.diff_view import FileChange, file_changes
from sidecar.workspaces.git import GitFailed
from sidecar.workspaces.joined import note_discard
from sidecar.workspaces.kinds import parent_of
from sidecar.workspaces.locks import Tell, checkpoint, explained
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import JOURNALS
from sidecar.workspaces.reserve import free_reserve
from sidecar.workspaces.worktree import InUse, Worktree

_run = anyio.to_thread.run_sync


@dataclass(eq=False)
class WorktreeOperations:
    manager: WorkspaceManager
    worktree: Worktree
    fence_of: Callable[[Sequence[Path]], Fence]
    """The fence that binds changes to these folders."""
    here: Path
    """The folder that the caller names paths from, and where a renamed project is sought."""
    tell: Tell = log.notice
    fetch: Callable[[Worktree, Tell], Awaitable[None]] | None = None
    """Brings home the work that a lost connection has left on a remote machine."""

    async def _fetch_once(self) -> None:
        """So that no work arrives between a look at it and its apply."""
        fetch = self.fetch
        self.fetch = None
        if fetch and self.worktree.unfetched:
            await fetch(self.worktree, self.tell)

    async def diff(
        self,
        *,
        stat: bool = False,
        only: Collection[str] = (),
        binary: bool = True,
        since: "WorktreeOperations | None" = None,
        width: int | None = None,
    ) -> bytes:
        """All of the child's changes, applied or not; or those to some files, named from the project's top.

        With `since`, it leads from that attempt's version of each file which either has changed.
        """
        options = [f"--stat={width or 100}", "--summary"] if stat else ["--patch"]
        if binary and not stat:
            options.append("--binary")
        with explained("the changes could not be read"):
            changes = {name: change for name, change in (await self._all_changes()).items() if name in only or not only}
            try:
                if since:
                    return await _run(
                        _between, since.worktree, await since._all_changes(), self.worktree, changes, options
                    )
                return await _run(self.worktree.store.compared, changes, *options)
            except GitFailed:
                for file in (file for change in changes.values() for file in change if file):
                    await _run(_read_through, self.worktree, file.blob)  # it names the damage
                raise

    async def _all_changes(self) -> Changes:
        await self._fetch_once()
        free_reserve(self.manager.state)
        await _run(_drop_damaged, self.worktree)
        return with_earlier(self.worktree, (await _run(snapshot_of, self.worktree)).all_changes)

    async def patch(self) -> str:
        """The changes that a check counts, as text. A binary file is only named."""
        with explained("the changes could not be read"):
            changes = (await _run(snapshot_of, self.worktree)).changes
            return (await _run(self.worktree.store.compared, changes, "--patch", "-M")).decode(errors="replace")

    async def changed_lines(self) -> int:
        with explained("the changes could not be read"):
            return await _run(lambda: self.worktree.store.changed_lines(snapshot_of(self.worktree).changes))

    async def files(self) -> list[FileChange]:
        """The same, file by file."""
        await self._fetch_once()
        with explained("the changes could not be read"):
            await _run(_drop_damaged, self.worktree)
            return await _run(file_changes, self.worktree)

    async def in_project(self, paths: Sequence[str] = ()) -> list[Path]:
        """The user's files that it has changed, of those at or below `paths`."""
        await self._fetch_once()
        if parent_of(self.worktree):
            return []
        await _run(self.worktree.find_project, self.here)
        with explained("the changes could not be read"):
            snapshot = await _run(lambda: snapshot_of(self.worktree, keep=False))
        changes = snapshot.all_changes if paths else snapshot.changes
        named = {*map(self._name, paths)} or {""}
        return [self.worktree.project / name for name in sorted(changes) if named & {"", name, *parents_of(name)}]

    async def summary(self, record_id: str | None = None) -> ApplyResult:
        """The files that it has changed, and a note on the others. `record_id` is of a turn that has just ended."""
        worktree = self.worktree
        with explained("they could not be read"):
            work = await _run(lambda: snapshot_of(worktree, keep=False))
            if record_id:
                with suppress(InUse), worktree.claimed():
                    worktree.reload()
                    worktree.meta.untouched = not (work.holds_work or worktree.unfetched)
                    worktree.meta.record_ids = list(dict.fromkeys([*worktree.meta.record_ids, record_id]))
                    worktree.save()
        notes = []
        if work.withheld:
            notes.append(f"It also made {transaction.withheld_words(work, work.withheld)}")
        if work.others:
            others = ", ".join(folded(list(work.others)))
            notes.append(
                f"It also wrote what is ignored or protected, which `apply` lands only if you name it: {others}."
            )
        return ApplyResult(work.shown(work.changes), notes)

    @asynccontextmanager
    async def part(self, selection: Selection) -> AsyncIterator[Part]:
        """What is to be applied. It is claimed until the block ends. The paths are as the caller names them."""
        await self._fetch_once()
        worktree = self.worktree
        async with self._claimed() as target:
            selection = replace(selection, paths=list(map(self._name, selection.paths)))
            if worktree.meta.state == "applied" and not (selection.paths or selection.with_applied):
                raise Refused(f"the worktree of child {worktree.meta.child_id} has been applied already")
            with explained("nothing was applied"):
                await _run(_drop_damaged, worktree)
                part = await _run(part_of, worktree, target, selection)
            yield part

    async def undo(self) -> ApplyResult:
        async with self._claimed() as target:
            return await _run(transaction.undo, self.worktree, target)

    async def discard(self) -> None:
        await _run(recover, self.manager.state, self.tell)
        await self._recover_in(parent_of(self.worktree))
        with explained("it was not discarded"), self.worktree.claimed():
            await anyio.lowlevel.checkpoint()
            with anyio.CancelScope(shield=True):
                await _run(note_discard, self.worktree)
                await _run(self.manager.remove, self.worktree)

    async def _recover_in(self, worktree: Worktree | None) -> None:
        """Opening it puts right what was being applied to it."""
        if worktree and any((worktree.folder / JOURNALS).glob("*ing")):
            async with self.manager.files_of(worktree):
                if not any((worktree.folder / JOURNALS).glob("*ing")):
                    self.tell(f"An apply to child {worktree.meta.child_id} was cut short, and has been put right.")

    @asynccontextmanager
    async def _claimed(self) -> AsyncIterator[Target]:
        worktree = self.worktree
        free_reserve(self.manager.state)
        await _run(worktree.find_project, self.here)
        await _run(recover, self.manager.state, self.tell, worktree.project)
        await self._recover_in(worktree)
        with explained("nothing was changed"), worktree.claimed():
            worktree.reload()
            meta = worktree.meta
            fence = self.fence_of([worktree.project / name for name in (meta.prefix, *meta.added, "")])
            if parent := parent_of(worktree):
                async with self.manager.files_of(parent) as root:
                    yield Target(root, fence, self.tell, parent)
            else:
                yield Target(worktree.project, fence, self.tell)

    def _name(self, path: str) -> str:
        """From the project's top. A caller who stands outside the project names it from the session's folder."""
        if "\0" in path:
            raise ConfigError(f"{path!r} cannot be the name of a file")
        top = self.worktree.project
        here = self.here.resolve()
        whole = (here if here.is_relative_to(top) else top / self.worktree.meta.prefix) / os.path.expanduser(path)
        for reading in (Path(os.path.normpath(whole)), whole.parent.resolve() / whole.name):
            if reading.is_relative_to(top):
                return "/".join(reading.relative_to(top).parts)
        raise ConfigError(f"{path} is not in the project, {top}")


def _between(first: Worktree, ones: Changes, second: Worktree, others: Changes, options: list[str]) -> bytes:
    """An attempt that leaves a file alone counts as having what the other one began with."""
    if first.project != second.project:
        raise Refused(f"those attempts are in different projects, {first.project} and {second.project}")
    changes = {}
    for name in sorted(ones.keys() | others.keys()):
        old = ones[name].new if name in ones else others[name].old
        new = others[name].new if name in others else ones[name].old
        if not alike(old, new):
            changes[name] = Change(old, new)
    with scratch() as folder:
        store = BlobStore(folder / "store")
        for worktree in (first, second):
            store.adopt(worktree.store, versions_in(changes))
        return store.compared(changes, *options)


def _read_through(worktree: Worktree, blob: str) -> None:
    for _ in worktree.store.chunks(blob):
        checkpoint()


def _drop_damaged(worktree: Worktree) -> None:
    """As long as the files are there, the store takes them again."""
    if worktree.has_files:
        for file in worktree.store.folder.glob("objects/??/*"):
            try:
                _read_through(worktree, file.parent.name + file.name)
            except Refused:
                file.unlink(missing_ok=True)
