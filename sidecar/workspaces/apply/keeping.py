"""Letting a worktree's files go, and keeping its work. All of this blocks."""

import os

from sidecar.base.files import remove_tree, walk
from sidecar.workspaces.apply.commits import keep_commits
from sidecar.workspaces.apply.part import ignored_start
from sidecar.workspaces.copying import copy_files, linked
from sidecar.workspaces.metadata import write_json
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import is_file
from sidecar.workspaces.worktree import Worktree


def let_files_go(worktree: Worktree, work: Snapshot) -> None:
    """All that stays is its changes and commits, and what did not land."""
    if not worktree.has_files:
        return
    kept = worktree.folder / "kept"
    in_git = False
    remove_tree(kept)  # an earlier try may have left half a file
    for name, (root, inner) in work.others.items():
        top, is_git, _ = f"/{name}".partition("/.git/")
        if is_git:
            in_git = True
            folder = f"{top}/.git".lstrip("/")
            for source in (root, worktree.base):
                files = (each for each, found in walk(source, start=folder) if is_file(found))
                copy_files(source, [each for each in files if not os.path.lexists(kept / each)], kept)
            (kept / folder / "refs").mkdir(exist_ok=True)
        elif not os.path.lexists(kept / name):
            home = kept / name.removesuffix(inner)
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            if not linked(root, inner, home):
                copy_files(root, [inner], home)
    keep_commits(worktree)
    write_json(worktree.folder / "kept.json", list(work.others))
    write_json(worktree.folder / "changes.json", work.all_changes)
    worktree.remove_files()
    # In the frozen copy a kept git folder finds its objects, and a kept file what it was changed from.
    if not in_git and not any(ignored_start(worktree, name) for name in work.others):
        worktree.meta.frozen = None
        worktree.save()
