"""A home folder whose changes are thrown away, for an agent of which nobody has said where it writes.

The kernel mounts no layer over a folder that holds a mount point or the layer's own writes, as a home folder does. So
a folder of ours stands in for it, with copies of its small files, and each dot folder gets a layer of its own.
"""

import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from sidecar.base import folders
from sidecar.base.files import remove_tree
from sidecar.base.text import listed
from sidecar.permissions.fence import Fence
from sidecar.sandbox.overlays import Layer, Mounted, Overlays
from sidecar.workspaces.placing.throwaway import held_folder

NOT_KEPT = (
    "{engine} has no footprint, so nothing that it writes in its home folder is kept, a refreshed login included."
)
_COPIED_BYTES = 1 << 20
_SHARED = {Path(each) for each in (".config", ".local", ".local/share", ".local/state")}
_run = anyio.to_thread.run_sync


class Home(NamedTuple):
    fence: Fence
    """It looks through the home folder's stand-in."""
    mounted: Mounted
    losses: Callable[[], list[str]]
    """A note on what has been written there, if anything has. It blocks."""


class _Plan:
    def __init__(self, home: Path, fence: Fence, trash: Path) -> None:
        self.home, self.stand_in, self._trash, view = home, trash / "home", trash, fence.view
        self._settled = {*view.places, *map(view.real, (*fence.roots, *fence.writable, *fence.hidden))}
        self._readable = set(map(view.real, fence.readable))
        whole = (*fence.roots, *fence.readable, folders.state_folder(), trash, *_mount_points())
        self._split = {above for path in whole for above in Path(os.path.realpath(path)).parents}
        self.layers: list[Layer] = []
        self.on_disk: list[Path] = []
        self.shown: list[Path] = []
        self._fill(home)
        self._before = _stamps(self.stand_in)

    def _fill(self, folder: Path) -> None:
        (self.stand_in / folder.relative_to(self.home)).mkdir()
        for path in folder.iterdir():
            with suppress(OSError):
                self._add(path, self.stand_in / path.relative_to(self.home))

    def _add(self, path: Path, copy: Path) -> None:
        ours = path.relative_to(self.home).parts[0].startswith(".") and path not in self._settled | self._readable
        if path.is_symlink():
            copy.symlink_to(path.readlink())
        elif ours and path.is_file() and path.stat().st_size <= _COPIED_BYTES:
            shutil.copy2(path, copy)
        elif ours and path in self._split:
            self._fill(path)
        elif path.is_dir() or path.is_file():
            copy.mkdir() if path.is_dir() else copy.touch()
            if ours and path.is_dir():
                self.layers.append(Layer(path, (path,), self._trash / str(len(self.layers))))
            else:
                self.on_disk.append(path)
                self.shown += [] if path in self._settled else [path]

    def written(self) -> list[str]:
        """The folders and files of its own that the agent has changed, as a config would name them."""
        paths = [path for path, stamp in _stamps(self.stand_in).items() if self._before.get(path) != stamp]
        for layer in self.layers:
            paths += [layer.path.relative_to(self.home) / path for path in _stamps(layer.upper)]
        tops = (next(each for each in (*path.parents[-2::-1], path) if each not in _SHARED) for path in paths)
        return sorted({f"~/{top}" for top in tops})


def _stamps(top: Path) -> dict[Path, int]:
    files = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
    return {file.relative_to(top): file.lstat().st_mtime_ns for file in files if os.path.lexists(file)}


def _mount_points() -> list[Path]:
    rows = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    return [Path(row.split()[4].replace("\\040", " ")) for row in rows]


@asynccontextmanager
async def throwaway_home(engine: str, fence: Fence, overlays: Overlays) -> AsyncIterator[Home]:
    home, view = Path(os.path.realpath(os.path.expanduser("~"))), fence.view
    given = map(view.real, (*fence.roots, *fence.readable, *fence.writable))
    if not home.is_dir() or home == home.parent or any(map(home.is_relative_to, given)):
        yield Home(fence, Mounted(None, [], {}), list)
        return
    with held_folder(folders.private_root()) as trash:
        try:
            plan = await _run(_Plan, home, fence, trash)
            async with overlays.mounted(plan.layers, trash, within=view.holder) as mounted:
                failed = [layer.path for layer in mounted.failed]
                places = {path: path for path in (*plan.on_disk, *failed)} | {home: plan.stand_in}
                places |= {layer.path: layer.merged for layer in mounted.layers}
                seen = replace(
                    view,
                    places=places | dict(view.places),
                    private=(*view.private, home, *(layer.path for layer in mounted.layers)),
                    shown=(*view.shown, *plan.shown, *failed),
                    holder=mounted.holder or view.holder,
                )
                yield Home(replace(fence, view=seen), mounted, partial(_losses, engine, plan))
        finally:
            remove_tree(trash)


def _losses(engine: str, plan: _Plan) -> list[str]:
    with suppress(OSError):
        if names := plan.written():
            fix = f"To keep {listed(names, 8)}, name that in engines.{engine}.footprint.state."
            return [f"{NOT_KEPT.format(engine=engine)} {fix}"]
    return []
