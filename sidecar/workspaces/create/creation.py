"""Making a workspace: from the user's present files, or from another workspace."""

import os
import shutil
import stat
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from pathlib import Path

import anyio

from sidecar.base.errors import ConfigError, Refused
from sidecar.base.files import walk
from sidecar.base.text import listed
from sidecar.config.reading import read_text
from sidecar.permissions.patterns import matcher
from sidecar.permissions.secrets import is_env_file
from sidecar.workspaces.blobs import composed, versions_in
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.cloning import clones_ignored_files
from sidecar.workspaces.copy import Copy
from sidecar.workspaces.copying import copy_files, copy_tree, make_opaque
from sidecar.workspaces.create.frozen import freeze
from sidecar.workspaces.create.private_git import relink
from sidecar.workspaces.env_files import put_stand_ins
from sidecar.workspaces.git import GitFailed, branch_of, head_of
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.survey import Stamps, is_file, names_below, stamps_below, survey
from sidecar.workspaces.worktree import FROZEN, SET_UP_LAYERS, Worktree, identity_of

INCLUDE_FILE = ".worktreeinclude"
_OWN_FIELDS = (
    *("session_id", "child_id", "record_ids", "task", "added", "state", "untouched", "is_plan"),
    *("landings", "earlier", "settled", "undone_in_vain", "on_branch"),
)
"""What a worktree does not take from the one that it is made from."""
_OF_THE_FROZEN_COPY = (
    *("frozen", "repositories", "identity", "head", "branch"),
    *("prefix", "passed", "env_files", "stand_ins"),
)
SetUp = Callable[[Worktree], Awaitable[None]]
"""Runs the user's set-up in a workspace's copy, and commits what that has changed."""


async def from_project(
    worktree: Worktree, hidden: tuple[Path, ...], set_up: SetUp | None, *, in_place: bool, since: float
) -> None:
    """`in_place`: a sandbox will show it at the project's own path, where the user's ignored files are of use."""
    await anyio.to_thread.run_sync(_freeze, worktree, hidden, in_place or clones_ignored_files(), since)
    await from_frozen(worktree, hidden, set_up, in_place=in_place)


async def from_frozen(worktree: Worktree, hidden: tuple[Path, ...], set_up: SetUp | None, *, in_place: bool) -> None:
    meta = worktree.meta
    run = anyio.to_thread.run_sync
    if set_up or not worktree.is_layered:
        await run(_copy, worktree, hidden)
    if set_up:
        meta.set_up_at = str(worktree.tree)
        copied = await run(stamps_below, worktree.tree)
        await set_up(worktree)
        await run(_take_as_start, worktree, copied)
    await run(_add_ignored, worktree, in_place)


async def with_changes(
    worktree: Worktree,
    hidden: tuple[Path, ...],
    write: Callable[[Path], None],
    set_up: SetUp,
    *,
    in_place: bool,
) -> None:
    """A check's copy, set up on top of a child's changes. Git never runs in it, since the child's code has."""
    run = anyio.to_thread.run_sync
    await run(_copy, worktree, hidden)
    await run(write, worktree.tree)
    given = await run(lambda: {name for name, _ in walk(worktree.tree)})
    worktree.meta.set_up_at = str(worktree.tree)
    await set_up(worktree)
    await run(_drop_links_to_ignored, worktree)
    if worktree.is_layered:
        await run(_cover_ignored, worktree.tree, given)
    await run(_add_ignored, worktree, in_place)


def _cover_ignored(tree: Path, given: set[str]) -> None:
    """A folder that the set-up has made takes the place of the user's."""
    for name, found in walk(tree, lambda name, _: name in given and name.rpartition("/")[2] != ".git"):
        if name not in given and stat.S_ISDIR(found.st_mode):
            make_opaque(tree / name)


