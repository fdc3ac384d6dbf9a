"""Keeping files covered while a sandbox runs.

The kernel drops a mount when its file is replaced from outside, as editors and git do, and a new file has none.
"""

import os
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from sidecar.base.files import read_file
from sidecar.base.tasks import task_group
from sidecar.sandbox.backend import Confinement
from sidecar.sandbox.mounts import Mounts
from sidecar.sandbox.overlays import as_holder

_POLL_S = 0.02
_TRIES = 3
_RETRY_S = 0.2
"""A sandbox that was starting when a file changed is covered by a later try."""
_LARGEST = 16 << 20
_Stamp = tuple[int, int, int]


class Covers:
    """Watches the user's files that a sandbox covers, and the folders in which one that needs a cover may appear."""

    def __init__(self, terms: Confinement, mounts: Mounts, scratch: Path) -> None:
        self._fence = terms.fence
        self._mounts = mounts
        self._scratch = scratch
        self._folders = {folder: _stamp(folder) for folder in terms.fence.watched if not terms.hides(folder)}
        self._files = {path: _stamp(path) for path in mounts.modes if self._can_lose_its_cover(path)}
        self._files |= dict.fromkeys(path for path in self._candidates() if path not in mounts.modes)
        self._made = 0
        self.paused = False

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        async with task_group() as tasks:
            if self._files or self._folders:
                tasks.start_soon(self._watch)
            yield
            tasks.cancel_scope.cancel()

    def _can_lose_its_cover(self, path: Path) -> bool:
        mounts = self._mounts
        if mounts.modes[path] not in ("read", "hide") or mounts.view.source(path) != path or not os.path.isfile(path):
            return False
        return mounts.covering(path.parent)[1] in ("read", "write")

    def _candidates(self) -> Iterator[Path]:
        for folder in self._folders:
            with suppress(OSError):
                yield from filter(self._fence.may_need_cover, folder.iterdir())

    async def _watch(self) -> None:
        async with task_group() as tasks:
            while True:
                await anyio.sleep(_RETRY_S if self.paused else _POLL_S)
                for path in self._changed():
                    if await anyio.to_thread.run_sync(self._make_cover, path):
                        tasks.start_soon(self._cover, path)

    def _changed(self) -> list[Path]:
        if self.paused:
            return []
        folders = {folder: _stamp(folder) for folder in self._folders}
        if folders != self._folders:
            self._folders = folders
            for path in self._candidates():
                self._files.setdefault(path, None)
        before = self._files
        self._files = {path: _stamp(path) for path in before}
        return [path for path, stamp in self._files.items() if stamp not in (None, before[path])]

    def _make_cover(self, path: Path) -> bool:
        """Whether the file needs one. Sandboxes that start from now on have it. It blocks."""
        data = self._shown_for(path)
        if data is None:
            return False
        self._made += 1
        source = self._scratch / f"cover-{self._made}"
        source.write_bytes(data)
        self._mounts.put(path, source, "read")
        return True

    def _shown_for(self, path: Path) -> bytes | None:
        mounts = self._mounts
        if os.path.islink(path) or not os.path.isfile(path):
            return None
        if mounts.modes.get(path) == "hide" or self._fence.hides_inside(path):
            return b""
        if stand_in := self._fence.present_stand_in(path):
            return stand_in
        with suppress(OSError):
            if path in mounts.sources:
                return mounts.sources[path].read_bytes()
            if path in mounts.modes:
                return read_file(path.parent, path.name, _LARGEST)
        return None

    async def _cover(self, path: Path) -> None:
        for _ in range(_TRIES):
            source = self._mounts.sources[path]
            for pid in await anyio.to_thread.run_sync(self._sandboxes):
                with suppress(OSError):
                    if not os.path.samefile(f"/proc/{pid}/root{path}", source):
                        await as_holder("cover", pid, source, path)
            await anyio.sleep(_RETRY_S)

    def _sandboxes(self) -> list[int]:
        """The first process of each that runs on these terms: the agent's, and those of its bridged commands."""
        import psutil  # not at the top, where it would slow every start

        ours = os.readlink("/proc/self/ns/pid")
        found = []
        for process in psutil.Process().children(recursive=True):
            with suppress(OSError, psutil.Error):
                own, parents = (os.readlink(f"/proc/{pid}/ns/pid") for pid in (process.pid, process.ppid()))
                if parents == ours != own and str(self._scratch) in process.cmdline():
                    found.append(process.pid)
        return found


def _stamp(path: Path) -> _Stamp | None:
    try:
        found = path.lstat()
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns, 0 if stat.S_ISDIR(found.st_mode) else found.st_size
