"""Changing the user's files all or nothing, whatever cuts it short. All of this blocks.

1. The steps are written to a journal, `ID.staging`, and each new file is staged beside its target.
2. The journal becomes `ID.swapping`. Each old file is renamed aside and checked, and the new one put in its place.
3. The first worktree's metadata is replaced by one that names the journal. From this moment the change stands.
4. That of the other worktrees follows. What was set aside is removed, and then the journal.

Before 3, the steps are taken back in reverse. That only renames, so it works on a full disk, and it can be repeated.
"""

import errno
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sidecar.base.errors import Refused
from sidecar.base.files import PLAIN, folder_of, parents_of, status, walk
from sidecar.base.tasks import NO_EXIT
from sidecar.base.text import file_name
from sidecar.workspaces.blobs import Changes, File, alike
from sidecar.workspaces.locks import checkpoint
from sidecar.workspaces.metadata import FILE_NAME, draft_json, write_json
from sidecar.workspaces.survey import is_file
from sidecar.workspaces.worktree import Worktree
from sidecar.workspaces.written import DRAFT

_TO_SYNC = os.O_RDWR if os.name == "nt" else os.O_RDONLY
_SYNCS_AT_ONCE = 16


class Step(NamedTuple):
    action: Literal["take", "make", "put"]
    """Take a file or an emptied folder away; make a folder; put a file in place."""
    name: str
    spare: str = ""
    """Where the file waits: the old one after `take`, the new one before `put`."""
    file: File | None = None
    mode: int = 0
    """Of a folder that is made again."""


class Update(NamedTuple):
    """What a journal makes of a worktree."""

    worktree: Worktree
    fields: dict[str, Any]
    """Of its metadata."""