def _drop_links_to_ignored(worktree: Worktree) -> None:
    """A link to the user's own `node_modules` would lead to itself, once the copy stands in the project's place."""
    assert worktree.frozen
    tree = worktree.tree
    if any((worktree.frozen / "ignored").iterdir()) or worktree.meta.large or worktree.meta.links:
        for name, found in walk(tree, lambda name, _: name.rpartition("/")[2] != ".git"):
            if stat.S_ISLNK(found.st_mode) and os.path.realpath(tree / name) == os.path.realpath(
                worktree.project / name
            ):
                (tree / name).unlink()


def _freeze(worktree: Worktree, hidden: tuple[Path, ...], with_ignored: bool, since: float) -> None:
    meta = worktree.meta
    top = worktree.project
    with worktree.alone_in_project():
        frozen_root = worktree.folder.with_name(FROZEN)
        link = worktree.is_layered or (with_ignored and clones_ignored_files())
        frozen = freeze(top, hidden, meta.passed, frozen_root, with_ignored=with_ignored, link=link, since=since)
        meta.frozen = frozen.name
        meta.links = frozen.links
        meta.repositories = frozen.repositories
        meta.env_files = list(frozen.env_files)
        meta.stand_ins = list(frozen.stand_ins)
        meta.large = [name for name in frozen.large if name not in frozen.linked]
        meta.notes = meta.notes + frozen.notes
        meta.identity = identity_of(top)
        meta.head = head_of(top)
        meta.branch = branch_of(top)
        worktree.save()  # under the lock, so that the frozen copy is never seen to be unused
    assert worktree.frozen
    copy_files(worktree.frozen, ["manifest.json"], worktree.folder, worktree.frozen, {"manifest.json"})


def _copy(worktree: Worktree, hidden: Iterable[Path]) -> None:
    assert worktree.frozen
    copy_tree(worktree.frozen / "files", worktree.tree)
    (worktree.tree / worktree.meta.prefix).mkdir(parents=True, exist_ok=True)
    top = worktree.project
    if not (top / INCLUDE_FILE).is_file():
        return
    try:
        wanted = matcher(tuple(line.strip() for line in read_text(top / INCLUDE_FILE).splitlines()))
    except ValueError as error:
        raise ConfigError(f"{top / INCLUDE_FILE} cannot be used: {error}. Write it as a .gitignore") from None
    left_out = names_below(top, hidden)
    found = walk(top, lambda name, _: name not in left_out and name.rpartition("/")[2] != ".git")
    names = (name for name, each in found if is_file(each) and name not in left_out and wanted(name))
    included = [name for name in names if not os.path.lexists(worktree.tree / name)]
    copy_files(top, included, worktree.tree)
    if isinstance(worktree, Copy):
        worktree.relocate(included, top)
    meta = worktree.meta
    env_files = list(filter(is_env_file, included))
    meta.env_files = sorted({*(meta.env_files or ()), *env_files})
    meta.stand_ins = sorted({*meta.stand_ins, *put_stand_ins(worktree.tree, env_files, meta.passed)})


def _take_as_start(worktree: Worktree, copied: Stamps) -> None:
    """What the set-up made is no change of the child's."""
    tree = worktree.tree
    assert worktree.frozen
    _drop_links_to_ignored(worktree)
    try:
        start = survey(tree)
    except GitFailed as error:
        raise Refused(f"after children.worktree_setup, {error}") from None
    write_json(worktree.folder / "manifest.json", start.files)
    worktree.keep_set_up(start, {name for name, stamp in start.files.items() if copied.get(name) == stamp})


def _add_ignored(worktree: Worktree, in_place: bool) -> None:
    """The user's ignored files, wherever the set-up has made none of its own."""
    meta = worktree.meta
    meta.large = [name for name in meta.large if not os.path.lexists(worktree.tree / name)]
    if meta.large and not in_place:
        meta.notes = [*meta.notes, f"The worktree lacks {listed(meta.large, 5)}: too large to copy."]
        meta.large = []
    hidden_by_sandbox = names_below(worktree.project, [worktree.folder.parents[1]])
    worktree.add_ignored(hidden_by_sandbox if in_place else ())


