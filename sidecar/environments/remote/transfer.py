"""Files on the stream: git's blobs, in pieces, each checked against its name when it is whole. All of this blocks."""

import base64
import os
import re
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from sidecar.base.errors import Refused
from sidecar.base.files import folder_of, open_regular, parents_of
from sidecar.base.text import one_line
from sidecar.permissions.patterns import matcher
from sidecar.workspaces.blobs import BlobStore, Change, File, alike
from sidecar.workspaces.changes import shown
from sidecar.workspaces.locks import checkpoint, in_turn
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.worktree import Worktree

MOST_FILES = 100_000
MOST_BYTES = 1 << 30
"""Of one pull."""
LEAST_BYTES = 4096
"""What a piece counts for, however small it is."""
_PIECE = 1 << 20
Files = dict[str, File | None]
Batch = list[tuple[str, str, bool]]
"""Pieces: a blob's name, some of its bytes, and whether they are its last."""


def batches(blobs: Iterable[str], chunks_of: Callable[[str], Iterable[bytes]]) -> Iterator[Batch]:
    batch = Batch()
    size = 0
    for blob in blobs:
        for chunk in filter(None, chunks_of(blob)):
            batch.append((blob, base64.b64encode(zlib.compress(chunk, 1)).decode(), False))
            if (size := size + len(batch[-1][1]) + 100) > _PIECE // 2:
                yield batch
                batch = Batch()
                size = 0
        batch.append((blob, "", True))
    if batch:
        yield batch


def chunks_in(root: Path, name: str) -> Iterator[bytes]:
    with folder_of(root, name) as (folder, leaf):
        if stat.S_ISLNK(os.stat(leaf, dir_fd=folder, follow_symlinks=False).st_mode):
            yield os.fsencode(os.readlink(leaf, dir_fd=folder))
            return
        with open_regular(folder, leaf) as file:
            yield from iter(lambda: file.read(_PIECE), b"")


class Intake:
    """Takes only the blobs that a store lacks of those wanted, and no more than so many bytes."""

    def __init__(self, store: BlobStore, wanted: Iterable[str], room: float = float("inf")) -> None:
        self._store = store
        self.room = room
        self._spool: IO[bytes] | None = None
        self.lacking = sorted(blob for blob in set(wanted) if not store.has(blob))
        self._left = set(self.lacking)

    @property
    def whole(self) -> bool:
        return not self._left

    def take(self, batch: Any) -> None:
        try:
            for blob, data, last in batch or [(None, "", False)]:
                spool = self._spool or tempfile.SpooledTemporaryFile(_PIECE, dir=str(self._store.folder.parent))  # noqa: SIM115
                chunk = b""
                if not last:
                    chunk = zlib.decompressobj().decompress(base64.b64decode(data), _PIECE)
                self._spool = None if last else spool
                self.room = self.room - max(len(chunk), LEAST_BYTES)
                if blob not in self._left or self.room < 0:
                    raise Refused(f"it sent files that were not asked for, or more than {MOST_BYTES >> 20} MiB")
                spool.write(chunk)
                if last:
                    with spool:
                        if self._store.add_from(spool) != blob:
                            raise Refused("a file did not arrive as it was named")
                    self._left.remove(blob)
        except (ValueError, TypeError, zlib.error):
            raise Refused("it sent what is no file") from None


def spelled(files: Mapping[str, File | None]) -> dict[str, Any]:
    """For the stream. A name is bytes, which need not be text."""
    return {os.fsencode(name).decode("latin-1"): file and list(file) for name, file in files.items()}


def checked(told: Any) -> Files:
    """What `spelled` gave, if that is a set of files in a project."""
    files: Files = {}
    if not isinstance(told, dict) or len(told) > 10 * MOST_FILES:
        raise Refused("it sent no list of files, or too long a one")
    for text, file in told.items():
        name = os.fsdecode(text.encode("latin-1", "replace"))
        parts = re.split(r"[/\\:]" if os.name == "nt" else "/", name)
        fits = file is None or (
            isinstance(file, list) and [*map(type, file)] == [int, str] and re.fullmatch("[0-9a-f]{40}", file[1])
        )
        if (
            not fits
            or "\0" in name
            or len(name) > 4000
            or any(part.casefold() in ("", ".", "..", ".git") for part in parts)
        ):
            raise Refused(f"it sent {one_line(name, 100)!r}, which is no file in the project")
        files[name] = file and File(
            0o120777 if file[0] >> 12 == 0o12 else 0o100644 | 0o111 * bool(file[0] & 0o100), file[1]
        )
    if clash := next((name for name, file in files.items() if file and any(map(files.get, parents_of(name)))), None):
        raise Refused(f"it sent {one_line(clash, 100)!r}, which lies in another of its files")
    return files


def base_of(worktree: Worktree) -> dict[str, File]:
    """The files that it began with. All attempts on one frozen copy share the work of naming them."""
    assert worktree.frozen
    listing = worktree.frozen / "blobs.json"
    with in_turn(worktree.frozen / "blobs.lock", "reading the project's files"):
        if (known := read_json(listing)) is None:
            known = {}
            for name in worktree.manifest():
                checkpoint()
                known[name] = worktree.store.take(worktree.base, name, keep=False)
            write_json(listing, known)
    files: Files = {name: File(*file) for name, file in known.items()}
    files |= {name: change.new for name, change in worktree.inherited().items()}
    return {name: file for name, file in files.items() if file}


def keep_work(worktree: Worktree, base: Mapping[str, File], files: Files) -> None:
    """Their contents are in its store. No file that came from elsewhere is laid out here before `apply`."""
    protects = matcher(tuple(worktree.meta.protected))
    changes = {}
    inherited = worktree.inherited()
    for name, short in zip(files, shown(worktree, files), strict=True):
        if not (protects(short) or alike(base.get(name), files[name])):
            old = base.get(name)
            if old and name not in inherited:
                old = worktree.store.take(worktree.base, name)
            changes[name] = Change(old, files[name])
    write_json(worktree.folder / "changes.json", dict(sorted(changes.items())))