@dataclass
class Journal:
    _worktree: Worktree
    _root: Path
    _file: Path
    _steps: list[Step]
    _spared: Sequence[str]
    """The folders that stay even if they are left empty."""
    _followers: Sequence[Update] = ()
    """The other worktrees whose changes it writes."""
    kept: list[str] = field(default_factory=list)
    """Sentences on the files that somebody changed meanwhile."""

    def __post_init__(self) -> None:
        self._inode = self._root.stat().st_ino

    @classmethod
    def of(cls, worktree: Worktree, root: Path, file: Path, moves: Changes, folders: Mapping[str, int]) -> "Journal":
        """`folders` are those that there were before the apply that this takes back, with their modes."""
        new = [each for each, move in moves.items() if move.new]
        name = file.stem
        emptied = {each for each in new if _is_folder(root, each)}
        replaced = [each for each in folders if not moves.keys().isdisjoint((each, *parents_of(each)))]
        needed = {*replaced, *(folder for each in (*new, *replaced) for folder in parents_of(each))}
        missing = {folder for folder in needed if not _is_folder(root, folder)}

        def step(action: Literal["take", "put"], target: str, file: File | None) -> Step:
            above = list(parents_of(target))
            home = next(
                (each for each in above if each not in missing and emptied.isdisjoint((each, *parents_of(each)))), ""
            )
            return Step(action, target, f"{home}/{DRAFT}{name}-{os.urandom(4).hex()}".lstrip("/"), file)

        steps = [step("take", each, move.old) for each, move in moves.items() if not move.new]
        steps += [step("take", each, None) for each in sorted(emptied)]
        steps += [Step("make", folder, mode=folders.get(folder, 0)) for folder in sorted(missing)]
        for each in new:
            if old := moves[each].old:
                steps.append(step("take", each, old))
            steps.append(step("put", each, moves[each].new))
        return cls(worktree, root, file, steps, list(folders))

    def carry_out(self, updates: Sequence[Update]) -> None:
        """The first is of its own worktree."""
        meta = replace(self._worktree.meta, settled=self._file.stem, untouched=False, **updates[0].fields)
        self._followers = updates[1:]
        followers = {each.worktree.folder.name: each.fields for each in self._followers}
        with NO_EXIT:
            try:
                self._file.parent.mkdir(mode=0o700, exist_ok=True)
                place = {"workspace": str(self._worktree.folder), "root": str(self._root), "inode": self._inode}
                write_json(self._file, place | {"steps": self._steps, "spared": self._spared, "followers": followers})
                self._stage()
                draft = draft_json(self._worktree.folder / FILE_NAME, asdict(meta))
                self._mark(".swapping")
                for step in self._steps:
                    with _naming(step.name):
                        self._do(step)
                os.replace(draft, self._worktree.folder / FILE_NAME)
            except BaseException:
                self._file.with_name(f"{self._file.name}.new").unlink(missing_ok=True)
                self.take_back()
                raise
            self._worktree.meta = meta
            with suppress(OSError):  # the next command does it
                self.clear_up()

    def _mark(self, phase: str) -> None:
        os.replace(self._file, self._file.with_suffix(phase))
        self._file = self._file.with_suffix(phase)

    def _stage(self) -> None:
        puts = [(step, step.file) for step in self._steps if step.action == "put" and step.file]
        for step, file in puts:
            checkpoint()
            with _naming(step.name):
                self._write(step.spare, file, step.name)
        spares = [step.spare for step, _ in puts]
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:  # so that the disk can take them together
            # A task for each file would cost more than its sync.
            shares = [spares[start::_SYNCS_AT_ONCE] for start in range(min(len(spares), _SYNCS_AT_ONCE))]
            for syncing in [threads.submit(self._sync, share) for share in shares]:
                syncing.result()

    def _sync(self, names: list[str]) -> None:
        for name in names:
            with suppress(PermissionError), folder_of(self._root, name) as (folder, leaf):
                if stat.S_ISREG(os.stat(leaf, dir_fd=folder, follow_symlinks=False).st_mode):
                    with open(os.open(leaf, _TO_SYNC | PLAIN, dir_fd=folder), "rb", buffering=0) as new:
                        os.fsync(new.fileno())

    def _write(self, name: str, file: File, target: str) -> None:
        with folder_of(self._root, name) as (folder, leaf):
            if stat.S_ISLNK(file.mode):
                return os.symlink(os.fsdecode(self._worktree.store.read(file)), leaf, dir_fd=folder)
            with open(os.open(leaf, os.O_WRONLY | os.O_CREAT | os.O_EXCL | PLAIN, 0o600, dir_fd=folder), "wb") as new:
                new.writelines(self._worktree.store.chunks(file.blob))
                new.flush()
                self._like_the_old(target, new.fileno())
            os.chmod(leaf, file.mode & (0o7777 if status(self._root, target) else 0o777), dir_fd=folder)

    def _like_the_old(self, name: str, new: int) -> None:
        """Its owner, group and access list, as far as we may set them."""
        if (old := status(self._root, name)) and stat.S_ISREG(old.st_mode):
            with suppress(PermissionError, AttributeError):
                os.fchown(new, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
            with suppress(OSError, AttributeError):
                for key in os.listxattr(self._root / name, follow_symlinks=False):
                    if key.startswith(("user.", "system.posix_acl")) and "overlay" not in key:
                        os.setxattr(new, key, os.getxattr(self._root / name, key, follow_symlinks=False))

    def _do(self, step: Step) -> None:
        try:
            if step.action == "make":
                with folder_of(self._root, step.name) as (folder, leaf):
                    os.mkdir(leaf, dir_fd=folder)
                    if step.mode:
                        os.chmod(leaf, step.mode | stat.S_IRWXU, dir_fd=folder)
            elif step.action == "put":
                self._move(step.spare, step.name)
            else:
                self._rename(step.name, step.spare)
                if not self._is_intact(step.spare, step.file):
                    raise FileExistsError
        except (FileExistsError, FileNotFoundError):
            raise Refused(f"{file_name(step.name)} was changed at that very moment. Try again") from None

    def _is_intact(self, name: str, file: File | None) -> bool:
        """With no `file`: whether it is a folder with no file in it."""
        if file is None:
            return _is_folder(self._root, name) and all(
                stat.S_ISDIR(each.st_mode) for _, each in walk(self._root, start=name)
            )
        found = status(self._root, name)
        return bool(found and is_file(found) and alike(self._worktree.store.take(self._root, name, keep=False), file))

    def _rename(self, source: str, target: str) -> None:
        with folder_of(self._root, source) as (old, name), folder_of(self._root, target) as (new, new_name):
            os.rename(name, new_name, src_dir_fd=old, dst_dir_fd=new)

    def _move(self, source: str, target: str) -> None:
        """Raises FileExistsError rather than replace a file. A hard link does that in one step."""
        with folder_of(self._root, source) as (old, name), folder_of(self._root, target) as (new, new_name):
            try:
                os.link(name, new_name, src_dir_fd=old, dst_dir_fd=new, follow_symlinks=False)
            except (OSError, NotImplementedError):
                if status(self._root, target):
                    raise FileExistsError(errno.EEXIST, "File exists") from None
                os.rename(name, new_name, src_dir_fd=old, dst_dir_fd=new)
            else:
                os.unlink(name, dir_fd=old)

    def _remove(self, name: str) -> None:
        """A file, or a folder that holds only empty ones."""
        if not status(self._root, name):  # a read-only disk refuses to remove even that
            return
        inside = None
        if _is_folder(self._root, name):
            inside = [each for each, _ in walk(self._root, start=name)]
        for each in reversed([name, *(inside or ())]):
            with suppress(FileNotFoundError, NotADirectoryError), folder_of(self._root, each) as (folder, leaf):
                (os.unlink if inside is None else os.rmdir)(leaf, dir_fd=folder)

    def _require_root(self) -> None:
        """In a folder that has been moved away, every step would seem to need nothing."""
        if self._root.stat().st_ino != self._inode:
            raise FileNotFoundError(errno.ENOENT, "The project has been moved", str(self._root))

    def take_back(self, *, later: bool = False) -> None:
        """`later`, the files that were set aside may be gone: to `git clean` they are litter."""
        if self._file.suffix == ".swapping":
            olds = {step.name: step.file for step in self._steps if step.action == "take" and step.file}
            for step in reversed(self._steps):
                if later and step.action == "take" and step.file:
                    self._write_again(step, step.file)
                self._undo(step, olds.get(step.name))
            self._require_root()
            self._mark(".staging")
        for step in self._steps:
            if step.action == "put":
                self._remove(step.spare)
        self._require_root()
        self._file.unlink(missing_ok=True)

    def _write_again(self, step: Step, file: File) -> None:
        self._remove(draft := f"{step.spare}.new")
        if not (status(self._root, step.spare) or status(self._root, step.name)):
            with suppress(NotADirectoryError), folder_of(self._root, draft, create=True):
                self._write(draft, file, step.name)
                self._rename(draft, step.spare)

    def _undo(self, step: Step, old: File | None) -> None:
        if step.action == "make":
            with suppress(OSError), folder_of(self._root, step.name) as (folder, leaf):
                os.rmdir(leaf, dir_fd=folder)
            return
        spare = status(self._root, step.spare)
        target = status(self._root, step.name)
        if spare and target and os.path.samestat(spare, target):  # half of a move
            self._remove(step.name if step.action == "put" else step.spare)
        elif step.action == "put":
            if not spare and self._is_intact(step.name, step.file):
                self._rename(step.name, step.spare)
            elif not spare and target and not (old and self._is_intact(step.name, old)):
                self.kept.append(f"{file_name(step.name)} was changed since, and stays as it is.")
        elif spare:
            try:
                with folder_of(self._root, step.name, create=True):
                    self._move(step.spare, step.name)
            except (FileExistsError, NotADirectoryError):
                self._keep_both(step)

    def _keep_both(self, step: Step) -> None:
        home = step.spare.rpartition("/")[0]
        leaf = step.name.rpartition("/")[2]
        self._rename(step.spare, name := f"{home}/{leaf[:200]}.before-{step.spare[-8:]}".lstrip("/"))
        self.kept.append(f"The earlier {file_name(step.name)} is kept as {file_name(name)}.")

    def clear_up(self) -> None:
        self._worktree.save_copy()
        for worktree, fields in self._followers:
            if worktree.meta.settled != self._file.stem:
                worktree.meta = replace(worktree.meta, settled=self._file.stem, untouched=False, **fields)
                worktree.save()
        taken = [step for step in self._steps if step.action == "take"]
        for step in taken:
            if not self._is_intact(step.spare, step.file):
                if status(self._root, step.spare):
                    self._keep_both(step)  # a program that had it open has written on
            elif step.file:
                with suppress(FileNotFoundError), folder_of(self._root, step.spare) as (folder, leaf):
                    os.unlink(leaf, dir_fd=folder)
            else:
                self._remove(step.spare)
        working = Path(self._worktree.meta.prefix)
        for emptied in sorted({folder for step in taken for folder in parents_of(step.name)}, reverse=True):
            if not working.is_relative_to(emptied) and emptied not in self._spared:
                with suppress(OSError), folder_of(self._root, emptied) as (folder, leaf):
                    os.rmdir(leaf, dir_fd=folder)
        self._require_root()
        self._file.unlink()


def _is_folder(root: Path, name: str) -> bool:
    return bool((found := status(root, name)) and stat.S_ISDIR(found.st_mode))


@contextmanager
def _naming(target: str) -> Iterator[None]:
    """The user knows no staged file by its name."""
    try:
        yield
    except OSError as error:
        folder = file_name(target.rpartition("/")[0]) or "the project"
        error.filename = f"writing {file_name(target)}" + f": is {folder} read-only?" * isinstance(
            error, PermissionError
        )
        raise
