"""A frozen copy of the user's present files. All workspaces that start from the same files share one.

files/         what is not ignored, with a git folder for the checkout and for each submodule
ignored/       the ignored files and folders that are small enough to copy
origin/N       a link to each of the user's git folders
manifest.json  the stamp of each of `files/`, as the user's disk had it
frozen.json    the fields of `Frozen`. It is written last
"""

import stat
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sidecar.base.files import parents_of, remove_tree, walk
from sidecar.base.text import listed
from sidecar.workspaces.copying import copy_files
from sidecar.workspaces.description import read_json, write_json
from sidecar.workspaces.making.linking import link_folders
from sidecar.workspaces.making.private_git import Origin, commit_all, exclude, make_private
from sidecar.workspaces.survey import Stamps, Survey, digest_of, is_file, names_below, stamp_of, survey, tracked
from sidecar.workspaces.waiting import key_of

_SMALL_FILES, _SMALL_BYTES = 1000, 8 << 20
_ALL_SMALL_FILES, _ALL_SMALL_BYTES = 10_000, 64 << 20


@dataclass
class Frozen:
    name: str
    terms: str
    """What it was asked to leave out."""
    surveyed: float
    """When the user's files were last seen to be these."""
    size: int
    repositories: list[str]
    large: list[str] = field(default_factory=list)
    """The ignored files and folders that were not copied."""
    notes: list[str] = field(default_factory=list)
    links: str | None = None
    """The folder beside it that has hard links for some of `large`."""
    linked: list[str] = field(default_factory=list)


def frozen_in(shelf: Path, project: Path | None = None) -> list[Frozen]:
    """The finished ones, newest first."""
    found = (read_json(file) for file in shelf.glob(f"{key_of(project) if project else '*'}-*/frozen.json"))
    return sorted((Frozen(**each) for each in found if each), key=lambda each: -each.surveyed)


def freeze(top: Path, hidden: Iterable[Path], shelf: Path, *, with_ignored: bool, link: bool, since: float) -> Frozen:
    """The files as they are at some moment after `since`. The caller holds the project's lock."""
    left_out = names_below(top, hidden)
    terms, earlier, now = key_of(repr((sorted(left_out), with_ignored, link))), frozen_in(shelf, top), time.time()
    if fresh := next((each for each in earlier if each.terms == terms and since <= each.surveyed <= now), None):
        return fresh
    found = survey(top, hidden)
    origins = {name: Origin.of(top / name) for name in found.indexes}
    small, folders, large = _sorted_by_size(top, found, left_out) if with_ignored else ({}, [], [])
    state = (found.files, small, folders, large, [origin.stamp() for origin in origins.values()], terms)
    name = f"{key_of(top)}-{digest_of((*state, found.indexes))}"
    frozen = next((each for each in earlier if each.name == name), None)
    if frozen is None:
        frozen, place = Frozen(name, terms, now, len(found.files), list(origins), large), shelf / name
        remove_tree(place)  # what a kill has left
        try:
            missed = _copy(top, found.files, place, shelf / earlier[0].name if earlier else None)
            for folder in ("", *folders):
                (place / "ignored" / folder).mkdir(parents=True, exist_ok=True)
            copy_files(top, small, place / "ignored")
            if unreadable := sorted({*found.unreadable, *missed}):
                frozen.notes.append(f"Left out of the workspace, since you cannot read them: {listed(unreadable)}.")
            frozen.notes += _add_git(top, place, found, origins, {*left_out, *unreadable})
            for own in names_below(top, [shelf.parents[1]]) if with_ignored else ():
                exclude(place / "files/.git", own)  # the state folder, in which a sandbox shows `origin/`
        except BaseException:
            remove_tree(place)
            raise
    frozen.links, frozen.linked = link_folders(top, large, left_out, shelf) if link else (None, [])
    frozen.surveyed = now
    write_json(shelf / name / "frozen.json", asdict(frozen))
    return frozen


def _copy(top: Path, files: Stamps, place: Path, earlier: Path | None) -> list[str]:
    """What has not changed since an earlier copy is linked to that. Returns what could not be read."""
    known = earlier and read_json(earlier / "manifest.json")
    same = {name for name, stamp in files.items() if known.get(name) == stamp} if known else ()
    missed = set(copy_files(top, files, place / "files", earlier and earlier / "files", same))
    write_json(place / "manifest.json", {name: stamp for name, stamp in files.items() if name not in missed})
    return [name for name in missed if (top / name).exists()]


def _add_git(top: Path, place: Path, found: Survey, origins: dict[str, Origin], left_out: set[str]) -> list[str]:
    """Submodules first, since each one's commit is part of the repository around it. Returns notes."""
    (place / "origin").mkdir()
    notes = []
    for number, (name, origin) in reversed(list(enumerate(origins.items()))):
        (link := place / "origin" / str(number)).symlink_to(origin.common, target_is_directory=True)
        make_private(origin, (checkout := place / "files" / name) / ".git", link)
        lacking = []
        for file, is_submodule in tracked(found.indexes[name]):
            whole = f"{name}/{file}" if name else file
            if left_out and not left_out.isdisjoint((whole, *parents_of(whole))):
                lacking.append(file)
            elif is_submodule and whole in found.ignored:  # it is not checked out
                (checkout / file).mkdir(parents=True, exist_ok=True)
        if problem := commit_all(checkout, lacking):
            problem = problem.replace(str(place / "files"), str(top))
            notes.append(f"In the workspace, git commands may fail: {problem}.")
    return notes


def _sorted_by_size(top: Path, found: Survey, left_out: set[str]) -> tuple[Stamps, list[str], list[str]]:
    """Of what is ignored: the files to copy, the folders to make, and what is too large."""
    small: Stamps = {}
    folders, large, total = list[str](), list[str](), 0
    for name, status in sorted(found.ignored.items()):
        if name.rpartition("/")[2] == "__pycache__":
            continue
        contents, size = {name: status}, status.st_size
        for inner, inside in walk(top, lambda each, _: each not in left_out, name) if not is_file(status) else ():
            if inner not in left_out:
                contents[inner], size = inside, size + inside.st_size
            if len(contents) > _SMALL_FILES or size > _SMALL_BYTES:
                break
        room = min(_SMALL_FILES, _ALL_SMALL_FILES - len(small)), min(_SMALL_BYTES, _ALL_SMALL_BYTES - total)
        if not stat.S_ISLNK(status.st_mode) and (len(contents) > room[0] or size > room[1]):
            large.append(name)
        else:
            total += size
            small |= {each: stamp_of(inside) for each, inside in contents.items() if is_file(inside)}
            folders += sorted(each for each, inside in contents.items() if stat.S_ISDIR(inside.st_mode))
    return small, folders, large
