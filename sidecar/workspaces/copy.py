"""A worktree that is a whole copy of the project, for where there are no layers."""

import os
import stat
from collections.abc import Collection, Iterable
from pathlib import Path

from sidecar.base.files import walk
from sidecar.base.text import listed
from sidecar.sandbox.overlays import Layer, Mounted
from sidecar.workspaces.cloning import clones_ignored_files
from sidecar.workspaces.copying import copy_files
from sidecar.workspaces.env_files import put_stand_ins
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.survey import Stamps, Survey, is_file, stamp_of, stamps_below
from sidecar.workspaces.worktree import INDEX, Worktree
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
        self._add_mount_points(self.tree, state_folders)
        small, *large = self.ignored
        of_small = self._add_missing(small)
        of_large = [name for source in large for name in self._add_missing(source)]
        env_files = set(self.meta.env_files or ()).intersection(of_large)  # these are frozen with their secrets
        self.meta.stand_ins = sorted({*self.meta.stand_ins, *put_stand_ins(self.tree, env_files, self.meta.passed)})
        self.relocate([*of_small, *of_large], self.project)
        write_json(self.files / "given.json", stamps_below(self.tree))

    def relocate(self, names: Collection[str], old: Path) -> None:
        """Have these files, which are copies of those in `old`, lead to its own."""
        from sidecar.workspaces.relocation import relocate

        if clones_ignored_files() and (removed := relocate(self.tree, names, old)):
            self.meta.notes = [
                *self.meta.notes,
                f"The worktree lacks {listed(removed, 5)}, which cannot be used at its path. If the tests need that, "
                "have children.worktree_setup make it.",
            ]

    def _add_missing(self, source: Path) -> list[str]:
        """Returns the names of the files that it got."""

        def is_missing(name: str) -> bool:
            return not os.path.lexists(self.tree / name)

        def enter(name: str, _: os.stat_result) -> bool:
            own = self.tree / name
            return is_missing(name) or ((self.base / name).exists() and own.is_dir() and not own.is_symlink())

        missing = {name: found for name, found in walk(source, enter) if is_missing(name)}
        for name, found in missing.items():
            if stat.S_ISDIR(found.st_mode):
                (self.tree / name).mkdir()
        names = {name for name, found in missing.items() if is_file(found)}
        index = read_json(source.with_name(INDEX)) or {}
        largest = names.intersection(index.get("links", ()))
        copy_files(source, names - largest, self.tree)
        if missed := copy_files(source, largest, self.tree, only_clones=True):
            words = f"The worktree lacks {listed(missed, 5)}: too large to copy, and this disk has no clones."
            self.meta.notes = [*self.meta.notes, words]
        return sorted(names.difference(missed))
