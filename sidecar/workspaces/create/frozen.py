"""A frozen copy of the user's present files. All workspaces that start from the same files share one.

files/         what is not ignored, with a git folder for the checkout and for each submodule
ignored/       the small ignored files and folders; `ignored.json` has their stamps
origin/N       a link to each of the user's git folders
manifest.json  the stamp of each of `files/`, as the user's disk had it
frozen.json    the fields of `Frozen`. It is written last
"""

import os
import stat
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.files import parents_of, remove_tree, walk
from sidecar.base.text import listed
from sidecar.permissions.secrets import may_hold_secrets
from sidecar.workspaces.copying import copy_files
from sidecar.workspaces.create.ignored import copy_ignored, freeze_large, ignored_stamp
from sidecar.workspaces.create.private_git import Origin, commit_all, exclude, make_private, share_objects
from sidecar.workspaces.env_files import env_files_below, is_cache, put_stand_ins
from sidecar.workspaces.locks import checkpoint, key_of
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.survey import (
    Stamps,
    Survey,
    differing,
    digest_of,
    is_file,
    names_below,
    survey,
    tracked,
)
from sidecar.workspaces.worktree import INDEX

_SMALL_FILES = 1000
_SMALL_BYTES = 8 << 20
_ALL_SMALL_FILES = 10_000
_ALL_SMALL_BYTES = 64 << 20
_TRIES = 3
"""To copy files that keep changing. Only while git changes them too is it tried more often."""
_TRIES_BESIDE_GIT = 10
_GIT_AT_WORK_S = 10
"""An older lock on the index is taken for that of an open editor, or of a git that was killed."""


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
    """The ignored files and folders that are not in `ignored/`."""
    notes: list[str] = field(default_factory=list)
    links: str | None = None
    """The folder beside it that holds those of `large` that are in `linked`."""
    linked: list[str] = field(default_factory=list)
    env_files: list[str] = field(default_factory=list)
    """The untracked ones. Those in `files/` and `ignored/` have stand-ins for their secrets."""
    stand_ins: list[str] = field(default_factory=list)


def frozen_in(frozen_root: Path, project: Path | None = None) -> list[Frozen]:
    """The finished ones, newest first."""
    found = (read_json(file) for file in frozen_root.glob(f"{key_of(project) if project else '*'}-*/frozen.json"))
    return sorted((Frozen(**each) for each in found if each), key=lambda each: -each.surveyed)


@dataclass(frozen=True)
class _State:
    """The user's files and repositories, as one look found them."""

    found: Survey
    origins: dict[str, Origin]

    @classmethod
    def of(cls, top: Path, hidden: Iterable[Path]) -> "_State":
        with ThreadPoolExecutor(1) as beside:
            outermost = beside.submit(Origin.of, top)
            found = survey(top, hidden)
            return cls(found, {name: Origin.of(top / name) if name else outermost.result() for name in found.indexes})

    @property
    def git_state(self) -> object:
        return self.found.indexes, [origin.head for origin in self.origins.values()]

    def git_is_at_work(self) -> bool:
        """It is while it checks files out. A hook that runs us has its index in a variable, and waits for us."""
        for origin in self.origins.values():
            with suppress(OSError):
                if 0 <= time.time() - (origin.own / "index.lock").stat().st_mtime < _GIT_AT_WORK_S:
                    return "GIT_INDEX_FILE" not in os.environ
        return False


def freeze(
    top: Path,
    hidden: Iterable[Path],
    passed: list[str],
    frozen_root: Path,
    *,
    with_ignored: bool,
    link: bool,
    since: float,
) -> Frozen:
    """The files as they are at one moment after `since`. The caller holds the project's lock.

    `passed` are patterns for the names in `.env` files that keep their values.
    """
    left_out = names_below(top, hidden)
    terms = key_of(repr((sorted(left_out), sorted(passed), with_ignored, link)))
    for earlier in frozen_in(frozen_root, top):
        is_whole = not earlier.links or (frozen_root / earlier.links / INDEX).exists()
        if earlier.terms == terms and since <= earlier.surveyed <= time.time() and is_whole:
            return earlier
    surveyed = time.time()
    state = _State.of(top, hidden)
    for tries in range(1, _TRIES_BESIDE_GIT + 1):
        while state.git_is_at_work():
            checkpoint()
            time.sleep(0.1)
            state = _State.of(top, hidden)
        frozen, is_new = _frozen_as(top, state, left_out, passed, terms, frozen_root, with_ignored)
        if link:
            frozen.links, frozen.linked = freeze_large(top, frozen.large, left_out, frozen_root)
        after = _State.of(top, hidden) if is_new else state
        changed = []
        if is_new:
            changed = sorted(differing(state.found.files, after.found.files))
        git_is_still = after is state or (after.git_state == state.git_state and not after.git_is_at_work())
        if git_is_still and (not changed or tries >= _TRIES):
            if changed:
                frozen.notes.append(f"These kept changing while the project was copied: {listed(changed)}.")
            frozen.surveyed = surveyed
            write_json(frozen_root / frozen.name / "frozen.json", asdict(frozen))
            return frozen
        state = after
    raise Refused(f"no worktree was made: git keeps changing the files of {top}. Try again when it is done")


