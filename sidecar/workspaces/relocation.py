"""Making what was installed or built in one folder work in a copy at another path. All of this blocks.

Python environments, pnpm's scripts, CMake and cargo record the project's path. Left alone, they would run its code.
"""

import os
import posixpath
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote

from sidecar.base.files import folder_of, open_regular, parents_of, remove_entry, replace_file
from sidecar.sandbox.linked_packages import POINTERS
from sidecar.toolchains.project import Project

VARIABLES = (
    *("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "PYTHONPATH", "NODE_PATH", "CARGO_TARGET_DIR"),
    *("GEM_HOME", "GEM_PATH", "BUNDLE_GEMFILE", "BUNDLE_PATH", "CLASSPATH"),
)
"""Those that lead tools to a project's code or packages."""
_LONGEST_SHEBANG = 127
_SNIFFED_BYTES = 1024
_CARGO_RECORD = re.compile(r"(.*/(?:debug|release))/(deps/)?[^/]+?(-[\da-f]{16})?\.d")


def moved_variables(variables: Mapping[str, str], old: Path, new: Path) -> dict[str, str]:
    def moved(part: str) -> str:
        if os.path.isabs(part):
            for path in (Path(os.path.normpath(part)), Path(os.path.realpath(part))):
                if path.is_relative_to(old):
                    return str(new / path.relative_to(old))
        return part

    present = (name for name in VARIABLES if name in variables)
    return {name: os.pathsep.join(map(moved, variables[name].split(os.pathsep))) for name in present}


def relocate(copy: Path, names: Collection[str], old: Path) -> list[str]:
    """`names` have been copied from `old`. Returns the build folders that cannot be moved, and were removed."""
    return _Relocation(copy, names, old).run()


class _Relocation:
    def __init__(self, copy: Path, names: Collection[str], old: Path) -> None:
        self._project = Project(copy, copy)
        self._names = names
        self._new = str(copy)
        self._is_plain = re.fullmatch(r"[\w./@+-]+", self._new) is not None
        """It needs no quotes."""
        self._environments = self._folders_with("pyvenv.cfg") | self._folders_with("conda-meta/history")
        self._cmake_folders = self._folders_with("CMakeCache.txt")
        spellings = {str(old), *self._other_spellings(old)}
        spellings |= set(map(quote, spellings))
        either = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        self._old = re.compile(rf"(?:{either})(?![\w.-])")

    def run(self) -> list[str]:
        unmovable = self._folders_with("meson-private/coredata.dat")  # it is no text
        if not self._is_plain:  # each of CMake's formats has its own way to quote
            unmovable |= self._cmake_folders
        unmovable.discard("")
        for folder in unmovable:
            remove_entry(self._project.root, folder)
        for name in self._names:
            with suppress(OSError):  # `users_code.py` finds what still leads back
                self._move(name)
        return sorted(unmovable)

    def _folders_with(self, mark: str) -> set[str]:
        return {name.removesuffix(mark).rstrip("/") for name in self._names if f"/{name}".endswith(f"/{mark}")}

    def _other_spellings(self, old: Path) -> Iterator[str]:
        """A tool records the path as it was typed: through a link, or in another case."""
        marks = ("/bin/activate", "/CMakeCache.txt")
        texts = (self._text_of(name) for name in self._names if name.endswith(marks) or _is_pointer(name))
        paths = {Path(path) for text in texts for path in re.findall(r"""/[^\n'"]+""", text)}
        for folder in {folder for path in paths for folder in (path, *path.parents)}:
            with suppress(OSError):
                if ".." not in folder.parts and folder.samefile(old):
                    yield str(folder)

    def _move(self, name: str) -> None:
        folder, leaf = posixpath.split(name)
        above, folder_name = posixpath.split(folder)
        if stat.S_ISLNK(os.lstat(f"{self._new}/{name}").st_mode):
            self._move_link(name)
        elif (folder_name == "bin" and above in self._environments) or folder.endswith("node_modules/.bin"):
            self._rewrite(name, self._moved_script(self._text_of(name)))
        elif leaf == "direct_url.json":
            self._rewrite(name, self._moved(self._text_of(name), quote(self._new)))
        elif leaf == "pyvenv.cfg" or _is_pointer(name):
            self._rewrite(name, self._moved(self._text_of(name), self._new))
            if leaf.endswith(".py"):
                self._drop_bytecode(folder, leaf)
        elif self._cmake_folders and not self._cmake_folders.isdisjoint((*parents_of(name), "")):
            # A program may hold the old path, so its flags count as changed, and it is built again.
            self._rewrite(name, self._moved(self._text_of(name), self._new))
            if leaf == "flags.make":
                os.utime(f"{self._new}/{name}")
        elif leaf.endswith(".d") and (record := _CARGO_RECORD.fullmatch(name)):
            self._move_cargo_record(record)

    def _text_of(self, name: str) -> str:
        """Empty for a link or a program."""
        with suppress(OSError), folder_of(self._project.root, name) as place, open_regular(*place) as file:
            if b"\0" not in file.read(_SNIFFED_BYTES):
                data = self._project.read("", name)
                return "" if b"\0" in data else os.fsdecode(data)
        return ""

    def _moved(self, text: str, new: str) -> str | None:
        """None if it does not name the old path."""
        moved, count = self._old.subn(lambda _: new, text)
        return moved if count else None

    def _rewrite(self, name: str, text: str | None) -> None:
        if text is not None:
            replace_file(self._project.root, name, os.fsencode(text))

    def _move_link(self, name: str) -> None:
        with folder_of(self._project.root, name) as (folder, leaf):
            target = os.readlink(leaf, dir_fd=folder)
            if found := self._old.match(target):
                os.unlink(leaf, dir_fd=folder)
                os.symlink(self._new + target[found.end() :], leaf, dir_fd=folder)

    def _moved_script(self, text: str) -> str | None:
        first, _, rest = text.partition("\n")
        found = self._old.match(first, 2) if first.startswith("#!") else None
        if found and "python" in first and not (self._is_plain and len(self._new + first) < _LONGEST_SHEBANG):
            # To `sh` the second line starts the interpreter, and to Python it begins a string.
            start = f"#!/bin/sh\n'''exec' \"{self._new}\"{first[found.end() :]} \"$0\" \"$@\"\n' '''\n"
            return start + (self._moved(rest, self._new) or rest)

        def new_path(old: re.Match[str]) -> str:
            line = text[text.rfind("\n", 0, old.start()) + 1 : old.start()]
            is_bare = line.endswith(("=", " ")) and line.count('"') % 2 == 0
            return f'"{self._new}"' if is_bare and not self._is_plain else self._new

        moved, count = self._old.subn(new_path, text)
        return moved if count else None

    def _drop_bytecode(self, folder: str, leaf: str) -> None:
        """Python would take it for current, if the file has kept its size."""
        cache = f"{folder}/__pycache__"
        for compiled in self._project.names_in(cache):
            if compiled.startswith(leaf.removesuffix("py")):
                remove_entry(self._project.root, f"{cache}/{compiled}")

    def _move_cargo_record(self, record: re.Match[str]) -> None:
        """A crate that has compiled the old path in, as by `env!("CARGO_MANIFEST_DIR")`, must be built again."""
        name = record[0]
        profile, is_of_a_crate, digest = record.groups()
        text = self._text_of(name)
        if not is_of_a_crate:
            self._rewrite(name, self._moved(text, self._new.replace(" ", "\\ ")))
        elif digest and any(map(self._old.search, re.findall(r"(?m)^# env-dep:.*", text))):
            for fingerprint in self._project.names_in(f"{profile}/.fingerprint"):
                if fingerprint.endswith(digest):
                    remove_entry(self._project.root, f"{profile}/.fingerprint/{fingerprint}")


def _is_pointer(name: str) -> bool:
    folder, leaf = posixpath.split(name)
    return folder.endswith("site-packages") and any(fnmatchcase(leaf, pattern) for pattern in POINTERS)
