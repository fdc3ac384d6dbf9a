"""Reading and writing for the tool bridge, so that a link swapped in after the fence's check leads nowhere.

The fence hands over a path with no links in it; here each folder is opened without following any. They block.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MAX_FILE_BYTES = 16 << 20
_BY_DESCRIPTOR = os.open in os.supports_dir_fd
_PLAIN = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class TooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"a file is larger than the tool bridge's limit of {MAX_FILE_BYTES >> 20} MiB")


@contextmanager
def _parent(path: Path, *, create: bool) -> Iterator[tuple[int | None, str]]:
    """The folder of `path`, and its name in there."""
    if not _BY_DESCRIPTOR:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield None, str(path)
        return
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(path.anchor, flags)
    try:
        for name in path.parts[1:-1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, flags, dir_fd=folder)
            os.close(outer)
        yield folder, path.name
    finally:
        os.close(folder)


def _regular(found: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    return found


def read_text(path: Path) -> str:
    with _parent(path, create=False) as (folder, name):
        descriptor = os.open(name, os.O_RDONLY | _PLAIN, dir_fd=folder)
    try:
        _regular(os.fstat(descriptor))
        with open(descriptor, "rb", closefd=False) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    finally:
        os.close(descriptor)
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge
    try:
        return data.decode()
    except UnicodeDecodeError:  # a lossy reading would be written back by the next edit
        raise OSError(errno.EILSEQ, "Not UTF-8 text") from None


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step: a full disk loses nothing, and a hard link's other name is not changed."""
    with _parent(path, create=True) as (folder, name):
        mode = None
        with suppress(FileNotFoundError):
            mode = stat.S_IMODE(_regular(os.stat(name, dir_fd=folder, follow_symlinks=False)).st_mode)
        if mode is not None and not mode & 0o222:
            raise OSError(errno.EACCES, "The file is read-only")
        draft = os.path.join(os.path.dirname(name), f".acp-sidecar-{os.urandom(6).hex()}")
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _PLAIN, mode or 0o666, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(text.encode())
                if mode is not None and _BY_DESCRIPTOR:
                    os.fchmod(descriptor, mode)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
