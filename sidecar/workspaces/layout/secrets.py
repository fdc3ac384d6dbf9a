"""What takes the place of a project's own secrets in a child's sight, and what its commands need. It blocks."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.files import replace_file
from sidecar.permissions.fence import Fence
from sidecar.permissions.secrets import Replacement
from sidecar.sandbox.installations import for_environment
from sidecar.toolchains.project import Project
from sidecar.toolchains.python import Environment
from sidecar.workspaces.env_files import contents, env_files_below, is_tracked, stand_ins_for, with_stand_ins
from sidecar.workspaces.git_settings import git_settings
from sidecar.workspaces.layout.fences import repository_around
from sidecar.workspaces.worktree import Worktree


def _git_folders(repository: list[Path]) -> list[Path]:
    return [*(top / ".git" for top in repository[:1]), *repository[1:]]


def _interpreters(top: Path, cwd: Path) -> list[Path]:
    folder = "/".join(cwd.relative_to(top).parts) if cwd.is_relative_to(top) else ""
    own = top / Environment.of(Project(top, top), folder).folder
    environments = [own, *top.glob(".tox/*"), *top.glob(".nox/*"), *top.glob("*/.venv"), *top.glob(".pixi/envs/*")]
    return [path for each in environments if os.path.lexists(each / "pyvenv.cfg") for path in for_environment(each)]


def _by_name(replacements: Iterable[Replacement]) -> dict[str, str]:
    return {each.name: each.stand_in for each in replacements if each.name}


def _with_env_files(fence: Fence, folders: Iterable[Path], passed: Collection[str]) -> Fence:
    stand_ins = dict(fence.stand_ins)
    replaced = dict(fence.replaced)
    for folder in folders:
        for file, data, replacements in stand_ins_for(folder, passed):
            if fence.rules.access(file) != "none":
                stand_ins[file] = data
                replaced |= _by_name(replacements)
    return replace(fence, stand_ins=stand_ins, replaced=replaced)


def for_own_files(fence: Fence, folders: Iterable[Path], passed: Collection[str]) -> Fence:
    """For a child that sees the user's own files in `folders`, of which the first is its working folder."""
    cwd, *others = (folder.resolve() for folder in folders)
    repository = repository_around(cwd)
    top = next(iter(repository), cwd)
    git = git_settings(top, _git_folders(repository))
    needed = (*fence.for_commands, *git.shown, *_interpreters(top, cwd))
    fence = replace(fence, stand_ins=git.stand_ins, for_commands=needed)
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
        replaced |= _by_name(users)
        if not {each.secret for each in users}.isdisjoint(each.secret for each in seen):
            stand_ins[seen_top / name] = data
    needed = (*fence.for_commands, *git.shown, *_interpreters(top, top / worktree.meta.prefix))
    fence = replace(fence, stand_ins=stand_ins, replaced=replaced, for_commands=needed)
    added = (folder.resolve() for folder in fence.roots[1:])
    return _with_env_files(fence, [folder for folder in added if not folder.is_relative_to(seen_top)], passed)


def origin_places(worktree: Worktree) -> dict[Path, Path]:
    """Of each of the user's git folders, a child sees the objects, and a copy of the config with no secret in it."""
    places = {}
    for link, target in worktree.origins().items():
        folder = places[link] = worktree.files / "origin" / link.name
        for part in ("objects", "lfs"):
            (folder / part).mkdir(parents=True, exist_ok=True)
            if (target / part).is_dir():
                places[link / part] = (target / part).resolve()
        (folder / "config").touch()
        config = (target / "config").resolve()
        replace_file(folder, "config", with_stand_ins(contents(config.parent, config.name))[0])
    return places


def remember_secrets_of(roots: tuple[Path, ...]) -> None:
    """Have them masked, for a lead, which sees the real ones."""
    with suppress(OSError, Refused):
        for_own_files(Fence(roots), roots, ())
