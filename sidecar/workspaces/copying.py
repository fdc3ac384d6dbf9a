"""Copying files with their modes and times, by which build tools tell what is up to date."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from sidecar.base.files import BY_DESCRIPTOR, folder_of, open_regular, walk
from sidecar.workspaces.cloning import cloned
from sidecar.workspaces.locks import checkpoint
from sidecar.workspaces.survey import is_file

OPAQUE = "user.overlay.opaque"
"""Marks a folder in a layer that hides those of its name in the layers below."""


def copy_files(
    source: Path,
    names: Iterable[str],
    target: Path,
    copy: Path | None = None,
    same: Collection[str] = (),
    *,
    only_clones: bool = False,
) -> list[str]:
    """Returns the names that were not copied. Those in `same` are hard links to `copy`, which never changes."""
    missed = []
    target.mkdir(parents=True, exist_ok=True)
    for folder, group in groupby(sorted((name.rpartition("/")[0], name) for name in names), lambda pair: pair[0]):
        checkpoint()
        os.makedirs(f"{target}/{folder}", exist_ok=True)
        left = [name for _, name in group if not (copy and name in same and linked(copy, name, target))]
        try:
            with folder_of(source, left[0] if left else "") as (place, _):
                missed += [name for name in left if not _copied(place, source, name, target, only_clones)]
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            missed += left
    return missed


def linked(source: Path, name: str, target: Path) -> bool:
    try:
        os.link(f"{source}/{name}", f"{target}/{name}", follow_symlinks=False)
    except (OSError, NotImplementedError):
        return False
    return True


def _copied(folder: int | None, source: Path, name: str, target: Path, only_clones: bool) -> bool:
    if BY_DESCRIPTOR:
        leaf = name.rpartition("/")[2]
    else:
        leaf = f"{source}/{name}"
    copy = f"{target}/{name}"
    try:
        original = open_regular(folder, leaf)
    except (FileNotFoundError, PermissionError):
        return False
    except OSError as error:
        if error.errno == errno.ELOOP:
            os.symlink(os.readlink(leaf, dir_fd=folder), copy)
            found = os.stat(leaf, dir_fd=folder, follow_symlinks=False)
            os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns), follow_symlinks=False)
        return error.errno == errno.ELOOP
    with original:
        found = os.fstat(original.fileno())
        is_locked = getattr(found, "st_flags", 0) & stat.UF_IMMUTABLE  # a clone would be too, and could not be removed
        if is_locked or not cloned(original.fileno(), copy):
            if only_clones:
                return False
            _write_copy(original, found.st_size, copy)
    os.chmod(copy, found.st_mode & 0o777 | stat.S_IRUSR)
    os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))
    return True


def _write_copy(original: BinaryIO, size: int, copy: str) -> None:
    with open(copy, "xb", buffering=0) as new:
        if hasattr(os, "copy_file_range"):  # conda's Python lacks it, even on Linux
            with suppress(OSError):  # it clones where the file system can
                os.copy_file_range(original.fileno(), new.fileno(), size)
        if new.tell() < size:
            with open(new.fileno(), "wb", closefd=False) as rest:
                shutil.copyfileobj(original, rest)


def is_whiteout(found: os.stat_result) -> bool:
    """A layer's mark for a file that was deleted."""
    return stat.S_ISCHR(found.st_mode) and not found.st_rdev


def is_opaque(folder: Path) -> bool:
    assert sys.platform == "linux"
    try:
        return os.getxattr(folder, OPAQUE, follow_symlinks=False) == b"y"
    except OSError:
        return False


def make_opaque(folder: Path) -> None:
    assert sys.platform == "linux"
    os.setxattr(folder, OPAQUE, b"y")


def copy_tree(source: Path, target: Path, *, frozen: bool = False, layer: bool = False) -> None:
    """All of it. A `frozen` one never changes, nor will the copy. A `layer` has marks of what was deleted."""
    names = []
    target.mkdir(parents=True, exist_ok=True)
    for name, found in walk(source):
        if stat.S_ISDIR(found.st_mode):
            (target / name).mkdir(exist_ok=True)
            if layer and is_opaque(source / name):
                make_opaque(target / name)
        elif is_file(found):
            names.append(name)
        elif layer and is_whiteout(found):
            os.mknod(target / name, stat.S_IFCHR)
    copy_files(source, names, target, source, set(names) if frozen else ())
