"""JavaScript projects: their package managers, and the folders that their builds write."""

import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from sidecar.base.jsonio import Json, as_object
from sidecar.toolchains.project import Project, json_object, upwards
from sidecar.toolchains.steps import Step


class Manager(NamedTuple):
    program: str
    install: str
    """It asks nothing, and takes from the cache what is there."""


_NPM = Manager("npm", "npm install --prefer-offline --no-audit --no-fund")
_BUN = Manager("bun", "bun install")
_YARN_2 = Manager("yarn", "YARN_ENABLE_IMMUTABLE_INSTALLS=false yarn install")
MANAGERS = {
    "pnpm-lock.yaml": Manager(
        "pnpm", "pnpm install --prefer-offline --no-frozen-lockfile --config.confirmModulesPurge=false"
    ),
    "yarn.lock": Manager(
        "yarn", "yarn install --offline --non-interactive || yarn install --prefer-offline --non-interactive"
    ),
    "bun.lock": _BUN,
    "bun.lockb": _BUN,
    "package-lock.json": _NPM,
    "npm-shrinkwrap.json": _NPM,
}
_DEPENDENCY_KEYS = (
    *("dependencies", "devDependencies", "optionalDependencies", "peerDependencies"),
    *("overrides", "resolutions", "workspaces", "pnpm"),
)
INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepublish", "preprepare", "prepare", "postprepare")
SOURCE_SUFFIXES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs", ".vue", ".svelte", ".coffee")
OUTPUT_FOLDERS = ("dist", "lib", "build", "out", "esm", "cjs")


def changes_dependencies(name: str, old: bytes, new: bytes) -> bool:
    leaf = posixpath.basename(name)
    if leaf == "package.json":
        return _dependencies(old) != _dependencies(new)
    return leaf in MANAGERS or leaf == "pnpm-workspace.yaml"


def _dependencies(manifest: bytes) -> Json:
    table = json_object(manifest)
    return {key: table[key] for key in _DEPENDENCY_KEYS if table.get(key)}


def manager_in(project: Project, folder: str) -> tuple[str, Manager]:
    """The folder in which to install for the package in `folder`, and with what."""
    found = project.nearest(folder, MANAGERS)
    if found is None:
        installed = project.nearest(folder, ["node_modules"])
        return installed[0] if installed else folder, _NPM
    top, lock = found
    is_yarn_2 = lock == "yarn.lock" and "__metadata:" in project.text(top, lock)
    return top, _YARN_2 if is_yarn_2 else MANAGERS[lock]


def install_step(project: Project, name: str) -> Step | None:
    """None for a package that is not installed here, such as an example or a test's fixture."""
    folder = posixpath.dirname(name)
    top, manager = manager_in(project, folder)
    is_member = folder == top or _is_workspace(project, top)
    if not is_member and project.has(folder, "node_modules"):
        return Step(folder, (_NPM.install,), "npm install")
    if not is_member or (top and not (project.has(top, "node_modules") or project.has(top, ".pnp.cjs"))):
        return None
    return Step(top, (manager.install,), f"{manager.program} install")


def _is_workspace(project: Project, top: str) -> bool:
    return project.has(top, "pnpm-workspace.yaml") or "workspaces" in json_object(project.read(top, "package.json"))


def scripts_of(project: Project, folder: str) -> Json:
    return as_object(json_object(project.read(folder, "package.json")).get("scripts"))


def packages_of(project: Project, sources: Iterable[str]) -> list[str]:
    """The folders of the packages that hold these files."""
    folders = {posixpath.dirname(name) for name in sources if name.endswith(SOURCE_SUFFIXES)}
    found = (project.nearest(folder, ["package.json"]) for folder in folders)
    return sorted({each[0] for each in found if each})


def build_step(project: Project, package: str, outputs: tuple[str, ...]) -> Step:
    program = manager_in(project, package)[1].program
    scripts = scripts_of(project, package)
    commands = [f"{program} run {script}" for script in ("build", "compile", "prepare") if script in scripts][:1]
    has_compiler = any(project.has(folder, "node_modules/typescript") for folder in upwards(package))
    if not commands and has_compiler and project.has(package, "tsconfig.json"):
        commands = ["npx --no-install tsc"]
    return Step(package, tuple(commands), "".join(commands), required=False, outputs=outputs)
