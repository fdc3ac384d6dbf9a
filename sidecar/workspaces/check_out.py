"""A workspace as it was set up, plus only what `apply` would land: what the user would get, for a check to run on."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from sidecar.base.errors import Refused
from sidecar.base.files import walk
from sidecar.history.rows import new_id
from sidecar.sandbox.overlays import Overlays
from sidecar.workspaces.blobs import Change
from sidecar.workspaces.create import creation
from sidecar.workspaces.kinds import worktree_for
from sidecar.workspaces.locks import explained
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.scope import in_scope
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import is_file
from sidecar.workspaces.worktree import SET_UP_LAYERS, Worktree

_run = anyio.to_thread.run_sync


@asynccontextmanager
async def checked_out(
    manager: WorkspaceManager,
    source: Worktree,
    work: Snapshot,
    overlays: Overlays | None,
    hidden: tuple[Path, ...],
    set_up: creation.SetUp | None,
    set_up_again: creation.SetUp | None,
) -> AsyncIterator[Worktree]:
    """It stays `making`, so that `prune` removes what a kill leaves of it.

    A copy is made anew, with `set_up`. With `set_up_again` any kind is, and that runs on top of the changes.
    """
    if source.meta.far:
        raise Refused(
            "that attempt ran on another machine, and its record is gone. Apply it, and then check your files"
        )
    meta = replace(source.meta, state="making", record_ids=[], session_id="", parent=None, landings=[], notes=[])
    copy = worktree_for(manager.folder / new_id(), meta)
    files = {name: change.new for name, change in work.changes.items()}
    try:
        with explained("its files could not be laid out"):
            with copy.claimed():
                copy.files.mkdir(parents=True)
                copy.save()
                if copy.is_layered and (source.files / SET_UP_LAYERS[0]).exists():
                    (copy.files / SET_UP_LAYERS[0]).symlink_to(source.files / SET_UP_LAYERS[0])
                if set_up_again:
                    write = partial(source.store.write, files)
                    await creation.with_changes(copy, hidden, write, set_up_again, in_place=bool(overlays))
                elif not copy.is_layered:
                    await creation.from_frozen(copy, hidden, set_up, in_place=bool(overlays))
                else:
                    for part in ("tree", "large"):
                        if (source.files / part).exists():
                            (copy.files / part).symlink_to(source.files / part)
                copy.save()
            async with manager.opened(copy, overlays) as mounted:
                if not set_up_again:
                    await _run(source.store.write, files, copy.root_in(mounted))
                (copy.root_in(mounted) / meta.prefix).mkdir(parents=True, exist_ok=True)
                yield copy
    finally:
        with anyio.CancelScope(shield=True):
            await _run(manager.remove, copy)


def with_inherited(worktree: Worktree, work: Snapshot) -> Snapshot:
    """With the changes of the worktree that `worktree` was made from, as far as a check counts them."""
    counts = in_scope(worktree.meta)
    stored = worktree.inherited()
    changes = {name: change for name, change in stored.items() if counts(name)}
    for name, change in work.changes.items():
        changes[name] = Change(changes.get(name, change).old, change.new)
    return replace(work, changes=changes)


def left_out(worktree: Worktree, work: Snapshot) -> list[str]:
    """What the child has that a check's copy lacks, as far as it can be named."""
    uppers = worktree.written_in_large()
    written = [f"{name}/" for name, upper in uppers.items() if any(is_file(found) for _, found in walk(upper))]
    return [*written, *(name for name in work.others if not name.startswith(tuple(written)))]
