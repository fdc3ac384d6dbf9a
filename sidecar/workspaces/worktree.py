"""A worktree: one child's own version of the project, in a folder of the sidecar's state.

workspace.json   its metadata
copy/            the same again, in case that is damaged
manifest.json    the names of the files that it began with
store/           the contents of its changes, as git objects
changes.json     its changes, once its files are gone
inherited.json   the changes that it began with, if it was made from another
unfetched.json   the remote turn whose last changes may not be here yet
kept/, kept.json what `apply` did not land, and its names
commits.json     the commits that its child had made, once its files are gone
landings/        what each apply did to the project
files/
  tree/          a whole copy: the child's own (`copy`), or the lowest layer after a set-up (`overlay`)
  base/          what a copy began with, where that is not the frozen copy
  given.json     the stamps of the copy when the child got it
  layers/        the child's writes (`overlay`)
  set-up/        what the set-up wrote in the caches of package managers; `set-up-again/` for a check's
  origin/        what a sandbox shows of the user's git folders
  large/         mount points for the ignored files that could not be frozen
  set-aside      the mark of a warm child, until anybody else opens the workspace
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import ClassVar, NamedTuple

from sidecar.base import log
from sidecar.base.errors import Refused
from sidecar.base.files import remove_tree
from sidecar.base.jsonio import Json
from sidecar.sandbox.overlays import Layer, Mounted
from sidecar.workspaces.blobs import BlobStore, Changes, changes_from
from sidecar.workspaces.git import GitFailed, git_dirs, git_line, top_of
from sidecar.workspaces.locks import Tell, in_turn, key_of
from sidecar.workspaces.metadata import Metadata, read_json, read_metadata, write_json, write_metadata
from sidecar.workspaces.survey import Stamps, Survey

FROZEN = ".frozen"
LOCKS = ".locks"
"""The folders of the frozen copies and of the lock files, beside the workspaces."""
COPY = "copy"
INDEX = "index.json"
"""Beside the frozen large ignored files."""
SET_UP_LAYERS = ("set-up", "set-up-again")


class InUse(Refused):
    pass


class RemoteTurn(NamedTuple):
    environment: str
    id: str


def metadata_in(folder: Path) -> Metadata | None:
    return read_metadata(folder) or read_metadata(folder / COPY)


def identity_of(folder: Path) -> list[int]:
    found = folder.stat()
    return [found.st_dev, found.st_ino]


class Worktree(ABC):
    """The kinds are `Overlay` and `Copy`. `kinds.py` loads one from its folder."""

    is_layered: ClassVar[bool]
    """Whether it takes the sandbox's layers to see its files."""

    def __init__(self, folder: Path, meta: Metadata) -> None:
        self.folder = folder
        self.meta = meta
        self.files = folder / "files"
        self.store = BlobStore(folder / "store")
        self.is_being_updated = False
        """This process is laying its files out anew. For all others, `changes.json` holds its work meanwhile."""

    def reload(self) -> None:
        """Another sidecar may have applied or discarded it."""
        if (stored := metadata_in(self.folder)) is None:
            raise Refused(f"the worktree of child {self.meta.child_id} has been discarded")
        self.meta = stored

    def save(self) -> None:
        write_metadata(self.folder, self.meta)
        self.save_copy()

    def mark_touched(self) -> None:
        """Before a child may write in it, so that no kill can leave work that is taken for none."""
        self.meta.untouched = False
        self.meta.on_branch = ""
        self.save()

    @property
    def unfetched(self) -> RemoteTurn | None:
        """The turn of which a remote machine may hold more work than is here."""
        stored = read_json(self.folder / "unfetched.json")
        match stored:
            case {"environment": str(environment), "id": str(turn)}:
                return RemoteTurn(environment, turn)
        return None

    def mark_unfetched(self, turn: RemoteTurn | None) -> None:
        if turn:
            write_json(self.folder / "unfetched.json", turn._asdict())
        else:
            (self.folder / "unfetched.json").unlink(missing_ok=True)

    def save_copy(self) -> None:
        try:
            (self.folder / COPY).mkdir(exist_ok=True)
            write_metadata(self.folder / COPY, self.meta)
        except OSError:  # none is better than an old one
            remove_tree(self.folder / COPY)

    def stored(self) -> Json:
        """For its child's record."""
        meta = self.meta
        return {"kind": meta.kind, "path": str(self.folder), "project": meta.project, "prefix": meta.prefix}

    @property
    def project(self) -> Path:
        return Path(self.meta.project)

    @property
    def frozen(self) -> Path | None:
        if not self.meta.frozen:
            return None
        return self.folder.with_name(FROZEN) / self.meta.frozen

    @property
    def ignored(self) -> list[Path]:
        """The folders that hold the user's ignored files as it got them: the small ones, then the large ones."""
        if self.frozen is None:
            return []
        links = []
        if self.meta.links:
            links = [self.frozen.with_name(self.meta.links) / "files"]
        return [self.frozen / "ignored", *links]

    @property
    def tree(self) -> Path:
        return self.files / "tree"

    @property
    @abstractmethod
    def base(self) -> Path:
        """The files that it began with."""

    def _own_or_frozen(self, name: str) -> Path:
        own = self.files / name
        if self.frozen and not own.exists():
            return self.frozen / "files"
        return own

    @property
    @abstractmethod
    def written(self) -> Path:
        """Where the child's version of each file that it wrote is."""

    @property
    def has_files(self) -> bool:
        """They go when all of it has been applied, and an update lays them out again."""
        return self.is_being_updated or not (self.folder / "changes.json").exists()

    def is_called(self, prefix: str) -> bool:
        return self.meta.state != "making" and any(
            each.startswith(prefix) for each in (self.meta.session_id, *self.meta.record_ids)
        )

    @property
    def can_be_worked_in(self) -> bool:
        return self.meta.state != "applied" and (self.has_files or bool(self.meta.far and self.frozen))

    @property
    def can_be_opened(self) -> bool:
        """Whether its files can be shown on this machine."""
        return self.can_be_worked_in and not self.meta.far

    @property
    def needs_update(self) -> bool:
        """Before its child goes on. It does also if it began with an apply of its own that has been undone since."""
        return not (self.can_be_worked_in and set(self.meta.earlier) <= set(self.meta.landings))

    def require_files(self) -> None:
        if not self.can_be_worked_in:
            raise Refused(
                f"the worktree of child {self.meta.child_id} has been applied; `send` lets that child go on, or "
                "start a new one"
            )

    @abstractmethod
    def root_in(self, mounted: Mounted) -> Path:
        """Where this process finds the files as the child sees them."""

    @abstractmethod
    def only_shows(self, name: str) -> bool:
        """Whether one of `meta.large` has no layer, so that the user's own must be shown."""

    @abstractmethod
    def written_and_deleted(self, manifest: Stamps) -> tuple[dict[str, os.stat_result], set[str]]:
        """The files that the child may have written, and those that it began with and has no more."""

    @abstractmethod
    def written_in_large(self) -> dict[str, Path]:
        """For each of `meta.large` that has a layer, the folder with the child's writes."""

    @abstractmethod
    def layers(self, caches: Iterable[Path]) -> list[Layer]:
        """Those to mount while it is open, the project's first. `caches` are the package managers'."""

    @abstractmethod
    def set_up_layers(self, caches: Iterable[Path], *, again: bool) -> list[Layer]:
        """Those that take a set-up's writes in the caches."""

    @abstractmethod
    def keep_set_up(self, start: Survey, unchanged: set[str]) -> None:
        """Take its tree, as a set-up has left it, for what it begins with."""

    @abstractmethod
    def add_ignored(self, state_folders: Iterable[str]) -> None:
        """Give it the user's ignored files, and mount points for the large ones and for `state_folders`."""

    def _add_mount_points(self, holder: Path, state_folders: Iterable[str]) -> None:
        for name in (self.meta.prefix, *state_folders):
            (holder / name).mkdir(parents=True, exist_ok=True)
        for name in self.meta.large:
            if (self.project / name).is_dir():
                (holder / name).mkdir(parents=True, exist_ok=True)
            else:
                (holder / name).parent.mkdir(parents=True, exist_ok=True)
                (holder / name).touch()

    def manifest(self) -> Stamps:
        stamps: Stamps | None = read_json(self.folder / "manifest.json")
        if stamps is None:
            raise Refused(f"the workspace {self.folder} is damaged. Take what you need from {self.written} by hand")
        return stamps

    def origins(self) -> dict[Path, Path]:
        """The links by which its git folders reach the user's, and where each leads."""
        links = []
        if self.frozen:
            links = sorted((self.frozen / "origin").iterdir())
        return {link: link.readlink() for link in links}

    def inherited(self) -> Changes:
        """What it began with on top of its base: the changes of the worktree or the commit that it was made from."""
        return changes_from(read_json(self.folder / "inherited.json") or {})

    def alone_in_project(self, tell: Tell = log.notice) -> AbstractContextManager[None]:
        """No frozen copy holds half an apply, and no two applies miss each other's changes."""
        lock = self.folder.with_name(LOCKS) / key_of(self.project)
        return in_turn(lock, f"copying or changing the files of {self.project}", tell)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Raises InUse, at once. A crash gives the claim up by itself."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.folder.with_name(LOCKS) / self.folder.name, mode=0o600, thread_local=False)
        try:
            lock.acquire(timeout=0.05, poll_interval=0.01)
        except Timeout:
            raise InUse(
                f"the worktree of child {self.meta.child_id} is in use: a child is still running in it, or it is "
                "being applied. Wait for that, or stop it"
            ) from None
        try:
            yield
        finally:
            if not self.folder.exists():
                with suppress(OSError):
                    os.unlink(lock.lock_file)
            lock.release()

    def find_project(self, here: Path) -> None:
        """Follow the project if it has been renamed, and `here` is in it. Raises Refused when it cannot be found."""
        if self._is_project(self.project, by_inode=True):
            return
        try:
            top = top_of(here)
        except GitFailed:
            top = self.project
        there = (self.project / ".git").exists()
        if top != self.project and self._is_project(top, by_inode=there):
            self._move_to(top)
        elif not there:
            raise Refused(f"the project is no longer at {self.project}. Run this command in the folder where it is now")

    def _is_project(self, top: Path, *, by_inode: bool) -> bool:
        with suppress(OSError, GitFailed):
            if identity_of(top) == self.meta.identity:
                return True
            return not by_inode and git_line(top, "cat-file", "-t", self.meta.head) == "commit"
        return False

    def _move_to(self, top: Path) -> None:
        if self.has_files:
            for link in self.origins():
                with suppress(GitFailed, OSError):
                    common = git_dirs(top / self.meta.repositories[int(link.name)])[1]
                    link.unlink()
                    link.symlink_to(common, target_is_directory=True)
        self.meta.project = str(top)
        self.meta.identity = identity_of(top)
        self.save()

    def remove_files(self) -> None:
        remove_tree(self.files)
