"""Whether an attempt still merges. The trial claims no worktree, changes no file of the user's and runs no check."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.history.rows import RecordRow
from sidecar.permissions.fence import Fence
from sidecar.workspaces.apply.batch import try_merge
from sidecar.workspaces.apply.merging import Conflict
from sidecar.workspaces.apply.part import Selection, part_of
from sidecar.workspaces.apply.target import Target
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import folder_of
from sidecar.workspaces.worktree import Worktree


@dataclass(frozen=True)
class MergeTrial:
    """What is None could not be found out."""

    digest: str | None = None
    files: int | None = None
    lines: int | None = None
    merges: bool | None = None
    is_present: bool = False
    """The project has its changes already, as after the apply of an attempt that built on it."""
    conflicts: list[str] = field(default_factory=list)


class TrialMerges:
    def __init__(self, config_file: str | None) -> None:
        self._config_file = config_file
        self._manager = WorkspaceManager(folders.state_folder())
        self._fence_of = cache(self._fence)

    def of(self, row: RecordRow) -> MergeTrial:
        if row.worktree is None:
            return MergeTrial()
        try:
            worktree = self._manager.named(folder_of(row.worktree).name)
            if worktree.unfetched or not worktree.meta.holds_work:
                return MergeTrial()
            work = snapshot_of(worktree)
            size = MergeTrial(work.digest, len(work.changes), worktree.store.changed_lines(work.changes))
        except (Refused, OSError):  # `diff` and `apply` say why
            return MergeTrial()
        try:
            changes_a_file = self._merge(worktree)
        except Conflict as conflict:
            return replace(size, merges=False, conflicts=conflict.paths)
        except Refused:
            return replace(size, merges=False)
        except OSError:
            return size
        return replace(size, merges=True, is_present=bool(size.files) and not changes_a_file)

    def _merge(self, worktree: Worktree) -> bool:
        meta = worktree.meta
        fence = self._fence_of(tuple(worktree.project / name for name in (meta.prefix, *meta.added, "")))
        return try_merge(part_of(worktree, Target(worktree.project, fence, tell=lambda words: None), Selection()))

    def _fence(self, roots: tuple[Path, ...]) -> Fence:
        from sidecar.config.loading import for_folder, load_config
        from sidecar.config.protected import fence_for

        return fence_for(for_folder(load_config(self._config_file), roots[0]), None, roots)
