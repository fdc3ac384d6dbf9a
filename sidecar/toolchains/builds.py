"""The commands that build a project's stale products again."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator

from sidecar.base.files import walk
from sidecar.base.jsonio import as_text
from sidecar.toolchains import python
from sidecar.toolchains.products import Products, go_package_of, is_library
from sidecar.toolchains.project import Project, is_within, relative, toml_table, upwards, value_at
from sidecar.toolchains.steps import Step, names_program

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
MANIFESTS = ("Cargo.toml", "CMakeLists.txt", "meson.build")
"""Of the tools that keep a build folder."""
_BACKDATED_S = 2
_RUN_BY = {"cmake": r"cmake\s+--build|ninja", "meson": r"meson\s+(?:test|compile)|ninja", "cargo": "cargo"}
"""A check that has these words builds the tool's folder itself."""
_BUILDERS = "|".join([*_RUN_BY.values(), r"g?make|go\s+(?:test|build|run)|mvnw?|gradlew?|dotnet|sbt|tox|nox|swift|zig"])


def builds_itself(check: str) -> bool:
    return names_program(check, _BUILDERS)


def recorded_inputs(project: Project, products: Products, names: list[str]) -> list[str]:
    """Those of any files that a build folder is made from, such as a template or the data of a build script."""
    found = []
    for folder, tool in products.build_folders.items():
        paths = set()
        for record in _records_in(project, folder, tool):
            for quoted, plain in re.findall(r'"([^"\n]+)"|((?:[\\$] |[^\s":])+)', project.text("", record)):
                paths.add(quoted or re.sub(r"[\\$] ", " ", plain))
        for name in names:
            if tool == "cargo":
                is_input = _is_cargo_input(project, name, paths)
            else:
                is_input = str(project.top / name) in paths or relative(name, folder) in paths
            if is_input:
                found.append(name)
    return found


def _records_in(project: Project, folder: str, tool: str) -> list[str]:
    if tool == "cargo":
        profiles = (f"{folder}/debug", f"{folder}/release")
        return [f"{each}/{name}" for each in profiles for name in project.names_in(each) if name.endswith(".d")]
    if project.has(folder, "build.ninja"):
        return [posixpath.join(folder, "build.ninja")]
    names = (name for name, _ in walk(project.root, start=folder))
    return [name for name in names if name.endswith(("/Makefile.cmake", "/build.make"))]


def _is_cargo_input(project: Project, name: str, recorded: set[str]) -> bool:
    """A build script can name a whole folder. One that names nothing may read any file of its crate."""
    if any(str(project.top / each) in recorded for each in upwards(name)):
        return True
    crate = project.nearest(posixpath.dirname(name), ["Cargo.toml"])
    script = project.text(crate[0], "build.rs") if crate else ""
    return bool(script) and "rerun" not in script


def folder_steps(project: Project, products: Products, sources: list[str], check: str) -> Iterator[Step]:
    """For the build folders that the changed `sources` concern. If the check names some of them, only for those."""
    named = [folder for folder in products.build_folders if folder and re.search(_as_word(folder), check)]
    for folder in named or products.build_folders:
        tool = products.build_folders[folder]
        if names_program(check, _RUN_BY[tool]) and not (tool == "meson" and "--no-rebuild" in check):
            continue
        if tool == "cargo":
            yield from _cargo_steps(project, folder, sources)
            continue
        home = re.search(r"^CMAKE_HOME_DIRECTORY:INTERNAL=(.*)", project.text(folder, "CMakeCache.txt"), re.MULTILINE)
        source_folder = (home and project.name_of(home[1])) or ""
        if any(is_within(source, source_folder) for source in sources):
            if tool == "cmake":
                program = "cmake --build"
            else:
                program = "meson compile -C"
            command = f"{program} {shlex.quote(folder or '.')}"
            yield Step("", (command,), command)


def _as_word(folder: str) -> str:
    return rf"(?<![\w.-]){re.escape(posixpath.basename(folder))}(?![\w.-])"


def _cargo_steps(project: Project, target: str, sources: list[str]) -> Iterator[Step]:
    """Only for a profile in which a program or a library has been built: `cargo test` alone leaves none."""
    crate = posixpath.dirname(target)
    if not (project.has(crate, "Cargo.toml") and any(is_within(source, crate) for source in sources)):
        return
    for profile, command in (("debug", "cargo build"), ("release", "cargo build --release")):
        if any(name.endswith(".d") for name in project.names_in(f"{target}/{profile}")):
            yield Step(crate, (command,), command)


def forgetting_steps(project: Project, sources: list[str]) -> Iterator[Step]:
    """cargo goes by the time of the last write, so it would miss a file that was put in place with an old one."""
    crates = set()
    for name in sources:
        found = project.status(name)
        if name.endswith(".rs") and found and found.st_mtime < found.st_ctime - _BACKDATED_S:
            crates.add(project.nearest(posixpath.dirname(name), ["Cargo.toml"]))
    for folder, manifest in sorted(filter(None, crates)):
        if package := as_text(value_at(toml_table(project.read(folder, manifest)), "package.name")):
            clean = shlex.join(["cargo", "clean", "--offline", f"--package={package}"])
            yield Step(folder, (f"{clean} && {clean} --release",), clean, required=False)


def loose_steps(project: Project, stale: list[str], others: list[str], check: str) -> list[Step]:
    """For products outside build folders. `others` may be stale too, which only their Makefile can tell."""
    steps = []
    extensions: dict[str, list[str]] = defaultdict(list)
    for name in stale:
        folder = posixpath.dirname(name)
        if package := go_package_of(project, name):
            module = (project.nearest(folder, ["go.mod"]) or ("", ""))[0]
            command = shlex.join(["go", "build", "-o", relative(name, module), package])
            steps.append(Step(module, (command,), command, required=False, makes=(name,)))
        elif name.endswith(".node") and (found := project.nearest(folder, ["binding.gyp", "package.json"])):
            if found[1] == "binding.gyp":
                command = "npm rebuild"
            else:
                command = "npm run build"
            steps.append(Step(found[0], (command,), command, required=False, makes=(name,)))
        elif is_library(name) and (found := project.nearest(folder, ["setup.py", "pyproject.toml"])):
            extensions[found[0]].append(name)
    for folder, names in extensions.items():
        steps.append(python.rebuild_step(project, folder, editable=True, makes=tuple(names)))
    return [*steps, *_make_steps(project, stale, [] if builds_itself(check) else others)]


def _make_steps(project: Project, stale: list[str], others: list[str]) -> Iterator[Step]:
    by_makefile: dict[str, list[str]] = defaultdict(list)
    for name in (*stale, *others):
        found = project.nearest(posixpath.dirname(name), MAKEFILES)
        if found and not name.endswith(".o"):
            by_makefile[found[0]].append(name)
    for folder, names in by_makefile.items():
        makes = tuple(name for name in names if name in stale)
        command = shlex.join(["make", "--keep-going", "--", *(relative(name, folder) for name in names)])
        yield Step(folder, (command,), "", required=False, makes=makes if len(makes) == len(names) else ())
        if makes:  # the rule for a product need not bear its name
            yield Step(folder, ("make",), "make", required=False, makes=makes)
