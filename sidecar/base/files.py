"""Files in folders that an agent can change: no link that it swaps in is ever followed. All of this blocks."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO

BY_DESCRIPTOR = os.open in os.supports_dir_fd
PLAIN = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


@contextmanager
def folder_of(root: Path, name: str | PurePath, *, create: bool = False) -> Iterator[tuple[int | None, str]]:
    """For the `dir_fd` and the path of a call in `os`: the folder of `root/name`, and its name in there."""
    *steps, leaf = _parts(name)
    if not BY_DESCRIPTOR:
        if create:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
        yield None, str(root / name)
        return
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
    folder = os.open(root, flags)
    try:
        for step in steps:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=folder)
            outer = folder
            folder = os.open(step, flags | os.O_NOFOLLOW, dir_fd=folder)
            os.close(outer)
        yield folder, leaf
    finally:
        os.close(folder)


def _parts(name: str | PurePath) -> Sequence[str]:
    if isinstance(name, str) and os.name == "posix":  # several times as quick, and this runs for each file
        parts = name.split("/")
        if "" not in parts and "." not in parts:
            return parts
    return PurePath(name).parts or (".",)


def regular(found: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    return found


def open_regular(folder: int | None, leaf: str) -> BinaryIO:
    descriptor = os.open(leaf, os.O_RDONLY | PLAIN, dir_fd=folder)
    try:
        regular(os.fstat(descriptor))
        return open(descriptor, "rb")
    except BaseException:
        os.close(descriptor)
        raise


def read_file(root: Path, name: str, most: int) -> bytes:
    """Raises OSError unless it is a regular file of at most so many bytes."""
    with folder_of(root, name) as place, open_regular(*place) as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise OSError(errno.EFBIG, "File too large", name)
    return data


def replace_file(root: Path, name: str, data: bytes, *, keep_times: bool = True) -> None:
    """In one step, so that its other hard links keep the earlier content. It keeps its mode."""
    with folder_of(root, name) as (folder, leaf):
        old = regular(os.stat(leaf, dir_fd=folder, follow_symlinks=False))
        draft = os.path.join(os.path.dirname(leaf), f".acp-sidecar-{os.urandom(6).hex()}")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | PLAIN
        with open(os.open(draft, flags, stat.S_IMODE(old.st_mode), dir_fd=folder), "wb") as file:
            file.write(data)
            file.flush()
            if keep_times:
                os.utime(file.fileno() if BY_DESCRIPTOR else draft, ns=(old.st_atime_ns, old.st_mtime_ns))
        os.replace(draft, leaf, src_dir_fd=folder, dst_dir_fd=folder)


def status(root: Path, name: str) -> os.stat_result | None:
    """None when there is nothing there, or when the way to it is not all folders."""
    try:
        with folder_of(root, name) as (folder, leaf):
            return os.stat(leaf, dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def walk(
    root: Path, enter: Callable[[str, os.stat_result], bool] = lambda name, found: True, start: str = ""
) -> Iterator[tuple[str, os.stat_result]]:
    """All below `root/start`, each folder before its contents, named from `root` with slashes.

    What vanishes meanwhile is left out, and so are the contents of a folder that cannot be read.
    """
    folders = [f"{start}/" if start else ""]
    while folders:
        prefix = folders.pop()
        try:
            entries = _entries_of(f"{root}/{prefix}")
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        for leaf, found in entries:
            yield (name := prefix + leaf), found
            if stat.S_ISDIR(found.st_mode) and enter(name, found):
                folders.append(f"{name}/")


def _entries_of(folder: str) -> list[tuple[str, os.stat_result]]:
    """By a descriptor, so that the system does not look up the folder's whole path for each."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY) if BY_DESCRIPTOR else None
    entries = []
    try:
        for entry in list(os.scandir(folder if descriptor is None else descriptor)):
            try:
                entries.append((entry.name, entry.stat(follow_symlinks=False)))
            except (FileNotFoundError, PermissionError):
                continue
    finally:
        if descriptor is not None:
            os.close(descriptor)
    return entries


def remove_entry(root: Path, name: str | PurePath) -> None:
    """A file, a link or a whole folder, if there is one."""
    found = status(root, str(name))
    if found and stat.S_ISDIR(found.st_mode):
        remove_tree(root / name)
    elif found:
        os.unlink(root / name)


def cleared(root: Path, name: PurePath) -> Path:
    """`root/name`, with nothing there and only folders on the way. Nobody else may be at work in `root`."""
    for folder in reversed(name.parents[:-1]):
        found = status(root, str(folder))
        if found and stat.S_ISDIR(found.st_mode):
            os.chmod(root / folder, stat.S_IMODE(found.st_mode) | stat.S_IRWXU)
        else:
            remove_entry(root, folder)
            os.mkdir(root / folder, 0o700)
    remove_entry(root, name)
    return root / name


def parents_of(name: str) -> Iterator[str]:
    """`a/b` and `a`, for `a/b/c`."""
    while name := name.rpartition("/")[0]:
        yield name


def remove_tree(folder: Path) -> None:
    """Also what has been made read-only, as Go's modules and an overlay's work folder are."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        for name, found in walk(folder):
            if stat.S_ISDIR(found.st_mode) or (os.name == "nt" and stat.S_ISREG(found.st_mode)):
                with suppress(OSError):
                    (folder / name).chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
