"""The folders outside a project in which its tools keep packages. None of them holds a login."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from sidecar.config.protected import expand_paths
from sidecar.sandbox.homes import outermost
from sidecar.sandbox.installations import is_shared
from sidecar.sandbox.tool_settings import configured_folders

_PARTS: dict[str, tuple[str, ...]] = {
    "~": (
        *(".yarn/berry/cache", ".bun/install", ".ivy2/cache", ".ivy2/local", ".sbt/boot", ".gem/ruby", ".gem/specs"),
        *(".bundle/cache", ".ccache", ".pub-cache/hosted", ".pub-cache/git", ".stack/programs", ".stack/snapshots"),
        *(".stack/pantry", ".cabal/packages", ".cabal/store", ".hex/packages", ".mix/archives", ".composer/cache"),
        *(".conan2/p", ".julia/packages", ".julia/artifacts", ".julia/compiled", ".julia/registries", ".pnpm-store"),
        *(".node-gyp", ".virtualenvs", ".nuget/packages", ".m2/repository", ".m2/wrapper", ".conda/envs", ".opam"),
        *(".conda/pkgs", ".local/lib"),
    ),
    "${XDG_CACHE_HOME:-~/.cache}": (
        *("pip", "uv", "pypoetry", "pdm", "hatch", "pipenv", "virtualenv", "pre-commit", "yarn", "pnpm", "node"),
        *("node-gyp", "deno", "typescript", "ms-playwright", "Cypress", "puppeteer", "electron", "prisma", "go-build"),
        *("golangci-lint", "ccache", "sccache", "bazel", "bazelisk", "zig", "coursier", "composer", "vcpkg", "mise"),
        *("huggingface/hub", "torch", "rattler"),
    ),
    "${XDG_DATA_HOME:-~/.local/share}": (
        *("pnpm/store", "pnpm/.tools", "pnpm/global", "uv/python", "uv/tools", "virtualenvs", "virtualenv", "hatch"),
        *("pdm/venvs", "gem/ruby", "mise"),
    ),
    "${XDG_STATE_HOME:-~/.local/state}": ("mise",),
    "${npm_config_cache:-~/.npm}": ("_cacache", "_npx", "_prebuilds"),
    "${CARGO_HOME:-~/.cargo}": ("registry", "git"),
    "${GOPATH:-~/go}": ("pkg",),
    "${GRADLE_USER_HOME:-~/.gradle}": ("caches", "wrapper", "jdks"),
    "${RUSTUP_HOME:-~/.rustup}": ("",),
}
_VARIABLES = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "UV_PROJECT_ENVIRONMENT", "WORKON_HOME"),
    *("PIP_CACHE_DIR", "POETRY_CACHE_DIR", "POETRY_VIRTUALENVS_PATH", "YARN_CACHE_FOLDER", "COREPACK_HOME", "GEM_HOME"),
    *("CARGO_TARGET_DIR", "GOCACHE", "GOMODCACHE", "CCACHE_DIR", "PLAYWRIGHT_BROWSERS_PATH", "MISE_DATA_DIR"),
)
_ON_MACOS = {
    "~/Library/Caches": (*_PARTS["${XDG_CACHE_HOME:-~/.cache}"], "Yarn", "Coursier"),
    "~/Library": ("pnpm/store", "pnpm/.tools", "pnpm/global", "Python"),
    "~/Library/Application Support": ("virtualenv", "hatch/env", "pdm/venvs"),
}
WRITTEN_AT_EACH_RUN = {
    "UV_CACHE_DIR": "uv",
    "PIP_CACHE_DIR": "pip",
    "npm_config_cache": "_cacache",
    "GOCACHE": "go-build",
    "GOLANGCI_LINT_CACHE": "golangci-lint",
    "CCACHE_DIR": "ccache",
    "SCCACHE_DIR": "sccache",
    "CLANG_MODULE_CACHE_PATH": "ModuleCache",
}
"""Where there are no layers, these need an empty cache. Each variable has the usual name of its folder."""


def cache_paths() -> list[Path]:
    """As the user's variables and settings spell them, whether they exist or not."""
    known = _PARTS | _ON_MACOS if sys.platform == "darwin" else _PARTS
    paths = [top / part for pattern, parts in known.items() for top in _expanded(pattern) for part in parts]
    paths += [path for name in _VARIABLES for path in _expanded(f"${{{name}:-}}")]
    home = Path.home().resolve()
    return paths + [path for path in configured_folders() if path.is_absolute() and not is_shared(path, home)]


def _expanded(pattern: str) -> list[Path]:
    return expand_paths([pattern], os.environ)


def package_caches(apart: list[Path], state: Path) -> list[Path]:
    """Those that hold none of `apart`, and lie neither in one nor in `state`. They need not exist."""
    return _clear_of(cache_paths(), apart, state)


def existing_caches(apart: list[Path], state: Path) -> list[Path]:
    """The `package_caches` that exist. Most do not, which makes this several times as quick."""
    return _clear_of(filter(os.path.isdir, cache_paths()), apart, state)


def _clear_of(caches: Iterable[Path], apart: list[Path], state: Path) -> list[Path]:
    kept_out = [Path.home().resolve(), *apart]
    found = {Path(os.path.realpath(path)) for path in caches}
    found = {path for path in found if not any(other.is_relative_to(path) for other in kept_out)}
    return [path for path in outermost(found) if not any(map(path.is_relative_to, (*apart, state)))]
