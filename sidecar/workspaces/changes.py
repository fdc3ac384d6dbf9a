"""What a child has changed in its workspace. It is read from the files alone: git never runs in the child's folders."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from sidecar.base.errors import Refused
from sidecar.base.files import folder_of, open_regular, parents_of, read_file, status, walk
from sidecar.permissions.patterns import matcher
from sidecar.workspaces.blobs import Change, Changes, alike, changes_from
from sidecar.workspaces.ignoring import ignored_among
from sidecar.workspaces.metadata import read_json
from sidecar.workspaces.scope import in_scope
from sidecar.workspaces.snapshot import Places, Snapshot, relative_to, shown_from
from sidecar.workspaces.survey import digest_of, is_file
from sidecar.workspaces.worktree import Worktree

CACHES = frozenset(
    {
        *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".coverage"),
        *("node_modules", ".venv", ".cache", ".eslintcache", ".parcel-cache", ".turbo", ".next", ".nuxt", ".gradle"),
    }
)
_BUILD_FOLDERS = frozenset({"build", "dist", "out", "target", "venv", "coverage", "htmlcov", "bin", "obj", "vendor"})
_CACHE_MARKS = frozenset({"CACHEDIR.TAG", "pyvenv.cfg"})
_LONGEST_LIST = 20
_MOST_READ = 4 << 20


def snapshot_of(worktree: Worktree, *, keep: bool = True) -> Snapshot:
    """With `keep`, both versions of each change are in the workspace's store afterwards."""
    if worktree.has_files:
        changes, others = _in_files(worktree, keep)
    else:
        changes, others = _as_stored(worktree)
    counts = in_scope(worktree.meta)
    withheld = {name: changes.pop(name) for name in list(changes) if not counts(name)}
    return replace(base_of(worktree).with_changes(changes), withheld=withheld, others=others)


def base_of(worktree: Worktree) -> Snapshot:
    """The files that it began with."""
    contents = partial(worktree.store.head, most=_MOST_READ)
    meta = worktree.meta
    inherited = read_json(worktree.folder / "inherited.json")
    base = digest_of(repr((meta.frozen or meta.head, meta.links, meta.prefix, meta.setup, inherited)))
    manifest = cache(worktree.manifest)

    def is_source(name: str) -> bool:
        return name in manifest()

    def unchanged(name: str) -> bytes:
        with suppress(OSError):
            return read_file(worktree.base, name, _MOST_READ)
        return b""

    return Snapshot(base, meta.prefix, {}, contents, is_source, store=worktree.store, unchanged=unchanged)


def _as_stored(worktree: Worktree) -> tuple[Changes, Places]:
    stored = read_json(worktree.folder / "changes.json")
    if stored is None:
        raise Refused(
            f"{worktree.folder / 'changes.json'}, the list of its changes, is damaged. Restore it from a backup"
        )
    kept = worktree.folder / "kept"
    names = read_json(worktree.folder / "kept.json")
    if names is None:
        names = [name for name, found in walk(kept) if is_file(found)]
    return changes_from(stored), {name: (kept, name) for name in names}


def _in_files(worktree: Worktree, keep: bool) -> tuple[Changes, Places]:
    if worktree.meta.linked:  # `migrate.py` has not found it
        raise Refused(f"the project is no longer at {worktree.project}. Run this command in the folder where it is now")
    if not (worktree.written.is_dir() and worktree.base.is_dir()):
        raise Refused(f"the files of the worktree {worktree.folder} are gone; discard it")
    manifest = worktree.manifest()
    written, deleted = worktree.written_and_deleted(manifest)
    new = [name for name in written if name not in manifest and ".git" not in name.split("/")]
    new = [name for name in new if written[name].st_size or not (worktree.project / name).is_socket()]  # a mount point
    ignored = ignored_among(worktree, new, written, deleted)
    changes = {}
    base = worktree.base
    own = worktree.written
    for name in (*written.keys() & manifest.keys(), *set(new) - ignored, *deleted):
        sides = ((base, name in manifest), (own, name not in deleted))
        may_be_alike = name in manifest and name in written and written[name].st_size == manifest[name][1]
        for keeping in dict.fromkeys((False, keep) if may_be_alike else (keep,)):
            versions = (worktree.store.take(root, name, keep=keeping) if there else None for root, there in sides)
            change = Change(*versions)
            if alike(*change):
                break
            changes[name] = change
    inherited = worktree.inherited()
    others = _worth_keeping(worktree, ignored) | _git_work(worktree, written)
    if worktree.meta.parent:
        since = worktree.meta.created
        others = {name: place for name, place in others.items() if (it := status(*place)) and it.st_ctime > since}
    changes = relative_to(changes, {name: change.new for name, change in inherited.items()}, inherited)
    if worktree.meta.protected:
        protects = matcher(tuple(worktree.meta.protected))
        for name, short in zip(list(changes), shown(worktree, changes), strict=True):
            if protects(short) and changes.pop(name).new and name in written:
                others[name] = (worktree.written, name)
    return changes, others


