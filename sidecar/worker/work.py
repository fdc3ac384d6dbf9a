"""The part of a child's changes that goes home with one pull. It blocks."""

from pathlib import Path

from sidecar.base.files import status
from sidecar.base.jsonio import Json
from sidecar.base.text import file_name
from sidecar.environments.remote import transfer
from sidecar.environments.remote.transfer import Files
from sidecar.workspaces.changes import folded, snapshot_of
from sidecar.workspaces.snapshot import Places
from sidecar.workspaces.worktree import Worktree

_SMALL_BYTES = 1 << 20


class Work:
    def __init__(self, worktree: Worktree, given: Files) -> None:
        """`given` are its changes of earlier turns, which the other side has."""
        self.worktree = worktree
        self._given = given
        self._told = given

    def as_told(self, small_only: bool) -> Json:
        """The contents of its `files` are in the store, or on the other side. One that is left out is as last told."""
        files, places, others = self._changes()
        told = self._told
        sizes = {name: _size(places[name]) for name in places if files[name] != told.get(name)}
        room = transfer.MOST_BYTES
        too_large = []
        for name in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[name] + 2 * transfer.LEAST_BYTES
            if room >= 0 and not (small_only and sizes[name] > _SMALL_BYTES):
                files[name] = self.worktree.store.take(*places[name])
                continue
            too_large.append(file_name(name))
            del files[name]
            if name in told:
                files[name] = told[name]
        self._told = files
        return {"files": transfer.spelled(files), "others": folded(others), "too_large": too_large[:1000]}

    def _changes(self) -> tuple[Files, Places, list[str]]:
        """The changes, where the files among them are, and the names of what is ignored or protected."""
        snapshot = snapshot_of(self.worktree, keep=False)
        files = {name: change.new for name, change in snapshot.all_changes.items()}
        places = {name: (self.worktree.written, name) for name, file in files.items() if file}
        others = dict(snapshot.others)
        for name in self._given.keys() & others.keys():  # it stays a change, even if git would now ignore it
            place = others.pop(name)
            if status(*place):
                files[name] = self.worktree.store.take(*place, keep=False)
                places[name] = place
        return files, places, list(map(file_name, others))


def _size(place: tuple[Path, str]) -> int:
    found = status(*place)
    return found.st_size if found else 0
