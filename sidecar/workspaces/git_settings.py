"""The files outside a project's own that git needs, and the secrets in its config. All of this blocks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.config.protected import expand_paths
from sidecar.workspaces.env_files import contents, with_stand_ins
from sidecar.workspaces.git import git_line, names_in, run_git

_NAMING_FILES = ("core.excludesfile", "core.attributesfile", "commit.template")
_BY_DEFAULT = ("${XDG_CONFIG_HOME:-~/.config}/git/ignore", "${XDG_CONFIG_HOME:-~/.config}/git/attributes")


@dataclass
class GitSettings:
    shown: list[Path] = field(default_factory=list)
    stand_ins: dict[Path, bytes] = field(default_factory=dict)
    """By real paths."""


def git_settings(top: Path, git_folders: list[Path]) -> GitSettings:
    """Only the user's global config can name a file to show: a child may have written one that the project includes."""
    files = [file for folder in git_folders for file in _configs_in(folder)]
    found = GitSettings(list(filter(os.path.exists, expand_paths(_BY_DEFAULT, os.environ))))
    with suppress(Refused):
        rows = names_in(run_git(top, "config", "--list", "--show-scope", "--show-origin", "-z"))
        for scope, origin, setting in zip(rows[::3], rows[1::3], rows[2::3], strict=True):
            key, _, value = setting.partition("\n")
            if origin.startswith("file:"):
                files.append(top / origin.removeprefix("file:"))
            if scope in ("global", "system"):
                found.shown += [top / origin.removeprefix("file:")]
                if key in _NAMING_FILES:
                    found.shown.append(top / os.path.expanduser(value))
    for file in dict.fromkeys(files):
        real = Path(os.path.realpath(file))
        data, replacements = with_stand_ins(contents(real.parent, real.name))
        if replacements:
            found.stand_ins[real] = data
    found.shown = [path for path in dict.fromkeys(found.shown) if path.is_file()]
    found.shown += [store for folder in git_folders for store in _borrowed_objects(folder / "objects")]
    return found


def _configs_in(folder: Path) -> Iterator[Path]:
    """A git folder's own, those of its linked worktrees, and those of its submodules."""
    if (folder / "HEAD").exists():
        yield from (folder / "config", folder / "config.worktree", *folder.glob("worktrees/*/config.worktree"))
        folder /= "modules"
    for inner in folder.glob("*/"):
        if not inner.is_symlink():
            yield from _configs_in(inner)


def _borrowed_objects(objects: Path, depth: int = 0) -> Iterator[Path]:
    """A clone that was made with `--reference` or `--shared` has its objects elsewhere."""
    for line in os.fsdecode(contents(objects, "info/alternates")).splitlines():
        if line and not line.startswith("#") and depth < 5:
            yield objects / line
            yield from _borrowed_objects(objects / line, depth + 1)


def hooks_folder(top: Path) -> Path | None:
    """Where the user's git looks for hooks."""
    with suppress(Refused):
        listing = run_git(top, "config", "--type=path", "--show-scope", "--get-all", "core.hooksPath", ok=(0, 1))
        rows = (row.partition("\t") for row in os.fsdecode(listing).splitlines())
        named = [value for scope, _, value in rows if scope != "command"]
        if named:
            folder = named[-1]
        else:
            folder = git_line(top, "rev-parse", "--git-common-dir") + "/hooks"
        return Path(os.path.realpath(top / folder))
    return None
