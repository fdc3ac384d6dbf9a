"""Making a workspace: from the user's present files, or from another workspace."""

import os
import shutil
import stat
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from sidecar.base.errors import ConfigError, Refused
from sidecar.base.files import remove_tree, walk
from sidecar.config.reading import read_text
from sidecar.permissions.patterns import matcher
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.copying import copy_files, copy_tree, make_opaque
from sidecar.workspaces.create.frozen import freeze
from sidecar.workspaces.create.private_git import relink
from sidecar.workspaces.env_files import is_env_file, put_stand_ins
from sidecar.workspaces.git import GitFailed, git_line
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.survey import Stamps, is_file, names_below, stamp_of, survey
from sidecar.workspaces.worktree import FROZEN, SET_UP_LAYERS, Workspace, identity_of

INCLUDE_FILE = ".worktreeinclude"
SetUp = Callable[[Workspace], Awaitable[None]]
"""Runs the user's set-up in a workspace's copy, and commits what that has changed."""


async def from_project(
    workspace: Workspace, hidden: tuple[Path, ...], set_up: SetUp | None, *, in_place: bool, since: float
) -> None:
    """`in_place`: a sandbox will show it at the project's own path, where the user's ignored files are of use."""
    await anyio.to_thread.run_sync(_freeze, workspace, hidden, in_place, since)
    await from_frozen(workspace, hidden, set_up, in_place=in_place)


async def from_frozen(workspace: Workspace, hidden: tuple[Path, ...], set_up: SetUp | None, *, in_place: bool) -> None:
    about = workspace.about
    run = anyio.to_thread.run_sync
    if set_up or about.kind == "copy":
        await run(_copy, workspace, hidden)
    if set_up:
        about.set_up_at = str(workspace.tree)
        copied = await run(_stamps, workspace.tree)
        await set_up(workspace)
        await run(_take_as_start, workspace, copied)
    await run(_add_ignored, workspace, in_place)


async def with_changes(
    workspace: Workspace,
    hidden: tuple[Path, ...],
    write: Callable[[Path], None],
    set_up: SetUp,
    *,
    in_place: bool,
) -> None:
    """A check's copy, set up on top of a child's changes. Git never runs in it, since the child's code has."""
    run = anyio.to_thread.run_sync
    await run(_copy, workspace, hidden)
    await run(write, workspace.tree)
    given = await run(lambda: {name for name, _ in walk(workspace.tree)})
    workspace.about.set_up_at = str(workspace.tree)
    await set_up(workspace)
    await run(_drop_links_to_ignored, workspace)
    if workspace.about.kind == "overlay":
        await run(_cover_ignored, workspace.tree, given)
    await run(_add_ignored, workspace, in_place)


def _cover_ignored(tree: Path, given: set[str]) -> None:
    """A folder that the set-up has made takes the place of the user's."""
    for name, found in walk(tree, lambda name, _: name in given and name.rpartition("/")[2] != ".git"):
        if name not in given and stat.S_ISDIR(found.st_mode):
            make_opaque(tree / name)


def _drop_links_to_ignored(workspace: Workspace) -> None:
    """A link to the user's own `node_modules` would lead to itself, once the copy stands in the project's place."""
    assert workspace.frozen
    tree = workspace.tree
    if any((workspace.frozen / "ignored").iterdir()) or workspace.about.large or workspace.about.links:
        for name, found in walk(tree, lambda name, _: name.rpartition("/")[2] != ".git"):
            if stat.S_ISLNK(found.st_mode) and os.path.realpath(tree / name) == os.path.realpath(
                workspace.project / name
            ):
                (tree / name).unlink()


