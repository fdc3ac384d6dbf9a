"""A fence, widened and narrowed by the repository around it and by a policy's `writable` and `hidden`. It blocks."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sidecar.base.files import walk
from sidecar.permissions.fence import Fence
from sidecar.permissions.patterns import matcher
from sidecar.permissions.policy import Policy
from sidecar.workspaces.git import GitFailed, git_dirs, top_of


def repository_around(cwd: Path) -> list[Path]:
    """Its top, then its git folder if that lies elsewhere. A home folder that is a repository is no project."""
    if any(os.path.lexists(folder / ".git") for folder in (cwd.resolve(), *cwd.resolve().parents)):
        with suppress(GitFailed):
            top = top_of(cwd)
            if top == cwd.resolve() or not Path.home().resolve().is_relative_to(top):
                if (top / ".git").is_dir():
                    common = top / ".git"
                else:
                    common = git_dirs(top)[1]
                return [top] if common.is_relative_to(top) else [top, common]
    return []


def with_hidden(fence: Fence, policy: Policy) -> Fence:
    """The sandbox can hide only paths, so the patterns are looked up in the files as they are now."""
    named = [Path(os.path.expanduser(each)) for each in policy.hidden]
    paths = [path for path in named if path.is_absolute()]
    patterns = tuple(each for each in policy.hidden if not each.startswith("~/"))
    if patterns:
        for top in dict.fromkeys(path.resolve() for path in (*repository_around(fence.roots[0])[:1], *fence.roots)):
            paths += _matching(top, patterns)
    return replace(fence, hidden=tuple(dict.fromkeys((*fence.hidden, *paths))), hidden_patterns=patterns)


def _matching(top: Path, patterns: tuple[str, ...]) -> list[Path]:
    matches = matcher(patterns)
    found = walk(top, lambda name, _: name.rpartition("/")[2] != ".git" and not matches(f"{name}/"))
    return [top / name for name, each in found if matches(f"{name}/" if stat.S_ISDIR(each.st_mode) else name)]


def with_readable(fence: Fence, policy: Policy, ours: Iterable[Path], notes: list[str]) -> Fence:
    """A path that the user names is shown even if it holds credentials, but none of `ours` or of `hidden` is."""
    home = Path.home().resolve()
    named = [fence.roots[0] / os.path.expanduser(each) for each in policy.readable]
    closed = [Path(os.path.realpath(os.path.expanduser(each))) for each in (*map(str, ours), *policy.hidden)]
    root = fence.roots[0].resolve()
    shown = []
    for path, written in zip(named, policy.readable, strict=True):
        real = Path(os.path.realpath(path))
        is_in_project = Path(os.path.normpath(path)).is_relative_to(fence.roots[0])
        if any(map(real.is_relative_to, closed)) or (is_in_project and not real.is_relative_to(root)):
            notes.append(f"The readable path {written} is hidden, or a link out of the project, so it was left out.")
        elif not is_in_project:
            shown.append(path)
    opened = set(map(Path.resolve, shown))
    hidden = tuple(path for path in fence.hidden if path.resolve() not in opened)
    if any(map(home.is_relative_to, opened)):  # the home folder itself stays the child's own
        shown = [path for path in shown if path.resolve() != home] + sorted(home.iterdir())
    return replace(fence, readable=(*fence.readable, *shown), hidden=hidden)


def writable_paths(fence: Fence, policy: Policy, notes: list[str]) -> tuple[Path, ...]:
    """A missing one is made, as a folder. `notes` gets those that are turned down."""
    found = []
    root = fence.roots[0].resolve()
    for each in policy.writable:
        named = Path(os.path.expanduser(each))
        path = Path(os.path.realpath(root / named))
        objection = replace(fence, writable=(path,)).objection_to_resolved(path, write=True)
        if not (named.is_absolute() or path.is_relative_to(root)):  # a child may have left a link there
            objection = "leads out of the project"
        try:
            if not (objection or path.exists()):
                path.mkdir(parents=True)
        except OSError as error:
            objection = f"cannot be made ({error.strerror})"
        if objection:
            notes.append(f"The policy's writable path {each} {objection}, so it was left out.")
        else:
            found.append(path)
    return tuple(found)
