"""A workspace's changes as an editor shows them: each file's text before and after."""

import stat
from typing import NamedTuple

from sidecar.base.text import file_name
from sidecar.events import Edit
from sidecar.workspaces.apply.accounts import with_earlier
from sidecar.workspaces.blobs import BlobStore, Change, File
from sidecar.workspaces.changes import shown, snapshot_of
from sidecar.workspaces.worktree import Worktree

_FILES = 100
_FILE_BYTES = 1 << 20
_ALL_CHARS = 8 << 20


class FileChange(NamedTuple):
    name: str
    """As a person in the session's folder would name it."""
    edit: Edit | None
    remark: str
    """What the two texts do not tell, or why there are none."""


def file_changes(worktree: Worktree) -> list[FileChange]:
    """It blocks."""
    changes = with_earlier(worktree, snapshot_of(worktree).all_changes)
    found = list[FileChange]()
    room = _ALL_CHARS
    for name, (inner, change) in zip(shown(worktree, sorted(changes)), sorted(changes.items()), strict=True):
        edit = None
        remark = _remark(change)
        if any(file and stat.S_ISLNK(file.mode) for file in change):
            remark = f"link, {remark or 'changed'}"
        elif len(found) < _FILES and room > 0:
            try:
                old, new = (_text(worktree.store, file) for file in change)
                edit = Edit(path=file_name(str(worktree.project / inner)), old=old, new=new)
                room -= len(old or "") + len(new or "")
            except ValueError:
                remark = f"binary or large, {remark or 'changed'}"
        found.append(FileChange(name, edit, remark))
    return found


def _remark(change: Change) -> str:
    if not (change.old and change.new):
        return "deleted" if change.old else "new"
    if change.old.git_mode == change.new.git_mode:
        return ""
    return f"mode {change.new.git_mode[-3:]}"


def _text(store: BlobStore, file: File | None) -> str | None:
    if file is None:
        return None
    data = b""
    for chunk in store.chunks(file.blob):
        if len(data := data + chunk) > _FILE_BYTES or b"\0" in chunk:
            raise ValueError
    return data.decode()
