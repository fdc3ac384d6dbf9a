"""A child's files on the remote machine. The blobs outlast the worker, so that the next child need not send them."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.files import remove_tree
from sidecar.base.jsonio import as_object
from sidecar.environments.remote.transfer import Files, checked, spelled
from sidecar.workspaces.blobs import BlobStore, Change
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.git import IDENTITY, run_git
from sidecar.workspaces.locks import in_turn
from sidecar.workspaces.manager import ENGINE_STATES, WorkspaceManager
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.worktree import InUse, Worktree

FOLDER = "far"
"""In the state folder."""
STATE = "state"
"""In a site: the state folder of its one worktree."""
_TURN = "turn.json"
_KEPT_S = 30 * 86_400
"""For work that is never fetched, as that of a child that was discarded."""


def blobs() -> BlobStore:
    folders.state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    (folders.state_folder() / FOLDER).mkdir(mode=0o700, exist_ok=True)
    return BlobStore(folders.state_folder().resolve() / FOLDER / "blobs")


@contextmanager
def site(name: str) -> Iterator[Path]:
    """The same folder for each turn of a child, since engines find their sessions by it. It may not be empty."""
    home = blobs().folder.parent
    if not re.fullmatch("[0-9a-f]{16}", name):
        raise Refused("that is no workspace's name")
    remove_abandoned(0)
    with in_turn(home / f"{name}.lock", "ending this child's last turn", lambda words: None):
        try:
            yield home / name
        finally:
            if not _is_kept(home / name):
                remove_tree(home / name)
                (home / f"{name}.lock").unlink(missing_ok=True)


def keep(folder: Path, turn: str, given: Files) -> None:
    """Until `let_go`, it outlasts its worker, however that ends."""
    write_json(folder / _TURN, {"turn": turn, "given": spelled(given)})


def let_go(folder: Path) -> None:
    (folder / _TURN).unlink(missing_ok=True)


def kept(folder: Path, turn: str) -> tuple[Worktree, Files] | None:
    """That turn's worktree, and the changes that it began with."""
    stored = as_object(read_json(folder / _TURN))
    worktrees = WorkspaceManager(folder / STATE).all()
    if stored.get("turn") != turn or not worktrees:
        return None
    return worktrees[0], checked(stored["given"])


def _is_kept(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / _TURN).stat().st_mtime > time.time() - _KEPT_S
    return False


def engine_state(name: str) -> Path:
    """It outlasts the worker, so that a follow-up can reload the engine's own session."""
    folder = blobs().folder.with_name(ENGINE_STATES) / name
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    return folder


def remove_abandoned(unused_since: float) -> None:
    """What killed workers have left, but for work that is to be fetched, and the blobs from before then."""

    def give_up(words: str) -> None:
        raise InUse(words)

    home = folders.state_folder() / FOLDER
    for lock in home.glob("*.lock"):
        with suppress(InUse, OSError):
            if lock.stat().st_mtime < time.time() - 86_400 or unused_since:  # a lock may not reach across machines
                with in_turn(lock, "at work", give_up, patience_s=0):
                    if not _is_kept(lock.with_suffix("")):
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
