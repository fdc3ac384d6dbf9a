"""The folders outside a project that its tools write in."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sidecar.sandbox.placeholders import empty_folder
from sidecar.sandbox.terms import find_program

_MADE_BY = {
    ".npm": "npm",
    ".yarn": "yarn",
    ".bun": "bun",
    ".cargo": "cargo",
    "go": "go",
    ".m2": "java",
    ".gradle": "java",
    ".nuget": "dotnet",
    ".dotnet": "dotnet",
}
"""Those that a tool makes at its first run."""
_IN_HOME = (
    *(".cache", *_MADE_BY, ".rustup", ".ivy2", ".sbt", ".gem", ".bundle", ".ccache", ".pub-cache", ".stack", ".cabal"),
    *(".hex", ".mix", ".composer", ".conan2", ".julia", ".deno", ".pnpm-store", ".node-gyp", ".virtualenvs"),
    *(".local/share/pnpm", ".local/share/uv", ".local/share/virtualenvs", ".local/share/hatch", ".config/go"),
)
_VARIABLES = (
    *("XDG_CACHE_HOME", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache"),
    *("CARGO_HOME", "CARGO_TARGET_DIR", "RUSTUP_HOME", "GOPATH", "GOCACHE", "GOMODCACHE", "GRADLE_USER_HOME"),
    "CCACHE_DIR",
)


@contextmanager
def home_caches(apart: list[Path], state: Path) -> Iterator[list[Path]]:
    """Those that hold none of `apart`, and lie neither in one nor in `state`.

    One that is missing stands empty meanwhile, to be covered.
    """
    home = Path(os.path.realpath(os.path.expanduser("~")))
    named = [Path(value) for name in _VARIABLES if os.path.isabs(value := os.environ.get(name, ""))]
    with ExitStack() as stack:
        for name in (".cache", *(name for name, tool in _MADE_BY.items() if find_program(tool))):
            if not any(map(home.is_relative_to, apart)):
                stack.enter_context(empty_folder(home / name))
        found = {
            Path(os.path.realpath(path)) for path in (*(home / name for name in _IN_HOME), *named) if path.is_dir()
        }
        found = {path for path in found if not any(other.is_relative_to(path) for other in (home, *apart))}
        yield sorted(path for path in found if {*found, *apart, state}.isdisjoint(path.parents) and path != state)
