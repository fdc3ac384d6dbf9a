"""A project's untracked `.env` files. A child gets them with stand-ins for their secrets. All of this blocks."""

import codecs
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sidecar.base import redact
from sidecar.base.errors import Refused
from sidecar.base.files import read_file, replace_file
from sidecar.permissions.secrets import Replacement, is_env_file, scrubbed
from sidecar.workspaces.git import run_git

_NOT_SEARCHED = frozenset({"node_modules", "site-packages", "__pycache__", "target", ".cache"})
_MOST_FOLDERS = 50_000
_LARGEST = 16 << 20


def is_cache(folder: str) -> bool:
    return folder.rpartition("/")[2] in _NOT_SEARCHED


def env_files_below(top: Path, start: str = "") -> Iterator[str]:
    """Tracked or not, named from `top`, and the config of each repository with them. The nearest come first."""
    folders = [f"{start}/" if start else ""]
    for folder in folders:
        with suppress(OSError), os.scandir(f"{top}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name == ".git":
                        yield f"{folder}.git/config"
                    elif entry.name not in _NOT_SEARCHED and len(folders) < _MOST_FOLDERS:
                        folders.append(f"{folder}{entry.name}/")
                elif is_env_file(entry.name):
                    yield folder + entry.name


def is_tracked(file: Path, top: Path) -> bool:
    with suppress(Refused):
        listing = run_git(top, "--literal-pathspecs", "ls-files", "--recurse-submodules", "--", str(file))
        return bool(listing)
    return False


def encoding_of(data: bytes) -> tuple[str, str]:
    """With the way to treat errors by which each byte survives. PowerShell writes UTF-16."""
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    if data[:2] in marks and len(data) % 2 == 0:
        return marks[data[:2]], "surrogatepass"
    return "utf-8", "surrogateescape"


def with_stand_ins(
    data: bytes, passed: Collection[str] = (), *, remember: bool = True
) -> tuple[bytes, list[Replacement]]:
    """With `remember`, its secrets are masked from now on."""
    encoding = encoding_of(data)
    text, replacements = scrubbed(data.decode(*encoding), passed)
    if remember:
        redact.remember(each.secret for each in replacements)
    return text.encode(*encoding), replacements


def contents(root: Path, name: str) -> bytes:
    """Empty for a link, and for what cannot be read."""
    try:
        return read_file(root, name, _LARGEST)
    except OSError:
        return b""


def put_stand_ins(root: Path, names: Iterable[str], passed: Collection[str]) -> list[str]:
    """Into a copy of ours. Returns the stand-ins."""
    given = []
    for name in names:
        data, replacements = with_stand_ins(contents(root, name), passed)
        if replacements:
            replace_file(root, name, data)
            given += [each.stand_in for each in replacements]
    return given


def stand_in_for(file: Path, top: Path, passed: Collection[str]) -> tuple[bytes, list[Replacement]] | None:
    """For one of the user's own files in `top`, by its real path. None if it holds no secret, or git tracks it."""
    own = contents(top, file.relative_to(top).as_posix())
    if not with_stand_ins(own, passed, remember=False)[1] or is_tracked(file, top):
        return None
    return with_stand_ins(own, passed)


def stand_ins_for(
    top: Path, names: Iterable[str], passed: Collection[str]
) -> Iterator[tuple[Path, bytes, list[Replacement]]]:
    """For the user's own files, by real paths. A link counts for its target."""
    for name in names:
        file = Path(os.path.realpath(top / name))
        if not file.is_relative_to(top):
            yield from stand_in_outside(file, passed)
        elif found := stand_in_for(file, top, passed):
            yield file, *found


def stand_in_outside(file: Path, passed: Collection[str]) -> Iterator[tuple[Path, bytes, list[Replacement]]]:
    """For the target of a link out of the project. A child may have made the link, so it must be a `.env` file too."""
    if is_env_file(file.name) and file.is_file():
        yield file, *with_stand_ins(contents(file.parent, file.name), passed)
