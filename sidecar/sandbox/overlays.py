"""Copy-on-write layers. One small process holds them, so an agent, its bridged commands and we see the same mounts.

A layer is mounted in a folder of ours. Only the sandbox puts it at the path of the folder that it stands for, so
nothing that runs outside can load a file that a child has written.
"""

import os
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.abc import Process

from sidecar.base import awake
from sidecar.base.files import remove_tree
from sidecar.base.text import one_line

_HOLDER = [sys.executable, "-IS", str(Path(__file__).with_name("holder.py"))]
_START_S = 30


@dataclass(frozen=True)
class Layer:
    path: Path
    """Where the agent sees it."""
    lowers: tuple[Path, ...]
    """What it starts from, the topmost first."""
    folder: Path
    """Ours, for its writes and its mount."""

    @property
    def upper(self) -> Path:
        return self.folder / "upper"

    @property
    def merged(self) -> Path:
        return self.folder / "merged"

    @property
    def stacked(self) -> tuple[Path, ...]:
        """The lowers of a layer on top of it. One may not lie in another, as in a cache that holds our own folder."""
        if any(map(self.upper.is_relative_to, self.lowers)):
            return self.lowers
        return self.upper, *self.lowers


@dataclass(frozen=True)
class Mounted:
    holder: int | None
    layers: list[Layer]
    failed: dict[Layer, str]
    """With the cause."""


class _NotMounted(Exception):
    pass


def _takes_attributes(folder: Path) -> bool:
    assert sys.platform == "linux"
    try:
        os.setxattr(folder, "user.acp-sidecar", b"trial")
    except OSError:
        return False
    return True


async def as_holder(job: str, pid: int, *paths: Path) -> bool:
    """Whether `holder.py` could do one of its jobs in that process's namespaces."""
    argv = [*_HOLDER, job, str(pid), *map(str, paths)]
    return not (await anyio.run_process(argv, cwd="/", stdin=subprocess.DEVNULL, check=False)).returncode


async def refreshed(mounted: Mounted) -> bool:
    """Have the layers show what has changed below them since they were mounted. Returns whether that could be done."""
    return not mounted.holder or await as_holder("refresh", mounted.holder, *(each.merged for each in mounted.layers))


@dataclass
class Overlays:
    program: str
    by_bubblewrap: bool = False
    """Its own options came in 0.11. We need them only where AppArmor keeps what it starts from mounting."""

    @asynccontextmanager
    async def mounted(
        self, layers: Sequence[Layer], trash: Path | None = None, within: int | None = None
    ) -> AsyncIterator[Mounted]:
        """As many of them as the kernel will mount. `trash` is removed afterwards, even if the sidecar is killed.

        The new holder also has the layers of the holder `within`.
        """
        process = None
        holder = None
        failed = {}
        try:
            with anyio.CancelScope(shield=True):
                try:
                    if layers:
                        process, holder = await self._start(layers, trash, within)
                except _NotMounted:
                    failed = await self._causes(layers)
                    if rest := [layer for layer in layers if layer not in failed]:
                        try:
                            process, holder = await self._start(rest, trash, within)
                        except _NotMounted as error:
                            failed = dict.fromkeys(layers, str(error))
            yield Mounted(holder, [layer for layer in layers if layer not in failed], failed)
        finally:
            with anyio.CancelScope(shield=True):
                if process:
                    await process.aclose()
                if trash:
                    await anyio.to_thread.run_sync(remove_tree, trash)

    async def problem_in(self, folder: Path) -> str | None:
        """Why no layer can keep its writes in `folder`, which is made for this trial and then removed."""
        try:
            (folder / "lower").mkdir(parents=True)
            if not _takes_attributes(folder):  # the mount would succeed, and a child's `rm -r` fail
                return "its file system has no extended attributes"
            layer = Layer(folder, (folder / "lower",), folder / "layer")
            cause = await self._cause([layer])
            if cause and not await Overlays(self.program, not self.by_bubblewrap)._cause([layer]):
                self.by_bubblewrap = not self.by_bubblewrap
                cause = None
            return cause
        finally:
            remove_tree(folder)

    async def _causes(self, layers: Sequence[Layer]) -> dict[Layer, str]:
        if cause := await self.problem_in(layers[0].folder / "trial"):
            return dict.fromkeys(layers, cause)
        return {layer: cause for layer in layers if (cause := await self._cause([layer]))}

    async def _cause(self, layers: Sequence[Layer]) -> str | None:
        try:
            process, _ = await self._start(layers, None)
        except _NotMounted as error:
            return str(error)
        await process.aclose()
        return None

    async def _start(
        self, layers: Sequence[Layer], trash: Path | None, within: int | None = None
    ) -> tuple[Process, int]:
        options = [] if self.by_bubblewrap else ["--cap-add", "ALL"]
        mounts = list[str]()
        for layer in layers:
            work = layer.folder / "work"
            remove_tree(work)  # it may hold the mark of a mount that was never synced
            for folder in (layer.upper, layer.merged, work):
                folder.mkdir(parents=True, exist_ok=True)
            if self.by_bubblewrap:
                options += [word for lower in reversed(layer.lowers) for word in ("--overlay-src", str(lower))]
                options += ["--overlay", str(layer.upper), str(work), str(layer.merged)]
            else:
                mounts += ["--", *map(str, (layer.merged, layer.upper, work, *layer.lowers))]
        argv = [self.program, "--unshare-user", "--dev-bind", "/", "/", *options, "--", *_HOLDER, "hold"]
        argv += [str(trash or ""), *mounts]
        if within:
            argv = [*_HOLDER, "join", str(within), *argv]
        process = await anyio.open_process(argv, cwd="/", stderr=subprocess.STDOUT, start_new_session=True)
        assert process.stdout
        said = b""
        with awake.move_on_after(_START_S) as waiting, suppress(anyio.EndOfStream):
            while not (said.endswith(b"\n") and said.splitlines()[-1].isdigit()):
                said += await process.stdout.receive()
            return process, int(said.splitlines()[-1])
        if waiting.cancelled_caught:
            process.kill()
        await process.aclose()
        raise _NotMounted(one_line(said.decode(errors="replace"), 200) or "the mount hangs")
