"""The files of a project that run without anybody starting them: at a commit, in an editor, in CI. It blocks."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import parents_of
from sidecar.base.jsonio import as_object
from sidecar.base.view import View
from sidecar.permissions.patterns import matcher
from sidecar.toolchains.node import INSTALL_SCRIPTS
from sidecar.toolchains.project import json_object
from sidecar.workspaces.git import GitFailed, as_listing, names_in, run_git
from sidecar.workspaces.git_settings import hooks_folder
from sidecar.workspaces.survey import names_below

_HOOKS = (
    *(".husky/", ".githooks/", ".git-hooks/", ".pre-commit-config.y*ml", "lefthook*.y*ml", ".lefthook*", ".huskyrc*"),
    *(".lintstagedrc*", "lint-staged.config.*", ".simple-git-hooks.*", ".overcommit.yml", ".gitmodules", ".gitconfig"),
)
_SHELLS = (".envrc", ".envrc.*", ".mise*.toml", "mise*.toml", ".autoenv*", ".pnpmfile.cjs")
_EDITORS = (
    *("**/.vscode/tasks.json", "**/.vscode/settings.json", "**/.vscode/launch.json", "**/.vscode/mcp.json", ".idea/"),
    *("*.code-workspace", ".zed/", "**/.cursor/*.json", ".devcontainer/", ".devcontainer.json", ".exrc", ".nvim.lua"),
    *(".nvimrc", ".lazy.lua", ".dir-locals.el", ".helix/"),
)
_CI = (
    *("**/.github/workflows/", "**/.github/actions/", "**/.github/hooks/", "**/.gitea/workflows/", ".forgejo/"),
    *(".gitlab-ci.yml", "**/.gitlab/ci/", ".circleci/", ".buildkite/", ".travis.yml", ".drone.yml", ".woodpecker*"),
    *("jenkinsfile", "azure-pipelines*.y*ml", "bitbucket-pipelines.yml", ".cirrus.yml", "cloudbuild.y*ml"),
)
_IN_MANIFEST = ("husky", "simple-git-hooks", "lint-staged", "gitHooks")
_OFTEN_IGNORED = (".husky/_/", ".envrc", ".vscode/", ".idea/", ".zed/", "lefthook-local.yml", "mise.local.toml")


def _hooks_in(top: Path) -> set[str]:
    """The folder of hooks, and the files that links in it lead to, where those are part of the project."""
    folder = hooks_folder(top)
    if not folder:
        return set()
    return names_below(top, [folder, *filter(Path.is_symlink, folder.glob("*"))])


def by_their_names(top: Path, names: Iterable[str]) -> list[str]:
    matches = matcher((*_HOOKS, *_SHELLS, *_EDITORS, *_CI))
    hooks = _hooks_in(top)
    holders = {parent for name in hooks for parent in parents_of(name)}  # a link there would stand for all below it
    folded = {name: name.casefold() for name in names}
    return [
        name
        for name, lower in folded.items()
        if matches(lower) or name in holders or not hooks.isdisjoint((name, *parents_of(name)))
    ]


def self_running(
    top: Path, written: Iterable[str], links: Mapping[str, str], read: Callable[[str], tuple[bytes, bytes]]
) -> list[str]:
    """Those of the `written` files that run by themselves. `links` has the targets of those that are links."""
    names = list(written)
    found = set(by_their_names(top, names))
    view = View({top: top}, links={top / name: Path(target) for name, target in links.items()})
    for name in links:
        target = view.real(top / name)
        stands_for_folder = by_their_names(top, [f"{name}/{inner}" for inner in ("tasks.json", "workflows/ci.yml")])
        if stands_for_folder or not target.is_relative_to(top) or ".git" in target.relative_to(top).parts:
            found.add(name)
    for name in names:
        if name.rpartition("/")[2] == "package.json":
            old, new = map(_automatic_parts, read(name))
            if new and new != old:
                found |= {name}
    return sorted(found)


def _automatic_parts(manifest: bytes) -> str:
    table = json_object(manifest)
    scripts = as_object(table.get("scripts"))
    parts = [(key, scripts[key]) for key in INSTALL_SCRIPTS if key in scripts]
    parts += [(key, table[key]) for key in _IN_MANIFEST if key in table]
    return repr(parts) if parts else ""


def ignored_hooks(top: Path) -> list[Path]:
    """Those that git ignores, in which a change would be in no diff."""
    present = [name for name in _OFTEN_IGNORED if os.path.exists(top / name)]
    hooks = [name if (top / name).is_file() else f"{name}/" for name in _hooks_in(top) if not name.startswith(".git/")]
    probes = {f"{name}pre-commit" if name.endswith("/") else name: name for name in (*present, *hooks)}
    with suppress(GitFailed):
        listing = b""
        if probes:
            listing = run_git(top, "check-ignore", "-z", "--stdin", stdin=as_listing(probes), ok=(0, 1))
        return [top / probes[name] for name in names_in(listing)]
    return []
