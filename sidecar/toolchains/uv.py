"""Keeping uv from building a project again merely because its files were copied. All of this blocks.

uv notes when the project's manifest last changed status, and when its `src` folder was made. No copy can keep either
time, and a new build needs a registry. So the note is rewritten with the copy's times, where it still holds.
"""

import json
import os
import platform
import posixpath
import subprocess
from contextlib import suppress

from sidecar.base.files import folder_of, replace_file
from sidecar.base.jsonio import Json, as_object, as_objects, as_text
from sidecar.toolchains.project import Project, json_object, toml_table, value_at
from sidecar.toolchains.python import Environment

_NOTE = "uv_cache.json"
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")


def restamp(project: Project, cwd: str) -> None:
    """For a private layer or copy only, since it writes there."""
    environment = Environment.of(project, cwd)
    if not environment.is_own:
        return
    for part in environment.parts_of(project):
        with suppress(OSError, ValueError, NotImplementedError, subprocess.SubprocessError):
            _restamp(project, part.folder, part.info)


def _restamp(project: Project, folder: str, info: str) -> None:
    note = json_object(project.read(info, _NOTE))
    noted = project.status(f"{info}/{_NOTE}")
    files = {name: found for name in _watched_files(project, folder) if (found := project.status(name))}
    if not (note and noted and files) or any(found.st_mtime_ns > noted.st_mtime_ns for found in files.values()):
        return
    fresh = note | {"timestamp": _as_time(max(found.st_ctime_ns for found in files.values()))}
    directories = dict(as_object(note.get("directories")))
    for name, stamp in directories.items():
        if stamp is not None and ".." not in name and not name.startswith("/"):
            directories[name] = _stamp_of_folder(project, posixpath.join(folder, name), by_inode=isinstance(stamp, int))
    if directories:
        fresh["directories"] = directories
    if fresh != note:
        replace_file(project.root, f"{info}/{_NOTE}", json.dumps(fresh).encode())


def _watched_files(project: Project, folder: str) -> list[str]:
    keys = value_at(toml_table(project.read(folder, "pyproject.toml")), "tool.uv.cache-keys")
    if not isinstance(keys, list):
        return [posixpath.join(folder, name) for name in _MANIFESTS]
    patterns = [key for key in keys if isinstance(key, str)] + [as_text(key.get("file")) for key in as_objects(keys)]
    inside = (pattern for pattern in patterns if pattern and ".." not in pattern)
    paths = (path for pattern in inside for path in (project.root / folder).glob(pattern) if path.is_file())
    return [path.relative_to(project.root).as_posix() for path in paths]


def _stamp_of_folder(project: Project, name: str, *, by_inode: bool) -> Json | int:
    """A layer makes a folder anew at the first write in it, so that is brought about now."""
    with folder_of(project.root, name) as (parent, leaf):
        found = os.stat(leaf, dir_fd=parent, follow_symlinks=False)
        os.utime(leaf, ns=(found.st_atime_ns, found.st_mtime_ns), dir_fd=parent, follow_symlinks=False)
        if by_inode:
            return os.stat(leaf, dir_fd=parent, follow_symlinks=False).st_ino
    options = ["--format=%.9W"] if platform.system() == "Linux" else ["-f", "%.9FB"]
    asked = ["/usr/bin/stat", *options, str(project.root / name)]  # Python has no exact time of birth
    born = subprocess.run(asked, env={}, capture_output=True, check=True, timeout=10).stdout
    return _as_time(int(born.replace(b".", b"")))


def _as_time(nanoseconds: int) -> Json:
    seconds, rest = divmod(nanoseconds, 10**9)
    return {"secs_since_epoch": seconds, "nanos_since_epoch": rest}
