"""Letting tox install a project without a registry. All of this blocks.

At each run, tox has pip build the project's source archive, and pip fetches the build backend for that. tox keeps
that backend in a packaging environment already. So its packages are made into wheels, and pip is told where they are.
"""

import csv
import io
import os
import posixpath
import stat
import zipfile
from contextlib import suppress

from sidecar.base.files import PLAIN, folder_of, read_file
from sidecar.toolchains.project import Project
from sidecar.toolchains.python import Environment

_PACKAGING_ENVIRONMENTS = (".pkg", ".package")
_WRITTEN_BY_INSTALLERS = ("INSTALLER", "REQUESTED", "direct_url.json", "RECORD")
_LARGEST_PACKAGE = 32 << 20


def lend_build_backend(project: Project, cwd: str) -> None:
    """For a private layer or copy only, since it writes there."""
    found = project.nearest(cwd, [f".tox/{name}/pyvenv.cfg" for name in _PACKAGING_ENVIRONMENTS])
    if found is None:
        return
    packaging = posixpath.dirname(posixpath.join(*found))
    wheels = f"{packaging}/wheels"
    if not _ignores_itself(project, packaging) or project.status(wheels):
        return
    for info in Environment(project, packaging).infos:
        if not posixpath.basename(info).startswith("pip-"):
            with suppress(OSError, ValueError, csv.Error):
                _create(project, f"{wheels}/{_wheel_name(project, info)}", _wheel_of(project, info))
    settings = f"[install]\nfind-links = {(project.top / wheels).as_uri()}\nretries = 0\n"
    work_folder = posixpath.dirname(packaging)
    for name in project.names_in(work_folder):
        environment = f"{work_folder}/{name}"
        if project.has(environment, "pyvenv.cfg") and _ignores_itself(project, environment):
            with suppress(OSError):
                _create(project, f"{environment}/pip.conf", settings.encode())


def _ignores_itself(project: Project, folder: str) -> bool:
    """Whether what is written in a folder can never count as a change."""
    return "*" in project.text(folder, ".gitignore").splitlines()


def _wheel_name(project: Project, info: str) -> str:
    """Raises ValueError if the package does not say which platform it is for."""
    for line in project.text(info, "WHEEL").splitlines():
        key, _, tag = line.partition(": ")
        if key == "Tag" and "/" not in tag and not tag.startswith("py2-"):
            return f"{posixpath.basename(info).removesuffix('.dist-info')}-{tag}.whl"
    raise ValueError(info)


def _wheel_of(project: Project, info: str) -> bytes:
    """Raises ValueError for a package with files outside `site-packages`, other than the scripts that pip writes."""
    site, info_name = posixpath.split(info)
    entry_points = project.text(info, "entry_points.txt").replace("=", " ").split()
    left_out = {f"{info_name}/{name}" for name in _WRITTEN_BY_INSTALLERS}
    listed = {row[0] for row in csv.reader(project.text(info, "RECORD").splitlines()) if row}
    names = []
    for name in sorted(listed - left_out):
        if name.startswith("/") or ".." in name.split("/"):
            if posixpath.basename(name) not in entry_points:
                raise ValueError(name)
        elif not name.endswith(".pyc") and _is_file(project, f"{site}/{name}"):
            names.append(name)
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in names:
            room = max(_LARGEST_PACKAGE - wheel.tell(), 0)
            archive.writestr(name, read_file(project.root, f"{site}/{name}", room))
        record = io.StringIO()
        csv.writer(record).writerows((name, "", "") for name in (*names, f"{info_name}/RECORD"))
        archive.writestr(f"{info_name}/RECORD", record.getvalue())
    return wheel.getvalue()


def _is_file(project: Project, name: str) -> bool:
    """For the packages that it seeds, virtualenv also lists folders, and caches that may never be made."""
    found = project.status(name)
    return found is not None and stat.S_ISREG(found.st_mode)


def _create(project: Project, name: str, data: bytes) -> None:
    """Raises OSError if the name is taken."""
    with folder_of(project.root, name, create=True) as (folder, leaf):
        descriptor = os.open(leaf, os.O_WRONLY | os.O_CREAT | os.O_EXCL | PLAIN, 0o644, dir_fd=folder)
        with open(descriptor, "wb") as file:
            file.write(data)
