"""Repositories and engines' settings that appear in the subfolders of a project that a child edits in place.

No mount can cover a name in every folder, and the user's own git or agent would obey them outside the sandbox.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import read_file
from sidecar.sandbox.backend import Confinement
from sidecar.sandbox.mounts import protected_on_disk
from sidecar.sandbox.placeholders import is_placeholder, link_target, move_aside
from sidecar.sandbox.submodules import is_in_index

_LARGEST = 1 << 20
_PLAIN_LINE = re.compile(
    r"""(?ix)\s*(?:
        \[(?:core|user|extensions|(?:remote|branch)\ "[^"\\]*")\]
        | (?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|objectformat
            |refstorage|name|email|fetch|tagopt|remote|merge)\ =\ [^\\]*
        | url\ =\ (?!.*::)[^\\]*
    )?\s*"""
)
"""What `git init`, `git clone` and an author's name put into a config."""


class NewSettings:
    def __init__(self, terms: Confinement, existing: Iterable[Path], tell: Callable[[str], None]) -> None:
        """`existing` are the files and folders that had a protected name when the sandbox was made."""
        self._terms = terms
        self._existing = {path: link_target(path) for path in existing}
        self._tell = tell

    def sweep(self) -> None:
        """Move aside those that could run something. It blocks."""
        if not self._terms.private:  # a lead's sandbox lives for hours, beside all that the user makes
            return
        new = set(filter(self._may_be_the_childs, protected_on_disk(self._terms)))
        for path in sorted(path for path in new if not self._is_harmless(path, new)):
            self._tell(f"{path} is protected, but appeared while the agent ran. {move_aside(path)}")

    def _may_be_the_childs(self, path: Path) -> bool:
        """A link cannot be covered, so the child can have replaced one."""
        if path in self._existing and self._existing[path] == link_target(path):
            return False
        return self._terms.rules.covering(path.parent)[1] == "write"

    def _is_harmless(self, path: Path, new: set[Path]) -> bool:
        tops = [top for top in (*self._terms.open_roots, *self._terms.fence.writable) if top in path.parents]
        if path.parent in tops or is_placeholder(path):  # another child's may stand in any folder
            return True
        inner_folders = (folder for folder in path.parents if any(top in folder.parents for top in tops))
        if any(self._is_users_worktree(folder, new) for folder in inner_folders):
            return True
        if path.name == ".git":
            return _is_plain_repository(path)
        return path not in self._existing and any(is_in_index(top, path) for top in tops)

    def _is_users_worktree(self, folder: Path, new: set[Path]) -> bool:
        """Whether a git folder that the child cannot write has this checkout as its own."""
        with suppress(OSError):
            named = os.fsdecode(read_file(folder, ".git", _LARGEST)).removeprefix("gitdir:").strip()
            git_folder = Path(os.path.realpath(folder / named))
            way_back = os.fsdecode(read_file(git_folder, "gitdir", _LARGEST)).strip()
            is_closed = self._terms.rules.access(git_folder) != "write" and new.isdisjoint(git_folder.parents)
            return is_closed and Path(os.path.realpath(git_folder / way_back)) == folder / ".git"
        return False


def _is_plain_repository(folder: Path) -> bool:
    """Whether it has no hook, and no setting that could name a program."""
    if folder.is_symlink() or any(os.path.lexists(folder / name) for name in ("commondir", "modules")):
        return False
    try:
        lines = read_file(folder, "config", _LARGEST).decode(errors="replace").split("\n")
        hooks = []
        if os.path.lexists(folder / "hooks"):
            hooks = os.listdir(folder / "hooks")
    except FileNotFoundError:
        return not os.path.lexists(folder / "HEAD")  # uv leaves an empty one in its cache
    except OSError:
        return False
    return all(map(_PLAIN_LINE.fullmatch, lines)) and all(name.endswith(".sample") for name in hooks)
