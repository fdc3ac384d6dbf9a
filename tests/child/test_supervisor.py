"""What happens between a child's phases."""

import asyncio

import pytest

from sidecar.child.state import ENDED, TABLE, Move, State, after
from tests.pool.helpers import QUOTA, leading, says, tool
from tests.support.editor import eventually
from tests.support.scripts import call, choices, write
from tests.support.world import steps


def test_every_turn_ends_through_closing_and_no_other_move_is_taken():
    assert {state for (state, _), then in TABLE.items() if then in ENDED and state not in ENDED} == {State.CLOSING}
    assert all((state, Move.CLOSE) in TABLE for state in State if state not in (*ENDED, State.CLOSING))
    with pytest.raises(RuntimeError, match="CLOSING cannot PROMPT"):
        after(State.CLOSING, Move.PROMPT)


async def test_refusals_and_unapproved_calls_outlast_a_failover(world):
    world.mock("child", {"fallback": ["spare"]}, always=[call("execute", ask=False), call("edit"), QUOTA])
    world.mock("spare")
    outcome, _ = await world.run("Mend it")

    assert (outcome.engine, outcome.denied, outcome.unasked) == ("spare", {"edit": 1}, {"execute": 1})
    assert world.cli("run", "--fail-on-denied", "Mend it").returncode == 5


@pytest.mark.parametrize("by", ["the user", "a limit"])
async def test_a_stop_reaches_a_grandchild_while_its_parent_ignores_it(world, by):
    world.configure({"children": {"max_depth": 2}, "limits": {"cancel_grace_s": 60, "max_tool_calls": 3}})
    past_limit, go, leave = (world.root / name for name in ("past", "go", "leave"))
    leaf = world.mock("leaf", ignore_cancel=True, always=[{"until": str(go)}, call("edit")])
    calls = {"repeat": 4, "steps": [call("read", ask=False)]} if by == "a limit" else {"say": "Waiting"}
    task = [tool("delegate", task="Edit", engine="leaf", policy="edit", background=True), {"until": str(past_limit)}]
    world.configure({"children": {"allowed_policies": ["edit"]}})
    world.mock("child", ignore_cancel=True, always=[*task, calls, {"until": str(leave)}])
    async with world.pool() as pool:
        await pool.spawn("Go", policy="edit")
        await eventually(leaf.prompts)
        past_limit.touch()
        ending = asyncio.create_task((pool.stop if by == "the user" else pool.wait)("0.1"))
        await eventually(lambda: leaf.received("session/cancel"))
        go.touch()
        assert (await pool.wait("0.1.1")).status == "interrupted" and not ending.done()
        leave.touch()
        await ending

    assert choices(leaf) == [None]


async def test_a_stop_between_two_engines_keeps_the_first_ones_report(world):
    go = world.root / "go"
    work = [write(world.project / "a.txt"), {"say": "half"}, {"until": str(go)}, QUOTA]
    first, spare = world.mock("child", {"fallback": ["spare"]}, always=work), world.mock("spare")
    world.configure({"children": {"policy": "edit"}})
    async with leading(world) as lead:
        await lead.delegate(task="Mend it", background=True)
        await eventually(first.replies)
        lead.pool.cancel()  # a failover waits for the user's next message
        go.touch()
        await (await lead.pool.find("0", "0.1")).wait_for(State.SWITCHING)
        outcome = await lead.stop(child_id="0.1")

    assert (outcome["status"], outcome["changedFiles"], outcome["fallbackFrom"]) == ("interrupted", ["a.txt"], [])
    assert "half" in outcome["answer"] and "quota" in outcome["notes"][0] and spare.logs() == []


@pytest.mark.slow
async def test_a_child_that_is_stopped_as_it_starts_keeps_its_diff_and_its_history_also_after_a_restart(world):
    world.make_repository()
    (world.project / "notes.txt").write_text("beta\n")
    child = world.mock("child", on={"session/new": [{"until": str(world.root / "go")}]})
    async with world.editor() as editor:
        await editor.prompt(says("THE-CLUE"))
        await editor.prompt("/delegate --background --fork --diff HEAD Review the attached diff")
        await editor.prompt("/stop 0.1")
    (world.root / "go").touch()
    async with world.editor(session=False) as restarted:
        await restarted.open("session/resume", sessionId=editor.session)
        await restarted.prompt("/send 0.1 Go on")

    [prompt] = child.prompts()
    assert "THE-CLUE" in prompt and "+beta" in prompt and prompt.endswith("Review the attached diff\n\nGo on")


COST = {"update": {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": {"amount": 0.6, "currency": "USD"}}}


@pytest.mark.parametrize(
    ("limits", "spends", "reason"),
    [
        ({"max_tool_calls": 3}, [call("read", "a"), call("read", "b")], "budget"),
        ({"max_cost_usd": 1}, [COST], "budget"),
        ({"timeout_s": 1}, [{"sleep": 0.7}], "timeout"),
    ],
    ids=["calls", "cost", "time"],
)
async def test_a_limit_holds_for_the_whole_turn_across_engines(world, limits, spends, reason):
    world.configure({"limits": limits})
    world.mock("child", {"fallback": ["spare"]}, always=[*spends, QUOTA])
    world.mock("spare", always=[*spends, {"say": "done"}])
    outcome, _ = await world.run("Mend it")

    assert (outcome.status, outcome.stop_reason) == ("error", reason)


@pytest.mark.slow
async def test_the_time_limit_holds_while_a_worktree_is_set_up_and_a_follow_up_makes_it_anew(world):
    world.make_repository()
    world.configure({"children": {"worktree_setup": f"[ -e {world.root}/quick ] || sleep 100"}})
    async with world.pool() as pool:
        outcome = await pool.delegate(says("done"), worktree=True, timeout_s=2)
        assert (outcome.stop_reason, world.child.logs()) == ("timeout", []) and "worktree" in outcome.error
        (world.root / "quick").touch()
        await pool.send("0.1", "Go on")

    assert "workspaces" in world.child.received("session/new")[0]["cwd"]


async def test_a_loop_warning_that_steering_declines_comes_with_the_next_round(world):
    go, failing = world.root / "go", call("read", "a", ask=False, status="failed", output="no")
    refused = call("edit", on_reject=[{"end": {"stopReason": "cancelled"}}])  # so it gets another round
    child = world.mock("child", steering=True, on={"_session/steering": [{"end": {"outcome": "promptRequired"}}]})
    async with world.pool() as pool:
        await pool.spawn(steps({"repeat": 6, "steps": [failing]}, {"until": str(go)}, refused), policy="read-only")
        await eventually(lambda: "promptRequired" in str(child.frames("agent")))
        go.touch()
        await pool.wait("0.1")

    assert child.received("_session/steering")[0]["prompt"][0]["text"] in child.prompts()[1]
