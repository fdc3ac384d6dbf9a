"""A project's files, which a child may have written: no link is followed, and a damaged file counts as an empty one."""

import json
import os
import posixpath
import stat
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sidecar.base.files import parents_of, read_file, status
from sidecar.base.jsonio import Json, as_object

_LARGEST_MANIFEST = 8 << 20


@dataclass(frozen=True)
class Project:
    """Names are from its top, with slashes. The top folder itself is `""`."""

    root: Path
    """Where this process finds the files."""
    top: Path
    """Where a command finds them."""

    def status(self, name: str) -> os.stat_result | None:
        try:
            return status(self.root, name)
        except OSError:
            return None

    def has(self, folder: str, name: str) -> bool:
        return self.status(posixpath.join(folder, name)) is not None

    def read(self, folder: str, name: str) -> bytes:
        try:
            return read_file(self.root, posixpath.join(folder, name), _LARGEST_MANIFEST)
        except OSError:
            return b""

    def text(self, folder: str, name: str) -> str:
        return self.read(folder, name).decode("utf-8-sig", errors="replace")

    def names_in(self, folder: str) -> list[str]:
        found = self.status(folder)
        if found is None or not stat.S_ISDIR(found.st_mode):
            return []
        try:
            return sorted(os.listdir(self.root / folder))
        except OSError:
            return []

    def nearest(self, folder: str, names: Iterable[str]) -> tuple[str, str] | None:
        """The first folder, from `folder` upwards, that has one of `names`; and that name."""
        wanted = list(names)
        for each in upwards(folder):
            for name in wanted:
                if self.has(each, name):
                    return each, name
        return None

    def name_of(self, path: str) -> str | None:
        """The name of a path that a tool has recorded, or None if that is outside the project."""
        whole = Path(os.path.normpath(path))
        if not whole.is_relative_to(self.top):
            return None
        return "/".join(whole.relative_to(self.top).parts)


def upwards(folder: str) -> list[str]:
    return list(dict.fromkeys([folder, *parents_of(folder), ""]))


def is_within(name: str, folder: str) -> bool:
    return not folder or name == folder or name.startswith(f"{folder}/")


def relative(name: str, folder: str) -> str:
    return posixpath.relpath(f"/{name}", f"/{folder}")


def json_object(data: bytes) -> Json:
    try:
        return as_object(json.loads(data))
    except (ValueError, RecursionError):
        return {}


def toml_table(data: bytes) -> Json:
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return {}


def value_at(table: Json, dotted_key: str) -> object:
    value: object = table
    for key in dotted_key.split("."):
        value = as_object(value).get(key)
    return value
