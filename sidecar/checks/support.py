"""The files that the user's tests stand on, where their names do not say so. It blocks."""

import posixpath
import re
import sys
from collections.abc import Collection
from functools import cached_property

from sidecar.workspaces.snapshot import Snapshot

_HELPERS = {
    "go": re.compile(rb"\*testing\.[TBM]\b|\btesting\.TB\b"),
    "py": re.compile(rb"^@pytest\.fixture", re.MULTILINE),
}
_CONFIGS = (
    *(
        f"{tool}.config.{end}"
        for tool in ("jest", "vitest", "vite")
        for end in ["js", "cjs", "mjs", "ts", "mts", "json"]
    ),
    *(f".mocharc.{end}" for end in ["js", "cjs", "json", "yml", "yaml"]),
    *("package.json", "pyproject.toml", "pytest.ini", "tox.ini", "setup.cfg"),
)
_LOADED = re.compile(
    r"""\b(?:setupFiles\w*|globalSetup|globalTeardown|testEnvironment|testRunner|snapshotSerializers)["']?\s*:"""
    r"\s*(\[[^\]]{0,2000}\]|\S+)"
)
_LOADING_OPTIONS = {
    "pytest": "-c|-p|--config-file",
    "jest|vitest": r"-c|--config|--setupFiles\w*",
    "node|tsx|mocha|tape": "-r|--require|--import|--file|--config",
}
_MOCHA_LOADED = re.compile(r"""\b(?:require|file)["']?\s*:\s*(\[[^\]]{0,2000}\]|(?:- )?\S+)""")
_PYTEST_OPTIONS = re.compile(r"^addopts *= *(\[[^\]]*\]|.*(?:\n[ \t].*)*)", re.MULTILINE)
_IMPORT = re.compile(r"^(?:import|from) +(\w+)", re.MULTILINE)


class Support:
    def __init__(self, own: Snapshot, texts: Collection[str], loaded_tests: Collection[str]) -> None:
        """`texts` are the check and its scripts. `loaded_tests` are the files whose tests ran on the old code."""
        self._own = own
        self._texts = texts
        self._loaded_tests = loaded_tests

    def is_helper(self, name: str, before: bytes) -> bool:
        ending = name.rpartition(".")[2]
        if ending == "rs":
            return self._is_test_module(name)
        return ending in _HELPERS and _HELPERS[ending].search(before) is not None

    def is_setting(self, name: str) -> bool:
        """The runner is told to load it, or it is new and takes the place of a library."""
        if self._own.changes[name].old:
            return not self._loaded.isdisjoint((name, posixpath.splitext(name)[0]))
        return self._shadows_library(name)

    def _is_test_module(self, name: str) -> bool:
        folder, leaf = posixpath.split(name.removesuffix(".rs").removesuffix("/mod"))
        declaration = re.compile(rf"#\[cfg\(test\)\]\s+(?:#\[.*\]\s+)*(?:pub\S* )?mod {re.escape(leaf)};")
        parents = [f"{folder}.rs", *(posixpath.join(folder, each) for each in ("lib.rs", "main.rs", "mod.rs"))]
        return any(declaration.search(users_text(self._own, parent)) for parent in parents)

    @cached_property
    def _loaded(self) -> set[str]:
        prefix = self._own.prefix
        commands = list(self._texts)
        values = []
        for name in _CONFIGS:
            text = users_text(self._own, posixpath.join(prefix, name))
            pattern = _MOCHA_LOADED if name.startswith(".mocharc") else _LOADED
            values += pattern.findall(text)
            commands += ["pytest " + re.sub(r"""["',\n]""", " ", each) for each in _PYTEST_OPTIONS.findall(text)]
        for step in re.split(r"[\n;&|]", "\n".join(commands)):
            for runners, options in _LOADING_OPTIONS.items():
                if runner := re.search(rf"\b(?:{runners})\b", step):
                    values += re.findall(rf"\s(?:{options})[ =]+(\S+)", step[runner.end() :])
        words = re.findall(r"[\w./-]+", " ".join(values).replace("<rootDir>/", ""))
        words += [word.replace(".", "/") for word in words if "/" not in word]  # a module of Python's
        return {posixpath.normpath(posixpath.join(prefix, word)) for word in words}

    def _shadows_library(self, name: str) -> bool:
        own = self._own
        if not name.endswith(".py"):
            return False
        folder, module = posixpath.split(name.removesuffix(".py").removesuffix("/__init__"))
        if folder not in {posixpath.join(top, each).rstrip("/") for top in ("", own.prefix) for each in ("", "src")}:
            return False
        if module in self._removed or users_text(own, posixpath.join(folder, "__init__.py")):
            return False
        return module in sys.stdlib_module_names or module in self._imported

    @cached_property
    def _removed(self) -> set[str]:
        """The modules that may have moved."""
        gone = (name for name, change in self._own.changes.items() if not change.new)
        return {part for name in gone for part in name.removesuffix(".py").split("/")}

    @cached_property
    def _imported(self) -> set[str]:
        texts = (users_text(self._own, name) for name in self._loaded_tests if name.endswith(".py"))
        return {module for text in texts for module in _IMPORT.findall(text)}


def users_text(own: Snapshot, name: str) -> str:
    """A file as it was before the attempt, or nothing."""
    data = own.read(name)[0] if name in own.changes else own.unchanged(name)
    return (data or b"").decode(errors="replace")
