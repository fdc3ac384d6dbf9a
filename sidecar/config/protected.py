"""The protected set, which binds the sandbox, the tool bridge and `apply` alike."""

import os
import re
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sidecar.base import folders
from sidecar.base.errors import ConfigError
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.config.project_file import FILE_NAME
from sidecar.config.reading import expand, variables_in
from sidecar.permissions.fence import Fence

_INTERPRETER = re.compile(r"python[\d.]*|node|npx|npm|bunx?|deno|uvx?|(?:ba|z|da)?sh|env|java|ruby|cargo|go|ssh|.*\$.*")
KEYCHAINS = "~/Library/Keychains"
CREDENTIALS = (
    "~/.ssh",
    "~/.gnupg",
    "~/.aws",
    "~/.azure",
    "~/.config/gcloud",
    "~/.config/gh",
    "${XDG_CONFIG_HOME:-~/.config}/gh",
    "${XDG_CONFIG_HOME:-~/.config}/git/credentials",
    "~/.pgpass",
    "~/.oci",
    "~/.kube",
    "~/.docker",
    "~/.netrc",
    "~/.git-credentials",
    "~/.npmrc",
    "~/.pypirc",
    "${CARGO_HOME:-~/.cargo}/credentials.toml",
    "~/.terraform.d/credentials.tfrc.json",
    "~/.vault-token",
    "~/.password-store",
    "~/.local/share/keyrings",
    KEYCHAINS,
)


def expand_paths(patterns: Iterable[str], variables: Mapping[str, str]) -> list[Path]:
    """Those that come out absolute: `${VAR:-}` names nothing while the variable is unset."""
    paths = (Path(expand(pattern, variables, "an engine's path")) for pattern in patterns)
    return [path for path in paths if path.is_absolute()]


def _paths_of(engine: AcpEngineSpec, patterns: Iterable[str]) -> list[Path]:
    """As the sidecar's variables place them, and as the engine's own do, such as a second account's folder."""
    own = ChainMap[str, str]({}, os.environ)
    paths = []
    for name, value in engine.env.items():
        with suppress(ConfigError):  # an engine that is not used needs none of its variables
            own[name] = expand(value or "", os.environ, name)
    for pattern in patterns:
        with suppress(ConfigError):
            paths += expand_paths([pattern], os.environ)
        if not engine.env.keys().isdisjoint(["HOME", *variables_in(pattern)]):
            with suppress(ConfigError):
                paths += expand_paths([pattern], own)
    return paths


def _own_code(roots: tuple[Path, ...]) -> list[Path]:
    """The sidecar runs this outside the sandbox for each new child, and it may be in a project's virtual environment.

    A checkout of the sidecar is a project like any other.
    """
    installed = []
    if "site-packages" in folders.PACKAGE.parts:
        installed = [folders.PACKAGE]
    places = [Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable).parent, *installed]
    return [place for place in places if place.resolve() not in map(Path.resolve, roots)]


def own_name(engine: AcpEngineSpec) -> str:
    """What an engine with no footprint probably calls its folders and variables. Empty for an interpreter."""
    program = re.sub(r"[-_](?:acp|cli|agent)$", "", os.path.basename(engine.command))
    if engine.footprint.is_known or _INTERPRETER.fullmatch(program):
        return ""
    return program


def state_of_engine(engine: AcpEngineSpec, variables: Mapping[str, str]) -> list[Path]:
    """The folders in which it keeps its sessions and its login."""
    if engine.footprint.is_known:
        return expand_paths(engine.footprint.state, variables)
    places = []
    if own_name(engine):
        places = [".", ".config/", ".local/share/", ".local/state/"]
    guessed = expand_paths([f"~/{place}{own_name(engine)}" for place in places], variables)
    hidden = expand_paths(CREDENTIALS, variables)
    named = [path for path in expand_paths(engine.login.files, variables) if path.is_dir()]
    return [path for path in guessed if path not in hidden] + named


def fence_for(config: Config, engine: AcpEngineSpec | None, roots: Iterable[Path], state: Path | None = None) -> Fence:
    """The fence of an agent that runs on `engine`, in `roots`."""
    engines = list(config.engines_anywhere)
    if engine:
        engines.append(engine)
    roots = tuple(roots)
    needed = []
    if engine:
        needed = _paths_of(engine, engine.login.files + engine.footprint.state + engine.footprint.shared)
    logins = expand_paths(CREDENTIALS, os.environ)
    logins += [path for each in engines for path in _paths_of(each, each.login.files)]
    settings = [path for each in engines for path in _paths_of(each, each.footprint.settings)]
    project_settings = [name for each in engines for name in each.footprint.project_settings]
    ours = [folder for folder in (folders.state_folder(), state, folders.scratch_root()) if folder]
    return Fence(
        roots=roots,
        read_only=tuple(dict.fromkeys([folders.config_folder(), *config.files, *_own_code(roots), *settings])),
        hidden=tuple(dict.fromkeys([*ours, *(path for path in logins if path not in needed)])),
        read_only_names=tuple(dict.fromkeys([".git/", FILE_NAME, *project_settings])),
    )
