"""The fence: the folders that an agent works in, less the protected set."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sidecar.base.view import View
from sidecar.permissions.rules import PathAccess, PathRules
from sidecar.permissions.secrets import may_hold_secrets


@dataclass(frozen=True)
class Fence:
    """Its own folders are resolved once, and a path that an agent names at each use."""

    roots: tuple[Path, ...]
    """The session's folders; the first is the working folder."""
    read_only: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    read_only_names: tuple[str, ...] = (".git/",)
    """Never writable at any depth of a root. A folder's name ends with a slash."""
    readable: tuple[Path, ...] = ()
    """More that may be read: the rest of the repository, and what the policy names."""
    writable: tuple[Path, ...] = ()
    """More that may be written: what the policy names."""
    hidden_patterns: tuple[str, ...] = ()
    view: View = field(default_factory=View)
    stand_ins: Mapping[Path, bytes] = field(default_factory=dict)
    """Files that hold secrets, and what is read in their place. They cannot be written."""
    replaced: Mapping[str, str] = field(default_factory=dict)
    """The names in the project's `.env` files that have a stand-in, each with it."""
    for_commands: tuple[Path, ...] = ()
    """More that a sandbox shows, for the project's commands: git's settings, an interpreter."""
    lent: Mapping[Path, PathAccess] = field(default_factory=dict)
    """Folders of the sidecar's own that a sandbox opens to one command, though they lie in a hidden one."""
    copied: Mapping[Path, Path] = field(default_factory=dict)
    """The project and its copy at another path, where that has the ignored files and so takes its place."""
    watched: tuple[Path, ...] = ()
    """The user's own folders in which a file that holds secrets is likely to appear."""
    present_stand_in: Callable[[Path], bytes | None] = field(default=lambda real: None, compare=False)
    """The stand-in for a file of the user's as it is now, if it needs one. It blocks."""

    @cached_property
    def rules(self) -> PathRules:
        rules = PathRules()
        self.add_to(rules, dict.fromkeys(map(self.view.real, self.roots), "write"), with_readable=True)
        return rules

    def add_to(self, rules: PathRules, roots: Mapping[Path, PathAccess], *, with_readable: bool) -> None:
        """`roots` has the access to each of its roots, which a policy may leave at less than `write`."""
        real = self.view.real
        readable = []
        if with_readable:
            readable = [real(path) for path in self.readable]
        hidden = [real(path) for path in self.hidden]
        read_only = [real(path) for path in (*self.read_only, *self.view.shown)]
        named = (root / name for root in roots for name in self.read_only_names)
        # The name's own rule misses a link's target.
        read_only += [target for path in named if (target := real(path)) != path]
        read_only += self.stand_ins
        tops = [*roots, *readable]
        writable = [path for path in map(real, self.writable) if not _is_closed(path, hidden + read_only, tops)]
        rules.grant(readable, "read")
        for root, access in sorted(roots.items()):
            rules.set([root], access)
        rules.grant(writable, "write")
        rules.limit(hidden, "none")
        rules.limit(read_only, "read")
        rules.protect_names(self.read_only_names, [*roots, *(path.parent for path in writable)])
        rules.hide_patterns(self.hidden_patterns, tops)

    def hides_inside(self, real: Path) -> bool:
        """Whether it is hidden by its name or a pattern, and not just for lying outside the session's folders."""
        return self.rules.access(real) == "none" and self.rules.access(real.parent) != "none"

    def may_need_cover(self, real: Path) -> bool:
        return may_hold_secrets(real.as_posix()) or (bool(self.hidden_patterns) and self.hides_inside(real))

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
        access = self.rules.access(real)
        if write and access != "none" and (real in self.stand_ins or self.present_stand_in(real)):
            return "holds secrets, so it cannot be changed in place; the user can, or a child in a worktree"
        if access == "write" or (access == "read" and not write):
            return None
        folders = (*self.roots, *self.writable)
        if not write:
            folders += self.readable
        if not any(real.is_relative_to(self.view.real(folder)) for folder in folders):
            return "is outside the session's folders"
        if access == "none":
            return "is hidden from agents"
        return "is protected"


def _is_closed(path: Path, closed: list[Path], tops: list[Path]) -> bool:
    """A folder above the session's own does not count inside that: workspaces live in the sidecar's state."""
    around = [top for top in tops if path.is_relative_to(top)]
    folded = Path(str(path).casefold())
    return any(
        folded.is_relative_to(str(folder).casefold()) and not any(folder in top.parents for top in around)
        for folder in closed
    )
