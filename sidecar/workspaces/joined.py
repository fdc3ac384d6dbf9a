"""The tasks whose work is in a plan's copy, although their own worktrees have been discarded. It blocks."""

from sidecar.workspaces.kinds import parent_of
from sidecar.workspaces.worktree import Worktree

_FOLDER = "discarded"


def note_discard(task: Worktree) -> None:
    """Before it goes, since the account of its join goes with it."""
    plan = parent_of(task)
    if plan is None or not plan.meta.is_plan:
        return
    mark = plan.folder / _FOLDER / task.meta.child_id
    if task.meta.landings:
        mark.parent.mkdir(exist_ok=True)
        mark.touch()
    else:
        mark.unlink(missing_ok=True)


def discarded_tasks(plan: Worktree) -> set[str]:
    """The ids of their children."""
    return {mark.name for mark in (plan.folder / _FOLDER).glob("*")}