def _frozen_as(
    top: Path, state: _State, left_out: set[str], passed: list[str], terms: str, frozen_root: Path, with_ignored: bool
) -> tuple[Frozen, bool]:
    """The copy of that state, and whether it had to be made. A new one is finished by its `frozen.json`."""
    found = state.found
    if with_ignored:
        small, folders, large = _sorted_by_size(top, found, left_out)
    else:
        small = {}
        folders = []
        large = []
    stamps = [origin.stamp() for origin in state.origins.values()]
    env_files = _env_files(top, found, small, large)
    facts = (found.files, small, folders, large, stamps, terms, found.indexes, env_files)
    name = f"{key_of(top)}-{digest_of(facts)}"
    known = frozen_in(frozen_root, top)
    if frozen := next((each for each in known if each.name == name), None):
        return frozen, False
    frozen = Frozen(name, terms, 0, len(found.files), list(state.origins), large, env_files=env_files)
    place = frozen_root / name
    earlier = frozen_root / known[0].name if known else place
    remove_tree(place)  # what a kill has left
    try:
        before = read_json(earlier / "manifest.json") or {}
        same = {file for file, stamp in found.files.items() if before.get(file) == stamp}.difference(env_files)
        missed = set(copy_files(top, found.files, place / "files", earlier / "files", same))
        write_json(place / "manifest.json", {file: stamp for file, stamp in found.files.items() if file not in missed})
        for folder in ("", *folders):
            (place / "ignored" / folder).mkdir(parents=True, exist_ok=True)
        before = read_json(earlier / "ignored.json") or {}
        before = {file: stamp for file, stamp in before.items() if file not in env_files}
        write_json(place / "ignored.json", copy_ignored(top, small, place / "ignored", earlier / "ignored", before))
        for part in ("files", "ignored"):
            frozen.stand_ins += put_stand_ins(place / part, env_files, passed)
        if unreadable := sorted({*found.unreadable, *(file for file in missed if (top / file).exists())}):
            frozen.notes.append(f"Left out of the workspace, since you cannot read them: {listed(unreadable)}.")
        frozen.notes += _add_git(top, place, state, {*left_out, *unreadable}, earlier, same)
        if with_ignored:
            for own in names_below(top, [frozen_root.parents[1]]):
                exclude(place / "files/.git", own)  # the state folder, in which a sandbox shows `origin/`
    except BaseException:
        remove_tree(place)
        raise
    return frozen, True


def _env_files(top: Path, found: Survey, small: Stamps, large: list[str]) -> list[str]:
    """The untracked ones, and the untracked files that such a link leads to."""
    names = set(filter(may_hold_secrets, (*found.files, *small)))
    names |= {name for folder in large if not is_cache(folder) for name in env_files_below(top, folder)}
    names |= names_below(top, (top / name for name in names))
    for repository, index in found.indexes.items():
        prefix = f"{repository}/" if repository else ""
        names -= {
            name
            for name in names
            if b"\t%s\0" % os.fsencode(name.removeprefix(prefix)) in index and name.startswith(prefix)
        }
    return sorted(names)


def _add_git(top: Path, place: Path, state: _State, left_out: set[str], earlier: Path, same: set[str]) -> list[str]:
    """Submodules first, since each one's commit is part of the repository around it. Returns notes."""
    (place / "origin").mkdir()
    notes = []
    for number, (name, origin) in reversed(list(enumerate(state.origins.items()))):
        link = place / "origin" / str(number)
        link.symlink_to(origin.common, target_is_directory=True)
        checkout = place / "files" / name
        prefix = f"{name}/" if name else ""
        make_private(origin, checkout / ".git", link)
        share_objects(earlier / "files" / name, checkout, prefix, same)
        lacking = []
        for file, is_submodule in tracked(state.found.indexes[name]):
            whole = prefix + file
            if left_out and not left_out.isdisjoint((whole, *parents_of(whole))):
                lacking.append(file)
            elif is_submodule and whole in state.found.ignored:  # it is not checked out
                (checkout / file).mkdir(parents=True, exist_ok=True)
        if problem := commit_all(checkout, lacking):
            problem = problem.replace(str(place / "files"), str(top))
            notes.append(f"In the workspace, git commands may fail: {problem}.")
    return notes


def _sorted_by_size(top: Path, found: Survey, left_out: set[str]) -> tuple[Stamps, list[str], list[str]]:
    """Of what is ignored: the files to copy, the folders to make, and what is too large."""
    small: Stamps = {}
    folders = list[str]()
    large = list[str]()
    total = 0
    for name, status in sorted(found.ignored.items()):
        if name.rpartition("/")[2] == "__pycache__":
            continue
        contents = {name: status}
        size = status.st_size
        if not is_file(status):
            for inner, inside in walk(top, lambda each, _: each not in left_out, name):
                if inner not in left_out:
                    contents[inner] = inside
                    size += inside.st_size
                if len(contents) > _SMALL_FILES or size > _SMALL_BYTES:
                    break
        room = min(_SMALL_FILES, _ALL_SMALL_FILES - len(small)), min(_SMALL_BYTES, _ALL_SMALL_BYTES - total)
        is_always_copied = stat.S_ISLNK(status.st_mode) or (is_file(status) and may_hold_secrets(name))
        if not is_always_copied and (len(contents) > room[0] or size > room[1]):
            large.append(name)
        else:
            total += size
            small |= {each: ignored_stamp(inside) for each, inside in contents.items() if is_file(inside)}
            folders += sorted(each for each, inside in contents.items() if stat.S_ISDIR(inside.st_mode))
    return small, folders, large
