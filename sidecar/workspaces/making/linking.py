"""Large ignored folders, such as `node_modules`, as hard links in a folder of ours.

That folder is the lowest layer of a workspace, so nothing writes to it. Unlike a mount of the user's own folder, it
lets a child remove or rename the whole, and it stays as it is when the user installs or builds.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import remove_tree
from sidecar.workspaces.description import read_json, write_json
from sidecar.workspaces.survey import digest_of
from sidecar.workspaces.waiting import checkpoint, key_of

_MOST_ENTRIES = 200_000
Entries = dict[str, tuple[int, bool]]
"""The inode of each, and whether it is a folder."""


def link_folders(top: Path, names: list[str], left_out: set[str], shelf: Path) -> tuple[str | None, list[str]]:
    """The name of their place in `shelf`, and those of `names` that are in it. It serves until one of them changes."""
    folders, room = dict[str, Entries](), _MOST_ENTRIES
    for name in names:
        if (entries := _entries(top, name, left_out, room, shelf.stat().st_dev)) is not None:
            folders[name], room = entries, room - len(entries)
    if not folders:
        return None, []
    # A file that is written in place needs no new link.
    place = shelf / f"{key_of(top)}-links-{digest_of(folders)}"
    if (linked := read_json(place / "linked.json")) is None:
        remove_tree(place)  # what a kill has left
        (place / "files").mkdir(parents=True)
        linked = [name for name, entries in folders.items() if _link(top, name, entries, place / "files")]
        write_json(place / "linked.json", linked)
    return place.name, linked


def _entries(top: Path, name: str, left_out: set[str], most: int, device: int) -> Entries | None:
    """None for what is no folder, has too much in it, or is not all on this disk."""
    try:
        found = (top / name).lstat()
    except OSError:
        return None
    if not stat.S_ISDIR(found.st_mode) or found.st_dev != device:
        return None
    entries, folders = {name: (found.st_ino, True)}, [name]
    for folder in folders:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for entry in list(os.scandir(f"{top}/{folder}")):  # a listing tells all this, with no call for each file
                inner, is_folder = f"{folder}/{entry.name}", entry.is_dir(follow_symlinks=False)
                if inner not in left_out and (is_folder or entry.is_symlink() or entry.is_file()):
                    entries[inner] = entry.inode(), is_folder
                    folders += [inner] if is_folder else ()
        if len(entries) > most:
            return None
    return entries


def _link(top: Path, name: str, entries: Entries, target: Path) -> bool:
    """False, with nothing left of it, where the system refuses a link, as it does to another user's file."""
    try:
        folders = {inner: os.lstat(f"{top}/{inner}") for inner, (_, is_folder) in entries.items() if is_folder}
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        for inner in entries:
            if inner in folders:
                checkpoint()
                os.mkdir(f"{target}/{inner}")
            else:
                os.link(f"{top}/{inner}", f"{target}/{inner}", follow_symlinks=False)
        for inner, found in folders.items():
            os.utime(f"{target}/{inner}", ns=(found.st_atime_ns, found.st_mtime_ns))
    except OSError:
        remove_tree(target / name)
        return False
    return True
