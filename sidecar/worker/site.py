"""A child's files on the remote machine. The blobs outlast the worker, so that the next child need not send them."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.files import remove_tree, status
from sidecar.environments.remote.transfer import Files
from sidecar.workspaces.blobs import BlobStore, Change
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.git import IDENTITY, run_git
from sidecar.workspaces.locks import in_turn
from sidecar.workspaces.manager import ENGINE_STATES
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.worktree import InUse, Worktree

FOLDER = "far"
"""In the state folder."""


def blobs() -> BlobStore:
    folders.state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    (folders.state_folder() / FOLDER).mkdir(mode=0o700, exist_ok=True)
    return BlobStore(folders.state_folder().resolve() / FOLDER / "blobs")


@contextmanager
def site(name: str) -> Iterator[Path]:
    """The same folder for each turn of a child, since engines find their sessions by it."""
    home = blobs().folder.parent
    if not re.fullmatch("[0-9a-f]{16}", name):
        raise Refused("that is no workspace's name")
    remove_abandoned(0)
    with in_turn(home / f"{name}.lock", "ending this child's last turn", lambda words: None):
        remove_tree(home / name)
        try:
            yield home / name
        finally:
            remove_tree(home / name)
            (home / f"{name}.lock").unlink(missing_ok=True)


def engine_state(name: str) -> Path:
    """It outlasts the worker, so that a follow-up can reload the engine's own session."""
    folder = blobs().folder.with_name(ENGINE_STATES) / name
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    return folder


def remove_abandoned(unused_since: float) -> None:
    """What killed workers have left, and the blobs from before then."""

    def give_up(words: str) -> None:
        raise InUse(words)

    home = folders.state_folder() / FOLDER
    for lock in home.glob("*.lock"):
        with suppress(InUse, OSError):
            if lock.stat().st_mtime < time.time() - 86_400 or unused_since:  # a lock may not reach across machines
                with in_turn(lock, "at work", give_up, patience_s=0):
                    remove_tree(lock.with_suffix(""))
                    lock.unlink()
    for state in home.glob(f"{ENGINE_STATES}/*"):
        with suppress(OSError):
            if state.stat().st_mtime < unused_since and not (home / f"{state.name}.lock").exists():
                remove_tree(state)
    if unused_since:
        for blob in home.glob("blobs/objects/??/*"):
            with suppress(OSError):
                if blob.stat().st_mtime < unused_since:
                    blob.unlink()


def lay_out(files: Files, project: Path, prefix: str) -> None:
    """As a repository with one commit."""
    (project / prefix).mkdir(parents=True)
    blobs().write(files, project)
    run_git(project, "init", "--quiet")
    run_git(project, "add", "--all", "--force")
    run_git(project, "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "-m", "The user's files", env=IDENTITY)


def work_of(worktree: Worktree, given: Files) -> Snapshot:
    """A file that was the child's change in an earlier turn stays one, even if git would ignore it."""
    snapshot = snapshot_of(worktree)
    others = dict(snapshot.others)
    changes = dict(snapshot.changes)
    for name in given.keys() & others.keys():
        if status(*(place := others.pop(name))):
            changes[name] = Change(None, worktree.store.take(*place))
    return replace(snapshot, changes=changes, others=others)


def with_files(worktree: Worktree, files: Files) -> Snapshot:
    """The worktree as it would be with only these files changed. Their contents are in its store."""
    manifest = worktree.manifest()
    changes = {}
    for name, file in sorted(files.items()):
        old = None
        if name in manifest:
            old = worktree.store.take(worktree.base, name)
        changes[name] = Change(old, file)
    return snapshot_of(worktree, keep=False).with_changes(changes)
