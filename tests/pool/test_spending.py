"""Bounds on a whole session: its cost, and its slots."""

import pytest

from sidecar.base.errors import Refused
from tests.pool.helpers import HANG, gated, leading
from tests.support.world import steps


def costing(amount):
    update = {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": {"amount": amount, "currency": "USD"}}
    return {"update": update}


async def test_all_children_stop_at_the_sessions_cost_and_those_that_report_none_are_named(world):
    world.configure({"limits": {"session_cost_usd": 1}})
    world.mock("silent")
    async with world.pool() as pool:
        assert (await pool.delegate(steps(costing(0.6), {"say": "Done"}))).status == "completed"
        other = await pool.spawn(HANG, engine="silent")
        spender = await pool.delegate(steps(costing(0.3), costing(0.5), {"hang": True}))
        silent = await pool.wait(other)
        with pytest.raises(Refused, match=r"cost \$1.1, and limits.session_cost_usd is \$1 .*no cost: silent"):
            await pool.delegate("More")

    assert (spender.error_class, silent.error_class) == ("budget", "budget")
    assert "limits.session_cost_usd is not enforceable: silent reports no cost." in silent.notes


async def test_a_queued_child_waits_for_a_place(world):
    world.configure({"children": {"max_parallel": 1}})
    async with leading(world) as lead:
        await lead.delegate(task=gated(world.root / "gate", "First"), background=True)
        with pytest.raises(Refused, match="`queue: true`"):
            await lead.delegate(task="Second")
        queued = await lead.delegate(task="Second", queue=True, background=True)
        assert lead.pool.child(queued["childId"]).state.name == "QUEUED"
        (world.root / "gate").touch()
        assert [each["status"] for each in (await lead.wait())["finished"]] == ["completed"] * 2
