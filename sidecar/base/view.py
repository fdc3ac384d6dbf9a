"""The files as one agent sees them, where layers stand in for some of the user's folders."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

_MAX_LINKS = 40


@dataclass(frozen=True)
class View:
    """The sandbox, the fence and the tool bridge all look through this. An empty one is the disk itself."""

    places: Mapping[Path, Path] = field(default_factory=dict)
    """What stands at each of these paths. The deepest decides; one that maps to itself is the disk again."""
    private: tuple[Path, ...] = ()
    """The places that can be written without harm, since no write reaches the user's files."""
    shown: tuple[Path, ...] = ()
    """The places that must be in sight, and never writable."""
    links: Mapping[Path, Path] = field(default_factory=dict)
    """Paths that lead to another, as symbolic links do."""
    holder: int | None = None
    """The process in whose mount namespace the layers are."""
    pristine: str = ""
    """Names what the project holds, where that is a frozen copy to which nothing had been written."""
    is_elsewhere: bool = False
    """The files are on another machine, so no link can be followed from here."""

    @cached_property
    def _spelled(self) -> tuple[dict[str, str], dict[str, str]]:
        """The places and the links. Each start resolves thousands of paths, for which `Path` is too slow."""
        places, links = ({str(key): str(value) for key, value in each.items()} for each in (self.places, self.links))
        return places, links

    def _in_layer(self, path: str) -> tuple[str, str] | None:
        """What stands for the place that it is in, and the rest of it."""
        places = self._spelled[0]
        top = path
        while top and top not in places:
            top = top.rpartition("/")[0]
        if top and places[top] != top:
            return places[top], path[len(top) :]
        return None

    @property
    def _holders_root(self) -> str:
        return f"/proc/{self.holder}/root" if self.holder else ""

    def source(self, path: Path) -> Path:
        """Where a path that has no links in it is, for the holder."""
        found = self._in_layer(str(path))
        return Path("".join(found)) if found else path

    def split(self, path: Path) -> tuple[Path, Path]:
        """A folder of ours that no agent can replace, and the way from there to `path`."""
        if found := self._in_layer(str(path)):
            return Path(self._holders_root + found[0]), Path(found[1][1:])
        return Path(path.anchor), path.relative_to(path.anchor)

    def at(self, path: Path) -> Path:
        """Where a path that has no links in it is, for this process."""
        return Path(self.name_at(str(path))) if self.places else path

    def name_at(self, path: str) -> str:
        found = self._in_layer(path)
        return self._holders_root + "".join(found) if found else path

    def real(self, path: Path | str) -> Path:
        """As `os.path.realpath`."""
        if self.is_elsewhere:
            return Path(os.path.normpath(path))
        if not self.places:
            return Path(os.path.realpath(path))
        return self._followed(path, {})

    def links_to(self, paths: Iterable[Path]) -> dict[Path, Path]:
        """Each link on the way to one of `paths`, with its target as it is written."""
        passed: dict[str, str] = {}
        for path in paths:
            self._followed(path, passed)
        return {Path(link): Path(target) for link, target in passed.items()}

    def _followed(self, path: Path | str, passed: dict[str, str]) -> Path:
        whole = os.fspath(path)
        done = ""
        absolute = whole if whole.startswith("/") else f"{os.getcwd()}/{whole}"
        left = absolute.split("/")[::-1]
        followed = 0
        while left:
            if (name := left.pop()) in ("", "."):
                continue
            if name == "..":
                step = done.rpartition("/")[0]
            else:
                step = f"{done}/{name}"
            target = self._link_at(step)
            if target is None:
                done = step
            elif (followed := followed + 1) > _MAX_LINKS:
                return Path("/".join([step, *reversed(left)]))
            else:
                passed[step] = target
                if target.startswith("/"):
                    done = ""
                left += reversed(target.split("/"))
        return Path(done or "/")

    def _link_at(self, path: str) -> str | None:
        try:
            return self._spelled[1].get(path) or os.readlink(self.name_at(path))
        except OSError:
            return None
