"""The files as one agent sees them, where layers stand in for some of the user's folders."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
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
    far: bool = False
    """The files are on another machine, so no link can be followed from here."""

    def _place_of(self, path: Path) -> Path | None:
        place = next((each for each in (path, *path.parents) if each in self.places), None) if self.places else None
        return place if place and self.places[place] != place else None

    def source(self, path: Path) -> Path:
        """Where a path that has no links in it is, for the holder."""
        place = self._place_of(path)
        return self.places[place] / path.relative_to(place) if place else path

    def split(self, path: Path) -> tuple[Path, Path]:
        """A folder of ours that no agent can replace, and the way from there to `path`."""
        if place := self._place_of(path):
            anchor = Path(f"/proc/{self.holder}/root{self.places[place]}") if self.holder else self.places[place]
            return anchor, path.relative_to(place)
        return Path(path.anchor), path.relative_to(path.anchor)

    def at(self, path: Path) -> Path:
        """Where a path that has no links in it is, for this process."""
        return Path(*self.split(path)) if self.places else path

    def real(self, path: Path | str) -> Path:
        """As `os.path.realpath`."""
        if self.far:
            return Path(os.path.normpath(path))
        if not self.places:
            return Path(os.path.realpath(path))
        done, left, followed = Path("/"), list(reversed(Path(path).absolute().parts)), 0
        while left:
            name = left.pop()
            step = done.parent if name == ".." else done / name
            target = self._link_at(step)
            if target is None:
                done = step
            elif (followed := followed + 1) > _MAX_LINKS:
                return step.joinpath(*reversed(left))
            else:
                left += reversed(target.parts)
        return done

    def _link_at(self, path: Path) -> Path | None:
        try:
            return self.links.get(path) or self.at(path).readlink()
        except OSError:
            return None