def from_worktree(worktree: Worktree, source: Worktree, *, carries_on: bool) -> None:
    """It starts with the files that `source` has now, whose changes are its own if it `carries_on`. It blocks."""
    with worktree.alone_in_project():  # nothing is applied to `source` meanwhile
        _from_worktree(worktree, source, carries_on=carries_on)


def _from_worktree(worktree: Worktree, source: Worktree, *, carries_on: bool) -> None:
    own = {key: getattr(worktree.meta, key) for key in _OWN_FIELDS}
    own["protected"] = list(dict.fromkeys([*source.meta.protected, *worktree.meta.protected]))
    own["fenced"] = list(dict.fromkeys([*source.meta.fenced, *worktree.meta.fenced]))
    own["parent"] = source.meta.parent if carries_on else source.folder.name
    own["conflicts"] = source.meta.conflicts if carries_on else []
    worktree.meta = replace(source.meta, **own)
    worktree.save()
    shutil.copyfile(source.folder / "manifest.json", worktree.folder / "manifest.json")
    for part in ("base", "large", "tree"):
        if (source.files / part).is_dir():
            frozen = source.files / part != source.written
            layer = source.is_layered
            copy_tree(source.files / part, worktree.files / part, frozen=frozen, layer=layer)
    for upper in (*source.files.glob("layers/*/upper"), *source.files.glob(f"{SET_UP_LAYERS[0]}/*/upper")):
        copy_tree(upper, worktree.files / upper.relative_to(source.files), layer=True)
    if isinstance(worktree, Copy) and clones_ignored_files():
        worktree.relocate(stamps_below(worktree.tree).keys() - worktree.manifest().keys(), source.tree)
    if given := read_json(source.files / "given.json"):
        theirs = stamps_below(source.tree)
        kept = {
            name: stamp for name, stamp in stamps_below(worktree.tree).items() if given.get(name) == theirs.get(name)
        }
        write_json(worktree.files / "given.json", kept)
    if not carries_on:
        write_json(worktree.folder / "inherited.json", snapshot_of(worktree).all_changes)
    elif source.inherited():
        shutil.copyfile(source.folder / "inherited.json", worktree.folder / "inherited.json")
        copy_tree(source.store.folder, worktree.store.folder, frozen=True)
    worktree.meta.created = time.time()


def for_remote_child(
    worktree: Worktree, hidden: tuple[Path, ...], since: float, start: Worktree | None, parent: Worktree | None
) -> None:
    """The frozen files, with the changes of `start` as its own, or those of `parent` to build on. It blocks."""
    meta = worktree.meta
    if not meta.far:
        raise Refused("that attempt's files are not on this machine. Add --on, or apply it first")
    origin = start or parent
    changes = {}
    if origin:
        with worktree.alone_in_project():
            for key in _OF_THE_FROZEN_COPY:
                setattr(meta, key, getattr(origin.meta, key))
            meta.parent = start.meta.parent if start else origin.folder.name
            worktree.save()
            changes = snapshot_of(origin).all_changes
        assert worktree.frozen
        copy_files(worktree.frozen, ["manifest.json"], worktree.folder)
        inherited = origin.inherited()
        if not start:
            inherited = composed(inherited, changes)
            changes = {}
        worktree.store.adopt(origin.store, [*versions_in(changes), *versions_in(inherited)])
        write_json(worktree.folder / "inherited.json", inherited)
    else:
        _freeze(worktree, hidden, False, since)
    if not worktree.is_being_updated:
        write_json(worktree.folder / "kept.json", [])
        write_json(worktree.folder / "changes.json", changes)


def follow_state_folder(worktree: Worktree) -> None:
    """Its git folders find the user's by a path through the state folder, which may have been moved."""
    if worktree.frozen:
        for root in dict.fromkeys((worktree.frozen / "files", worktree.base, worktree.written)):
            for repository in worktree.meta.repositories:
                relink(root, repository, worktree.frozen)
