"""Where the sidecar keeps things."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sidecar.base.errors import ConfigError

PACKAGE = Path(__file__).resolve().parent.parent
_LONGEST_SCRATCH_ROOT = 60  # sockets live below it, and their paths may have about 100 bytes


def shipped() -> Path:
    """The folder of `runtime.json`, `engines/` and `policies/`: inside a wheel, or the top of a checkout."""
    inside = PACKAGE / "shipped"
    return inside if inside.is_dir() else PACKAGE.parent


def config_folder() -> Path:
    import platformdirs

    return platformdirs.user_config_path("acp-sidecar", appauthor=False)


def state_folder() -> Path:
    if named := os.environ.get("ACP_SIDECAR_STATE"):
        return Path(os.path.expanduser(named)).absolute()
    import platformdirs

    usual = platformdirs.user_state_path("acp-sidecar", appauthor=False)
    if sys.platform == "darwin" and " " in str(usual):  # a space in a worktree's path breaks many builds
        plain = Path.home() / ".local/state/acp-sidecar"
        if _holds_state(plain) or not _holds_state(usual):
            return plain
    return usual


def _holds_state(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("ledger.sqlite3", "workspaces", "worktrees"))


def in_state_folder(state: Path, stored: str) -> Path:
    """Where a stored worktree's folder is now. The state folder may have been moved since it was stored."""
    return Path(os.path.realpath(state), *Path(stored).parts[-2:])


def project_folder(path: str | os.PathLike[str]) -> Path:
    folder = os.path.expanduser(path)
    if not os.path.isdir(folder):
        raise ConfigError(f"the working folder {folder} does not exist; name a folder that does")
    return Path(os.path.abspath(folder))


def scratch_root() -> Path:
    """The one folder that holds the sockets of all this user's sidecars, so that a sandbox can hide them all."""
    if sys.platform == "win32":
        return Path(tempfile.gettempdir())
    name = f"acp-sidecar-{os.getuid()}"
    root = Path(tempfile.gettempdir(), name)
    if len(os.fsencode(root)) > _LONGEST_SCRATCH_ROOT:
        root = Path("/tmp", name)
    return root.parent.resolve() / name


def private_root() -> Path:
    """The scratch root, made if need be, and known to be this user's alone."""
    root = scratch_root()
    if sys.platform != "win32":
        root.mkdir(mode=0o700, exist_ok=True)
        found = root.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise ConfigError(f"{root} is not a private folder of yours; remove it, or point TMPDIR elsewhere")
    return root


def new_scratch() -> Path:
    """A new folder that only this user can enter. The caller removes it."""
    return Path(tempfile.mkdtemp(dir=private_root()))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=private_root(), ignore_cleanup_errors=True) as folder:
        yield Path(folder)
