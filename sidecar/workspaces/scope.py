"""Which of a project's files a child's work may change. A check counts no others, and `apply` lands no others."""

import re
from collections.abc import Callable
from pathlib import Path

from sidecar.base.files import parents_of
from sidecar.permissions.fence import Fence
from sidecar.permissions.patterns import matcher
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.survey import names_below

LOCK_FILES = frozenset(
    {
        *("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb"),
        *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "Cargo.lock", "go.work.sum", "Gemfile.lock"),
        "composer.lock",
    }
)
"""In a monorepo, a package's dependencies are locked in a folder above it."""


def fenced_patterns(fence: Fence, top: Path, prefix: str) -> list[str]:
    """What `fence` protects or hides in the project, as in a `.gitignore` at its top."""
    folder = f"/{_literal(prefix)}" if prefix else ""
    patterns = [f"{folder}/**/{_literal(name.rstrip('/'))}" for name in fence.read_only_names]
    for pattern in fence.hidden_patterns:
        patterns.append(pattern)
        if prefix and "/" in pattern.rstrip("/") and not pattern.startswith("!"):
            patterns.append(f"{folder}/{pattern.removeprefix('./').lstrip('/')}")
    paths = names_below(top, (*fence.read_only, *fence.hidden)) - {prefix, *parents_of(prefix)}
    return patterns + [f"/{_literal(name)}" for name in sorted(paths)]


def _literal(name: str) -> str:
    return re.sub(r"[][*?\\ !#]", r"\\\g<0>", name)


def in_folders(meta: Metadata, name: str) -> bool:
    """Whether a file is in the folders that the child was given, or is the lock file of one of them."""
    folders = {meta.prefix, *meta.added}
    if "" in folders or not folders.isdisjoint(parents_of(name)):
        return True
    folder, _, leaf = name.rpartition("/")
    return leaf in LOCK_FILES and folder in ("", *parents_of(meta.prefix))


def in_scope(meta: Metadata) -> Callable[[str], bool]:
    is_fenced = matcher(tuple(map(str.casefold, meta.fenced)))  # some file systems ignore case
    return lambda name: in_folders(meta, name) and not is_fenced(name.casefold())
