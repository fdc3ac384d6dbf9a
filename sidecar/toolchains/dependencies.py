"""Which changes alter a project's dependencies, and what installs them.

Cargo, Go, Maven and Gradle need no step, since each of their builds fetches what the manifest names.
"""

import posixpath
from collections.abc import Callable, Collection, Iterable

from sidecar.toolchains import node, python
from sidecar.toolchains.project import Project
from sidecar.toolchains.steps import Step

Versions = Callable[[str], tuple[bytes | None, bytes | None]]
"""Gives a changed file before and after."""

_BUNDLER = (("bundle install --local", "bundle install"), "bundle install")
_COMPOSER = (("composer install --no-interaction",), "composer install")
_OTHERS = {"Gemfile": _BUNDLER, "Gemfile.lock": _BUNDLER, "composer.lock": _COMPOSER}
_PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "uv.lock", "Pipfile", *python.LOCKED)
_MANIFESTS = frozenset({"package.json", "pnpm-workspace.yaml", *node.MANAGERS, *_PYTHON_FILES, *_OTHERS})


def may_be_manifest(name: str) -> bool:
    return posixpath.basename(name) in _MANIFESTS or (name.endswith(".txt") and "requirements" in name)


def changed_manifests(names: Iterable[str], versions: Versions) -> list[str]:
    """Those of the changed files by which other packages are now needed."""
    found = []
    for name in filter(may_be_manifest, names):
        old, new = (version or b"" for version in versions(name))
        is_other = posixpath.basename(name) in _OTHERS
        if is_other or node.changes_dependencies(name, old, new) or python.changes_dependencies(name, old, new):
            found.append(name)
    return found


def install_steps(project: Project, names: Collection[str], versions: Versions) -> list[Step]:
    def before(name: str) -> bytes:
        if name in names:
            return versions(name)[0] or b""
        return project.read("", name)

    steps: list[Step | None] = []
    for name in changed_manifests(names, versions):
        folder, leaf = posixpath.split(name)
        old, new = (version or b"" for version in versions(name))
        if leaf in _OTHERS:
            commands, typed = _OTHERS[leaf]
            steps.append(None if folder else Step(folder, commands, typed, writes_outside=leaf != "composer.lock"))
        elif node.changes_dependencies(name, old, new):
            steps.append(node.install_step(project, name))
        else:
            steps.append(python.install_step(project, name, before))
    return list(dict.fromkeys(filter(None, steps)))
