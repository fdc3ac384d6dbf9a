"""A worktree that is a whole copy of the project, for where there are no layers."""

import os
from collections.abc import Iterable
from pathlib import Path

from sidecar.base.files import walk
from sidecar.sandbox.overlays import Layer, Mounted
from sidecar.workspaces.copying import copy_files
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.survey import Stamps, Survey, is_file, stamp_of, stamps_below
from sidecar.workspaces.worktree import Worktree
from sidecar.workspaces.written import entries_in, is_childs_file


class Copy(Worktree):
    is_layered = False

    @property
    def base(self) -> Path:
        return self._own_or_frozen("base")

    @property
    def written(self) -> Path:
        return self.tree

    def root_in(self, mounted: Mounted) -> Path:
        return self.tree

    def only_shows(self, name: str) -> bool:
        return (self.project / name).exists()

    def written_and_deleted(self, manifest: Stamps) -> tuple[dict[str, os.stat_result], set[str]]:
        given = read_json(self.files / "given.json") or {}
        files = {name: found for name, found in entries_in(self.tree) if is_childs_file(name, found)}
        written = {name: found for name, found in files.items() if given.get(name) != stamp_of(found)}
        return written, manifest.keys() - files.keys()

    def written_in_large(self) -> dict[str, Path]:
        return {}

    def layers(self, caches: Iterable[Path]) -> list[Layer]:
        return []

    def set_up_layers(self, caches: Iterable[Path], *, again: bool) -> list[Layer]:
        return []

    def keep_set_up(self, start: Survey, unchanged: set[str]) -> None:
        assert self.frozen
        copy_files(self.tree, start.files, self.files / "base", self.frozen / "files", unchanged)

    def add_ignored(self, state_folders: Iterable[str]) -> None:
        assert self.frozen
        self._add_mount_points(self.tree, state_folders)
        small = self.frozen / "ignored"

        def is_missing(name: str) -> bool:
            return not os.path.lexists(self.tree / name)

        found = walk(small, lambda name, _: (self.base / name).exists() or is_missing(name))
        copy_files(small, [name for name, each in found if is_file(each) and is_missing(name)], self.tree)
        write_json(self.files / "given.json", stamps_below(self.tree))
