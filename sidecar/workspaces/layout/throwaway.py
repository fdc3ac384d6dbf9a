"""Layers whose writes last only as long as an agent's process."""

import os
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from sidecar.base import folders
from sidecar.base.files import remove_tree
from sidecar.sandbox.overlays import Layer, Mounted, Overlays

FOLDER = "layers"
"""In the state folder."""


@asynccontextmanager
async def throwaway_layers(
    overlays: Overlays, lowers: Mapping[Path, tuple[Path, ...]], state: Path | None
) -> AsyncIterator[Mounted]:
    """A build can be large, so they go on the state's disk where they can, and else in the temporary folder."""
    homes = [folders.private_root()]
    if state:
        homes.insert(0, state / FOLDER)
    homes.sort(key=lambda home: any(map(home.is_relative_to, lowers)))  # the kernel mounts no layer that holds itself
    for home in homes:
        async with AsyncExitStack() as stack:
            try:
                trash = stack.enter_context(held_folder(home))
                layers = [Layer(path, each, trash / str(number)) for number, (path, each) in enumerate(lowers.items())]
                mounted = await stack.enter_async_context(overlays.mounted(layers, trash))
            except OSError as error:
                mounted = Mounted(None, [], {Layer(path, (), home): str(error.strerror) for path in lowers})
            if mounted.layers or home == homes[-1]:
                yield mounted
                return


@contextmanager
def held_folder(home: Path) -> Iterator[Path]:
    home.mkdir(mode=0o700, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=home))
    with _locked(folder):
        yield folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    assert sys.platform != "win32"
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def remove_abandoned(state: Path) -> None:
    """What a power cut has left."""
    for folder in (state / FOLDER).glob("*"):
        with suppress(OSError), _locked(folder):
            remove_tree(folder)
