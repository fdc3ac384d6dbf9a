"""What a checkout holds now. Git only lists names here: no filter runs, and nothing is written."""

import hashlib
import marshal
import os
import stat
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from sidecar.base.files import parents_of, walk
from sidecar.base.folders import scratch
from sidecar.workspaces.git import names_in, run_git

Stamp = list[int]
"""A file's mode, size, and times of its last write and last change."""
Stamps = dict[str, Stamp]
_GITLINK = "160000"
_NO_FETCH = {"GIT_ALLOW_PROTOCOL": "none"}
"""A partial clone fetches what it lacks, by a command that its config can name."""


def stamp_of(found: os.stat_result) -> Stamp:
    return [found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def digest_of(state: Any) -> str:
    """A name for a state of the files. Version 2 of `marshal` is quick, and the same for equal values."""
    return hashlib.sha256(marshal.dumps(state, 2)).hexdigest()[:16]


def differing(before: Mapping[str, object], after: Mapping[str, object]) -> set[str]:
    return {name for name in {*before, *after} if before.get(name) != after.get(name)}


def is_file(found: os.stat_result) -> bool:
    """As git means it: a link is one too."""
    return stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)


def stamps_below(folder: Path) -> Stamps:
    return {name: stamp_of(found) for name, found in walk(folder) if is_file(found)}


@dataclass
class Survey:
    """All names are from the checkout's top."""

    files: Stamps = field(default_factory=dict)
    """Tracked or untracked, but not ignored; those of submodules and other repositories inside too."""
    ignored: dict[str, os.stat_result] = field(default_factory=dict)
    """The rest. A folder stands for all that is in it, and may be empty."""
    indexes: dict[str, bytes] = field(default_factory=dict)
    """What the index lists, for the checkout (`""`) and each submodule that is checked out, outermost first."""
    unreadable: list[str] = field(default_factory=list)


def names_below(top: Path, paths: Iterable[Path], *, with_top: bool = False) -> set[str]:
    """Those of `paths` that lie in `top`, such as a home folder's keys."""
    places: Iterable[Path] = (Path(os.path.realpath(path)) for path in paths)
    if sys.platform == "darwin":
        places = _as_on_disk(top, places)
    inside = (place for place in places if top in place.parents or (with_top and place == top))
    return {"/".join(place.relative_to(top).parts) for place in inside}


def _as_on_disk(top: Path, places: Iterable[Path]) -> Iterator[Path]:
    """Those in `top`, however they were typed. A Mac's disk ignores case, and `realpath` keeps it."""

    @cache
    def names_in_folder(folder: Path) -> dict[str, str]:
        try:
            names = os.listdir(folder)
        except OSError:
            return {}
        return {_spelled(name): name for name in names} | {name: name for name in names}

    depth = len(top.parts)
    for place in places:
        if _spelled(str(Path(*place.parts[:depth]))) == _spelled(str(top)):
            found = top
            for part in place.parts[depth:]:
                names = names_in_folder(found)
                found /= names.get(part) or names.get(_spelled(part), part)
            yield found


def survey(top: Path, hidden: Iterable[Path] = ()) -> Survey:
    found = Survey()
    left_out = names_below(top, hidden)
    listed = set(map(_spelled, _listed(top, "", found.indexes)))
    plain = {name for name in listed if not name.endswith(".git")} - left_out
    folders = {folder for own in {name.rpartition("/")[0] for name in listed} for folder in (own, *parents_of(own))}

    def wanted(name: str) -> bool:
        return name not in left_out and name.rpartition("/")[2] != ".git"

    def enter(name: str, _: os.stat_result) -> bool:
        if (inside := wanted(name) and _spelled(name) in folders) and not os.access(f"{top}/{name}", os.R_OK | os.X_OK):
            found.unreadable.append(name)
        return inside

    for name, status in walk(top, enter):
        if name in plain and stat.S_ISREG(status.st_mode):  # nearly all are
            found.files[name] = stamp_of(status)
            continue
        is_folder = stat.S_ISDIR(status.st_mode)
        if not wanted(name) or not (is_folder or is_file(status)):
            continue
        if not is_folder and _spelled(name) in listed:
            found.files[name] = stamp_of(status)
        elif not (is_folder and _spelled(name) in folders):
            found.ignored[name] = status
    return found


def _spelled(name: str) -> str:
    """On macOS git and the disk may spell one name in two ways."""
    if sys.platform == "darwin":
        return unicodedata.normalize("NFC", name).casefold()
    return name


def tracked(index: bytes) -> Iterator[tuple[str, bool]]:
    """Each name in a listing of `Survey.indexes`, and whether it is a submodule."""
    return ((row.partition("\t")[2], row.startswith(_GITLINK)) for row in names_in(index))


def _listed(top: Path, prefix: str, indexes: dict[str, bytes]) -> Iterator[str]:
    index = run_git(top / prefix, "ls-files", "--stage", "-z", env=_NO_FETCH)
    indexes[prefix.rstrip("/")] = index
    for name, is_submodule in tracked(index):
        if not is_submodule:
            yield prefix + name
        elif os.path.lexists((folder := top / prefix / name) / ".git") and not folder.is_symlink():
            yield from _listed(top, f"{prefix}{name}/", indexes)
    yield from _untracked(top, prefix)


def _untracked(top: Path, prefix: str, *options: str) -> Iterator[str]:
    for name in names_in(
        run_git(top / prefix, *options, "ls-files", "--others", "--exclude-standard", "-z", env=_NO_FETCH)
    ):
        if not name.endswith("/"):
            yield prefix + name
        else:  # a repository that is no submodule; a child may have left it, so its own settings are never read
            with empty_repository() as ours:
                yield from _untracked(top, prefix + name, f"--git-dir={ours}", "--work-tree=.")


def make_repository(folder: Path) -> None:
    """The least that git takes for a git folder."""
    for part in ("objects/info", "refs"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    if not (folder / "HEAD").exists():
        (folder / "HEAD").write_text("ref: refs/heads/main\n")


@contextmanager
def empty_repository() -> Iterator[Path]:
    with scratch() as folder:
        make_repository(folder / "git")
        yield folder / "git"
