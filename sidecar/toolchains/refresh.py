"""What it takes for a project's packages and build products to match its changed files. It blocks."""

import math
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from sidecar.base.files import walk
from sidecar.base.text import listed
from sidecar.toolchains import builds, node, python
from sidecar.toolchains.dependencies import Versions, changed_manifests, install_steps
from sidecar.toolchains.products import is_built_from, is_compiled, is_library, products_in
from sidecar.toolchains.project import Project, is_within, relative
from sidecar.toolchains.steps import Step, names_program

_TEST_FILE = re.compile(r"(?:^|/)(?:tests?|__tests__|specs?|docs?)/|[._](?:test|spec)\.|(?:^|/)test[_.]|\.(?:md|rst)$")
_OWN_ENVIRONMENTS = "tox|nox|hatch"
"""A check that runs one of these installs the project and its packages itself."""


@dataclass(frozen=True)
class Changed:
    """The files of a project that have changed."""

    names: Collection[str]
    versions: Versions
    is_source: Callable[[str], bool]
    """Whether any file of the project is one that git would track."""


@dataclass
class Builds:
    steps: list[Step] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    """Products that were built from the old files. They must go first, so that no check can pass on them."""


def installs_for(project: Project, changed: Changed, check: str = "") -> list[Step]:
    if names_program(check, _OWN_ENVIRONMENTS):
        return []
    return install_steps(project, changed.names, changed.versions)


def builds_for(project: Project, changed: Changed, check: str = "") -> Builds:
    """`check` is the command that will run next, which may do some of the building."""
    found = Builds()
    written = {name: _written_ns(project, name) for name in changed.names}
    sources = [name for name in written if is_compiled(name)]
    other_files = [name for name in written if not is_compiled(name)]
    if sources or any(project.nearest(folder, builds.MANIFESTS) for folder in _folders_of(other_files)):
        products = products_in(project, changed.is_source)
        others = []
        for name, built_ns in products.loose.items():
            newer = [source for source in sources if written[source] > built_ns]
            if newer and is_built_from(project, name, newer):
                found.stale.append(name)
            elif newer:
                others.append(name)
        inputs = [*sources, *builds.recorded_inputs(project, products, other_files)]
        if check:
            found.steps += builds.forgetting_steps(project, sources)
        found.steps += builds.folder_steps(project, products, inputs, check)
        found.steps += builds.loose_steps(project, found.stale, others, check)
    code = {name: time for name, time in written.items() if not _TEST_FILE.search(name)}
    if not names_program(check, _OWN_ENVIRONMENTS):
        found.steps += _reinstalls(project, code)
    found.steps += _bundles(project, code, changed)
    return found


def _written_ns(project: Project, name: str) -> float:
    found = project.status(name)
    return found.st_mtime_ns if found else math.inf


def _reinstalls(project: Project, written: dict[str, float]) -> Iterator[Step]:
    """For the parts of the project of which a Python environment holds a copy, or compiled files."""
    packages = (project.nearest(folder, ["pyproject.toml", "setup.py"]) for folder in _folders_of(written))
    for folder in sorted({found[0] for found in packages if found}):
        environment = python.Environment.of(project, folder)
        for part in environment.parts_of(project):
            assert environment.files
            if part.folder != folder:
                continue
            installed_ns = _written_ns(environment.files, f"{part.info}/RECORD")
            newer = [name for name, time in written.items() if is_within(name, folder) and time > installed_ns]
            record = environment.files.text(part.info, "RECORD").splitlines()
            is_compiled_in = any(is_library(row.partition(",")[0]) for row in record)
            if newer and (not part.editable or (is_compiled_in and any(map(is_compiled, newer)))):
                yield python.rebuild_step(project, folder, editable=part.editable)


def _folders_of(names: Collection[str]) -> set[str]:
    return {posixpath.dirname(name) for name in names}


def _bundles(project: Project, written: dict[str, float], changed: Changed) -> Iterator[Step]:
    """For the JavaScript packages that have an ignored folder of built scripts."""
    for package in node.packages_of(project, written):
        newest_ns = max(time for name, time in written.items() if is_within(name, package))
        folders = (posixpath.join(package, name) for name in node.OUTPUT_FOLDERS)
        if outputs := tuple(folder for folder in folders if _built_ns(project, folder, changed) < newest_ns):
            yield node.build_step(project, package, outputs)


def _built_ns(project: Project, folder: str, changed: Changed) -> float:
    """When scripts were last built into a folder. It is infinite for a folder that is not for built scripts."""
    times = []
    if project.names_in(folder):
        for name, found in walk(project.root, start=folder):
            if name.endswith(node.SOURCE_SUFFIXES) and changed.is_source(name):
                return math.inf
            if name.endswith((".js", ".mjs", ".cjs")):
                times.append(found.st_mtime_ns)
    return max(times, default=math.inf)


def concerns_set_up(changed: Changed, check: str) -> bool:
    """Whether what a set-up has installed or compiled may be out of date, in a way that the check does not mend."""
    if changed_manifests(changed.names, changed.versions):
        return True
    return any(map(is_compiled, changed.names)) and not builds.builds_itself(check)


def advice(project: Project, changed: Changed, cwd: str) -> list[str]:
    """What to tell the user, once the changes are in their own files. `cwd` is their folder in the project."""
    notes = []
    if commands := _as_typed(installs_for(project, changed), cwd):
        notes.append(f"The dependencies have changed. Run {commands}.")
    found = builds_for(project, changed)
    if commands := _as_typed(found.steps, cwd):
        notes.append(f"What you have built is now out of date. Run {commands}.")
    elif stale := [*found.stale, *(folder for step in found.steps for folder in step.outputs)]:
        names = listed([relative(name, cwd) for name in stale], 5)
        notes.append(f"What you have built is now out of date. Build this again: {names}.")
    return notes


def _as_typed(steps: list[Step], cwd: str) -> str:
    commands = []
    made: set[str] = set()
    for step in steps:
        if step.typed and not (step.makes and made.issuperset(step.makes)):
            place = ""
            if step.folder != cwd:
                place = f" in {relative(step.folder, cwd)}"
            commands.append(f"`{step.typed}`{place}")
            made.update(step.makes)
    return ", then ".join(dict.fromkeys(commands))
