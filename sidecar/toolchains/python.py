"""Python projects: their environments, their requirements, and the project's own installed copy."""

import ast
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from sidecar.base.jsonio import Json, as_object, as_text
from sidecar.toolchains import poetry
from sidecar.toolchains.project import Project, json_object, relative, toml_table, value_at
from sidecar.toolchains.steps import Step

LOCKED = {"poetry.lock": "poetry install", "pdm.lock": "pdm install", "Pipfile.lock": "pipenv install --dev"}
_DEPENDENCY_KEYS = (
    *("project.dependencies", "project.optional-dependencies", "dependency-groups", "project.scripts"),
    *("project.entry-points", "tool.uv", "tool.pdm", "tool.poetry.dependencies", "tool.poetry.dev-dependencies"),
    *("tool.poetry.group", "tool.poetry.scripts"),
)
_REQUIREMENTS_FILE = re.compile(r"(?:^|/)(?:[\w.-]*requirements[\w.-]*|requirements/[\w.-]+)\.txt$")
_SETUP_KEYS = ("install_requires", "extras_require", "entry_points")
_FOLDERS = (".venv", "venv", "env", ".env")


class Installed(NamedTuple):
    """A part of the project itself, as a package in an environment."""

    folder: str
    info: str
    """Its `.dist-info` folder, in the environment."""
    editable: bool


@dataclass(frozen=True)
class Environment:
    """The virtual environment of a project, or else whatever `python3` is."""

    files: Project | None
    folder: str = ""
    is_own: bool = False
    """It lies in the project."""
    program: str = "python3"
    """Its interpreter, if it lies elsewhere."""

    @classmethod
    def of(cls, project: Project, folder: str) -> "Environment":
        if found := project.nearest(folder, [f"{name}/pyvenv.cfg" for name in _FOLDERS]):
            return cls(project, posixpath.dirname(posixpath.join(*found)), is_own=True)
        locked = project.nearest(folder, ["poetry.lock"])
        if locked and not os.environ.get("VIRTUAL_ENV") and (kept := poetry.environment_of(project.top / locked[0])):
            return cls(Project(kept, kept), program=str(kept / "bin/python"))
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        return cls(Project(Path(active), Path(active)) if active else None)

    def python(self, cwd: str) -> str:
        return shlex.quote(relative(f"{self.folder}/bin/python", cwd) if self.is_own else self.program)

    @cached_property
    def infos(self) -> list[str]:
        """The `.dist-info` folders of its packages."""
        if self.files is None:
            return []
        lib = posixpath.join(self.folder, "lib")
        sites = [f"{lib}/{version}/site-packages" for version in self.files.names_in(lib)]
        return [f"{site}/{name}" for site in sites for name in self.files.names_in(site) if name.endswith(".dist-info")]

    @cached_property
    def _packages(self) -> set[str]:
        return {_package_in(posixpath.basename(info).partition("-")[0]) for info in self.infos}

    def uses(self, requirements: list[str]) -> bool:
        """Whether the user has installed this list: a project has many, such as that for its documentation."""
        names = [_package_in(each) for each in requirements if ";" not in each]
        names = [name for name in names if name]
        return self.files is None or sum(name in self._packages for name in names) >= 0.8 * len(names)

    def parts_of(self, project: Project) -> Iterator[Installed]:
        for info in self.infos:
            assert self.files
            origin = json_object(self.files.read(info, "direct_url.json"))
            url = urlsplit(as_text(origin.get("url")))
            folder = None
            if url.scheme == "file" and "dir_info" in origin:
                folder = project.name_of(unquote(url.path))
            if folder is not None:
                yield Installed(folder, info, value_at(origin, "dir_info.editable") is True)

    def pip_install(self, cwd: str, arguments: str, *, builds: bool = False) -> tuple[str, ...]:
        """The ways to install, those that need no registry first. An environment that uv made has no pip."""
        python = self.python(cwd)
        pip = f"PIP_BREAK_SYSTEM_PACKAGES=1 {python} -m pip install --retries 0"
        uv = f"uv pip install --python {python}"
        again = " --reinstall" if builds else ""
        with_pip = []
        if builds:
            with_pip = [f"{pip} --no-build-isolation {arguments}"]
        with_pip.append(f"{pip} {arguments}")
        with_uv = [f"{uv}{again} --offline {arguments}", f"{uv}{again} {arguments}"]
        return tuple(with_uv if self._is_uvs else with_pip)

    def typed_install(self, cwd: str, arguments: str) -> str:
        if self._is_uvs:
            return f"uv pip install {arguments}"
        return f"{self.python(cwd)} -m pip install {arguments}"

    @property
    def _is_uvs(self) -> bool:
        return self.files is not None and "\nuv = " in self.files.text(self.folder, "pyvenv.cfg")


