"""Nothing outlives a turn or the sidecar: not a child that ignores everything, nor a command in its own session."""

import signal
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.editor import eventually
from tests.support.jail import require_bubblewrap
from tests.support.scripts import start
from tests.support.world import steps

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="Windows has no keeper")]
DEAF = "trap '' TERM HUP INT; sleep 601 & wait"
DETACH = f"""
import subprocess
subprocess.run(["sh", "-c", {f"({DEAF}) &"!r}], start_new_session=True)
"""
WORK = [{"python": DETACH}, start("sh", "-c", DEAF)]


def sleepers(world):
    with suppress(psutil.Error):
        return sum(process.name() == "sleep" for process in world.leftovers())


@pytest.fixture
def stubborn(world):
    world.mock("child", ignore_cancel=True, ignore_sigterm=True, ignore_eof=True)
    world.configure({"limits": {"cancel_grace_s": 0.1}, "policies": {"bare": {"default": "allow", "sandbox": "off"}}})
    world.sandbox("auto")
    return world


@pytest.mark.parametrize("sandboxed", [False, True])
async def test_nothing_is_left_when_a_turn_ends_or_is_stopped(stubborn, sandboxed):
    world, policy = (await require_bubblewrap(stubborn), "full") if sandboxed else (stubborn, "bare")
    go = world.child.folder / "go"
    async with world.pool() as pool:
        ending, stopped = [
            await pool.spawn(steps(*WORK, {"until": str(each)}), policy=policy) for each in (go, "never")
        ]
        await eventually(lambda: sleepers(world) == 4)
        go.touch()
        outcomes = [await pool.stop(stopped), await pool.wait(ending)]

        assert [(each.status, each.sandboxed) for each in outcomes] == [
            ("interrupted", sandboxed),
            ("completed", sandboxed),
        ]
        assert world.leftovers() == []


@pytest.mark.parametrize("how", ["EOF", "SIGTERM", "SIGKILL"])
async def test_nothing_is_left_when_the_sidecar_ends(stubborn, how):
    """One child has the sandbox, where there is one, and the other has none."""
    world = stubborn
    async with world.editor(spawn=True) as editor:
        for policy in ("full", "bare"):
            await editor.prompt(f"/delegate child --background --policy {policy} {steps(*WORK, {'hang': True})}")
        await eventually(lambda: sleepers(world) == 4, 90)
        if how != "EOF":
            editor.process.send_signal(getattr(signal, how))
            await eventually(lambda: editor.process.returncode is not None)

    await eventually(lambda: not world.leftovers())
