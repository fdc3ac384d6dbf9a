"""A workspace's own git objects: the versions of the files that changed, byte for byte, with no filter between."""

import hashlib
import io
import os
import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from sidecar.base.errors import Refused
from sidecar.base.files import PLAIN, folder_of, open_regular, parents_of, remove_tree, status
from sidecar.base.folders import scratch
from sidecar.workspaces.git import PLAIN_DIFF, names_in, run_git
from sidecar.workspaces.survey import make_repository

_CHUNK = 1 << 20
_PACKED_CHUNK = 1 << 16


class File(NamedTuple):
    mode: int
    """As `stat` gives it."""
    blob: str

    @property
    def git_mode(self) -> str:
        if stat.S_ISLNK(self.mode):
            return "120000"
        return "100755" if self.mode & stat.S_IXUSR else "100644"


class Change(NamedTuple):
    old: File | None
    new: File | None


Changes = dict[str, Change]


def alike(one: File | None, other: File | None) -> bool:
    """As git would have it, which knows of the permissions only whether a file can be run."""
    if one and other:
        return (one.git_mode, one.blob) == (other.git_mode, other.blob)
    return one is other


def composed(first: Changes, second: Changes) -> Changes:
    """One after the other, less what they leave as it was."""
    both = first | {name: Change(first.get(name, change).old, change.new) for name, change in second.items()}
    return {name: change for name, change in both.items() if not alike(*change)}


def versions_in(changes: Changes) -> list[File]:
    return [file for change in changes.values() for file in change if file]


def changes_from(stored: Mapping[str, list[list[int | str] | None]]) -> Changes:
    """From JSON."""
    return {
        name: Change(*(File(int(side[0]), str(side[1])) if side else None for side in sides))
        for name, sides in stored.items()
    }


class BlobStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def take(self, root: Path, name: str, *, keep: bool = True) -> File:
        """Read a file or a link. Without `keep` nothing is written."""
        with folder_of(root, name) as (folder, leaf):
            mode = os.stat(leaf, dir_fd=folder, follow_symlinks=False).st_mode
            if stat.S_ISLNK(mode):
                return File(mode, self.add(os.fsencode(os.readlink(leaf, dir_fd=folder)), keep=keep))
            with open_regular(folder, leaf) as file:
                return File(mode, self._add(file, keep))

    def add(self, data: bytes, *, keep: bool = True) -> str:
        return self._add(io.BytesIO(data), keep)

    def add_from(self, file: IO[bytes]) -> str:
        return self._add(file, True)

    def adopt(self, other: "BlobStore", files: Iterable[File | None]) -> None:
        """Have these versions too. One that `other` lacks is missed only when it is read."""
        if other.folder == self.folder:
            return
        for blob in {file.blob for file in files if file}:
            source = other._path(blob)
            if os.path.exists(self._path(blob)) or not os.path.exists(source):
                continue
            draft = self._draft()
            try:
                os.link(source, draft)
            except (OSError, NotImplementedError):
                shutil.copyfile(source, draft)
            self._put(draft, blob)

    def has(self, blob: str) -> bool:
        """It counts as a use, by which a cache of them knows what to keep."""
        try:
            os.utime(self._path(blob))
        except FileNotFoundError:
            return False
        return True

    def _add(self, file: IO[bytes], keep: bool) -> str:
        blob = self._read(file, None)
        if keep and not os.path.exists(self._path(blob)):
            draft = self._draft()
            try:
                with open(draft, "wb") as output:
                    blob = self._read(file, output)  # it may have changed meanwhile
                self._put(draft, blob)
            except BaseException:
                with suppress(FileNotFoundError):
                    os.unlink(draft)
                raise
        return blob

    def _draft(self) -> str:
        if not os.path.exists(f"{self.folder}/HEAD"):
            make_repository(self.folder)
        return f"{self.folder}/objects/tmp_{os.urandom(6).hex()}"

    def _put(self, draft: str, blob: str) -> None:
        try:
            os.replace(draft, self._path(blob))
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self._path(blob)), exist_ok=True)
            os.replace(draft, self._path(blob))

    @staticmethod
    def _read(file: IO[bytes], output: BinaryIO | None) -> str:
        left = file.seek(0, os.SEEK_END)
        file.seek(0)
        digest = hashlib.sha1(usedforsecurity=False)
        packer = zlib.compressobj(1) if output else None
        chunk = b"blob %d\0" % left
        while chunk:
            digest.update(chunk)
            if output and packer:
                output.write(packer.compress(chunk))
            left -= len(chunk := file.read(min(_CHUNK, left)))
        if left:
            raise Refused("a file was being written while it was read; try again")
        if output and packer:
            output.write(packer.flush())
        return digest.hexdigest()

    def _path(self, blob: str) -> str:
        """As text, since making a `Path` takes as long as reading a small file."""
        return f"{self.folder}/objects/{blob[:2]}/{blob[2:]}"

    def chunks(self, blob: str) -> Iterator[bytes]:
        """Raises Refused, at the latest after the last one, if the object is damaged."""
        unpacker = zlib.decompressobj()
        first = True
        try:
            with open(self._path(blob), "rb", buffering=0) as file:
                while not unpacker.eof and (packed := unpacker.unconsumed_tail or file.read(_PACKED_CHUNK)):
                    data = unpacker.decompress(packed, _CHUNK)
                    yield data.partition(b"\0")[2] if first else data
                    first = False
        except (FileNotFoundError, zlib.error):
            pass
        if not unpacker.eof:
            raise Refused(f"{self._path(blob)} is missing or damaged. Restore it from a backup")

    def read(self, file: File) -> bytes:
        return b"".join(self.chunks(file.blob))

    def head(self, file: File, most: int) -> bytes:
        """At least its first `most` bytes."""
        data = bytearray()
        for chunk in self.chunks(file.blob):
            data += chunk
            if len(data) > most:
                break
        return bytes(data)

    def write(self, files: Mapping[str, File | None], root: Path) -> None:
        """Into a folder of ours that nobody else uses. None is a file that goes. No link is followed."""
        for name in (name for name in files if (found := status(root, name)) and not stat.S_ISDIR(found.st_mode)):
            os.unlink(root / name)
            if files[name] is None:
                for emptied in parents_of(name):
                    with suppress(OSError):
                        os.rmdir(root / emptied)
        for name, file in files.items():
            if file is None:
                continue
            with folder_of(root, name, create=True) as (folder, leaf):
                remove_tree(root / name)
                if stat.S_ISLNK(file.mode):
                    os.symlink(os.fsdecode(self.read(file)), leaf, dir_fd=folder)
                    continue
                with open(
                    os.open(leaf, os.O_WRONLY | os.O_CREAT | PLAIN, file.mode & 0o777, dir_fd=folder), "wb"
                ) as new:
                    new.writelines(self.chunks(file.blob))

    def compared(self, changes: Mapping[str, Change], *options: str) -> bytes:
        """What `git diff-tree` says of them."""
        if not changes:
            return b""
        with scratch() as folder:
            trees = []
            for side in (0, 1):
                index = {"GIT_INDEX_FILE": str(folder / str(side))}
                files = {name: file for name, change in changes.items() if (file := change[side])}
                self._git("update-index", "-z", "--index-info", env=index, stdin=index_rows(files))
                trees.append(self._git("write-tree", env=index).decode().strip())
        return self._git("diff-tree", "-r", *PLAIN_DIFF, *options, *trees)

    def changed_lines(self, changes: Mapping[str, Change]) -> int:
        """A binary file counts as one."""
        counts = (row.split(b"\t")[:2] for row in self.compared(changes, "--numstat", "-M").splitlines())
        return sum(int(added) + int(removed) if added.isdigit() else 1 for added, removed in counts)

    def renames(self, gone: Mapping[str, File], new: Mapping[str, File]) -> dict[str, str]:
        """For each of `gone` that is much like one of `new`, that one's name."""
        if not (gone and new):
            return {}
        changes = {name: Change(file, None) for name, file in gone.items()}
        changes |= {name: Change(None, file) for name, file in new.items()}
        words = names_in(self.compared(changes, "--find-renames", "--diff-filter=R", "--name-status", "-z"))
        return dict(zip(words[1::3], words[2::3], strict=True))

    def _git(self, *args: str, env: Mapping[str, str] | None = None, stdin: bytes = b"") -> bytes:
        return run_git(self.folder, "--git-dir=.", "-c", "core.protectNTFS=false", *args, env=env, stdin=stdin)


def index_rows(files: Mapping[str, File]) -> bytes:
    """For `git update-index -z --index-info`."""
    return os.fsencode("".join(f"{file.git_mode} {file.blob}\t{name}\0" for name, file in files.items()))
