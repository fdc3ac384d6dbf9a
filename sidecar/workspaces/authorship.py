"""Which of a project's uncommitted files a child has written. A worktree that knew may be discarded. It blocks."""

import posixpath
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sidecar.base.jsonio import as_text
from sidecar.toolchains.dependencies import may_be_manifest
from sidecar.toolchains.node import INSTALL_SCRIPTS, scripts_of
from sidecar.toolchains.project import Project, upwards
from sidecar.workspaces.git import GitFailed, names_in, run_git
from sidecar.workspaces.locks import in_turn, key_of
from sidecar.workspaces.metadata import FOLDER, read_json, write_json
from sidecar.workspaces.scope import LOCK_FILES

_INSTALLING = frozenset(
    {
        *(".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "bunfig.toml", "binding.gyp", "uv.toml", "poetry.toml"),
        *("hatch_build.py", "build.py", "Cargo.toml", "build.rs", "config.toml", "go.mod", "go.sum", "composer.json"),
        *("pom.xml", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts", "gradlew", "mvnw"),
        *("Makefile", "CMakeLists.txt", "meson.build", "tox.ini", *LOCK_FILES),
    }
)


def _file_for(state: Path, top: Path) -> Path:
    return state / FOLDER / ".written" / f"{key_of(top)}.json"


def note_written(state: Path, top: Path, names: Iterable[str]) -> None:
    """Before they reach the project, where that is possible."""
    file = _file_for(state, top)
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    with in_turn(file.with_suffix(".lock"), "noting a child's files"):
        write_json(file, sorted({*(read_json(file) or ()), *names}))


def _uncommitted(state: Path, top: Path) -> list[str]:
    """It forgets the others, which are the user's own from now on."""
    file = _file_for(state, top)
    if not read_json(file):
        return []
    with in_turn(file.with_suffix(".lock"), "noting a child's files"):
        names: list[str] = read_json(file) or []
        with suppress(GitFailed):
            rows = names_in(run_git(top, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"))
            dirty = {row[3:] for row in rows}
            names = [name for name in names if not dirty.isdisjoint(upwards(name))]
            write_json(file, names)
    return names


def installing_files_of_children(state: Path, top: Path, command: str) -> list[str]:
    """Those that decide what the set-up `command` runs: manifests, lock files and the scripts that either names."""
    project = Project(top, top)
    found = []
    for name in _uncommitted(state, top):
        folder, leaf = posixpath.split(name)
        packages = (scripts_of(project, each) for each in upwards(folder))
        commands = [command, *(as_text(scripts.get(key)) for scripts in packages for key in INSTALL_SCRIPTS)]
        is_named = any(leaf in each or f"/{leaf.partition('.')[0]}" in each for each in commands if leaf[0] != ".")
        if is_named or leaf in _INSTALLING or may_be_manifest(name) or name.startswith((".yarn/", "gradle/", ".mvn/")):
            found.append(name)
    return found
