"""Completing or rolling back the applies that a kill has cut short. All of this blocks."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.base import log
from sidecar.base.errors import Refused
from sidecar.base.files import status
from sidecar.base.folders import in_state_folder
from sidecar.base.tasks import NO_EXIT
from sidecar.base.text import listed
from sidecar.workspaces.apply.journal import Journal, Step, Update
from sidecar.workspaces.blobs import File
from sidecar.workspaces.git import GitFailed, top_of
from sidecar.workspaces.kinds import worktree_at
from sidecar.workspaces.locks import Tell
from sidecar.workspaces.metadata import JOURNALS, read_json, read_metadata
from sidecar.workspaces.worktree import Worktree


class _Unfinished(NamedTuple):
    file: Path
    folder: Path
    """Its workspace's."""
    root: Path
    inode: int
    steps: list[Step]
    spared: list[str]
    followers: dict[str, dict[str, Any]]

    @property
    def opening(self) -> str:
        return f"An apply or undo of {self.folder.name[:8]} was cut short"

    def is_in(self, root: Path) -> bool:
        """A rename keeps the inode, and a move to another disk the files that were set aside."""
        with suppress(OSError):
            return root.stat().st_ino == self.inode or any(
                status(root, each.spare) for each in self.steps if each.spare
            )
        return False

    def stuck(self, cause: str) -> Refused:
        return Refused(
            f"{self.opening} in {self.root}, and {cause}. To leave the files as they are, remove {self.file}"
        )

    def worktree(self) -> Worktree:
        if worktree := worktree_at(self.folder):
            return worktree
        raise self.stuck("its worktree is gone. Your earlier files may still lie there as .acp-sidecar-*")

    def finish(self, root: Path, tell: Tell) -> None:
        """The caller holds the lock under which it was written, so its writer is gone."""
        worktree = self.worktree()
        others = [(worktree_at(self.folder.with_name(name)), fields) for name, fields in self.followers.items()]
        followers = [Update(other, fields) for other, fields in others if other]
        journal = Journal(worktree, root, self.file, self.steps, self.spared, followers)
        stands = worktree.meta.settled == self.file.stem
        try:
            with NO_EXIT:
                if stands:
                    journal.clear_up()
                else:
                    journal.take_back(later=True)
        except (OSError, Refused) as error:
            raise self.stuck(f"cannot be put right yet: {error}. Mend that, and try again") from None
        names = listed(sorted({step.name for step in self.steps if step.file}), 5)
        if stands:
            result = "It has now been completed"
        else:
            result = "It has now been rolled back"
        tell(" ".join([f"{self.opening} in {worktree.project} ({names}). {result}.", *journal.kept]))


def _unfinished(journals: Path, tell: Tell = log.notice) -> Iterator[_Unfinished]:
    for file in sorted(journals.glob("*ing")):
        try:
            stored = read_json(file)
            steps = [Step(do, name, spare, it and File(*it), mode) for do, name, spare, it, mode in stored["steps"]]
            holder = journals.parent
            folder = in_state_folder(holder.parents[1] if read_metadata(holder) else holder, stored["workspace"])
            followers = stored.get("followers", {})
            found = _Unfinished(file, folder, Path(stored["root"]), stored["inode"], steps, stored["spared"], followers)
        except (TypeError, LookupError, ValueError):
            if file.exists():
                tell(
                    f"An apply or undo was cut short, and its journal is damaged. Your earlier files may lie in the "
                    f"project as .acp-sidecar-*. Look at `git status` there, then remove {file}"
                )
        else:
            yield found


def recover(state: Path, tell: Tell = log.notice, project: Path | None = None) -> None:
    """In any project. One that was renamed is sought at `project`, or else around this process's folder.

    Raises Refused if `project` stays half changed. Of any other it only tells.
    """
    for each in _unfinished(state / JOURNALS, tell):
        root = each.root
        try:
            if not each.is_in(root):
                with suppress(GitFailed):
                    root = project or top_of(Path())
            if not each.is_in(root):
                root = Path()
                raise each.stuck("the project is no longer there. Run `acp-sidecar sessions` where it is now")
            worktree = each.worktree()
            worktree.find_project(root)
            with worktree.alone_in_project(tell):
                recover_in(state, root, tell)
        except Refused as error:
            if root == project:
                raise
            tell(str(error))


def recover_in(holder: Path, root: Path, tell: Tell = log.notice, *, own: bool = False) -> None:
    """For a caller who is alone in `root`. `holder` is the state folder, or that of the workspace whose `own` it is."""
    for each in _unfinished(holder / JOURNALS, lambda words: None):
        if own or each.is_in(root):
            each.finish(root, tell)


def require_finished(worktree: Worktree) -> None:
    """Without its workspace, a journal could not be finished."""
    for journals in (worktree.folder.parent.parent / JOURNALS, *worktree.folder.parent.glob(f"*/{JOURNALS}")):
        for each in _unfinished(journals, lambda words: None):
            if each.folder == worktree.folder or worktree.folder.name in each.followers:
                raise each.stuck("its worktree is needed to put that right")
