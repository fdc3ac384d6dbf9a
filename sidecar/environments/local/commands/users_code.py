"""In a copy at another path, telling whether a check would run the user's own code instead. All of this blocks."""

import json
import os
import re
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import walk
from sidecar.sandbox.backend import find_program
from sidecar.sandbox.linked_packages import POINTERS
from sidecar.workspaces.cloning import clones_ignored_files

FIX = (
    "On Linux, turn the sandbox on. On macOS, keep the environment in the project, as `.venv`. "
    "Or have children.worktree_setup install the copy, as with `npm ci`, or with `python -m venv "
    ".venv && .venv/bin/pip install -e .` and that program named in the check, as in `.venv/bin/pytest`"
)
_SITES = "import json, site; print(json.dumps([*site.getsitepackages(), site.getusersitepackages()]))"
_OWN_ENVIRONMENT = re.compile(r"(?:^|&&)\s*(uv|poetry|pdm|hatch|pipenv|tox|nox|source|\.)\s")


def _mentions(data: bytes, project: Path) -> bool:
    return re.search(re.escape(os.fsencode(project)) + rb"(?![\w.-])", data) is not None


def by_the_command(command: str, project: Path, *, set_up: bool) -> str | None:
    """Why `command` would test `project` itself from any copy, if that is known."""
    if _mentions(os.fsencode(command), project):
        return f"it names {project}"
    is_moved = clones_ignored_files()  # then variables and environments in the project lead to the copy's
    for name in ("PYTHONPATH", "NODE_PATH"):
        parts = os.environ.get(name, "").split(os.pathsep)
        if not is_moved and any(Path(part).is_relative_to(project) for part in parts):
            return f"{name} points there"
    # After a set-up, a program that is named by its path, or by a tool such as `uv run`, is the copy's own.
    if set_up and _OWN_ENVIRONMENT.search(command):
        return None
    words = [os.path.expanduser(word) for word in re.findall(r"[^\s;&|]+", command)]
    names = [word for word in words if "/" not in word or os.path.isabs(word)]
    programs = list(names)
    if not set_up:
        programs += ["python3", "python"]
    pythons = {python for name in programs for python in _python_of(name)}
    if is_moved:
        pythons = {python for python in pythons if not python.is_relative_to(project)}
    causes = (_editable_install(site, project) for python in sorted(pythons) for site in _sites_of(python, project))
    return next(filter(None, causes), None)


def _python_of(name: str) -> Iterator[Path]:
    """The interpreter that a program is, or is a script for."""
    with suppress(OSError):
        if (found := find_program(name)) is None:
            return
        if re.fullmatch(r"(?:python|pypy)[\d.]*", os.path.basename(found)):
            yield Path(found)
            return
        with open(found, "rb") as file:
            start = re.match(rb"#! *(?:/usr/bin/env +)?(\S*python[\d.]*)", file.read(300))
        if start and (python := find_program(os.fsdecode(start[1]))):
            yield Path(python)
        elif (
            not start and (beside := Path(found).with_name("python")).exists() and beside.parts[1] not in ("usr", "bin")
        ):
            yield beside


def _sites_of(python: Path, project: Path) -> list[Path]:
    """An environment is not asked, since it may lie in the project, where a child can have written."""
    top = python.parent.parent
    if (top / "pyvenv.cfg").exists() or python.is_relative_to(project):
        return _sites_in(top)
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        asked = subprocess.run([python, "-ESc", _SITES], cwd=os.sep, capture_output=True, timeout=20, check=True)
        return list(map(Path, json.loads(asked.stdout)))
    return []


def _sites_in(environment: Path) -> list[Path]:
    return [*environment.glob("lib/*/site-packages"), *environment.glob("Lib/site-packages")]


def _editable_install(site: Path, project: Path) -> str | None:
    for file in (file for pattern in POINTERS for file in site.glob(pattern)):
        with suppress(OSError):
            if file.is_file() and _mentions(file.read_bytes(), project):
                return f"{site} has an editable install of it"
    return None


def by_the_copy(copy: Path, project: Path, source: Path) -> str | None:
    """Why a check in `copy` would run files of `project`. `source` holds those that git tracks there."""

    def is_source(path: Path) -> bool:
        return (
            path.is_relative_to(project)
            and not path.is_relative_to(copy)
            and (source / path.relative_to(project)).exists()
        )

    for name, found in walk(copy, lambda name, _: name.rpartition("/")[2] not in (".git", "site-packages", ".pnpm")):
        leaf = name.rpartition("/")[2]
        path = copy / name
        if leaf == "pyvenv.cfg" and (cause := _by_environment(path.parent, project, copy)):
            return cause
        if leaf == "CMakeCache.txt" and path.is_file() and os.fsencode(copy) not in path.read_bytes():
            return f"{name} builds from there"
        if not stat.S_ISLNK(found.st_mode) or (target := Path(os.path.realpath(path))).is_relative_to(copy):
            continue
        packages = []
        if "node_modules" in (leaf, target.name):
            packages = [*target.glob("*"), *target.glob("@*/*")]
        for link in (path, *filter(Path.is_symlink, packages)):
            if is_source(Path(os.path.realpath(link))):
                return f"{name if link == path else f'{name}/{link.relative_to(target)}'} is a link to it"
        if (target / "pyvenv.cfg").exists() and (cause := _by_environment(target, project, copy)):
            return cause
    return None


def _by_environment(environment: Path, project: Path, copy: Path) -> str | None:
    sites = (site for site in _sites_in(environment) if not _editable_install(site, copy))
    return next(filter(None, (_editable_install(site, project) for site in sites)), None)
