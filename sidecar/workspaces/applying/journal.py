"""Changing the user's files all or nothing, whatever cuts it short. All of this blocks.

1. The steps are written to a journal, `ID.staging`, and each new file is staged beside its target.
2. The journal becomes `ID.swapping`. Each old file is renamed aside and checked, and the new one put in its place.
3. The workspace's description is replaced by one that names the journal. From this moment the change stands.
4. What was set aside is removed, and then the journal.

Before 3, the steps are taken back in reverse. That only renames, so it works on a full disk, and it can be repeated.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Literal, NamedTuple

from sidecar.base import log
from sidecar.base.errors import Refused
from sidecar.base.files import PLAIN, folder_of, parents_of, status, walk
from sidecar.base.tasks import NO_EXIT
from sidecar.base.text import file_name, listed
from sidecar.workspaces.changes import DRAFT
from sidecar.workspaces.description import FILE_NAME, JOURNALS, Description, draft_json, read_json, write_json
from sidecar.workspaces.store import Changes, File, alike
from sidecar.workspaces.survey import is_file
from sidecar.workspaces.waiting import Tell, checkpoint
from sidecar.workspaces.workspace import Workspace


class Step(NamedTuple):
    action: Literal["take", "make", "put"]
    """Take a file or an emptied folder away; make a folder; put a file in place."""
    name: str
    spare: str = ""
    """Where the file waits: the old one after `take`, the new one before `put`."""
    file: File | None = None


class Journal:
    def __init__(self, workspace: Workspace, root: Path, file: Path, steps: list[Step]) -> None:
        self._workspace, self._root, self._file, self._steps = workspace, root, file, steps
        self.kept: list[str] = []
        """Sentences on the files that somebody changed meanwhile."""

    @classmethod
    def of(cls, workspace: Workspace, root: Path, shelf: Path, name: str, moves: Changes) -> "Journal":
        """`shelf` is the folder for its file."""
        new = [each for each, move in moves.items() if move.new]
        emptied = {each for each in new if _is_folder(root, each)}
        missing = {folder for each in new for folder in parents_of(each) if not _is_folder(root, folder)}

        def step(action: Literal["take", "put"], target: str, file: File | None) -> Step:
            above = list(parents_of(target))
            home = next(
                (each for each in above if each not in missing and emptied.isdisjoint((each, *parents_of(each)))), ""
            )
            return Step(action, target, f"{home}/{DRAFT}{name}-{os.urandom(4).hex()}".lstrip("/"), file)

        steps = [step("take", each, move.old) for each, move in moves.items() if not move.new]
        steps += [step("take", each, None) for each in sorted(emptied)]
        steps += [Step("make", folder) for folder in sorted(missing)]
        for each in new:
            steps += [step("take", each, old)] if (old := moves[each].old) else []
            steps.append(step("put", each, moves[each].new))
        return cls(workspace, root, shelf / f"{name}.staging", steps)

    def carry_out(self, about: Description) -> None:
        """`about` becomes the workspace's description, and its `settled` is this journal's name."""
        with NO_EXIT:
            try:
                self._file.parent.mkdir(mode=0o700, exist_ok=True)
                write_json(self._file, {"workspace": str(self._workspace.folder), "steps": self._steps})
                self._stage()
                draft = draft_json(self._workspace.folder / FILE_NAME, asdict(about))
                self._mark(".swapping")
                for step in self._steps:
                    self._do(step)
                os.replace(draft, self._workspace.folder / FILE_NAME)
            except BaseException:
                self._file.with_name(f"{self._file.name}.new").unlink(missing_ok=True)
                self.take_back()
                raise
            self._workspace.about = about
            with suppress(OSError):  # the next command does it
                self.clear_up()

    def _mark(self, phase: str) -> None:
        os.replace(self._file, self._file.with_suffix(phase))
        self._file = self._file.with_suffix(phase)

    def _stage(self) -> None:
        puts = [(step, step.file) for step in self._steps if step.action == "put" and step.file]
        for step, file in puts:
            checkpoint()
            with folder_of(self._root, step.spare) as (folder, leaf):
                if stat.S_ISLNK(file.mode):
                    os.symlink(os.fsdecode(self._workspace.store.read(file)), leaf, dir_fd=folder)
                    continue
                with open(
                    os.open(leaf, os.O_WRONLY | os.O_CREAT | os.O_EXCL | PLAIN, 0o600, dir_fd=folder), "wb"
                ) as new:
                    new.writelines(self._workspace.store.chunks(file.blob))
                    new.flush()
                    self._like_the_old(step.name, new.fileno())
                os.chmod(
                    leaf, stat.S_IMODE(file.mode) & (0o7777 if status(self._root, step.name) else 0o777), dir_fd=folder
                )
        for step, _ in puts:  # afterwards, so that the disk can take them together
            with suppress(PermissionError), folder_of(self._root, step.spare) as (folder, leaf):
                if stat.S_ISREG(os.stat(leaf, dir_fd=folder, follow_symlinks=False).st_mode):
                    with open(os.open(leaf, os.O_RDWR | PLAIN, dir_fd=folder), "wb") as new:
                        os.fsync(new.fileno())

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
        return bool(found and is_file(found) and alike(self._workspace.store.take(self._root, name, keep=False), file))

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
        inside = [each for each, _ in walk(self._root, start=name)] if _is_folder(self._root, name) else None
        for each in reversed([name, *(inside or ())]):
            with suppress(FileNotFoundError, NotADirectoryError), folder_of(self._root, each) as (folder, leaf):
                (os.unlink if inside is None else os.rmdir)(leaf, dir_fd=folder)

    def take_back(self) -> None:
        if self._file.suffix == ".swapping":
            for step in reversed(self._steps):
                self._undo(step)
            self._mark(".staging")
        for step in self._steps:
            if step.action == "put":
                self._remove(step.spare)
        self._file.unlink(missing_ok=True)

    def _undo(self, step: Step) -> None:
        if step.action == "make":
            with suppress(OSError), folder_of(self._root, step.name) as (folder, leaf):
                os.rmdir(leaf, dir_fd=folder)
            return
        spare, target = status(self._root, step.spare), status(self._root, step.name)
        if spare and target and os.path.samestat(spare, target):  # half of a move
            self._remove(step.name if step.action == "put" else step.spare)
        elif step.action == "put":
            if not spare and self._is_intact(step.name, step.file):
                self._rename(step.name, step.spare)
            elif not spare and target:
                self.kept.append(f"{file_name(step.name)} was changed since, and stays as it is.")
        elif spare:
            try:
                with folder_of(self._root, step.name, create=True):
                    self._move(step.spare, step.name)
            except (FileExistsError, NotADirectoryError):
                self._keep_both(step)

    def _keep_both(self, step: Step) -> None:
        home, leaf = step.spare.rpartition("/")[0], step.name.rpartition("/")[2]
        self._move(step.spare, name := f"{home}/{leaf[:200]}.before-{step.spare[-8:]}".lstrip("/"))
        self.kept.append(f"The earlier {file_name(step.name)} is kept as {file_name(name)}.")

    def clear_up(self) -> None:
        taken = [step for step in self._steps if step.action == "take"]
        for step in taken:
            if status(self._root, step.spare) and not self._is_intact(step.spare, step.file):
                self._keep_both(step)  # a program that had it open has written on
            self._remove(step.spare)
        working = Path(self._workspace.about.prefix)
        for emptied in sorted({folder for step in taken for folder in parents_of(step.name)}, reverse=True):
            if not working.is_relative_to(emptied):
                with suppress(OSError), folder_of(self._root, emptied) as (folder, leaf):
                    os.rmdir(leaf, dir_fd=folder)
        self._file.unlink()


def _is_folder(root: Path, name: str) -> bool:
    return bool((found := status(root, name)) and stat.S_ISDIR(found.st_mode))


def _unfinished(shelf: Path) -> Iterator[tuple[Path, Workspace]]:
    for file in sorted(shelf.glob("*ing")):
        if (stored := read_json(file)) and (workspace := Workspace.at(Path(stored["workspace"]))):
            yield file, workspace


def _finish(file: Path, workspace: Workspace, root: Path, tell: Tell) -> None:
    """The caller holds the lock under which the journal was written, so its writer is gone."""
    if (stored := read_json(file)) is None:
        return
    workspace.reload()
    steps = [Step(action, name, spare, each and File(*each)) for action, name, spare, each in stored["steps"]]
    journal, whose = Journal(workspace, root, file, steps), f"An apply or undo of {workspace.folder.name[:8]}"
    stands = workspace.about.settled == file.stem
    try:
        with NO_EXIT:
            (journal.clear_up if stands else journal.take_back)()
    except OSError as error:
        raise Refused(
            f"{whose} in {workspace.project} was cut short, and cannot be put right yet: {error}. "
            "Mend that, and try again"
        ) from None
    names = listed(sorted({step.name for step in steps if step.file}), 5)
    result = "It has now been completed" if stands else "It has now been rolled back"
    tell(" ".join([f"{whose} in {workspace.project} was cut short ({names}). {result}.", *journal.kept]))


def recover(state: Path, tell: Tell = log.warning) -> None:
    """Complete or take back what a kill has interrupted in any project."""
    for file, workspace in _unfinished(state / JOURNALS):
        with suppress(Refused):
            workspace.find_project(Path())
        if workspace.project.is_dir():
            with workspace.alone_in_project(tell):
                for phase in (".staging", ".swapping"):
                    _finish(file.with_suffix(phase), workspace, workspace.project, tell)


def recover_in(parent: Workspace, root: Path) -> None:
    """The same for what was being applied to a workspace, which the caller has just claimed."""
    for file, workspace in _unfinished(parent.folder / JOURNALS):
        _finish(file, workspace, root, log.warning)