def _freeze(workspace: Workspace, hidden: tuple[Path, ...], with_ignored: bool, since: float) -> None:
    about, top = workspace.about, workspace.project
    with workspace.alone_in_project():
        shelf, link = workspace.folder.with_name(FROZEN), about.kind == "overlay"
        frozen = freeze(top, hidden, about.passed, shelf, with_ignored=with_ignored, link=link, since=since)
        about.frozen, about.links, about.repositories = frozen.name, frozen.links, frozen.repositories
        about.env_files = list(frozen.env_files)
        about.stand_ins = list(frozen.stand_ins)
        about.large = [name for name in frozen.large if name not in frozen.linked]
        about.notes, about.identity = about.notes + frozen.notes, identity_of(top)
        about.head = git_line(top, "rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1))
        workspace.save()  # under the lock, so that the frozen copy is never seen to be unused
    assert workspace.frozen
    copy_files(workspace.frozen, ["manifest.json"], workspace.folder, workspace.frozen, {"manifest.json"})


def _copy(workspace: Workspace, hidden: Iterable[Path]) -> None:
    assert workspace.frozen
    copy_tree(workspace.frozen / "files", workspace.tree)
    (workspace.tree / workspace.about.prefix).mkdir(parents=True, exist_ok=True)
    top = workspace.project
    if not (top / INCLUDE_FILE).is_file():
        return
    try:
        wanted = matcher(tuple(line.strip() for line in read_text(top / INCLUDE_FILE).splitlines()))
    except ValueError as error:
        raise ConfigError(f"{top / INCLUDE_FILE} cannot be used: {error}. Write it as a .gitignore") from None
    left_out = names_below(top, hidden)
    found = walk(top, lambda name, _: name not in left_out and name.rpartition("/")[2] != ".git")
    names = (name for name, each in found if is_file(each) and name not in left_out and wanted(name))
    included = [name for name in names if not os.path.lexists(workspace.tree / name)]
    copy_files(top, included, workspace.tree)
    about = workspace.about
    env_files = list(filter(is_env_file, included))
    about.env_files = sorted({*(about.env_files or ()), *env_files})
    about.stand_ins = sorted({*about.stand_ins, *put_stand_ins(workspace.tree, env_files, about.passed)})


def _take_as_start(workspace: Workspace, copied: Stamps) -> None:
    """What the set-up made is no change of the child's."""
    about, tree = workspace.about, workspace.tree
    assert workspace.frozen
    _drop_links_to_ignored(workspace)
    try:
        start = survey(tree)
    except GitFailed as error:
        raise Refused(f"after children.worktree_setup, {error}") from None
    write_json(workspace.folder / "manifest.json", start.files)
    if about.kind == "copy":
        same = {name for name, stamp in start.files.items() if copied.get(name) == stamp}
        copy_files(tree, start.files, workspace.files / "base", workspace.frozen / "files", same)
    for name, found in start.ignored.items() if about.kind == "overlay" else ():
        if stat.S_ISDIR(found.st_mode):
            make_opaque(tree / name)


def _add_ignored(workspace: Workspace, in_place: bool) -> None:
    """The user's ignored files, wherever the set-up has made none of its own."""
    about, tree = workspace.about, workspace.tree
    assert workspace.frozen
    about.large = [name for name in about.large if not os.path.lexists(tree / name)]
    holder = workspace.files / "large" if about.kind == "overlay" else tree
    (holder / about.prefix).mkdir(parents=True, exist_ok=True)
    for name in names_below(workspace.project, [workspace.folder.parents[1]]) if in_place else ():
        (holder / name).mkdir(parents=True, exist_ok=True)  # where the sandbox hides the state folder
    for name in about.large:
        is_folder = (workspace.project / name).is_dir()
        (holder / name if is_folder else (holder / name).parent).mkdir(parents=True, exist_ok=True)
        if not is_folder:
            (holder / name).touch()  # a mount point
    if about.kind == "copy":
        small = workspace.frozen / "ignored"
        found = walk(small, lambda name, _: (workspace.base / name).exists() or not os.path.lexists(tree / name))
        copy_files(small, [name for name, each in found if is_file(each) and not os.path.lexists(tree / name)], tree)
        write_json(workspace.files / "given.json", _stamps(tree))


def _stamps(tree: Path) -> Stamps:
    return {name: stamp_of(found) for name, found in walk(tree) if is_file(found)}


def from_workspace(workspace: Workspace, source: Workspace, *, carries_on: bool) -> None:
    """It starts with the files that `source` has now, whose changes are its own if it `carries_on`. It blocks."""
    own = {key: getattr(workspace.about, key) for key in ("session_id", "child_id", "record_ids", "task", "added")}
    if source.about.linked:
        raise Refused("this worktree was made by an earlier release, so none can be made from it; start a new child")
    own["protected"] = [*source.about.protected, *workspace.about.protected]
    own["fenced"] = list(dict.fromkeys([*source.about.fenced, *workspace.about.fenced]))
    parent = source.about.parent if carries_on else source.folder.name
    workspace.about = replace(source.about, **own, parent=parent, state="making", landings=[])
    workspace.about.settled = ""
    workspace.about.undone_in_vain = ""
    with workspace.alone_in_project():
        workspace.save()
    shutil.copyfile(source.folder / "manifest.json", workspace.folder / "manifest.json")
    for part in ("base", "large", "tree"):
        if (source.files / part).is_dir():
            frozen, layer = source.files / part != source.written, source.about.kind == "overlay"
            copy_tree(source.files / part, workspace.files / part, frozen=frozen, layer=layer)
    for upper in (*source.files.glob("layers/*/upper"), *source.files.glob(f"{SET_UP_LAYERS[0]}/*/upper")):
        copy_tree(upper, workspace.files / upper.relative_to(source.files), layer=True)
    if given := read_json(source.files / "given.json"):
        theirs = _stamps(source.tree)
        kept = {name: stamp for name, stamp in _stamps(workspace.tree).items() if given.get(name) == theirs.get(name)}
        write_json(workspace.files / "given.json", kept)
    if not carries_on:
        write_json(workspace.folder / "inherited.json", snapshot_of(workspace).all_changes)
    elif source.about.parent:
        shutil.copyfile(source.folder / "inherited.json", workspace.folder / "inherited.json")
        copy_tree(source.store.folder, workspace.store.folder, frozen=True)
    workspace.about.created = time.time()


def for_far_child(
    workspace: Workspace, hidden: tuple[Path, ...], since: float, start: Workspace | None, parent: Workspace | None
) -> None:
    """The frozen files, and the changes of `start`. It blocks."""
    about = workspace.about
    if not about.far:
        raise Refused("that attempt's files are not on this machine. Add --on, or apply it first")
    if parent or (start and (start.about.parent or start.about.linked)):
        raise Refused("a child in a worktree cannot start one on another machine; have the lead do that")
    if start:
        with workspace.alone_in_project():
            for key in ("frozen", "repositories", "identity", "head", "prefix", "passed", "env_files", "stand_ins"):
                setattr(about, key, getattr(start.about, key))
            workspace.save()
        assert workspace.frozen
        copy_files(workspace.frozen, ["manifest.json"], workspace.folder)
    else:
        _freeze(workspace, hidden, False, since)
    write_json(workspace.folder / "kept.json", [])
    write_json(workspace.folder / "changes.json", snapshot_of(start).all_changes if start else {})
    if start and start.store.folder.exists():
        copy_tree(start.store.folder, workspace.store.folder, frozen=True)


def follow_state_folder(workspace: Workspace) -> None:
    """Its git folders find the user's by a path through the state folder, which may have been moved."""
    if workspace.frozen:
        for root in dict.fromkeys((workspace.frozen / "files", workspace.base, workspace.written)):
            for repository in workspace.about.repositories:
                relink(root, repository, workspace.frozen)


def from_linked_worktree(workspace: Workspace) -> None:
    """Take up a git worktree of ledger format 1 where it stands: all it lacks is the files that it began with."""
    about, base = workspace.about, workspace.files / "base"
    assert about.linked
    remove_tree(workspace.files)
    base.mkdir(parents=True)
    place = (f"--git-dir={about.linked['repository']}", "--work-tree=.", "-c", "core.sparseCheckout=false")
    index = {"GIT_INDEX_FILE": str(workspace.files / "index")}
    git_line(base, *place, "read-tree", about.head, env=index)
    git_line(base, *place, "checkout-index", "--all", env=index)
    started = _stamps(base)
    with suppress(GitFailed):  # what a sparse checkout left out was not deleted
        rows = git_line(base, f"--git-dir={about.linked['git_dir']}", "--work-tree=.", "ls-files", "-tz").split("\0")
        for row in rows:
            if row.startswith("S ") and not os.path.lexists(workspace.tree / row[2:]):
                started.pop(row[2:], None)
    write_json(workspace.folder / "manifest.json", started)
