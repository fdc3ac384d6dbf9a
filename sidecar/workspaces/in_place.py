"""Snapshots of a child that works on the user's own files. Nothing is stored for them. All of this blocks."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import open_regular
from sidecar.permissions.fence import Fence
from sidecar.workspaces.blobs import Change, File
from sidecar.workspaces.git import GitFailed, run_git
from sidecar.workspaces.layout.writes import stamps_in
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import Stamps, differing, digest_of

_MOST_READ = 4 << 20


class InPlace:
    """A version of a file is known by its stamp. Names are from the working folder, or absolute outside it."""

    def __init__(self, fence: Fence) -> None:
        self._fence = fence
        self._start = stamps_in(fence)

    def snapshot(self, left_out: Collection[str] = ()) -> Snapshot:
        """`left_out` are files whose changes are not the child's."""
        present = stamps_in(self._fence)
        changes = {}
        for name in sorted(differing(self._start, present).difference(left_out)):
            changes[name] = Change(_version(self._start, name), _version(present, name))
        earlier = {old: name for name, (old, _) in changes.items()}
        later = {new: name for name, (_, new) in changes.items()}
        cwd = self._fence.roots[0]

        def contents(file: File) -> bytes:
            return _present(cwd / later[file]) if file in later else _staged(cwd, earlier[file])

        return Snapshot(digest_of(self._start), "", changes, contents, present.__contains__)


def _version(stamps: Stamps, name: str) -> File | None:
    return File(stamps[name][0], digest_of((name, stamps[name]))) if name in stamps else None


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
