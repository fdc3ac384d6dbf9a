"""Where changes land, and whether that is still as it was. All of this blocks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.files import status
from sidecar.permissions.fence import Fence
from sidecar.permissions.patterns import matcher
from sidecar.workspaces.blobs import alike, composed
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.git import branch_of, git_dirs
from sidecar.workspaces.locks import Tell
from sidecar.workspaces.metadata import read_json
from sidecar.workspaces.survey import differing, survey
from sidecar.workspaces.worktree import Worktree

State = dict[str, object]
"""For each file of a target, something that changes when it does."""
_UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "BISECT_LOG": "a bisection",
}


class Elsewhere(Refused):
    """The user has gone on to other work in their checkout."""


@dataclass(frozen=True)
class Target:
    """The user's checkout, or the worktree that this one was made from."""

    root: Path
    fence: Fence
    tell: Tell
    parent: Worktree | None = None

    @property
    def name(self) -> str:
        if self.parent:
            return f"the worktree of child {self.parent.meta.child_id}"
        return "the project"

    def state(self) -> State:
        if self.parent:
            changes = composed(self.parent.inherited(), snapshot_of(self.parent, keep=False).all_changes)
            return {name: change.new for name, change in changes.items()}
        return dict(survey(self.root, self.fence.hidden).files)

    def newcomers(self, worktree: Worktree, state: Callable[[], State]) -> Iterable[str]:
        """The files that one of the worktree's may have been renamed to."""
        names = state().keys() - set(read_json(worktree.folder / "manifest.json") or ())
        if self.parent:
            return names
        return [name for name in names if not self.fence.objection_to_resolved(self.root / name, write=True)]

    def is_start_of(self, worktree: Worktree, state: State) -> bool:
        """Whether it has just the files that the worktree began with."""
        if self.parent:
            inherited = {name: change.new for name, change in worktree.inherited().items()}
            return worktree.meta.frozen == self.parent.meta.frozen and inherited == state
        frozen = worktree.frozen
        stamps = read_json(frozen / "manifest.json") if frozen else None
        if not frozen or stamps is None or worktree.inherited():
            return False
        is_fenced = matcher(tuple(worktree.meta.fenced))
        for name in differing(stamps, state):
            if name not in stamps and is_fenced(name):  # it was hidden from the copy
                continue
            roots = (frozen / "files", self.root)
            if not (name in stamps and name in state and all(status(root, name) for root in roots)):
                return False
            if not alike(*(worktree.store.take(root, name, keep=False) for root in roots)):
                return False
        return True

    def require_same_branch(self, worktree: Worktree) -> None:
        """For an apply that nobody has just typed. Raises Elsewhere."""
        if self.parent:
            return
        git_dir = git_dirs(self.root)[0]
        began_with_merge = bool(worktree.frozen and (worktree.frozen / "files/.git/MERGE_HEAD").exists())
        for name, what in _UNDER_WAY.items():
            if (git_dir / name).exists() and not (name == "MERGE_HEAD" and began_with_merge):
                raise Elsewhere(f"nothing was applied: {what} is under way. Finish that, and then `apply` it")
        started = worktree.meta.branch
        present = branch_of(self.root)
        if started is not None and present != started:
            raise Elsewhere(
                f"nothing was applied: it started on {_named(started)}, and you are now on {_named(present)}. "
                "`apply` lands it wherever you are"
            )


def _named(branch: str) -> str:
    return f"the branch {branch}" if branch else "a detached HEAD"
