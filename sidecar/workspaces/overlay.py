"""A worktree that is a copy-on-write layer over a frozen copy of the project."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from sidecar.base.files import parents_of
from sidecar.base.view import View
from sidecar.sandbox.overlays import Layer, Mounted
from sidecar.workspaces.copying import is_opaque, is_whiteout, make_opaque
from sidecar.workspaces.locks import key_of
from sidecar.workspaces.survey import Stamps, Survey
from sidecar.workspaces.worktree import SET_UP_LAYERS, Worktree
from sidecar.workspaces.written import entries_in, is_childs_file


class Overlay(Worktree):
    is_layered = True

    @property
    def base(self) -> Path:
        return self._own_or_frozen("tree")

    @property
    def written(self) -> Path:
        return self._layer(self.project).upper

    def root_in(self, mounted: Mounted) -> Path:
        return View({self.project: self._layer(self.project).merged}, holder=mounted.holder).at(self.project)

    def only_shows(self, name: str) -> bool:
        """A folder has a layer. A file has an empty mount point, or in format 1 a hard link."""
        stand_in = self.files / "large" / name
        return stand_in.is_file() and not stand_in.stat().st_size and (self.project / name).exists()

    def written_and_deleted(self, manifest: Stamps) -> tuple[dict[str, os.stat_result], set[str]]:
        root = self.written
        files = {}
        folders = set()
        covers = set()
        for name, found in entries_in(root):
            if stat.S_ISDIR(found.st_mode):
                folders.add(name)
            elif is_childs_file(name, found):
                files[name] = found
            if is_whiteout(found) or name in files or (name in folders and is_opaque(root / name)):
                covers.add(name)
        lost = {own for own in {name.rpartition("/")[0] for name in manifest} if covers & {own, *parents_of(own)}}
        absent = (name for name in manifest if name not in files)
        return files, {name for name in absent if name in covers or name in folders or name.rpartition("/")[0] in lost}

    def written_in_large(self) -> dict[str, Path]:
        return {name: self._layer(self.project / name).upper for name in self.meta.large}

    def layers(self, caches: Iterable[Path]) -> list[Layer]:
        layers = [self._layer(self.project, self.base, *self.ignored, self.files / "large")]
        for name in self.meta.large:
            if (self.files / "large" / name).is_dir():
                folder = self.project / name
                layers.append(self._layer(folder, folder if folder.is_dir() else self._empty_folder()))
        for cache in caches:
            if lowers := self._lowers_of(cache, SET_UP_LAYERS):
                layers.append(self._layer(cache, *lowers))
        return layers

    def set_up_layers(self, caches: Iterable[Path], *, again: bool) -> list[Layer]:
        earlier = SET_UP_LAYERS[: int(again)]
        home = self.files / SET_UP_LAYERS[again]
        return [Layer(cache, self._lowers_of(cache, earlier), home / key_of(cache)) for cache in caches]

    def keep_set_up(self, start: Survey, unchanged: set[str]) -> None:
        """An ignored folder that the set-up has made takes the place of the user's."""
        for name, found in start.ignored.items():
            if stat.S_ISDIR(found.st_mode):
                make_opaque(self.tree / name)

    def add_ignored(self, state_folders: Iterable[str]) -> None:
        self._add_mount_points(self.files / "large", state_folders)

    def _layer(self, path: Path, *lowers: Path) -> Layer:
        """The one that keeps its writes at `path`."""
        is_inside = path.is_relative_to(self.project)
        name = key_of(path.relative_to(self.project).as_posix() if is_inside else path)
        return Layer(path, lowers, self.files / "layers" / name)

    def _lowers_of(self, cache: Path, set_ups: tuple[str, ...]) -> tuple[Path, ...]:
        """What these set-ups wrote in a cache, the latest first, and then the user's own."""
        uppers = [self.files / name / key_of(cache) / "upper" for name in reversed(set_ups)]
        return tuple(filter(Path.is_dir, [*uppers, cache]))

    def _empty_folder(self) -> Path:
        folder = self.files / "nothing"
        folder.mkdir(exist_ok=True)
        return folder
