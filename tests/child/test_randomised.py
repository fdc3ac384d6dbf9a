"""The real supervisor and real processes, under random orders of all that can happen to a child."""

import asyncio
import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from sidecar.base.errors import SidecarError
from sidecar.child import supervisor
from sidecar.child.failover import Breakers
from sidecar.child.state import ENDED, State
from tests.pool.helpers import QUOTA, leading, tool, writes
from tests.support.editor import eventually
from tests.support.scripts import call
from tests.support.world import stands_still, steps

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("CHILD_SEEDS", "3")))


def task(dice, nested=False):
    work = [call("edit"), call("read"), call("fetch"), {"sleep": 0.05}, {"say": "word"}, writes("made.txt", "x")]
    if not nested:
        work.append(tool("delegate", task=task(dice, True), policy="edit", background=dice.random() < 0.5))
    end = dice.choice([{"say": "done"}, {"say": "done"}, QUOTA, {"exit": 3}, {"hang": True}])
    return steps(*dice.choices(work, k=dice.randrange(4)), end)


@pytest.mark.parametrize("seed", SEEDS)
async def test_each_turn_ends_once_nothing_is_approved_after_a_stop_and_nothing_is_left(world, monkeypatch, seed):
    dice = random.Random(seed)
    world.make_repository()
    world.mock("child", {"fallback": ["broken", "spare"]}, steering=seed % 2 == 0, reloads=seed % 3 == 0)
    world.mock("spare", ignore_cancel=True)
    world.mock("broken", on={"initialize": [{"exit": 1}]})
    world.configure({"children": {"max_depth": 2, "max_total": 1000}, "limits": {"cancel_grace_s": 0.2}})
    monkeypatch.setattr(Breakers, "is_open", lambda self, engine: False)
    begun, ended, stopped, faults, children = Counter(), Counter(), set(), [], {}
    states = {}
    stop = supervisor.ChildSupervisor.stop

    def on_move(child_id):
        if not (child := lead.pool.child(child_id)):
            return
        before = states.get(child_id)
        if before in ENDED and child.state not in ENDED:
            stopped.discard(child_id)
        if child.state is State.IDLE and before is State.CLOSING:
            begun[child_id] += 1
        children[child_id] = child
        states[child_id] = child.state

    def stopping(child, *reason):
        below = (each for each in children.values() if f"{each.id}.".startswith(f"{child.id}."))
        stopped.update(each.id for each in below if each.running and child.running)
        stop(child, *reason)

    def on_event(event):
        ended[event.child_id] += hasattr(event, "outcome")
        if event.kind == "child_permission" and event.decision == "allow" and event.child_id in stopped:
            faults.append(event)
        if hasattr(event, "outcome") and "could not run" in (event.outcome.error or ""):
            faults.append(event)

    async def on_ask(ask):
        await asyncio.sleep(dice.random() / 20)
        return dice.random() < 0.85

    monkeypatch.setattr(supervisor.ChildSupervisor, "stop", stopping)
    async with leading(world, wait_s=0.3, on_event=on_event, on_ask=on_ask) as lead:
        lead.pool.watchers.append(on_move)

        async def act(name):
            one = {"child_id": dice.choice([*children, "0.1"])}
            start = {"task": task(dice), "policy": "edit", "engine": dice.choice(["child", "child", "broken"])}
            arguments = {"delegate": start | {"worktree": dice.random() < 0.6}, "send": one | {"message": task(dice)}}
            with suppress(SidecarError):
                await getattr(lead, name)(**arguments.get(name, one))

        async with asyncio.TaskGroup() as calls:
            for name in dice.choices(
                ["delegate", "send", "stop", "apply", "discard", "user"], [5, 5, 3, 2, 1, 1], k=40
            ):
                if name == "user":
                    dice.choice([lead.pool.cancel, lead.pool.new_epoch, lead.pool.new_epoch])()
                else:
                    calls.create_task(act(name))
                await asyncio.sleep(dice.choice([0, 0.01, 0.05, 0.2]))
        await lead.pool.stop(lead.pool.running())
        await lead.wait()
        lead.pool.mailbox("0").end_round(delivered=True)

        assert faults == [] and begun and begun == +ended
        assert {child.state for child in children.values()} <= {State.IDLE, State.DROPPED}
        assert lead.pool.mailbox("0").waiting == []
        await eventually(lambda: len(found := world.agents()) <= 3 and all(map(stands_still, found)))
        assert {each.id: len(each.progress.spent) for each in map(lead.pool.child, begun)} == begun
