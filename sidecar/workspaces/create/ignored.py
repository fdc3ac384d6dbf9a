"""Frozen copies of the user's ignored files, such as `node_modules` or a build folder. All of this blocks.

The large ones have a folder of their own beside the frozen copies, since they change less often than the source:

files/       the lowest layer of a workspace, so nothing writes to it
stamps.json  the stamp of each file that is a true copy, by which the next such folder can share it
index.json   the ignored files and folders that it holds, and its hard links to the user's files. It is written last
"""

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from sidecar.base.files import folder_of, open_regular, remove_tree, walk
from sidecar.workspaces.copying import copy_files, linked
from sidecar.workspaces.locks import checkpoint, key_of
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.survey import Stamp, Stamps, digest_of, is_file
from sidecar.workspaces.worktree import INDEX, Worktree

_MOST_ENTRIES = 200_000
_COPIED_BYTES = 1 << 30
"""The smallest files are copied, up to this size in all. The rest are hard links."""
_TRIES = 3
_SQLITE = b"SQLite format 3\0"
_BESIDE_A_DATABASE = ("-wal", "-shm", "-journal")
STAMPS = "stamps.json"


def ignored_stamp(found: os.stat_result) -> Stamp:
    """It has no time of change, since package managers move that with each hard link that they make."""
    if stat.S_ISDIR(found.st_mode):
        return [found.st_mode, 0, 0, 0]
    return [found.st_mode, found.st_size, found.st_mtime_ns, found.st_ino]


def _stamp_at(path: str) -> Stamp | None:
    try:
        return ignored_stamp(os.lstat(path))
    except OSError:
        return None


def copy_ignored(top: Path, files: Stamps, target: Path, earlier: Path | None, known: Stamps) -> Stamps:
    """Returns the stamps that still describe their copies. The `earlier` copy has the files that are `known`.

    A file that is written meanwhile is copied again, and a SQLite database is then copied by SQLite.
    """
    same = {name for name, stamp in files.items() if known.get(name) == stamp}
    copy_files(top, files, target, earlier, same)
    steady = dict(files)
    moving = {name: files[name] for name in files if name not in same or f"{name}-wal" in files}
    for _ in range(_TRIES):
        present = {name: _stamp_at(f"{top}/{name}") for name in moving}
        changed = {name for name in moving if present[name] != moving[name]}
        for name in {_main_file(name) for name in changed} & files.keys():
            if _copy_database(top, name, target):
                parts = {name, *(name + ending for ending in _BESIDE_A_DATABASE)}
                changed -= parts
                steady = {each: stamp for each, stamp in steady.items() if each not in parts}
        for name in changed:
            steady.pop(name, None)
            (target / name).unlink(missing_ok=True)
        copy_files(top, changed, target)
        moving = {name: stamp for name in changed if (stamp := present[name])}
    return steady


def _main_file(name: str) -> str:
    return next((name.removesuffix(ending) for ending in _BESIDE_A_DATABASE if name.endswith(ending)), name)


def _copy_database(top: Path, name: str, target: Path) -> bool:
    import sqlite3

    draft = target / f"{name}.{os.urandom(4).hex()}"
    try:
        with folder_of(top, name) as place, open_regular(*place) as file:
            if file.read(len(_SQLITE)) != _SQLITE:
                return False
        source = sqlite3.connect(f"{(top / name).as_uri()}?mode=ro", uri=True)
        with closing(source), closing(sqlite3.connect(draft)) as copy:
            source.execute("BEGIN")
            source.execute("SELECT count(*) FROM sqlite_master")  # unlike a backup, this gives up on a lock
            source.backup(copy)
    except (OSError, sqlite3.Error):
        draft.unlink(missing_ok=True)
        return False
    for ending in _BESIDE_A_DATABASE:
        (target / f"{name}{ending}").unlink(missing_ok=True)
    os.replace(draft, target / name)
    return True


def freeze_large(top: Path, names: list[str], left_out: set[str], frozen_root: Path) -> tuple[str | None, list[str]]:
    """The name of their folder in `frozen_root`, and which of `names` it holds. It serves until one changes."""
    listings: dict[str, Stamps] = {}
    room = _MOST_ENTRIES
    for name in names:
        if (listing := _listing(top, name, left_out, room)) is not None:
            listings[name] = listing
            room -= len(listing)
    if not listings:
        return None, []
    place = frozen_root / f"{key_of(top)}-ignored-{digest_of(listings)}"
    if not (place / INDEX).exists():
        _make(top, listings, place)
    return place.name, read_json(place / INDEX)["names"]


