"""A three-way merge of git trees, which touches no file and no index of the user's."""

import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sidecar.base.errors import Refused
from sidecar.workspaces.git import GitFailed, git, git_line, tree_diff
from sidecar.workspaces.snapshots import scratch_index

_ABSENT, _REPOSITORY = b"000000", b"160000"


class Conflict(Refused):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(
            f"nothing was applied: the changes conflict with the project's in {', '.join(map(shown, paths))}. "
            "Take them from the diff by hand, or discard them"
        )
        self.paths = [shown(path) for path in paths]


def shown(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


class _File(NamedTuple):
    mode: bytes
    blob: bytes


async def merged_tree(top: Path, base: str, ours: str, theirs: str) -> str:
    """Raises Conflict. `read-tree` is not used to merge: it sees a conflict wherever a file becomes a folder."""
    users, childs = await _changes(top, base, ours), await _changes(top, base, theirs)
    users_files = {name for name, (_, now) in users.items() if now.mode != _ABSENT}
    users_folders = {folder for name in users_files for folder in _folders_of(name)}
    entries, conflicts = [], []
    with scratch_index() as index:
        for name, (old, new) in childs.items():
            if new.mode == _REPOSITORY:  # git keeps none of its files, so applying it would lose the work
                raise Refused(f"nothing was applied: {shown(name)} is a git repository of its own. Copy it by hand")
            merged: _File | None = new
            if name in users and users[name][1] != new:
                merged = await _merged_file(top, index.parent, old, users[name][1], new)
            elif new.mode != _ABSENT and name in users_folders:
                conflicts += sorted(each for each in users_files if each.startswith(f"{name}/"))
            elif new.mode != _ABSENT:
                conflicts += users_files.intersection(_folders_of(name))
            if merged:
                entries.append(b"%s %s\t%s\0" % (*merged, os.fsencode(name)))
            else:
                conflicts.append(name)
        if conflicts:
            raise Conflict(list(dict.fromkeys(conflicts)))
        await git(top, "read-tree", ours, index=index)
        await git(top, "update-index", "-z", "--index-info", index=index, stdin=b"".join(sorted(entries)))
        return await git_line(top, "write-tree", index=index)


def _folders_of(name: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(name).parents[:-1]]


async def _changes(top: Path, old: str, new: str) -> dict[str, tuple[_File, _File]]:
    """Each changed path, before and after."""
    rows = (await tree_diff(top, old, new, "--raw", "--no-abbrev", "-z")).split(b"\0")
    changes = {}
    for facts, name in zip(rows[:-1:2], rows[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = facts.removeprefix(b":").split()
        changes[os.fsdecode(name)] = _File(old_mode, old_blob), _File(new_mode, new_blob)
    return changes


async def _merged_file(top: Path, scratch: Path, base: _File, ours: _File, theirs: _File) -> _File | None:
    """Merge the lines of a file that both sides changed."""
    sides = {"ours": ours, "base": base, "theirs": theirs}
    if not all(side.mode.startswith(b"100") for side in sides.values()):
        return None
    for name, side in sides.items():
        (scratch / name).write_bytes(await git(top, "cat-file", "blob", side.blob.decode()))
    try:
        await git(top, "merge-file", "--quiet", *(str(scratch / name) for name in sides))
    except GitFailed:
        return None
    blob = await git(top, "hash-object", "-w", "--no-filters", str(scratch / "ours"))
    return _File(theirs.mode if ours.mode == base.mode else ours.mode, blob.strip())
