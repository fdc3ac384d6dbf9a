"""The accounts of a worktree's applies, and so what of its work has yet to land. All of this blocks."""

from collections.abc import Iterable
from typing import Any

from sidecar.base.errors import Refused
from sidecar.workspaces.blobs import Change, Changes, changes_from, composed
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.snapshot import Snapshot, relative_to
from sidecar.workspaces.worktree import Worktree

_FOLDER = "landings"


def read_account(worktree: Worktree, name: str) -> Any:
    """`work` is what it took of the child's, `moves` what it did `into` where, and `folders` those that it found."""
    stored = read_json(worktree.folder / _FOLDER / f"{name}.json")
    if stored is None:
        raise Refused(f"the workspace {worktree.folder} has lost the account of an apply. `diff` still shows its work")
    return stored


def write_account(worktree: Worktree, name: str, account: dict[str, Any]) -> None:
    (worktree.folder / _FOLDER).mkdir(exist_ok=True)
    write_json(worktree.folder / _FOLDER / f"{name}.json", account)


def applied_at(worktree: Worktree) -> int:
    """The time of its latest apply in effect, in nanoseconds. 0 if there is none."""
    for name in worktree.meta.landings[-1:]:
        file = worktree.folder / _FOLDER / f"{name}.json"
        return file.stat().st_mtime_ns if file.exists() else 1
    return 0


def _work_of(worktree: Worktree, names: Iterable[str]) -> Changes:
    found: Changes = {}
    for each in names:
        for name, change in changes_from(read_account(worktree, each)["work"]).items():
            found[name] = Change(found.get(name, change).old, change.new)
    return found


def landed(worktree: Worktree) -> Changes:
    """All that the applies in effect took, since its latest update."""
    meta = worktree.meta
    return _work_of(worktree, (name for name in meta.landings if name not in meta.earlier))


def pending(worktree: Worktree, work: Snapshot) -> Changes:
    """What has not landed yet, or has been undone."""
    meta = worktree.meta
    undone = _work_of(worktree, (name for name in meta.earlier if name not in meta.landings))
    taken = landed(worktree)
    reached = {name: new for name, (_, new) in taken.items() if name not in work.others and name not in work.withheld}
    return relative_to(composed(undone, work.changes), reached, taken)


def with_earlier(worktree: Worktree, changes: Changes) -> Changes:
    """With the work that had been applied before its latest update."""
    return dict(sorted(composed(_work_of(worktree, worktree.meta.earlier), changes).items()))
