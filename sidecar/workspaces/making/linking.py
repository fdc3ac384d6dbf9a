"""Large ignored folders, such as `node_modules`, as hard links in a folder of ours.

That folder is the lowest layer of a workspace, so nothing writes to it. Unlike a mount of the user's own folder, it
lets a child remove or rename the whole, and it stays as it is when the user installs or builds.
"""

import hashlib
import json
import os
import stat
from pathlib import Path

from sidecar.base.files import remove_tree, walk
from sidecar.workspaces.description import read_json, write_json
from sidecar.workspaces.survey import is_file
from sidecar.workspaces.waiting import checkpoint, key_of

_MOST_ENTRIES = 200_000
Entries = dict[str, os.stat_result]


def link_folders(top: Path, names: list[str], left_out: set[str], shelf: Path) -> tuple[str | None, list[str]]:
    """The name of their place in `shelf`, and those of `names` that are in it. It serves until one of them changes."""
    folders, room = dict[str, Entries](), _MOST_ENTRIES
    for name in names:
        if (entries := _entries(top, name, left_out, room, shelf.stat().st_dev)) is not None:
            folders[name], room = entries, room - len(entries)
    if not folders:
        return None, []
    # A file that is written in place needs no new link.
    state = sorted((name, found.st_ino) for entries in folders.values() for name, found in entries.items())
    place = shelf / f"{key_of(top)}-links-{hashlib.sha256(json.dumps(state).encode()).hexdigest()[:16]}"
    if (linked := read_json(place / "linked.json")) is None:
        remove_tree(place)  # what a kill has left
        (place / "files").mkdir(parents=True)
        linked = [name for name, entries in folders.items() if _link(top, name, entries, place / "files")]
        write_json(place / "linked.json", linked)
    return place.name, linked


def _entries(top: Path, name: str, left_out: set[str], most: int, device: int) -> Entries | None:
    """None for what is no folder, has too much in it, or is not all on this disk."""
    try:
        entries = {name: (top / name).lstat()}
    except OSError:
        return None
    if not stat.S_ISDIR(entries[name].st_mode) or entries[name].st_dev != device:
        return None
    for inner, found in walk(top, lambda each, _: each not in left_out, name):
        if inner not in left_out and (is_file(found) or stat.S_ISDIR(found.st_mode)):
            entries[inner] = found
        if len(entries) > most:
            return None
    return entries


def _link(top: Path, name: str, entries: Entries, target: Path) -> bool:
    """False, with nothing left of it, where the system refuses a link, as it does to another user's file."""
    folders = {inner: found for inner, found in entries.items() if stat.S_ISDIR(found.st_mode)}
    try:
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
