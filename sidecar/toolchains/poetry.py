"""Where Poetry keeps a project's virtual environment, which by default is outside the project."""

import base64
import hashlib
import os
import sys
from pathlib import Path

from sidecar.base.jsonio import as_text
from sidecar.toolchains.project import Project, toml_table, value_at


def environment_of(folder: Path) -> Path | None:
    """Poetry names it after a hash of the project's path. Of several, the one that was made last."""
    digest = hashlib.sha256(os.fsencode(os.path.realpath(folder))).digest()
    mark = base64.urlsafe_b64encode(digest).decode()[:8]
    found = _environments_folder().glob(f"*-{mark}-py*/pyvenv.cfg")
    newest = max(found, key=os.path.getmtime, default=None)
    return newest.parent if newest else None


def _environments_folder() -> Path:
    if sys.platform == "darwin":
        config = Path.home() / "Library/Application Support"
        caches = Path.home() / "Library/Caches"
    else:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    config = Path(os.path.realpath(config / "pypoetry/config.toml"))
    settings = toml_table(Project(config.parent, config.parent).read("", config.name))
    cache = os.environ.get("POETRY_CACHE_DIR") or as_text(settings.get("cache-dir")) or str(caches / "pypoetry")
    chosen = os.environ.get("POETRY_VIRTUALENVS_PATH") or as_text(value_at(settings, "virtualenvs.path"))
    pattern = chosen or "{cache-dir}/virtualenvs"
    return Path(os.path.expanduser(pattern.replace("{cache-dir}", cache)))
