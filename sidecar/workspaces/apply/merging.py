"""A three-way merge of a child's changes into present files, byte for byte. It writes only to the store."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.files import parents_of, status, walk
from sidecar.base.folders import scratch
from sidecar.base.text import file_name, listed
from sidecar.workspaces.blobs import BlobStore, Change, Changes, File, alike
from sidecar.workspaces.git import PLAIN_DIFF, GitFailed, git_line, names_in, run_git
from sidecar.workspaces.locks import checkpoint
from sidecar.workspaces.survey import is_file

_PRESENT = "project"
_NEW = "yours"
_CONFLICT_COUNTS = tuple(range(128))


class Conflict(Refused):
    def __init__(self, paths: list[str], message: str = "") -> None:
        super().__init__(message or f"the changes conflict in {listed(paths)}")
        self.paths = list(map(file_name, paths))


class Merge:
    def __init__(
        self,
        store: BlobStore,
        root: Path,
        project: Path,
        newcomers: Callable[[], Iterable[str]] = list,
        *,
        ahead: Changes | None = None,
        back: bool = False,
        marks: bool = False,
    ) -> None:
        """`newcomers` are the files in `root` that a missing one may have been renamed to.

        `ahead` is taken as made to `root` already. On the way `back`, a file that is still as it was left becomes
        exactly what it was. With `marks` there is no Conflict: a text has both versions, and else the child's wins.
        """
        self._back = back
        self._marks = marks
        self._names_in = cache(lambda folder: set(os.listdir(folder)))
        self._store = store
        self._root = root
        self._project = project
        self._newcomers = newcomers
        self._ahead = ahead or {}
        self.marked: list[str] = []

    def moves(self, changes: Changes) -> Changes:
        """For each file that must change, what it is now and what it is to be. Raises Conflict."""
        gone = {name.casefold() for name, change in changes.items() if not change.new}
        # Where the disk ignores case, a file that was renamed in case alone is found under both names.
        now = {name: self._present(name, exact=name.casefold() in gone) for name in changes}
        try:
            changes = self._following_renames(changes, now)
        except Conflict:
            if not self._marks:
                raise
        moves = {}
        conflicts = []
        for name, (old, new) in changes.items():
            checkpoint()
            try:
                if not alike(present := now[name], merged := self._merged(name, old, present, new)):
                    moves[name] = Change(present, merged)
            except Conflict:
                conflicts.append(name)
                moves[name] = Change(now[name], new)
        removed = {name for name, move in moves.items() if not move.new}
        for name in (name for name, move in moves.items() if move.new and not move.old):
            conflicts += [
                each for each in self._in_the_way(name) if each not in removed and each.casefold() not in gone
            ]
        if conflicts and not self._marks:
            raise Conflict(sorted(set(conflicts)))
        self.marked = sorted({*self.marked, *conflicts})
        return moves

    def _present(self, name: str, *, exact: bool = False) -> File | None:
        checkpoint()
        if name in self._ahead:
            return self._ahead[name].new
        found = status(self._root, name)
        if not (found and is_file(found)) or (exact and not self._is_spelled_so(name)):
            return None
        return self._store.take(self._root, name)

    def _is_spelled_so(self, name: str) -> bool:
        place = self._root / name
        return place.name in self._names_in(place.parent)

    def _in_the_way(self, name: str) -> list[str]:
        if name in self._folders_ahead:
            return [name]
        for each in (name, *parents_of(name)):
            if each in self._ahead:
                if self._ahead[each].new:
                    return [each]
            elif found := status(self._root, each):
                if not stat.S_ISDIR(found.st_mode):
                    return [each]
                inside = walk(self._root, start=name) if each == name else ()
                return [inner for inner, there in inside if not (stat.S_ISDIR(there.st_mode) or inner in self._ahead)]
        return []

    @cached_property
    def _folders_ahead(self) -> set[str]:
        return {folder for name, change in self._ahead.items() if change.new for folder in parents_of(name)}

    def _following_renames(self, changes: Changes, now: dict[str, File | None]) -> Changes:
        """Each change under the name that its file has on the other side. `now` gains those names."""
        changes = dict(changes)
        store = self._store
        empty = store.add(b"", keep=False)  # all empty files are alike, so none is known by its content
        if missing := {name: old for name, (old, _) in changes.items() if old and old.blob != empty and not now[name]}:
            largest = 3 * max(sum(map(len, store.chunks(file.blob))) for file in missing.values())
            sizes = {name: found.st_size for name in self._newcomers() if (found := status(self._root, name))}
            sizes |= {name: 0 for name, change in self._ahead.items() if not change.old}
            similar = {name: self._present(name) for name in sizes if name not in changes and sizes[name] <= largest}
            for old, new in store.renames(missing, {name: file for name, file in similar.items() if file}).items():
                if not changes[old].new:
                    raise Conflict([old, new])
                changes[new] = changes.pop(old)
                now[new] = similar[new]
        edited = {
            name: old
            for name, (old, new) in changes.items()
            if old and not new and now[name] not in (None, old) and old.blob != empty
        }
        added = {name: new for name, (old, new) in changes.items() if new and not old and not now[name]}
        for old, new in store.renames(edited, added).items():
            changes[new] = Change(None, self._merged(old, edited[old], now[old], added[new]))
            changes[old] = Change(now[old], None)
        return changes

    def _merged(self, name: str, old: File | None, present: File | None, new: File | None) -> File | None:
        if alike(present, new):
            return present
        if self._back and present == old:
            return new
        if self._marks and not old and present and new:  # both sides have added it
            old = File(present.mode, self._store.add(b""))
        if not (old and present and new and all(stat.S_ISREG(file.mode) for file in (old, present, new))):
            if not alike(present, old):
                raise Conflict([name])
            return new
        mode = present.mode
        if old.git_mode != new.git_mode != present.git_mode:
            if new.mode & stat.S_IXUSR:
                mode = mode | (mode & 0o444) >> 2
            else:
                mode = mode & ~0o111
        if new.blob in (old.blob, present.blob):
            return File(mode, present.blob)
        texts = {blob: self._text(blob) for blob in {old.blob, present.blob, new.blob}}
        before, ours, theirs = (texts[file.blob] for file in (old, present, new))
        if before is None or ours is None or theirs is None:
            if present.blob != old.blob:
                raise Conflict([name])
            return File(mode, new.blob)
        merged = self._merged_text(name, before, ours, theirs)
        return File(mode, new.blob if merged is theirs else self._store.add(merged))

    def _text(self, blob: str) -> bytes | None:
        """None for a binary file, which may be too large to hold."""
        chunks = self._store.chunks(blob)
        start = next(chunks)
        if b"\0" in start[:8000]:
            return None
        return start + b"".join(chunks)

    def _merged_text(self, name: str, old: bytes, present: bytes, new: bytes) -> bytes:
        """Line ends are content, unless the user's side has changed them or git would overlook the child's change."""
        before, ours, theirs = map(_line_ends, (old, present, new))
        if theirs != before:
            loose = self._git_converts(name)
        else:
            loose = bool(before) and ours != before
        if not loose:
            if old == present:
                return new
            return self._merged_lines(name, old, present, new)
        base, mine, other = (text.replace(b"\r\n", b"\n") for text in (old, present, new))
        if base == other:  # all that the child did was to change them
            if ours != before:
                return present
            if b"\r\n" not in theirs:
                return present.replace(b"\r\n", b"\n")
            return new
        return _with_ends_of(present, other if base == mine else self._merged_lines(name, base, mine, other))

    def _merged_lines(self, name: str, old: bytes, present: bytes, new: bytes) -> bytes:
        with scratch() as folder:
            for side, text in ((_PRESENT, present), ("old", old), (_NEW, new)):
                (folder / side).write_bytes(text)
            command = ("merge-file", "--stdout", "--quiet", _PRESENT, "old", _NEW)
            try:
                return run_git(folder, *command)
            except GitFailed:
                if not self._marks:
                    raise Conflict([name]) from None
            self.marked.append(name)
            try:
                return run_git(folder, *command, ok=_CONFLICT_COUNTS)
            except GitFailed:
                raise Conflict([name]) from None

    def _git_converts(self, name: str) -> bool:
        try:
            text, eol = names_in(run_git(self._project, "check-attr", "-z", "text", "eol", "--", name))[2::3]
            setting = git_line(self._project, "config", "core.autocrlf", ok=(0, 1)).lower()
        except GitFailed:
            return False
        return text != "unset" and (
            (text, eol) != ("unspecified",) * 2 or setting not in ("", "false", "no", "off", "0")
        )


def _line_ends(text: bytes) -> set[bytes]:
    crlf = text.count(b"\r\n")
    return {end for end, count in ((b"\r\n", crlf), (b"\n", text.count(b"\n") - crlf)) if count}


def has_marks(text: bytes) -> bool:
    """Whether a conflict that a merge has marked is still there."""
    return bool(re.search(f"(?m)^(?:<{{7}} {_PRESENT}|>{{7}} {_NEW})\r?$".encode(), text))


def _with_ends_of(model: bytes, text: bytes) -> bytes:
    """Each line that `model` has keeps its end there; a new one gets the commoner."""
    if 2 * model.count(b"\r\n") > model.count(b"\n"):
        usual = b"\r\n"
    else:
        usual = b"\n"
    if len(_line_ends(model)) < 2:
        return text.replace(b"\n", usual)
    known, lines = (re.findall(rb"[^\n]*\n|[^\n]+", each) for each in (model, text))
    result = []
    next_known = 0
    for start, count, new_start, new_count in _hunks(model.replace(b"\r\n", b"\n"), text):
        result += known[next_known:start]
        result += [line.replace(b"\n", usual) for line in lines[new_start : new_start + new_count]]
        next_known = start + count
    return b"".join([*result, *known[next_known:]])


def _hunks(old: bytes, new: bytes) -> Iterator[tuple[int, int, int, int]]:
    """For each place where they differ, its first line and its number of lines in each."""
    with scratch() as folder:
        (folder / "old").write_bytes(old)
        (folder / "new").write_bytes(new)
        options = ("--no-index", "--no-color", "--text", "--unified=0", "--inter-hunk-context=0", *PLAIN_DIFF)
        patch = run_git(folder, "diff", *options, "old", "new", env={"GIT_DIFF_OPTS": "-u0"}, ok=(0, 1))
    for hunk in re.finditer(rb"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", patch):
        start, count, new_start, new_count = (int(number or 1) for number in hunk.groups())
        yield start - bool(count), count, new_start - bool(new_count), new_count