def _worth_keeping(worktree: Worktree, ignored: set[str]) -> Places:
    """All but caches, and but what is built into folders that the user already had."""
    found = {name: (worktree.written, name) for name in ignored}
    for name, upper in worktree.written_in_large().items():
        if not _is_cache(worktree, f"{name}/", set()):
            found |= {f"{name}/{inner}": (upper, inner) for inner, each in walk(upper) if is_file(each)}
    marked = {name.rpartition("/")[0] for name in found if name.rpartition("/")[2] in _CACHE_MARKS}
    folders = {name.rpartition("/")[0] for name in found}
    caches = {folder for folder in folders if _is_cache(worktree, f"{folder}/", marked)}
    names = (name for name in sorted(found) if name.rpartition("/")[0] not in caches)
    return {name: found[name] for name in names if name.rpartition("/")[2] not in CACHES}


def _is_cache(worktree: Worktree, name: str, marked: set[str]) -> bool:
    for folder in parents_of(name):
        leaf = folder.rpartition("/")[2]
        users = worktree.project / folder
        copied = any((given / folder).is_dir() for given in worktree.ignored)  # not what came to be there since
        had = folder in worktree.meta.large or (copied and not (worktree.base / folder).exists())
        if leaf in CACHES or leaf.endswith(".egg-info") or folder in marked or (leaf in _BUILD_FOLDERS and had):
            return True
        if had and any((users / mark).exists() for mark in (*_CACHE_MARKS, "CMakeCache.txt")):
            return True
    return False


def _git_work(worktree: Worktree, written: Iterable[str]) -> Places:
    """What only git holds: a stash, a branch that the child has left, a repository of its own."""
    found = set()
    for name in written:
        top, is_git, rest = f"/{name}".partition("/.git/")
        folder = f"{top}/.git".removeprefix("/")
        top = top.removeprefix("/")
        if is_git and top not in worktree.meta.repositories:
            found.add(f"{folder}/")
        elif rest == "refs/stash" or (rest.startswith("refs/heads/") and rest not in _heads(worktree, folder)):
            found.add(name)
    return {name: (worktree.written, name) for name in sorted(found)}


def _heads(worktree: Worktree, git_dir: str) -> Iterator[str]:
    for root in (worktree.written, worktree.base):
        with suppress(OSError), folder_of(root, f"{git_dir}/HEAD") as place, open_regular(*place) as file:
            yield os.fsdecode(file.read(4096)).removeprefix("ref: ").strip()
            return


def shown(worktree: Worktree, names: Iterable[str]) -> list[str]:
    """As a person in the session's folder would name them."""
    return shown_from(worktree.meta.prefix, names)


def folded(names: list[str]) -> list[str]:
    """A long list, with folders in the place of their files."""
    for depth in range(max((name.count("/") for name in names), default=0), -1, -1):
        groups = Counter("/".join(name.split("/")[: depth + 1]) for name in names)
        if len(groups) <= _LONGEST_LIST or not depth:
            alone = {"/".join(name.split("/")[: depth + 1]): name for name in names}
            return [alone[name] if count == 1 else f"{name}/ ({count} files)" for name, count in groups.items()]
    return []
