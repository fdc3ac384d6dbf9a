"""What of one worktree is to be applied, and whether that may land. All of this blocks."""

import os
import stat
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sidecar.base.errors import ConfigError, Refused
from sidecar.base.files import parents_of, status
from sidecar.base.text import file_name, listed
from sidecar.permissions.fence import Fence
from sidecar.workspaces.apply.accounts import landed, pending, with_earlier
from sidecar.workspaces.apply.merging import Conflict, has_marks
from sidecar.workspaces.apply.stand_ins import require_no_stand_ins
from sidecar.workspaces.apply.target import Target
from sidecar.workspaces.blobs import Change, Changes, File
from sidecar.workspaces.changes import shown, snapshot_of
from sidecar.workspaces.scope import in_scope
from sidecar.workspaces.self_running import self_running
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import is_file
from sidecar.workspaces.worktree import Worktree


class HeldBack(Refused):
    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"nothing was applied: it changes {listed(names)}, which would run or lead out of the project without "
            "anybody starting it. Only the user can apply that, once they have read the diff"
        )
        self.names = names


@dataclass(frozen=True)
class Selection:
    paths: Sequence[str] = ()
    """From the project's top. One that has no change may name what is left out, such as an ignored file."""
    by_user: bool = True
    """The user can name a file outside the child's folders, and an agent cannot."""
    accepted: Collection[str] | None = None
    """The files that run by themselves to which the user has said yes. None: they have typed this apply."""
    with_applied: bool = False
    """Also what has been applied already, as for a branch."""


@dataclass(frozen=True)
class Part:
    worktree: Worktree
    target: Target
    work: Snapshot
    changes: Changes
    rest: list[str]
    """The files whose changes are left for later."""

    @property
    def is_all(self) -> bool:
        return self.changes == self.work.changes


def part_of(worktree: Worktree, target: Target, selection: Selection) -> Part:
    """The caller has claimed the worktree. Raises HeldBack, and whatever else keeps it from landing."""
    work = snapshot_of(worktree)
    if selection.with_applied:
        waiting = with_earlier(worktree, work.changes)
    else:
        waiting = pending(worktree, work)
    changes = _named(worktree, work, waiting, selection.paths) if selection.paths else waiting
    require_within_fence(worktree, changes, target.fence, "applied")
    counts = in_scope(worktree.meta)
    if not selection.by_user and (beyond := [name for name in changes if not counts(name)]):
        raise Refused(f"nothing was applied: {listed(beyond)} is outside the child's fence. Only the user can apply it")
    _require_resolved(worktree, changes)
    if not target.parent:
        require_no_stand_ins(worktree, changes, "nothing was applied")
        _mind_self_running(worktree, changes, target, selection.accepted)
    return Part(worktree, target, work, changes, [name for name in waiting if name not in changes])


def _named(worktree: Worktree, work: Snapshot, changes: Changes, paths: Sequence[str]) -> Changes:
    picked: Changes = {}
    for path in paths:
        found = {name: change for name, change in changes.items() if path in ("", name, *parents_of(name))}
        if path and not found:
            found = _left_out_at(worktree, work, path, landed(worktree))
        if not found:
            left = listed(shown(worktree, changes)) or "none"
            raise ConfigError(f"{shown(worktree, [path])[0]} has no change to apply; those that have one are: {left}")
        picked |= found
    return picked


def _require_resolved(worktree: Worktree, changes: Changes) -> None:
    versions = {name: changes[name].new for name in worktree.meta.conflicts if name in changes}
    if marked := [name for name, new in versions.items() if new and has_marks(worktree.store.read(new))]:
        words = f"nothing was applied: {listed(marked)} still has conflict marks. `send` can have it resolve them"
        raise Conflict(marked, words)


def ignored_start(worktree: Worktree, name: str) -> File | None:
    """An ignored file as the child got it. One that could not be frozen is known if the user has not touched it."""
    for folder in worktree.ignored:
        if (found := status(folder, name)) and is_file(found):
            return worktree.store.take(folder, name)
    if set(worktree.meta.large).isdisjoint((name, *parents_of(name))):
        return None
    found = status(worktree.project, name)
    if found and is_file(found) and found.st_ctime <= worktree.meta.created:
        return worktree.store.take(worktree.project, name)
    return None


def _mind_self_running(worktree: Worktree, changes: Changes, target: Target, accepted: Collection[str] | None) -> None:
    store = worktree.store
    written = {name: new for name, (_, new) in changes.items() if new}
    links = {name: os.fsdecode(store.read(new)) for name, new in written.items() if stat.S_ISLNK(new.mode)}

    def read(name: str) -> tuple[bytes, bytes]:
        old, new = changes[name]
        return store.read(old) if old else b"", store.read(new) if new else b""

    names = self_running(worktree.project, changes, links, read)
    if names and accepted is None:
        target.tell(f"These run by themselves, or lead out of the project: {listed(shown(worktree, names))}.")
    elif not set(names).issubset(accepted or ()):
        raise HeldBack(names)


def _left_out_at(worktree: Worktree, work: Snapshot, path: str, taken: Changes) -> Changes:
    found = {}
    for name, (old, new) in work.withheld.items():
        if path in (name, *parents_of(name)):
            found[name] = Change(taken[name].new if name in taken else old, new)
    for name, (root, inner) in work.others.items():
        if path in (name, *parents_of(name)) and (there := status(root, inner)) and is_file(there):
            if name in taken:
                old = taken[name].new
            else:
                old = ignored_start(worktree, name)
            found[name] = Change(old, worktree.store.take(root, inner))
    return found


def require_within_fence(worktree: Worktree, names: Iterable[str], fence: Fence, verb: str) -> None:
    for name in names:
        if objection := fence.objection_to_resolved(worktree.project / name, write=True):  # no link is followed
            fix = ""
            if verb == "applied":
                fix = ". Name the other files to apply those alone"
            raise Refused(f"nothing was {verb}: {file_name(name)} {objection}{fix}")
