import time
from contextlib import suppress

import psutil
import pytest


@pytest.fixture
def world(tmp_path, monkeypatch):
    """Every test that uses it also checks that no process is left, and that the sidecar's frames are valid ACP."""
    from tests.support.world import World

    world = World(tmp_path.resolve(), monkeypatch)
    yield world
    deadline = time.monotonic() + 5
    while (left := world.leftovers()) and time.monotonic() < deadline:
        time.sleep(0.05)
    commands = []
    for process in left:
        with suppress(psutil.Error):
            commands.append(process.cmdline())
            process.kill()
    assert commands == []
    assert world.frame_problems() == []
