"""Reading and writing for the tool bridge, so that a link swapped in after the fence's check leads nowhere.

The fence hands over a path with no links in it; here each folder is opened without following any. They block.
"""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import BY_DESCRIPTOR, PLAIN, folder_of, open_regular, regular
from sidecar.base.view import View
from sidecar.environments.errors import MAX_FILE_BYTES, TooLarge


def read_text(path: Path, view: View) -> str:
    with folder_of(*view.split(path)) as (folder, name), open_regular(folder, name) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge
    try:
        return data.decode()
    except UnicodeDecodeError:  # a lossy reading would be written back by the next edit
        raise OSError(errno.EILSEQ, "Not UTF-8 text") from None


def write_text(path: Path, text: str, view: View) -> None:
    """Replace the file in one step: a full disk loses nothing, and a hard link's other name is not changed."""
    with folder_of(*view.split(path), create=True) as (folder, name):
        mode = None
        with suppress(FileNotFoundError):
            mode = stat.S_IMODE(regular(os.stat(name, dir_fd=folder, follow_symlinks=False)).st_mode)
        if mode is not None and not mode & 0o222:
            raise OSError(errno.EACCES, "The file is read-only")
        draft = os.path.join(os.path.dirname(name), f".acp-sidecar-{os.urandom(6).hex()}")
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | PLAIN, mode or 0o666, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(text.encode())
                if mode is not None and BY_DESCRIPTOR:
                    os.fchmod(descriptor, mode)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