def _package_in(requirement: str) -> str:
    found = re.match(r"\s*([A-Za-z0-9][\w.-]*)", requirement)
    if not found:
        return ""
    return re.sub(r"[-_.]+", "-", found[1]).lower()


def changes_dependencies(name: str, old: bytes, new: bytes) -> bool:
    leaf = posixpath.basename(name)
    if leaf == "pyproject.toml":
        before = toml_table(old)
        after = toml_table(new)
        return any(value_at(before, key) != value_at(after, key) for key in _DEPENDENCY_KEYS)
    if leaf == "setup.py":
        return _setup_arguments(old) != _setup_arguments(new)
    if leaf == "setup.cfg":
        return _setup_options(old) != _setup_options(new)
    if _REQUIREMENTS_FILE.search(name):
        return _requirements_in(old) != _requirements_in(new)
    return leaf in ("uv.lock", "Pipfile", *LOCKED)


def _setup_arguments(script: bytes) -> list[str]:
    """Those of `setup()` that name packages, and the lists that they may refer to."""
    try:
        nodes = list(ast.walk(ast.parse(script)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    keywords = [node for node in nodes if isinstance(node, ast.keyword) and node.arg in _SETUP_KEYS]
    names = {each.id for keyword in keywords for each in ast.walk(keyword) if isinstance(each, ast.Name)}
    assignments = [node for node in nodes if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in names]
    return [ast.dump(node) for node in (*keywords, *assignments)]


def _setup_options(config: bytes) -> list[bytes]:
    return re.findall(rb"^\[options\b.*?(?=^\[|\Z)", config, re.MULTILINE | re.DOTALL)


def _requirements_in(file: bytes) -> list[str]:
    lines = (line.partition(" #")[0].strip() for line in file.decode("utf-8-sig", errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _lists_in(pyproject: Json, key: str) -> dict[str, list[str]]:
    lists = as_object(value_at(pyproject, key))
    return {name: _texts(items) for name, items in lists.items()}


def _texts(items: object) -> list[str]:
    if not isinstance(items, list):
        return []
    return [each for each in items if isinstance(each, str)]


def install_step(project: Project, name: str, before: Callable[[str], bytes]) -> Step | None:
    """None for requirements that are not installed here. `before` gives any file as it was."""
    old = before(name)
    new = project.read("", name)
    folder, leaf = posixpath.split(name)
    environment = Environment.of(project, folder)
    if _REQUIREMENTS_FILE.search(name):
        listed = _requirements_in(old)
        if listed:
            is_used = environment.uses(listed)
        else:
            is_used = folder in ("", "requirements") and "doc" not in leaf
        if not (new and is_used) or name.startswith("doc"):
            return None
        return _pip_step(environment, "", f"-r {shlex.quote(name)}")
    locked = project.nearest(folder, ["uv.lock", *LOCKED])
    if locked and locked[1] == "uv.lock":
        return _uv_step(project, locked[0], environment)
    if locked and locked[1] == "poetry.lock":
        return _poetry_step(project, locked[0], environment, before(posixpath.join(locked[0], "pyproject.toml")))
    if locked:
        command = LOCKED[locked[1]]
        return Step(locked[0], (command,), command, writes_outside=not environment.is_own)
    if folder and all(part.folder != folder for part in environment.parts_of(project)):
        return None
    if leaf != "pyproject.toml":
        if new and leaf.startswith("setup."):
            return _pip_step(environment, folder, "-e .")
        return None
    added = _added_requirements(toml_table(old), toml_table(new), environment)
    if not added:
        return None
    return _pip_step(environment, folder, shlex.join(added))


def _added_requirements(old: Json, new: Json, environment: Environment) -> list[str]:
    main = _texts(value_at(old, "project.dependencies"))
    added = [each for each in _texts(value_at(new, "project.dependencies")) if each not in main]
    for key in ("project.optional-dependencies", "dependency-groups"):
        before = _lists_in(old, key)
        for name, requirements in _lists_in(new, key).items():
            if before.get(name) and environment.uses(before[name]):
                added += [each for each in requirements if each not in before[name]]
    return [each for each in added if _package_in(each)]


def _pip_step(environment: Environment, folder: str, arguments: str) -> Step:
    commands = environment.pip_install(folder, arguments)
    if arguments == "-e .":
        commands = (*environment.pip_install(folder, arguments, builds=True)[:1], *commands)
    typed = environment.typed_install(folder, arguments)
    return Step(folder, commands, typed, writes_outside=not environment.is_own)


def _uv_step(project: Project, folder: str, environment: Environment) -> Step:
    pyproject = toml_table(project.read(folder, "pyproject.toml"))
    words = ["uv", "sync", "--inexact"]
    for flag, key in (("--extra", "project.optional-dependencies"), ("--group", "dependency-groups")):
        for name, requirements in _lists_in(pyproject, key).items():
            if environment.is_own and requirements and environment.uses(requirements):
                words.append(f"{flag}={name}")
    command = shlex.join(words)
    return Step(folder, (f"{command} --offline", command), "uv sync")


def _poetry_step(project: Project, folder: str, environment: Environment, old_manifest: bytes) -> Step:
    """With the groups and extras that the user has installed. Poetry's default has other groups, and no extra."""
    new = toml_table(project.read(folder, "pyproject.toml"))
    old = toml_table(old_manifest)
    words = ["poetry", "install"]
    if environment.files:
        old_groups = _poetry_groups(old)
        for name, requirements in _poetry_groups(new).items():
            is_used = environment.uses(old_groups.get(name) or requirements)
            is_optional = as_object(as_object(value_at(new, "tool.poetry.group")).get(name)).get("optional") is True
            if is_optional and is_used:
                words.append(f"--with={name}")
            elif not is_optional and not is_used:
                words.append(f"--without={name}")
        for key in ("project.optional-dependencies", "tool.poetry.extras"):
            old_extras = _lists_in(old, key)
            for name, requirements in _lists_in(new, key).items():
                if requirements and environment.uses(old_extras.get(name) or requirements):
                    words.append(f"--extras={name}")
    command = shlex.join(words)
    return Step(folder, (command,), command, writes_outside=not environment.is_own)


def _poetry_groups(pyproject: Json) -> dict[str, list[str]]:
    groups = _lists_in(pyproject, "dependency-groups")
    for name, group in as_object(value_at(pyproject, "tool.poetry.group")).items():
        for package, constraint in as_object(as_object(group).get("dependencies")).items():
            is_conditional = any(key in as_object(constraint) for key in ("python", "platform", "markers"))
            if not is_conditional:
                groups.setdefault(name, []).append(package)
    return groups


def rebuild_step(project: Project, folder: str, *, editable: bool, makes: tuple[str, ...] = ()) -> Step:
    """Build the package in `folder` again: for its extensions, or for a copy of it that is installed."""
    environment = Environment.of(project, folder)
    target = "-e ." if editable else "."
    commands = environment.pip_install(folder, f"--no-deps {target}", builds=True)
    typed = environment.typed_install(folder, target)
    if makes and project.has(folder, "setup.py"):
        in_place = f"{environment.python(folder)} setup.py build_ext --inplace"
        if environment.is_own:
            commands = (in_place, *commands)
        else:
            commands = (in_place,)
        return Step(folder, commands, typed, required=False, makes=makes)
    return Step(folder, commands, typed, required=not makes, makes=makes, writes_outside=not environment.is_own)
