"""A workspace: where the changes of one turn of a child go. All of this blocks."""

from typing import Protocol

from sidecar.workspaces.changes import base_of, snapshot_of
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.worktree import Worktree


class Workspace(Protocol):
    """The kinds are `OwnWorktree`, `SharedWorktree` and `InPlace`."""

    @property
    def has_own_files(self) -> bool:
        """Whether a check can run on its start while the child works."""

    def start(self) -> Snapshot:
        """The files without this child's changes."""

    def snapshot(self, *, keep: bool = True) -> Snapshot:
        """The files as they are now. Without `keep` nothing is stored, and their contents may not be read."""

    def own_part(self, snapshot: Snapshot) -> Snapshot:
        """Only the changes that this child answers for."""

    def after_check(self, checked: Snapshot) -> Snapshot:
        """The snapshot that a check which has just run on `checked` counts for."""

    def changed_files(self, seen: set[str]) -> set[str]:
        """Those that the turn has changed, as a person in the working folder names them. `seen` are known already."""


class OwnWorktree:
    has_own_files = True

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree

    def start(self) -> Snapshot:
        return base_of(self._worktree)

    def snapshot(self, *, keep: bool = True) -> Snapshot:
        return snapshot_of(self._worktree, keep=keep)

    def own_part(self, snapshot: Snapshot) -> Snapshot:
        return snapshot

    def after_check(self, checked: Snapshot) -> Snapshot:
        return checked

    def changed_files(self, seen: set[str]) -> set[str]:
        return seen


class SharedWorktree(OwnWorktree):
    """The worktree of an ancestor, which may have changes of its own there."""

    def __init__(self, worktree: Worktree) -> None:
        super().__init__(worktree)
        self._start = self.snapshot()

    def start(self) -> Snapshot:
        return self._start

    def own_part(self, snapshot: Snapshot) -> Snapshot:
        return snapshot.since(self._start)

    def changed_files(self, seen: set[str]) -> set[str]:
        own = self.own_part(self.snapshot())
        return seen.union(own.shown(own.changes))
