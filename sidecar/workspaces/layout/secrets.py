"""What takes the place of a project's own secrets in a child's sight, and what its commands need. It blocks."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.files import replace_file
from sidecar.permissions.fence import Fence
from sidecar.permissions.secrets import Replacement, is_env_file, may_hold_secrets
from sidecar.sandbox.installations import for_environment
from sidecar.sandbox.linked_packages import editable_installs, linked_modules
from sidecar.toolchains.project import Project
from sidecar.toolchains.python import Environment
from sidecar.workspaces.env_files import (
    contents,
    env_files_below,
    is_cache,
    is_tracked,
    stand_in_for,
    stand_in_outside,
    stand_ins_for,
    with_stand_ins,
)
from sidecar.workspaces.git_settings import GitSettings, git_settings
from sidecar.workspaces.layout.fences import repository_around
from sidecar.workspaces.worktree import Worktree


def _git_folders(repository: list[Path]) -> list[Path]:
    return [*(top / ".git" for top in repository[:1]), *repository[1:]]


def _with_needs_of_commands(fence: Fence, top: Path, cwd: Path, git: GitSettings) -> Fence:
    """Git's settings, the Python behind each environment, and the packages that are only linked into one."""
    folder = ""
    if cwd.is_relative_to(top):
        folder = "/".join(cwd.relative_to(top).parts)
    own = top / Environment.of(Project(top, top), folder).folder
    found = [own, *top.glob(".tox/*"), *top.glob(".nox/*"), *top.glob("*/.venv"), *top.glob(".pixi/envs/*")]
    found += [each / name for each in (top, cwd) for name in (".venv", "venv")]  # either may be a link
    environments = [each for each in dict.fromkeys(found) if os.path.lexists(each / "pyvenv.cfg")]
    interpreters = [path for each in environments for path in for_environment(each)]
    kept_elsewhere = [each for each in environments if each.is_symlink() and for_environment(each)]
    active = [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    linked = [path for each in (*environments, *active) for path in editable_installs(each, top)]
    linked += [path for each in dict.fromkeys((top, cwd)) for path in linked_modules(each, top)]
    linked = sorted(set(linked))
    searched = (path for path in linked if not is_cache(path.name))
    theirs = [path / name for path in searched for name in env_files_below(path)]
    linked = [path for path in linked if not is_env_file(path.name)]
    needed = (*fence.for_commands, *git.shown, *interpreters, *kept_elsewhere, *linked)
    return replace(fence, for_commands=needed, hidden=(*fence.hidden, *theirs))


def _by_name(file: Path, replacements: Iterable[Replacement]) -> dict[str, str]:
    """Those that a policy's `env` could name."""
    return {each.name: each.stand_in for each in replacements if each.name and file.name != "config"}


def _with_stand_ins(fence: Fence, found: Iterable[tuple[Path, bytes, list[Replacement]]]) -> Fence:
    stand_ins = dict(fence.stand_ins)
    replaced = dict(fence.replaced)
    hidden = [Path(os.path.realpath(path)) for path in fence.hidden]
    tops = [fence.view.real(folder) for folder in (*fence.roots, *fence.readable)]
    for file, data, replacements in found:
        if any(map(file.is_relative_to, tops)):
            is_hidden = fence.rules.access(file) == "none"
        else:
            is_hidden = any(map(file.is_relative_to, hidden))
        if not is_hidden:
            stand_ins[file] = data
            replaced |= _by_name(file, replacements)
    return replace(fence, stand_ins=stand_ins, replaced=replaced)


def _with_env_files(fence: Fence, folders: list[Path], passed: Collection[str]) -> Fence:
    """For the user's own files in `folders`, and for those that they may make there later."""
    watched = list(folders)
    for folder in folders:
        names = list(env_files_below(folder))
        watched += [(folder / name).parent for name in names]
        fence = _with_stand_ins(fence, stand_ins_for(folder, names, passed))
    watched += [root for root in map(Path.resolve, fence.roots) if any(map(root.is_relative_to, folders))]
    known = set(fence.stand_ins)

    def present_stand_in(file: Path) -> bytes | None:
        top = next((folder for folder in folders if folder in file.parents), None)
        if top is None or not (file in known or may_hold_secrets(file.as_posix())):
            return None
        found = stand_in_for(file, top, passed)
        return found[0] if found else None

    return replace(fence, watched=tuple(sorted(set(watched))), present_stand_in=present_stand_in)


def for_own_files(fence: Fence, folders: Iterable[Path], passed: Collection[str]) -> Fence:
    """For a child that sees the user's own files in `folders`, of which the first is its working folder."""
    cwd, *others = (folder.resolve() for folder in folders)
    repository = repository_around(cwd)
    top = next(iter(repository), cwd)
    git = git_settings(top, _git_folders(repository))
    fence = _with_needs_of_commands(replace(fence, stand_ins=git.stand_ins), top, cwd, git)
    return _with_env_files(fence, [top, *(each for each in others if not each.is_relative_to(top))], passed)


def for_worktree(fence: Fence, worktree: Worktree, passed: Collection[str]) -> Fence:
    """`fence` looks at the workspace. Its frozen files have stand-ins already, but for large ignored folders."""
    top = worktree.project
    git = git_settings(top, list(worktree.origins().values()))
    is_covered = top in fence.view.places
    seen_top = top if is_covered else worktree.tree
    stand_ins = {path: data for path, data in git.stand_ins.items() if not (is_covered and path.is_relative_to(top))}
    replaced: dict[str, str] = {}
    names = worktree.meta.env_files
    if names is None:
        names = [name for name in env_files_below(top) if not is_tracked(top / name, top)]
    for name in names:
        users = with_stand_ins(contents(top, name), passed)[1]
        data, seen = with_stand_ins(contents(fence.view.at(seen_top), name), passed, remember=False)
        replaced |= _by_name(top / name, users)
        if not {each.secret for each in users}.isdisjoint(each.secret for each in seen):
            stand_ins[seen_top / name] = data
    fence = replace(fence, stand_ins=stand_ins, replaced=replaced)
    fence = _with_needs_of_commands(fence, top, top / worktree.meta.prefix, git)
    for target in (Path(os.path.realpath(top / name)) for name in names):
        if not target.is_relative_to(top):
            fence = _with_stand_ins(fence, stand_in_outside(target, passed))
    added = (folder.resolve() for folder in fence.roots[1:])
    return _with_env_files(fence, [folder for folder in added if not folder.is_relative_to(seen_top)], passed)


def origin_places(worktree: Worktree) -> dict[Path, Path]:
    """Of each of the user's git folders, a child sees the objects, and a copy of the config with no secret in it."""
    places = {}
    for link, target in worktree.origins().items():
        folder = worktree.files / "origin" / link.name
        places[link] = folder
        for part in ("objects", "lfs"):
            (folder / part).mkdir(parents=True, exist_ok=True)
            if (target / part).is_dir():
                places[link / part] = (target / part).resolve()
        (folder / "config").touch()
        config = (target / "config").resolve()
        replace_file(folder, "config", with_stand_ins(contents(config.parent, config.name))[0])
    return places


def remember_secrets_of(roots: tuple[Path, ...]) -> None:
    """Have them masked in what a lead has seen, which is the real ones."""
    with suppress(OSError, Refused):
        if not roots[0].is_absolute():  # of a session that the ledger has lost
            return
        for_own_files(Fence(roots), roots, ())
