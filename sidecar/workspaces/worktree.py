"""A workspace: one child's own version of the project, in a folder of the sidecar's state.

workspace.json   its description
copy/            the same again, in case that is damaged
manifest.json    the names of the files that it began with
store/           the contents of its changes, as git objects
changes.json     its changes, once its files are gone
inherited.json   the changes that it began with, if it was made from another
kept/, kept.json what `apply` did not land, and its names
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
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from sidecar.base import log
from sidecar.base.errors import Refused
from sidecar.base.files import remove_tree
from sidecar.base.folders import in_state_folder
from sidecar.base.jsonio import Json
from sidecar.base.view import View
from sidecar.sandbox.overlays import Layer, Mounted
from sidecar.workspaces.blobs import BlobStore
from sidecar.workspaces.git import GitFailed, git_dirs, git_line, top_of
from sidecar.workspaces.locks import Tell, in_turn, key_of
from sidecar.workspaces.metadata import Metadata, read_json, read_metadata, write_metadata
from sidecar.workspaces.survey import Stamps

FROZEN = ".frozen"
LOCKS = ".locks"
"""The folders of the frozen copies and of the lock files, beside the workspaces."""
COPY = "copy"
SET_UP_LAYERS = ("set-up", "set-up-again")


class InUse(Refused):
    pass


def identity_of(folder: Path) -> list[int]:
    found = folder.stat()
    return [found.st_dev, found.st_ino]


class Worktree:
    def __init__(self, folder: Path, meta: Metadata) -> None:
        self.folder, self.meta = folder, meta
        self.files, self.store = folder / "files", BlobStore(folder / "store")

    @classmethod
    def at(cls, folder: Path) -> "Worktree | None":
        meta = read_metadata(folder) or read_metadata(folder / COPY)
        return cls(folder, meta) if meta else None

    def reload(self) -> None:
        """Another sidecar may have applied or discarded it."""
        if (stored := self.at(self.folder)) is None:
            raise Refused(f"the worktree of child {self.meta.child_id} has been discarded")
        self.meta = stored.meta

    def save(self) -> None:
        write_metadata(self.folder, self.meta)
        self.save_copy()

    def mark_touched(self) -> None:
        """Before a child may write in it, so that no kill can leave work that is taken for none."""
        self.meta.untouched = False
        self.save()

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
        return self.folder.with_name(FROZEN) / self.meta.frozen if self.meta.frozen else None

    @property
    def ignored(self) -> list[Path]:
        """The folders that hold the user's ignored files as it got them: the small ones, then the large ones."""
        if self.frozen is None:
            return []
        links = [self.frozen.with_name(self.meta.links) / "files"] if self.meta.links else []
        return [self.frozen / "ignored", *links]

    @property
    def tree(self) -> Path:
        if self.meta.linked:
            return in_state_folder(self.folder.parents[1], self.meta.linked["path"])
        return self.files / "tree"

    @property
    def base(self) -> Path:
        """The files that it began with."""
        own = self.files / ("base" if self.meta.kind == "copy" else "tree")
        return self.frozen / "files" if self.frozen and not own.exists() else own

    @property
    def written(self) -> Path:
        """Where the child's version of each file that it wrote is."""
        return self.tree if self.meta.kind == "copy" else self.layer(self.project).upper

    @property
    def has_files(self) -> bool:
        """A child can go on in it only until all of it has been applied."""
        return not (self.folder / "changes.json").exists()

    def is_called(self, prefix: str) -> bool:
        return self.meta.state != "making" and any(
            each.startswith(prefix) for each in (self.meta.session_id, *self.meta.record_ids)
        )

    def require_files(self) -> None:
        if self.meta.state == "applied" or not (self.has_files or self.meta.far):
            raise Refused(
                f"the worktree of child {self.meta.child_id} has been applied or discarded; start a new child"
            )

    def root_in(self, mounted: Mounted) -> Path:
        """Where this process finds the files as the child sees them."""
        if self.meta.kind == "copy":
            return self.tree
        return View({self.project: self.layer(self.project).merged}, holder=mounted.holder).at(self.project)

    def only_shows(self, name: str) -> bool:
        """Whether one of `about.large` has no layer, so that the user's own must be shown. Format 1 linked files."""
        stand_in = self.files / "large" / name
        bare = self.meta.kind == "copy" or (stand_in.is_file() and not stand_in.stat().st_size)
        return bare and (self.project / name).exists()

    def manifest(self) -> Stamps:
        stamps: Stamps | None = read_json(self.folder / "manifest.json")
        if stamps is None:
            raise Refused(f"the workspace {self.folder} is damaged. Take what you need from {self.written} by hand")
        return stamps

    def layer(self, path: Path, *lowers: Path) -> Layer:
        """The one that keeps its writes at `path`."""
        inside = path.is_relative_to(self.project)
        name = key_of(path.relative_to(self.project).as_posix() if inside else path)
        return Layer(path, lowers, self.files / "layers" / name)

    def layers(self) -> list[Layer]:
        """For the project: the whole of it, then each large ignored folder that could not be linked."""
        assert self.frozen
        folders = [self.project / name for name in self.meta.large if (self.files / "large" / name).is_dir()]
        return [
            self.layer(self.project, self.base, *self.ignored, self.files / "large"),
            *(self.layer(folder, folder if folder.is_dir() else self._nothing()) for folder in folders),
        ]

    def set_up_layer(self, cache: Path, *, again: bool) -> Layer:
        """The one that takes a set-up's writes in a cache."""
        earlier = self._written_by(SET_UP_LAYERS[: int(again)], cache)
        lowers = (*earlier, cache) if cache.is_dir() else earlier
        return Layer(cache, lowers, self.files / SET_UP_LAYERS[again] / key_of(cache))

    def cache_layers(self, caches: Iterable[Path]) -> list[Layer]:
        """For those that the user has, or that a set-up has made."""
        layers = []
        for cache in caches:
            lowers = self._written_by(SET_UP_LAYERS[::-1], cache) + ((cache,) if cache.is_dir() else ())
            layers += [self.layer(cache, *lowers)] if lowers else []
        return layers

    def _written_by(self, set_ups: Iterable[str], cache: Path) -> tuple[Path, ...]:
        uppers = (self.files / name / key_of(cache) / "upper" for name in set_ups)
        return tuple(filter(Path.is_dir, uppers))

    def _nothing(self) -> Path:
        (folder := self.files / "nothing").mkdir(exist_ok=True)
        return folder

    def origins(self) -> dict[Path, Path]:
        """The links by which its git folders reach the user's, and where each leads."""
        links = sorted((self.frozen / "origin").iterdir()) if self.frozen else []
        return {link: link.readlink() for link in links}

    @property
    def parent(self) -> "Worktree | None":
        """The nearest of those that it was made from in which work can still go on."""
        parent = Worktree.at(self.folder.with_name(self.meta.parent)) if self.meta.parent else None
        return parent if parent is None or parent.has_files else parent.parent

    def alone_in_project(self, tell: Tell = log.warning) -> AbstractContextManager[None]:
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
        for link in self.origins() if self.has_files else ():
            with suppress(GitFailed, OSError):
                common = git_dirs(top / self.meta.repositories[int(link.name)])[1]
                link.unlink()
                link.symlink_to(common, target_is_directory=True)
        for key, path in (self.meta.linked or {}).items():
            if self.meta.linked and key != "path" and Path(path).is_relative_to(self.project):
                self.meta.linked[key] = str(top / Path(path).relative_to(self.project))
        self.meta.project, self.meta.identity = str(top), identity_of(top)
        self.save()

    def remove_files(self) -> None:
        linked = self.meta.linked
        for folder in (*((self.tree, Path(linked["git_dir"])) if linked else ()), self.files):
            remove_tree(folder)
