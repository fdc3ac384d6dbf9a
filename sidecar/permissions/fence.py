"""The fence: the folders that an agent works in, less the protected set."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from sidecar.base.view import View
from sidecar.permissions.patterns import matcher


@dataclass(frozen=True)
class Fence:
    """Links are resolved at each use, since an agent can make new ones."""

    roots: tuple[Path, ...]
    """The session's folders; the first is the working folder."""
    read_only: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    read_only_names: tuple[str, ...] = (".git/",)
    """Never writable at any depth of a root. A folder's name ends with a slash."""
    readable: tuple[Path, ...] = ()
    """More that may be read: the rest of the repository."""
    writable: tuple[Path, ...] = ()
    """More that may be written: what the policy names."""
    hidden_patterns: tuple[str, ...] = ()
    view: View = field(default_factory=View)

    def resolve(self, path: str) -> Path:
        """Raises ValueError for a text that is no path."""
        real = self.view.real(self.roots[0] / os.path.expanduser(path))
        if self.view.real(real) != real:  # at a loop of links it gives up, and leaves the links behind it unresolved
            raise ValueError("a loop of links")
        return real

    def objection(self, path: str, *, write: bool) -> str | None:
        """Why `path` is off limits, or None when it is not."""
        try:
            # The OS follows a link before it takes `..`, but many editors and agents take `..` first.
            readings = dict.fromkeys([path, os.path.normpath(self.roots[0] / os.path.expanduser(path))])
            objections = (self.objection_to_resolved(self.resolve(each), write=write) for each in readings)
            return next(filter(None, objections), None)
        except (OSError, ValueError, RecursionError):
            return "is not a usable path"

    def objection_to_resolved(self, real: Path, *, write: bool) -> str | None:
        folders = (*self.roots, *self.writable, *(() if write else self.readable))
        root = next((root for root in map(self.view.real, folders) if real.is_relative_to(root)), None)
        if root is None:
            return "is outside the session's folders"
        if self._covered(real, self.hidden) or self._matches_hidden_pattern(real):
            return "is hidden from agents"
        read_only = (*self.read_only, *self.view.shown, *(root / name for name in self.read_only_names))
        if write and (self._covered(real, read_only) or self._has_protected_name(real, root)):
            return "is protected"
        return None

    def _has_protected_name(self, real: Path, root: Path) -> bool:
        names = {name.rstrip("/").casefold() for name in self.read_only_names}
        start = root if root in map(self.view.real, self.roots) else root.parent
        return any(part.casefold() in names for part in real.relative_to(start).parts)

    def _matches_hidden_pattern(self, real: Path) -> bool:
        if not self.hidden_patterns:
            return False
        matches = matcher(tuple(map(str.casefold, self.hidden_patterns)))
        tops = (top for top in map(self.view.real, (*self.roots, *self.readable)) if top in real.parents)
        return any(matches(real.relative_to(top).as_posix().casefold()) for top in tops)

    def _covered(self, real: Path, folders: tuple[Path, ...]) -> bool:
        """A folder above the session's own does not count inside that: workspaces live in the sidecar's state."""
        folded = Path(str(real).casefold())  # some file systems ignore case
        around = [top for top in map(self.view.real, (*self.roots, *self.readable)) if real.is_relative_to(top)]
        return any(
            folded.is_relative_to(str(folder).casefold()) and not any(folder in top.parents for top in around)
            for folder in map(self.view.real, folders)
        )
