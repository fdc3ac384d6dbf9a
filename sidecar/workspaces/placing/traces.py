"""What an agent that has no workspace has written: in the project, or in a layer that is thrown away. It blocks."""

import filecmp
import os
import stat
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import walk
from sidecar.base.text import file_name
from sidecar.permissions.fence import Fence
from sidecar.sandbox.overlays import Layer
from sidecar.workspaces.changes import CACHES
from sidecar.workspaces.git import GitFailed, names_in, run_git
from sidecar.workspaces.survey import Stamps, is_file, stamp_of, survey

_MOST_WITHOUT_GIT = 50_000


def stamps_in(fence: Fence) -> Stamps:
    """Of the files in its folders that are not ignored, named as from the working folder."""
    found: Stamps = {}
    for root in fence.roots:
        try:
            files = survey(root.resolve(), fence.hidden).files
        except GitFailed:
            files = _without_git(root.resolve(), fence.hidden)
        prefix = "" if root == fence.roots[0] else f"{root}/"
        found |= {file_name(prefix + name): stamp[:3] for name, stamp in files.items()}
    return found


def _without_git(root: Path, hidden: tuple[Path, ...]) -> Stamps:
    found, skipped = {}, {*CACHES, ".git"}
    for name, each in walk(root, lambda name, _: name.rpartition("/")[2] not in skipped and root / name not in hidden):
        if is_file(each):
            found[name] = stamp_of(each)
        if len(found) > _MOST_WITHOUT_GIT:  # a home folder, say
            return {}
    return found


def lost_edits(layer: Layer) -> list[str]:
    """The tracked files that it changed or deleted."""
    written = {
        name: found
        for name, found in walk(layer.upper, lambda name, _: name != ".git" and (layer.path / name).is_dir())
        if not stat.S_ISDIR(found.st_mode) and os.path.lexists(layer.path / name)
    }
    with suppress(GitFailed):
        known = set(names_in(run_git(layer.path, "ls-files", "--recurse-submodules", "-z"))) if written else set()
        written = {name: found for name, found in written.items() if name in known or (layer.path / name).is_dir()}
    return sorted(name for name, found in written.items() if not _unchanged(layer, name, found))


def _unchanged(layer: Layer, name: str, found: os.stat_result) -> bool:
    with suppress(OSError):
        source = next(lower / name for lower in layer.lowers if os.path.lexists(lower / name))
        if source.is_dir():  # it was deleted, and counts only if git knows of something in it
            return not run_git(layer.path, "--literal-pathspecs", "ls-files", "--", name, ok=(0, 128))
        return stat.S_ISREG(found.st_mode) and filecmp.cmp(layer.upper / name, source, shallow=False)
    return False
