"""The compiled files among a project's ignored ones, and which of them were built from a given source."""

import mmap
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from sidecar.base.files import folder_of, open_regular, walk
from sidecar.toolchains.project import Project, is_within

HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tpp", ".cuh", ".pxd", ".pxi")
_SOURCES = (
    *(".c", ".cc", ".cpp", ".cxx", ".m", ".mm", ".cu", ".s", ".S", ".f", ".f90", ".F90", ".pyx", ".y", ".l"),
    *(".rs", ".go", ".zig", ".nim", ".swift", ".java", ".kt", ".scala", ".cs", ".proto"),
)
_BUILD_FILES = ("CMakeLists.txt", "meson.build", "meson.options", "meson_options.txt", "Cargo.toml", "binding.gyp")
_LIBRARY = re.compile(r"\.(?:so(?:\.\d+)*|dylib|pyd|node|wasm)$")
_OBJECTS = (".o", ".a", ".class")
_EXECUTABLE_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_NOT_THE_PROJECTS = frozenset({".git", "node_modules", "site-packages", "__pycache__", ".tox", ".nox", ".cache"})
_BUILD_FOLDER_MARKS = {"CMakeCache.txt": "cmake", "meson-private": "meson", ".rustc_info.json": "cargo"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def is_compiled(name: str) -> bool:
    return name.endswith((*_SOURCES, *HEADERS, ".cmake")) or posixpath.basename(name) in _BUILD_FILES


def is_library(name: str) -> bool:
    """Tests often go on without one, by a slower path or a skip, so its absence proves nothing."""
    return _LIBRARY.search(name) is not None


@dataclass
class Products:
    loose: dict[str, int] = field(default_factory=dict)
    """Programs, libraries and objects that no build system is known to watch, with the time of their last write."""
    build_folders: dict[str, str] = field(default_factory=dict)
    """With the name of the tool that keeps each up to date."""


def products_in(project: Project, is_source: Callable[[str], bool]) -> Products:
    products = Products()

    def enter(name: str, _: os.stat_result) -> bool:
        if posixpath.basename(name) in _NOT_THE_PROJECTS:
            return False
        inside = project.names_in(name)
        for mark, tool in _BUILD_FOLDER_MARKS.items():
            if mark in inside and not is_source(f"{name}/{mark}"):
                products.build_folders[name] = tool
                return "CMakeLists.txt" in inside
        return not any(mark in inside for mark in _ENVIRONMENT_MARKS)

    if project.has("", "CMakeCache.txt"):
        products.build_folders[""] = "cmake"
    for name, found in walk(project.root, enter):
        if not stat.S_ISREG(found.st_mode) or is_source(name):
            continue
        if is_library(name) or name.endswith(_OBJECTS) or (found.st_mode & stat.S_IXUSR and _is_binary(project, name)):
            products.loose[name] = found.st_mtime_ns
    return products


@contextmanager
def _contents(project: Project, name: str) -> Iterator[mmap.mmap]:
    with (
        folder_of(project.root, name) as place,
        open_regular(*place) as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        yield contents


def _is_binary(project: Project, name: str) -> bool:
    with suppress(OSError, ValueError), _contents(project, name) as contents:
        return contents[:4] in _EXECUTABLE_MARKS
    return False


def go_package_of(project: Project, product: str) -> str | None:
    """The package from which Go built a program, as Go records it there."""
    with suppress(OSError, ValueError), _contents(project, product) as contents:
        if found := re.search(rb"path\t([\w./~-]+)\nmod\t", contents):
            return found[1].decode()
    return None


def is_built_from(project: Project, product: str, sources: Iterable[str]) -> bool:
    """Judged by its name and place, and by the names of sources that compilers leave in it."""
    folder, leaf = posixpath.split(product)
    stem = re.split(r"[.$]", leaf)[0]
    marks = set()
    for source in sources:
        source_folder, source_leaf = posixpath.split(source)
        source_stem = source_leaf.partition(".")[0]
        if source.endswith(".go"):
            if _is_of_go_module(project, product, source_folder):
                return True
        elif stem in (source_stem, f"lib{source_stem}"):
            return True
        elif source.endswith(HEADERS):  # it leaves no trace in what includes it
            if not product.endswith(".class") and _is_near(project, product, source_folder):
                return True
        elif not product.endswith((".o", ".class")):
            if folder == source_folder and is_library(product):
                return True
            marks |= {f"\0{source_leaf}\0", f"/{source_leaf}\0", f"{source_stem}.o/"}
            if source.endswith(".rs") and is_library(product):
                marks.add("/rustc/")
    with suppress(OSError, ValueError), _contents(project, product) as contents:
        return any(contents.find(os.fsencode(mark)) >= 0 for mark in marks)
    return False


def _is_of_go_module(project: Project, product: str, folder: str) -> bool:
    module = project.nearest(folder, ["go.mod"])
    declared = None
    if module:
        declared = re.search(r"^module\s+(\S+)", project.text(*module), re.MULTILINE)
    return declared is not None and is_within(go_package_of(project, product) or "", declared[1])


def _is_near(project: Project, product: str, folder: str) -> bool:
    """Whether a product belongs to the same build as the files in `folder`."""
    build = project.nearest(folder, ["Makefile", "setup.py", "pyproject.toml", "binding.gyp"])
    return is_within(product, build[0] if build else "") and go_package_of(project, product) is None
