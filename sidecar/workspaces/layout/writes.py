"""What an agent that has no workspace has written: in the project, or in a layer that is thrown away. It blocks."""

import filecmp
import os
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from sidecar.base.files import walk
from sidecar.base.text import listed
from sidecar.permissions.fence import Fence
from sidecar.sandbox.overlays import Layer
from sidecar.workspaces.git import GitFailed, names_in, run_git
from sidecar.workspaces.in_place import stamps_in
from sidecar.workspaces.survey import Stamps, differing

_CLOCK_LAG_NS = 10_000_000
"""Files are stamped by a coarser clock."""


class Left(NamedTuple):
    changed_files: list[str]
    notes: list[str]


class WriteTracker:
    """Of one agent, turn by turn. Make it before its layers are mounted."""

    def __init__(self) -> None:
        self.edits_project = False
        self.lost_edits = False
        self._thrown_away: list[Layer] = []
        self._fix = ""
        self._since_ns = time.time_ns() - _CLOCK_LAG_NS
        self._in_turn: tuple[Fence, Stamps] | None = None

    def throws_away(self, layers: list[Layer], *, may_edit: bool) -> None:
        self._thrown_away = layers
        if may_edit:
            self._fix = "Start it in that folder"
        else:
            self._fix = "Give it a worktree"

    def begin(self, fence: Fence) -> None:
        roots = [root.resolve() for root in fence.roots]  # and not the caches
        self._thrown_away = [it for it in self._thrown_away if any(root.is_relative_to(it.path) for root in roots)]
        self._in_turn = fence, stamps_in(fence) if self.edits_project else {}

    @property
    def stamps_before(self) -> Stamps | None:
        if self._in_turn and self.edits_project:
            return self._in_turn[1]
        return None

    def end(self) -> Left | None:
        """None if no turn has begun."""
        if self._in_turn is None:
            return None
        (fence, before) = self._in_turn
        self._in_turn = None
        after = stamps_in(fence) if self.edits_project else {}
        root = fence.roots[0].resolve()
        lost = [names for each in self._thrown_away if root.is_relative_to(each.path) and (names := _lost_edits(each))]
        self.lost_edits = bool(lost)
        notes = [f"Its commands changed {listed(names)}, which was not kept. {self._fix} for that." for names in lost]
        return Left(sorted(differing(before, after)), notes)

    def hides_news(self) -> bool:
        """Whether what it wrote in a layer covers a file that the user has changed since."""
        return any(_hides_news(layer, self._since_ns) for layer in self._thrown_away)


def _lost_edits(layer: Layer) -> list[str]:
    """The tracked files that it changed or deleted."""
    written = {
        name: found
        for name, found in walk(layer.upper, lambda name, _: name != ".git" and (layer.path / name).is_dir())
        if not stat.S_ISDIR(found.st_mode) and os.path.lexists(layer.path / name)
    }
    with suppress(GitFailed):
        known = set()
        if written:
            known = set(names_in(run_git(layer.path, "ls-files", "--recurse-submodules", "-z")))
        written = {name: found for name, found in written.items() if name in known or (layer.path / name).is_dir()}
    return sorted(name for name, found in written.items() if not _unchanged(layer, name, found))


def _hides_news(layer: Layer, since_ns: int) -> bool:
    for name, found in walk(layer.upper, lambda name, _: (layer.path / name).is_dir()):
        with suppress(OSError):
            below = (layer.path / name).lstat()
            if below.st_ctime_ns >= since_ns and not (stat.S_ISDIR(found.st_mode) and stat.S_ISDIR(below.st_mode)):
                return True
    return False


def _unchanged(layer: Layer, name: str, found: os.stat_result) -> bool:
    with suppress(OSError):
        source = next(lower / name for lower in layer.lowers if os.path.lexists(lower / name))
        if source.is_dir():  # it was deleted, and counts only if git knows of something in it
            return not run_git(layer.path, "--literal-pathspecs", "ls-files", "--", name, ok=(0, 128))
        return stat.S_ISREG(found.st_mode) and filecmp.cmp(layer.upper / name, source, shallow=False)
    return False
