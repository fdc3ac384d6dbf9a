"""The projects that ``make-projects`` builds, and a fresh copy of one as a world's project."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.real.model import Step
from tests.real.world import World


@dataclass(frozen=True)
class Project:
    test: str
    """The command that runs its tests."""
    failure: str
    """A pattern for the output of the one real failure."""
    success: str
    source: str
    """The file with the fault."""
    fault: str
    """Its faulty line."""
    lint: tuple[str, ...] = ()
    """More commands, which pass as it is."""

    def edit(self, world: World, line: str) -> list[Step]:
        """The steps that replace the faulty line. Some agents edit only a file that they have read."""
        path = str(world.project / self.source)
        return [{"read": path}, {"edit": path, "old": self.fault, "new": line}]

    def fix(self, world: World) -> list[Step]:
        return self.edit(world, self.fault.replace("+ discount", "- discount"))


PROJECTS = {
    "py": Project(
        "pytest --cov",
        r"assert 12 == 8.*TOTAL.*1 failed, 1 passed",
        r"2 passed",
        "src/cart/__init__.py",
        "    return sum(prices) + discount",
        lint=("ruff check",),
    ),
    "web": Project(
        "npm test",
        r"expected 12 to be 8",
        r"1 passed",
        "src/cart.js",
        "  prices.reduce((a, b) => a + b, 0) + discount;",
    ),
    "c": Project(
        "cmake --build build && ctest --test-dir build",
        r"discount \.+\*+Failed.*1 tests failed out of 1",
        r"100% tests passed",
        "cart.c",
        "    return sum + discount;",
    ),
    "rust": Project("cargo test --offline", r"left: `?12", r"1 passed", "src/lib.rs", "    sum + discount"),
    "mono": Project(
        "services/api/test.sh",
        r"AssertionError: 12",
        r"passed",
        "packages/shared/shared.py",
        "    return amount + discount",
    ),
}


def built() -> Path:
    return Path(os.environ["ACP_SIDECAR_AGENTS"], "projects")


def move_in(world: World, name: str) -> Project:
    """Replace the world's project, as if its user had built it there and activated its `.venv`."""
    shutil.rmtree(world.project)
    subprocess.run(["cp", "-a", built() / name, world.project], check=True)
    _repoint(world.project, built() / name)
    world.env["PATH"] = f"{built() / 'bin'}:{world.env['PATH']}"
    if (venv := world.project / ".venv").exists():
        world.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}:{world.env['PATH']}"}
    world.git("status")  # the index notes the new inodes, as it would have long ago
    return PROJECTS[name]


def _repoint(copy: Path, original: Path) -> None:
    """Scripts, an editable install and CMake's files hold the project's path. They keep their times, for `make`."""
    found = subprocess.run(["grep", "-rlIF", original, copy], capture_output=True, text=True, check=False)
    for file in map(Path, found.stdout.splitlines()):
        times = file.stat()
        file.write_bytes(file.read_bytes().replace(bytes(original), bytes(copy)))
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


def contents(folder: Path) -> dict[str, tuple[int, str]]:
    """The mode and the bytes of everything in a folder."""

    def digest(path: Path) -> str:
        if path.is_symlink():
            return os.readlink(path)
        return hashlib.sha1(path.read_bytes()).hexdigest() if path.is_file() else ""

    return {str(path.relative_to(folder)): (path.lstat().st_mode, digest(path)) for path in folder.rglob("*")}


def run_as_user(world: World, command: str) -> tuple[int, str]:
    done = subprocess.run(
        ["sh", "-c", command], cwd=world.project, env=world.env, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


def shows(pattern: str, output: str) -> bool:
    return bool(re.search(pattern, re.sub(r"\x1b\[[\d;]*m", "", output), re.DOTALL))
