"""From a worktree's metadata to its class."""

from pathlib import Path

from sidecar.workspaces.copy import Copy
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.overlay import Overlay
from sidecar.workspaces.worktree import Worktree, metadata_in

_KINDS: dict[str, type[Overlay | Copy]] = {"overlay": Overlay, "copy": Copy}


def worktree_for(folder: Path, meta: Metadata) -> Worktree:
    return _KINDS[meta.kind](folder, meta)


def worktree_at(folder: Path) -> Worktree | None:
    meta = metadata_in(folder)
    if meta and meta.kind in _KINDS:
        return worktree_for(folder, meta)
    return None


def parent_of(worktree: Worktree) -> Worktree | None:
    """The nearest of those that it was made from in which work can still go on."""
    if not worktree.meta.parent:
        return None
    parent = worktree_at(worktree.folder.with_name(worktree.meta.parent))
    if parent is None or parent.has_files:
        return parent
    return parent_of(parent)
