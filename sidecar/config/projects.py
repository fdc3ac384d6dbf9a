"""The entries under `projects`, and which of them hold in a folder."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sidecar.base.errors import ConfigError
from sidecar.base.jsonio import Json
from sidecar.config.reading import expand


class ProjectEntry(NamedTuple):
    key: str
    """As it was written."""
    folder: str
    settings: Json
    source: str
    """The file and the entry, to blame for its faults."""


def project_entry(key: str, settings: Json, file: object) -> ProjectEntry:
    source = f"{file}: projects entry {key!r}"
    folder = expand(key, os.environ, source)
    if not os.path.isabs(folder) or "\0" in folder:
        raise ConfigError(f"{source}: not a folder's full path; start it with /, ~/ or a ${{VARIABLE}} that holds one")
    if "*" in folder and not os.path.exists(folder):
        raise ConfigError(f"{source}: patterns do not work here; name one folder, which covers all below it")
    if "projects" in settings:
        raise ConfigError(f"{source}: an entry cannot hold `projects`; put the inner entries beside it, by full path")
    return ProjectEntry(key, folder, settings, source)


def by_real_folder(entries: Iterable[ProjectEntry]) -> dict[Path, list[ProjectEntry]]:
    """Links are followed, so several entries may name one folder."""
    found: dict[Path, list[ProjectEntry]] = {}
    for entry in entries:
        found.setdefault(real_folder(entry.folder), []).append(entry)
    return found


def holding_in(real: Path, entries: dict[Path, list[ProjectEntry]]) -> list[ProjectEntry]:
    """Outermost first."""
    return [entry for each in (*reversed(real.parents), real) for entry in entries.get(each, ())]


def real_folder(folder: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.abspath(os.path.expanduser(folder))))
