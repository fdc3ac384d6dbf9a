"""Finding a project's submodules. Git looks into each, outside the sandbox, and runs what its config names."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import anyio

from sidecar.sandbox.backend import Confinement, find_program

_GITLINK = b"160000 "
_DEEPEST = 8


async def with_submodules(terms: Confinement) -> Confinement:
    """The terms, with each submodule's `.git` read-only, or its whole folder where it is not checked out."""
    roots = [root for root in (*terms.open_roots, *terms.fence.writable) if not terms.is_private(root)]
    covers = await anyio.to_thread.run_sync(lambda: [path for root in roots for path in _covers(root)])
    if covers:
        return replace(terms, fence=replace(terms.fence, read_only=(*terms.fence.read_only, *covers)))
    return terms


def _covers(root: Path, depth: int = 0) -> Iterator[Path]:
    for folder in _submodules(root):
        if not os.path.exists(folder / ".git"):
            yield folder
        elif depth < _DEEPEST:
            yield folder / ".git"
            yield from _covers(folder, depth + 1)


def _submodules(root: Path) -> list[Path]:
    """From the index, which no agent can write, and not from `.gitmodules`, which one can."""
    rows = (row for row in _index(root) if row.startswith(_GITLINK))
    return [root / os.fsdecode(row.partition(b"\t")[2]) for row in rows]


def is_in_index(root: Path, path: Path) -> bool:
    """Whether git tracks that file, or one in that folder."""
    return bool(_index(root, "--", str(path)))


def _index(root: Path, *selection: str) -> list[bytes]:
    git = find_program("git")
    if git is None:
        return []
    argv = [git, "--literal-pathspecs", "-c", "core.fsmonitor=false", "ls-files", "--stage", "-z", *selection]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        listing = subprocess.run(argv, cwd=root, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return listing.stdout.split(b"\0")[:-1]
