"""One turn: how it ends, and what its outcome says."""

import pytest

from sidecar import Usage
from tests.support.scripts import call
from tests.support.world import steps

HANG = {"hang": True}


def cost(amount):
    usage = {"used": 1, "size": 9, "cost": {"amount": amount, "currency": "USD"}}
    return {"update": {"sessionUpdate": "usage_update", **usage}}


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        ("max_turn_requests", "error"),
        (None, "completed"),
        ("max_tokens", "error"),
        ("refusal", "error"),
        ("cancelled", "error"),
        ("something_new", "error"),
    ],
)
async def test_the_stop_reason_gives_the_status_and_the_answer_is_kept(world, reason, status):
    outcome, events = await world.run({"say": "So far"}, {"end": {"stopReason": reason}})

    assert (outcome.status, outcome.stop_reason, outcome.answer) == (status, reason, "So far")
    assert (events[0].kind, events[-1].outcome) == ("child_spawned", outcome)
    assert outcome.usage is None


async def test_an_engine_file_may_remap_a_stop_reason(world):
    world.mock("child", {"dialect": {"stop_reasons": {"max_turn_requests": "no_progress"}}})
    outcome, _ = await world.run({"end": {"stopReason": "max_turn_requests"}})

    assert (outcome.status, outcome.stop_reason) == ("error", "no_progress")


async def test_a_crash_keeps_the_partial_answer_fails_open_calls_and_shows_stderr(world):
    outcome, events = await world.run({"say": "So far"}, call("read", then=[{"stderr": "out of memory"}, {"exit": 9}]))

    assert (outcome.status, outcome.stop_reason, outcome.answer) == ("error", "crashed", "So far")
    assert "exited with code 9" in outcome.error and "out of memory" in outcome.error
    assert [event.status for event in events if event.kind == "child_tool_done"] == ["failed"]


async def test_usage_is_what_the_engine_reported(world):
    usage = {"inputTokens": 3, "outputTokens": 4, "totalTokens": 7}
    outcome, _ = await world.run(cost(0.25), {"end": {"stopReason": "end_turn", "usage": usage}})

    assert outcome.usage == Usage(input_tokens=3, output_tokens=4, total_tokens=7, cost_usd=0.25)


async def test_usage_with_an_unknown_round_is_partial(world):
    first = call("edit", on_reject=[{"end": {"stopReason": "cancelled", "usage": {"totalTokens": 7}}}])
    world.mock("child", rounds=[[first]])

    assert (await world.run("Fix it"))[0].usage == Usage(total_tokens=7, partial=True)


@pytest.mark.parametrize(
    ("limit", "script"),
    [({"max_tool_calls": 2}, [call("read", name) for name in "abc"]), ({"max_cost_usd": 1}, [cost(0.5), cost(1.5)])],
)
async def test_a_budget_stops_the_child_and_is_named(world, limit, script):
    world.configure({"limits": limit})
    outcome, _ = await world.run(*script, HANG)

    assert (outcome.status, outcome.stop_reason) == ("error", "budget")
    assert f"limits.{next(iter(limit))}" in outcome.error


async def test_a_cost_cap_that_cannot_be_enforced_is_announced(world):
    world.configure({"limits": {"max_cost_usd": 1}})

    assert "not enforceable" in (await world.run("Hello"))[0].notes[0]


@pytest.mark.parametrize("limit", ["timeout", "idle"])
async def test_a_time_limit_stops_the_child_and_keeps_its_text(world, turn_time, limit):
    world.configure({"limits": {f"{limit}_s": 0.01}})

    def on_event(event):
        if event.kind == "child_message":
            turn_time.now += 1

    async with world.pool(on_event=on_event) as pool:
        outcome = await pool.delegate(steps({"say": "So far"}, HANG))

    assert (outcome.status, outcome.stop_reason, outcome.answer) == ("error", limit, "So far")
    assert len(world.child.received("session/cancel")) == 1


async def test_a_silent_open_call_is_not_idleness(world, turn_time):
    world.configure({"limits": {"idle_s": 0.01}})

    async def on_event(event):
        if event.kind == "child_tool":
            await turn_time.pass_by(100)
            (world.root / "go").touch()

    async with world.pool(on_event=on_event) as pool:
        outcome = await pool.delegate(steps(call("read", ask=False, then=[{"until": str(world.root / "go")}])))

    assert outcome.status == "completed"


async def test_time_stands_still_while_the_user_is_asked(world, turn_time):
    world.configure({"limits": {"idle_s": 0.01, "timeout_s": 0.01}})

    async def slow_user(ask):
        await turn_time.pass_by(1000)
        return True

    outcome, _ = await world.run(call("execute"), policy="review", on_ask=slow_user)

    assert (outcome.status, outcome.denied) == ("completed", {})


async def test_the_grace_is_over_as_soon_as_the_agent_answers(world):
    world.configure({"limits": {"cancel_grace_s": 100_000}})
    outcome, _ = await world.run(HANG, timeout_s=0.01)

    assert outcome.stop_reason == "timeout"


@pytest.mark.slow
async def test_an_agent_that_ignores_every_request_to_stop_is_killed_with_its_descendants(world, turn_time):
    world.configure({"limits": {"cancel_grace_s": 0.05, "timeout_s": 0.01}})
    world.mock("child", ignore_cancel=True, ignore_sigterm=True, ignore_eof=True)
    daemon = {"python": "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True)"}

    def on_event(event):
        if event.kind == "child_message":
            turn_time.now += 1

    async with world.pool(on_event=on_event) as pool:
        outcome = await pool.delegate(steps(daemon, {"say": "Started"}, HANG))

    assert (outcome.stop_reason, world.leftovers()) == ("timeout", [])
