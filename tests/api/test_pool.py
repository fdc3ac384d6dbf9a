"""`Pool`, and the fan-out of `run`."""

import asyncio
import gc
import json

import pytest

from sidecar.base.errors import Refused
from sidecar.child.supervisor import ChildSupervisor
from sidecar.pool import roster
from tests.pool.helpers import HANG, gated, says, tool
from tests.support.editor import eventually
from tests.support.world import steps


async def test_children_run_side_by_side_and_can_be_stopped_and_resumed(world):
    world.configure({"children": {"max_warm": 0}})
    world.mock("child", reloads=True)
    gate, events = world.root / "go", []
    async with world.pool(on_event=events.append) as pool:
        slow, endless = await pool.spawn(gated(gate, "slow")), await pool.spawn(HANG)
        assert (await pool.stop(endless)).status == "interrupted"
        assert [each.status for each in await pool.children()] == ["running", "interrupted"]
        gate.touch()
        assert (await pool.wait(slow)).answer == (await pool.wait(slow)).answer == "slow"
        await eventually(lambda: not world.leftovers())  # a finished child keeps no process
        assert (await pool.send(slow, says("more"))).answer == "more"
        with pytest.raises(Refused, match=r"no child '0\.7'"):
            await pool.wait("0.7")

    assert len(world.child.received("session/resume")) == 1
    kinds = [each.kind.removeprefix("child_") for each in events if each.child_id == slow]
    assert kinds == ["spawned", "message", "completed", "resumed", "message", "completed"]
    with pytest.raises(RuntimeError, match="async with"):
        await pool.children()


async def test_cancelling_delegate_stops_the_child_and_cancelling_wait_does_not(world):
    async with world.pool() as pool:
        calls = [asyncio.create_task(pool.wait(await pool.spawn(HANG))), asyncio.create_task(pool.delegate(HANG))]
        await eventually(lambda: len(world.child.prompts()) == 2)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        assert [each.status for each in await pool.children()] == ["running", "interrupted"]


async def test_old_children_leave_memory_and_can_still_be_reached(world, monkeypatch):
    assert roster.KEPT_FINISHED == 50
    monkeypatch.setattr(roster, "KEPT_FINISHED", 2)
    world.configure({"children": {"max_warm": 1}})
    ended = []
    async with world.pool(on_event=lambda event: hasattr(event, "outcome") and ended.append(event)) as pool:
        for number in range(1, 5):
            await pool.spawn(says(f"answer {number}"))  # and nobody asks for its result
            await eventually(lambda number=number: len(ended) == number)
        assert [(await pool.wait(f"0.{number}")).answer for number in (1, 2)] == ["answer 1", "answer 2"]
        await pool.send("0.3", "More")
        assert len(await pool.children()) == 4

        def in_memory():
            gc.collect()
            return sum(
                type(each) is ChildSupervisor and world.state == each.record.ledger.folder for each in gc.get_objects()
            )

        await eventually(lambda: in_memory() == 2, 10)


@pytest.mark.slow
def test_run_fans_out_and_lets_its_children_delegate(world):
    world.mock("lead", always=[tool("delegate", task=says("deep")), {"say": "top"}])
    world.mock("sulky", always=[{"end": {"stopReason": "refusal"}}])
    done = world.cli("run", "-e", "lead", "-e", "sulky", "--delegate", "--format", "json", "Hello")

    outcomes = [line["outcome"] for line in map(json.loads, done.stdout.splitlines()) if "outcome" in line]
    assert {each["childId"]: each["answer"] for each in outcomes} == {"0.1": "top", "0.1.1": "deep", "0.2": ""}
    assert done.returncode == 1


@pytest.mark.parametrize(
    ("limit", "step"),
    [
        ({"max_tool_calls": 1}, {"repeat": 2, "steps": [{"call": {"kind": "read"}}]}),
        (
            {"max_cost_usd": 1},
            {
                "update": {
                    "sessionUpdate": "usage_update",
                    "used": 1,
                    "size": 9,
                    "cost": {"amount": 2, "currency": "USD"},
                }
            },
        ),
    ],
)
async def test_a_child_is_stopped_at_its_budget(world, limit, step):
    world.configure({"limits": limit})
    outcome, _ = await world.run(steps(step, {"hang": True}))
    assert (outcome.status, outcome.stop_reason) == ("error", "budget")
