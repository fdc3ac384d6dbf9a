"""Listing a folder that a child has written in."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import folder_of, walk
from sidecar.workspaces.copying import is_whiteout
from sidecar.workspaces.survey import is_file

DRAFT = ".acp-sidecar-"
"""How the names of our own unfinished files begin."""


def entries_in(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    for name, found in walk(root, lambda name, _: not name.endswith((".git/objects", ".git/lfs"))):
        _make_readable(root, name, found)
        yield name, found


def is_childs_file(name: str, found: os.stat_result) -> bool:
    return is_file(found) and not name.rpartition("/")[2].startswith(DRAFT)


def _make_readable(root: Path, name: str, found: os.stat_result) -> None:
    """A child's `chmod 000` must not make its work look deleted."""
    if stat.S_ISDIR(found.st_mode):
        needed = stat.S_IRUSR | stat.S_IXUSR
    else:
        needed = stat.S_IRUSR
    if found.st_mode & needed != needed and not is_whiteout(found):
        with suppress(OSError, NotImplementedError), folder_of(root, name) as (folder, leaf):
            os.chmod(leaf, stat.S_IMODE(found.st_mode) | needed, dir_fd=folder, follow_symlinks=False)
