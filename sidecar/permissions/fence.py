"""The fence: the folders that an agent works in, less the protected set."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Fence:
    """Links are resolved at each use, since an agent can make new ones."""

    roots: tuple[Path, ...]
    """The session's folders; the first is the working folder."""
    read_only: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    read_only_names: tuple[str, ...] = (".git/",)
    """Never writable at any depth of a root. A folder's name ends with a slash."""

    def resolve(self, path: str) -> Path:
        """Raises ValueError for a text that is no path."""
        real = _real(self.roots[0] / os.path.expanduser(path))
        if _real(real) != real:  # at a loop of links `realpath` gives up, and leaves the links behind it unresolved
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
        root = next((root for root in map(_real, self.roots) if real.is_relative_to(root)), None)
        if root is None:
            return "is outside the session's folders"
        if _covered(real, root, self.hidden):
            return "is hidden from agents"
        if write and (_covered(real, root, self._read_only_in(root)) or self._has_protected_name(real, root)):
            return "is protected"
        return None

    def _read_only_in(self, root: Path) -> tuple[Path, ...]:
        """With the named ones, whose targets count too when they are links."""
        return (*self.read_only, *(root / name for name in self.read_only_names))

    def _has_protected_name(self, real: Path, root: Path) -> bool:
        names = {name.rstrip("/").casefold() for name in self.read_only_names}
        return any(part.casefold() in names for part in real.relative_to(root).parts)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _covered(real: Path, root: Path, folders: tuple[Path, ...]) -> bool:
    """A folder that holds the root itself does not count: worktrees live in the sidecar's state."""
    folded = Path(str(real).casefold())  # some file systems ignore case
    return any(
        folded.is_relative_to(str(folder).casefold()) and folder not in root.parents for folder in map(_real, folders)
    )