def _listing(top: Path, name: str, left_out: set[str], most: int) -> Stamps | None:
    """None for what has too much in it, or is gone."""
    stamp = _stamp_at(f"{top}/{name}")
    if stamp is None:
        return None
    listing = {name: stamp}
    for inner, found in walk(top, lambda each, _: each not in left_out, name):
        if inner not in left_out and (stat.S_ISDIR(found.st_mode) or is_file(found)):
            listing[inner] = ignored_stamp(found)
            if len(listing) > most:
                return None
    return listing


def _make(top: Path, listings: Mapping[str, Stamps], place: Path) -> None:
    frozen_root = place.parent
    earlier = max(frozen_root.glob(f"{key_of(top)}-ignored-*/{STAMPS}"), key=os.path.getmtime, default=None)
    draft = frozen_root / f"{key_of(top)}-draft"
    remove_tree(draft)  # what a kill has left
    target = draft / "files"
    target.mkdir(parents=True)
    too_large = _beyond_the_budget(listings, min(_COPIED_BYTES, shutil.disk_usage(frozen_root).free // 4))
    held = [name for name, listing in listings.items() if _lay_out(top, name, listing, too_large, target)]
    entries = {inner: stamp for name in held for inner, stamp in listings[name].items()}
    folders = [name for name, stamp in entries.items() if stat.S_ISDIR(stamp[0])]
    files = {name: stamp for name, stamp in entries.items() if not (stat.S_ISDIR(stamp[0]) or name in too_large)}
    known = (earlier and read_json(earlier)) or {}
    write_json(draft / STAMPS, copy_ignored(top, files, target, earlier and earlier.with_name("files"), known))
    for name in folders:
        with suppress(OSError):
            found = os.lstat(f"{top}/{name}")
            os.utime(f"{target}/{name}", ns=(found.st_atime_ns, found.st_mtime_ns))
    links = sorted(too_large.intersection(entries))
    write_json(draft / INDEX, {"names": held, "links": links, "size": len(entries)})
    remove_tree(place)
    draft.rename(place)


def _beyond_the_budget(listings: Mapping[str, Stamps], budget: int) -> set[str]:
    """A database's journal is copied only if the database is."""
    sizes = {name: stamp[1] for listing in listings.values() for name, stamp in listing.items() if stamp[1]}
    beyond = set()
    for name in sorted(sizes, key=sizes.__getitem__):
        budget -= sizes[name]
        if budget < 0:
            beyond.add(name)
    return beyond | {name for name in sizes if _main_file(name) in beyond}


def _lay_out(top: Path, name: str, listing: Stamps, too_large: set[str], target: Path) -> bool:
    """Its folders and its links. False, with nothing left of it, where a link is refused, as to another disk."""
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    for inner, stamp in listing.items():
        if stat.S_ISDIR(stamp[0]):
            checkpoint()
            os.mkdir(f"{target}/{inner}")
        elif inner in too_large and not linked(top, inner, target):
            remove_tree(target / name)
            return False
    return True


def keep_unused(place: Path, least: int) -> bool:
    """Whether a folder that no workspace uses is large enough to keep for the next. If so, its links are removed."""
    index = read_json(place / INDEX)
    if index is None:
        return (place / STAMPS).exists()
    if index["size"] < least:
        return False
    if index["links"]:
        for name in index["links"]:
            (place / "files" / name).unlink(missing_ok=True)
        (place / INDEX).unlink()
    return True


def unfrozen_stamps(worktree: Worktree) -> dict[str, Stamp | None]:
    """Of the ignored files that a workspace shares with the user, who can still overwrite them."""
    stamps: dict[str, Stamp | None] = {}
    for name in worktree.meta.large:
        stamps[name] = _stamp_at(f"{worktree.project}/{name}")
        stamps |= {inner: ignored_stamp(found) for inner, found in walk(worktree.project, start=name)}
    for folder in worktree.ignored[1:]:
        index = read_json(folder.with_name(INDEX))
        # in format 1, all were links
        if index:
            links = index["links"]
        else:
            links = (name for name, _ in walk(folder))
        stamps |= {name: _stamp_at(f"{folder}/{name}") for name in links}
    return stamps
