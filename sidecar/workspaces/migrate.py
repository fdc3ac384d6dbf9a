"""Turning a git worktree of ledger format 1 into a `Copy`, at its first use. It blocks, and survives a kill."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.files import remove_tree
from sidecar.base.folders import in_state_folder
from sidecar.history.rows import RecordRow
from sidecar.workspaces.copy import Copy
from sidecar.workspaces.copying import copy_tree
from sidecar.workspaces.create.private_git import Origin, make_private
from sidecar.workspaces.git import GitFailed, git_dirs, git_line
from sidecar.workspaces.locks import explained, key_of
from sidecar.workspaces.metadata import Metadata, folder_of, write_json
from sidecar.workspaces.survey import stamps_below
from sidecar.workspaces.worktree import Worktree, identity_of, metadata_in


def described(row: RecordRow) -> Worktree | None:
    """Give metadata to the git worktree that this record names, if that is still there."""
    stored = row.worktree
    if stored is None or not any(os.path.exists(stored.get(key, "")) for key in ("path", "git_dir")):
        return None
    folder = folder_of(stored)
    meta = Metadata(
        project=stored["project"],
        prefix=stored["prefix"].rstrip("/"),
        session_id=row.session_id,
        child_id=row.child_id,
        record_ids=[folder.name, row.id],
        task=row.task or "",
        head=stored["base"],
        linked={key: stored[key] for key in ("path", "git_dir", "repository")},
        state="open",
        untouched=False,
    )
    worktree = Copy(folder, meta)
    with explained("the worktree could not be read"), worktree.claimed():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        worktree.meta = metadata_in(folder) or meta
        worktree.save()
    return worktree


def migrate(worktree: Worktree, here: Path) -> None:
    """Where its project cannot be found it stays as it is, and can only be discarded."""
    if not worktree.meta.linked:
        return
    with explained("the worktree could not be read"), worktree.claimed():
        worktree.reload()
        if not worktree.meta.linked:
            return
        if worktree.has_files:
            try:
                worktree.find_project(here)
            except Refused:
                return
            _convert(worktree)
        remove_git_worktree(worktree)
        worktree.meta.linked = None
        worktree.save()


def remove_git_worktree(worktree: Worktree) -> None:
    if worktree.meta.linked:
        remove_tree(_old_tree(worktree))
        remove_tree(_old_git_dir(worktree))


def _old_tree(worktree: Worktree) -> Path:
    assert worktree.meta.linked
    return in_state_folder(worktree.folder.parents[1], worktree.meta.linked["path"])


def _old_git_dir(worktree: Worktree) -> Path:
    """In the user's git folder, which may have moved with the project."""
    assert worktree.meta.linked
    stored = Path(worktree.meta.linked["git_dir"])
    with suppress(GitFailed, OSError):
        return git_dirs(worktree.project)[1] / "worktrees" / stored.name
    return stored


def _convert(worktree: Worktree) -> None:
    meta = worktree.meta
    if not (meta.frozen and worktree.tree.exists()):
        with worktree.alone_in_project():
            meta.frozen = f"{key_of(worktree.project)}-migrated-{worktree.folder.name}"
            meta.identity = identity_of(worktree.project)
            meta.state = "open"
            worktree.save()
        _freeze_base(worktree)
        remove_tree(worktree.files)
        worktree.files.mkdir()
        _old_tree(worktree).rename(worktree.tree)
    assert worktree.frozen
    if not (worktree.tree / ".git").is_dir():
        draft = worktree.files / "git"
        remove_tree(draft)
        copy_tree(worktree.frozen / "files/.git", draft)
        for name in ("HEAD", "index"):  # with the commits that the child has made
            with suppress(FileNotFoundError):
                shutil.copyfile(_old_git_dir(worktree) / name, draft / name)
        (worktree.tree / ".git").unlink(missing_ok=True)
        draft.rename(worktree.tree / ".git")


def _freeze_base(worktree: Worktree) -> None:
    """A frozen copy of the commit that it began with."""
    assert worktree.frozen
    frozen = worktree.frozen
    files = frozen / "files"
    remove_tree(frozen)
    for name in ("files", "ignored", "origin"):
        (frozen / name).mkdir(parents=True)
    origin = replace(Origin.of(worktree.project), head=worktree.meta.head)
    options = (f"--git-dir={origin.common}", "--work-tree=.", "-c", "core.sparseCheckout=false")
    index = {"GIT_INDEX_FILE": str(frozen / "index")}
    git_line(files, *options, "read-tree", worktree.meta.head, env=index)
    git_line(files, *options, "checkout-index", "--all", env=index)
    manifest = stamps_below(files)
    with suppress(GitFailed):  # what a sparse checkout left out was not deleted
        rows = git_line(files, f"--git-dir={_old_git_dir(worktree)}", "--work-tree=.", "ls-files", "-tz").split("\0")
        for row in rows:
            if row.startswith("S ") and not os.path.lexists(_old_tree(worktree) / row[2:]):
                manifest.pop(row[2:], None)
    for folder in (frozen, worktree.folder):
        write_json(folder / "manifest.json", manifest)
    (frozen / "origin/0").symlink_to(origin.common, target_is_directory=True)
    make_private(origin, files / ".git", frozen / "origin/0")
    (frozen / "index").replace(files / ".git/index")
