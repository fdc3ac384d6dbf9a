"""`diff`, `apply` and `discard` on a child's record, for the tools, the editor and the command line alike."""

from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.config.models import Config
from sidecar.config.protected import fence_for
from sidecar.history.rows import RecordRow
from sidecar.workspaces.worktrees import Worktree


def worktree_of(row: RecordRow) -> Worktree:
    if row.worktree and row.has_worktree:
        return Worktree(**row.worktree)
    if row.terms.get("inWorktree"):
        raise Refused(f"the worktree of child {row.child_id} has been applied or discarded; start a new child")
    raise Refused(f"child {row.child_id} has no worktree; whatever it changed is in the project already")


async def apply(row: RecordRow, config: Config, state: Path | None = None) -> list[str]:
    """Returns the files that changed. The caller saves the row. `state` is a ledger folder beside the usual."""
    worktree = worktree_of(row)
    files = await worktree.apply(fence_for(config, None, [Path(worktree.project, worktree.prefix)], state))
    await discard(row)
    return files


async def discard(row: RecordRow) -> None:
    await worktree_of(row).discard()
    row.worktree = None
