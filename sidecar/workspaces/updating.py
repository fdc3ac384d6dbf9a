"""Moving a worktree's work onto the present files of its project, or of the worktree that it is applied to.

Its files are let go first, so that `changes.json` holds the work whatever cuts this short. Removing that file ends it.
"""

import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from sidecar.base.files import status
from sidecar.workspaces.apply.accounts import landed, pending
from sidecar.workspaces.apply.committed import changes_to
from sidecar.workspaces.apply.keeping import let_files_go
from sidecar.workspaces.apply.merging import Merge
from sidecar.workspaces.blobs import Changes, File, composed
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.kinds import parent_of
from sidecar.workspaces.locks import explained
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.survey import is_file
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync
Fill = Callable[[Worktree | None], Awaitable[None]]
"""Lays out the files that it begins with, from this parent or from the project."""


async def update(
    manager: WorkspaceManager, worktree: Worktree, fill: Fill, hidden: tuple[Path, ...], onto: str | None
) -> None:
    """With `onto`, it begins with that commit's files. `meta.conflicts` then names what did not merge."""
    with explained("its worktree could not be updated"):
        try:
            with worktree.claimed():
                work = await _run(_set_aside, worktree)
                known = set(read_json(worktree.folder / "manifest.json") or ())
                (worktree.folder / "manifest.json").unlink(missing_ok=True)  # it may be a hard link
                parent = parent_of(worktree)
                worktree.is_being_updated = True
                await fill(parent)
                if onto and not parent:
                    start = await _run(changes_to, onto, worktree.project, worktree.base, worktree.store, hidden)
                    write_json(worktree.folder / "inherited.json", start)
                moves, conflicts = await _run(_merged, worktree, work, known)
                worktree.save()
            if not worktree.meta.far:
                await _write(manager, worktree, moves if parent else composed(worktree.inherited(), moves))
            with worktree.claimed():
                _finish(worktree, moves, conflicts)
        finally:
            worktree.is_being_updated = False


def _set_aside(worktree: Worktree) -> Changes:
    """Returns the work that has not landed."""
    worktree.reload()
    work = snapshot_of(worktree)
    taken = landed(worktree)
    changes = pending(worktree, work) | {name: change for name, change in work.withheld.items() if name not in taken}
    let_files_go(worktree, work)
    worktree.remove_files()
    meta = worktree.meta
    meta.state = "open"
    meta.frozen = None
    meta.notes = []
    meta.set_up_at = None
    meta.created = time.time()
    meta.earlier = list(dict.fromkeys([*meta.earlier, *meta.landings]))
    if parent_of(worktree) is None:
        meta.parent = None
    worktree.save()
    write_json(worktree.folder / "changes.json", changes)
    (worktree.folder / "inherited.json").unlink(missing_ok=True)
    return changes


def _merged(worktree: Worktree, work: Changes, known: set[str]) -> tuple[Changes, list[str]]:
    began_with = worktree.inherited()

    def newcomers() -> set[str]:
        return worktree.manifest().keys() - known

    merge = Merge(worktree.store, worktree.base, worktree.project, newcomers, ahead=began_with, marks=True)
    return merge.moves(work), merge.marked


async def _write(manager: WorkspaceManager, worktree: Worktree, changes: Changes) -> None:
    files = await _run(_ignored_files, worktree) | {name: change.new for name, change in changes.items()}
    async with manager.files_of(worktree) as root:
        await _run(worktree.store.write, files, root)


def _ignored_files(worktree: Worktree) -> dict[str, File | None]:
    """Those that the child had written."""
    kept = worktree.folder / "kept"
    names = [name for name in read_json(worktree.folder / "kept.json") or () if ".git" not in name.split("/")]
    return {name: worktree.store.take(kept, name) for name in names if (found := status(kept, name)) and is_file(found)}


def _finish(worktree: Worktree, moves: Changes, conflicts: list[str]) -> None:
    meta = worktree.meta
    folder = worktree.folder
    if any(".git" in name.split("/") for name in read_json(folder / "kept.json") or ()):
        aside = folder / f"kept-{os.urandom(4).hex()}"
        write_json(folder / "kept.json", [])
        (folder / "kept").rename(aside)
        meta.notes.append(f"The stashes and other branches that it had before its update are kept in {aside}.")
    meta.conflicts = sorted({*conflicts, *(name for name in meta.conflicts if name in moves)})
    meta.earlier = list(meta.landings)
    worktree.save()
    if meta.far:
        write_json(folder / "changes.json", dict(sorted(moves.items())))
    else:
        (folder / "changes.json").unlink()
