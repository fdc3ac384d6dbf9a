"""The time for which the sidecar itself is stopped counts against no limit."""

import asyncio
import os
import signal

import pytest

from tests.editor.leads import ENDED
from tests.support.editor import choosing, eventually
from tests.support.scripts import call, choices
from tests.support.world import steps

LIMIT_S = 2


async def paused(world, limit):
    """Stop a sidecar for longer than `limit` while it runs. What it waits for comes only afterwards."""
    gate, waits = world.root / f"{limit}.go", world.root / f"{limit}.waits"
    held = [
        {"python": f"open({str(waits)!r}, 'w'); import time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)"}
    ]

    async def user(params):
        waits.touch()
        await eventually(gate.exists)
        return choosing("allow_once")(params)

    async with world.forked_editor() as editor:
        editor.handlers["session/request_permission"] = user
        await editor.open(cwd=str(world.project / limit))
        if limit == "handshake_s":
            turn = editor.prompt("/delegate slow Hello.")
        elif limit == "ask_s":
            turn = editor.prompt(f"/delegate asker --background --policy ask {steps(call('edit', 'new'))}")
        elif limit == "cancel_grace_s":
            turn = editor.prompt({"python": held[0]["python"] + "\nagent.do_say(session, {'say': 'completed'})"})
        else:
            turn = editor.prompt(f"/delegate {steps(*held)}")
        await eventually(waits.exists)
        if limit == "cancel_grace_s":
            editor.cancel()
            await editor.request("session/list")
        os.kill(editor.pid, signal.SIGSTOP)
        await asyncio.sleep(LIMIT_S + 0.2)
        os.kill(editor.pid, signal.SIGCONT)
        await asyncio.sleep(0.3)
        gate.touch()
        assert await turn == ({"stopReason": "cancelled"} if limit == "cancel_grace_s" else ENDED)
        if limit == "ask_s":
            return await eventually(lambda: choices(world.mocks["asker"])) == ["yes"]
    return "completed" in editor.text()


@pytest.mark.slow
async def test_no_limit_counts_a_pause(world):
    limits = ("timeout_s", "idle_s", "handshake_s", "ask_s", "cancel_grace_s")
    for limit in limits:
        (world.project / limit).mkdir()
        world.configure({"projects": {str(world.project / limit): {"limits": {limit: LIMIT_S}}}})
    mark = str(world.root / "handshake_s")
    world.mock("slow", on={"session/new": [{"python": f"open({mark!r} + '.waits', 'w')"}, {"until": f"{mark}.go"}]})
    world.mock("asker")
    spared = await asyncio.gather(*(paused(world, limit) for limit in limits))

    assert dict(zip(limits, spared, strict=True)) == dict.fromkeys(limits, True)
