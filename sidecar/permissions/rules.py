"""`PathRules`: what may be done with each file. The tool bridge, `apply`, bubblewrap and `srt` all read one."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from sidecar.permissions.patterns import matcher

PathAccess = Literal["none", "read", "write"]
_RANK: dict[PathAccess, int] = {"none": 0, "read": 1, "write": 2}


class PathRules:
    """An access for each of some paths, of which the deepest decides. No path may have a link in it."""

    def __init__(self, elsewhere: PathAccess = "none") -> None:
        self.entries: dict[Path, PathAccess] = {}
        self._elsewhere = elsewhere
        self._by_text: dict[str, Path] = {}
        """Each start looks up thousands of paths, for which `Path.parents` is too slow."""
        self._limits: dict[str, Path] = {}
        """By their lower case, since some file systems ignore case."""
        self._names: frozenset[str] = frozenset()
        self._name_tops: list[Path] = []
        self._patterns: tuple[str, ...] = ()
        self._pattern_tops: list[Path] = []

    def set(self, paths: Iterable[Path], access: PathAccess) -> None:
        for path in paths:
            self.entries[path] = access
            self._by_text[os.path.normcase(path)] = path

    def grant(self, paths: Iterable[Path], access: PathAccess) -> None:
        """At least this access."""
        for path in sorted(paths):
            self.set([path], max(access, self.covering(path)[1], key=_RANK.__getitem__))

    def limit(self, paths: Iterable[Path], access: PathAccess) -> None:
        """At most this access, but for deeper entries."""
        for path in sorted(paths):
            if _RANK[self.covering(path)[1]] > _RANK[access]:
                self.set([path], access)
                self._limits[os.path.normcase(path).casefold()] = path

    def protect_names(self, names: Iterable[str], tops: Iterable[Path]) -> None:
        """Nothing of these names can be written, at any depth below `tops`."""
        self._names = frozenset(name.rstrip("/").casefold() for name in names)
        self._name_tops = list(tops)

    def hide_patterns(self, patterns: Iterable[str], tops: Iterable[Path]) -> None:
        """As in a `.gitignore` in each of `tops`."""
        self._patterns = tuple(map(str.casefold, patterns))
        self._pattern_tops = list(tops)

    def covering(self, path: Path) -> tuple[Path | None, PathAccess]:
        """The entry that decides, with no regard to names and patterns."""
        text = os.path.normcase(path)
        while True:
            if entry := self._by_text.get(text) or self._limits.get(text.casefold()):
                return entry, self.entries[entry]
            above = os.path.dirname(text)
            if above == text:
                return None, self._elsewhere
            text = above

    def access(self, path: Path) -> PathAccess:
        access = self.covering(path)[1]
        if access != "none" and self._matches_pattern(path):
            return "none"
        if access == "write" and self._has_protected_name(path):
            return "read"
        return access

    def _has_protected_name(self, path: Path) -> bool:
        top = next((top for top in self._name_tops if path.is_relative_to(top)), None)
        return top is not None and any(part.casefold() in self._names for part in path.parts[len(top.parts) :])

    def _matches_pattern(self, path: Path) -> bool:
        if not self._patterns:
            return False
        matches = matcher(self._patterns)
        tops = (top for top in self._pattern_tops if top in path.parents)
        return any(matches(path.relative_to(top).as_posix().casefold()) for top in tops)
