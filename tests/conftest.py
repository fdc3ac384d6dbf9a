import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil
import pytest

from sidecar.base.awake import TICK_S


@pytest.fixture(scope="session")
def probed():
    """The sandbox's program is found once, and must not be the link in some test's world, which that may remove."""
    from sidecar import sandbox

    with ThreadPoolExecutor(1) as thread:  # which leaves the tests' event loop alone
        thread.submit(asyncio.run, sandbox.probe()).result()


@pytest.fixture
def world(probed, tmp_path, monkeypatch):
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


class Time:
    """A turn's time, which moves only when told to."""

    now = 0.0

    async def pass_by(self, seconds):
        self.now += seconds
        await asyncio.sleep(3 * TICK_S)  # a limit is looked at once a tick


@pytest.fixture
def turn_time(monkeypatch):
    from sidecar.agents import budget

    moved = Time()
    monkeypatch.setattr(budget, "Clock", partial(budget.Clock, now=lambda: moved.now))
    return moved


@pytest.fixture
async def layered(world):
    from tests.support.jail import require_layers

    return await require_layers(world)


@pytest.fixture(params=["copy", "overlay"])
async def either(world, request):
    from tests.support.jail import require_layers

    return await require_layers(world) if request.param == "overlay" else world
