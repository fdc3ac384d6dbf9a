"""Filling the folders of ours that take the place of the home folder and of an engine's state. All of this blocks.

A child has written in its state in earlier turns, so whatever is in the way is removed, and no link is followed.
"""

import os
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import cleared, remove_entry
from sidecar.sandbox.backend import Confinement

_LARGEST_SETTING = 64 << 20


class PrivateFolders:
    def __init__(self, terms: Confinement) -> None:
        self._terms = terms
        self.settings: dict[Path, Path] = {}
        """For each of the engine's settings in a private folder, what is shown there. It must be read-only."""
        self.never_made: list[Path] = []
        """The places in our folders of the settings that are missing, and must stay so."""
        self._made: list[tuple[Path, Path]] = []

    def fill(self) -> None:
        terms = self._terms
        for folder in terms.private.values():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files = terms.all_stand_ins | {self._spelled(path): text.encode() for path, text in terms.needed_files.items()}
        settings = dict.fromkeys(terms.needed_files, False) | terms.own_settings
        for path, is_folder in sorted(settings.items()):
            entry = self._spelled(path)
            if terms.private_place(entry):
                self._add_setting(path, entry, is_folder, files.get(terms.view.real(path), files.get(entry)))
        for path, data in terms.all_stand_ins.items():
            if terms.private_place(path) and terms.hides(path) and path not in self.settings:
                self.make_way(path).write_bytes(data)

    def _spelled(self, path: Path) -> Path:
        """A setting that is a link becomes what it leads to, or the child could replace the link."""
        return self._terms.view.real(path.parent) / path.name

    def _add_setting(self, path: Path, entry: Path, is_folder: bool, data: bytes | None) -> None:
        terms = self._terms
        place = self.make_way(entry)
        if is_folder and path.is_dir() and not terms.hides(path):
            self.settings[entry] = terms.view.real(path)
        elif is_folder:
            place.mkdir()
            self.settings[entry] = place
        elif data is None and not path.is_file() and path in terms.never_made:
            self.never_made.append(place)
        elif data is not None or path.is_file() or entry.parent not in terms.personal:
            place.write_bytes(_contents(path) if data is None else data)
            self.settings[entry] = place

    def make_way(self, path: Path) -> Path:
        """Where `path` is in our folder. Nothing is there, and what is put there goes again with `close`."""
        found = self._terms.private_place(path)
        assert found
        self._made.append(found)
        return cleared(*found)

    def close(self) -> None:
        """A state folder is kept, and must keep no copy of the user's settings."""
        for folder, way in reversed(self._made):
            with suppress(OSError):
                remove_entry(folder, way)


def _contents(setting: Path) -> bytes:
    """An empty setting stands for a missing one, which the child could otherwise write."""
    with suppress(OSError):
        if setting.is_file() and os.path.getsize(setting) <= _LARGEST_SETTING:
            return setting.read_bytes()
    return b"{}\n" if setting.suffix == ".json" else b""
