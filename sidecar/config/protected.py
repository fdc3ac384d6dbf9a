"""The protected set, which binds the sandbox, the tool bridge and `apply` alike."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from sidecar.base import folders
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.config.reading import expand
from sidecar.permissions.fence import Fence

CREDENTIALS = (
    "~/.ssh",
    "~/.gnupg",
    "~/.aws",
    "~/.azure",
    "~/.config/gcloud",
    "~/.config/gh",
    "~/.oci",
    "~/.kube",
    "~/.docker",
    "~/.netrc",
    "~/.git-credentials",
    "~/.npmrc",
    "~/.pypirc",
    "~/.cargo/credentials.toml",
    "~/.terraform.d/credentials.tfrc.json",
    "~/.vault-token",
    "~/.password-store",
    "~/.local/share/keyrings",
)


def expand_paths(patterns: Iterable[str], variables: Mapping[str, str]) -> list[Path]:
    """Those that come out absolute: `${VAR:-}` names nothing while the variable is unset."""
    paths = (Path(expand(pattern, variables, "an engine's path")) for pattern in patterns)
    return [path for path in paths if path.is_absolute()]


def fence_for(config: Config, engine: AcpEngineSpec | None, roots: Iterable[Path], state: Path | None = None) -> Fence:
    """The fence of an agent that runs on `engine`, in `roots`."""
    engines = [*config.engines.values(), *([engine] if engine else [])]
    own = engine.login.files + engine.footprint.state if engine else ()
    needed = set(expand_paths(own, os.environ))
    logins = expand_paths([*CREDENTIALS, *(file for each in engines for file in each.login.files)], os.environ)
    settings = expand_paths((file for each in engines for file in each.footprint.settings), os.environ)
    ours = [folders.state_folder(), *([state] if state else []), folders.scratch_root()]
    return Fence(
        roots=tuple(roots),
        read_only=tuple(dict.fromkeys([folders.config_folder(), *config.files, *settings])),
        hidden=tuple(dict.fromkeys([*ours, *(path for path in logins if path not in needed)])),
        read_only_names=tuple(
            dict.fromkeys([".git/", *(name for each in engines for name in each.footprint.project_settings)])
        ),
    )
