"""The workspace of a child that works on the user's own files. Nothing is stored for it. All of this blocks."""

import os
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import open_regular, walk
from sidecar.base.text import file_name
from sidecar.permissions.fence import Fence
from sidecar.workspaces.blobs import Change, File
from sidecar.workspaces.changes import CACHES
from sidecar.workspaces.git import GitFailed, run_git
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import Stamps, differing, digest_of, is_file, stamp_of, survey

_MOST_READ = 4 << 20
_MOST_WITHOUT_GIT = 50_000


class InPlace:
    """A version of a file is known by its stamp. Names are from the working folder, or absolute outside it."""

    has_own_files = False

    def __init__(self, fence: Fence, start: Stamps | None = None) -> None:
        """`start` saves a look at the files."""
        self._fence = fence
        self._start = stamps_in(fence) if start is None else start
        self._not_the_childs: set[str] = set()

    def start(self) -> Snapshot:
        """Only until the child begins."""
        return self.snapshot()

    def own_part(self, snapshot: Snapshot) -> Snapshot:
        return snapshot

    def after_check(self, checked: Snapshot) -> Snapshot:
        """With no layer, what the check wrote is still there."""
        self._not_the_childs |= differing(checked.changes, self.snapshot().changes)
        return self.snapshot()

    def changed_files(self, seen: set[str]) -> set[str]:
        return seen - self._not_the_childs

    def snapshot(self, *, keep: bool = True) -> Snapshot:
        present = stamps_in(self._fence)
        changes = {}
        for name in sorted(differing(self._start, present) - self._not_the_childs):
            changes[name] = Change(_version(self._start, name), _version(present, name))
        earlier = {old: name for name, (old, _) in changes.items()}
        later = {new: name for name, (_, new) in changes.items()}
        cwd = self._fence.roots[0]

        def contents(file: File) -> bytes:
            if file in later:
                return _present(cwd / later[file])
            return _staged(cwd, earlier[file])

        return Snapshot(digest_of(self._start), "", changes, contents, present.__contains__)


def stamps_in(fence: Fence) -> Stamps:
    """Of the files in its folders that are not ignored, named as from the working folder."""
    found: Stamps = {}
    for root in fence.roots:
        try:
            files = survey(root.resolve(), fence.hidden).files
        except GitFailed:
            files = _without_git(root.resolve(), fence.hidden)
        prefix = "" if root == fence.roots[0] else f"{root}/"
        found |= {file_name(prefix + name): stamp[:3] for name, stamp in files.items()}
    return found


def _without_git(root: Path, hidden: tuple[Path, ...]) -> Stamps:
    found = {}
    skipped = {*CACHES, ".git"}
    for name, each in walk(root, lambda name, _: name.rpartition("/")[2] not in skipped and root / name not in hidden):
        if is_file(each):
            found[name] = stamp_of(each)
        if len(found) > _MOST_WITHOUT_GIT:  # a home folder, say
            return {}
    return found


def _version(stamps: Stamps, name: str) -> File | None:
    if name not in stamps:
        return None
    return File(stamps[name][0], digest_of((name, stamps[name])))


def _staged(cwd: Path, name: str) -> bytes:
    """Git's version stands in for the file as it was."""
    try:
        return run_git(cwd, "cat-file", "blob", f":./{name}")[:_MOST_READ]
    except GitFailed:
        return b"?"


def _present(path: Path) -> bytes:
    with suppress(OSError), open_regular(None, os.fspath(path)) as file:
        return file.read(_MOST_READ)
    return b""
