"""On live traffic: sub-agents are judged apart, a batch is one try, and a stop waits for its warning."""

import pytest

from sidecar.agents.monitor import advance, rebuilt
from sidecar.history.entries import CallFinished, CallStarted, Prompted
from sidecar.progress.change import STUCK
from sidecar.progress.circuit import Circuit
from sidecar.progress.settings import CircuitSettings
from tests.support.scripts import amend

MARKED = {"dialect": {"subagent": "_meta.parent"}}
HINT = Prompted.of("hint", STUCK)


def failing(parent=None):
    call = {"kind": "execute", "rawInput": {"command": "pytest"}, "_meta": {"parent": parent}}
    return {"call": call, "ask": False, "output": "FAILED", "status": "failed"}


def times(count, step):
    return {"repeat": count, "steps": [step]}


def batch(name, size):
    """Of different commands, which all fail."""
    calls = [{"toolCallId": f"{name}-{n}", "kind": "execute", "rawInput": {"command": f"t{n}"}} for n in range(size)]
    begun = [{"update": {"sessionUpdate": "tool_call", "title": "Test", **call}} for call in calls]
    return [*begun, *(amend(call["toolCallId"], status="failed", rawOutput="No") for call in calls)]


def actions(events):
    return [event.action for event in events if event.kind == "child_guard"]


async def test_a_batch_is_one_try_and_a_loop_of_batches_is_still_a_loop(world):
    _, once = await world.run(*batch("a", 30), *batch("b", 30), policy="full")
    looped, _ = await world.run(*(step for n in range(9) for step in batch(n, 3)), {"hang": True}, policy="full")

    assert (actions(once), looped.progress_reason) == ([], "stale_steps")


async def test_where_an_engine_marks_the_models_replies_calls_in_turn_are_one_try_too(world):
    world.mock("child", {"dialect": {"replies": {"sessionUpdate": "usage_update"}}})
    reply = {"update": {"sessionUpdate": "usage_update", "used": 1, "size": 9}}
    _, once = await world.run(reply, times(30, failing()), reply, failing(), policy="full")
    looped, _ = await world.run(*[reply, failing()] * 10, {"hang": True}, policy="full")

    assert (actions(once), looped.progress_reason) == ([], "stale_steps")


async def test_a_command_that_runs_on_does_not_make_one_batch_of_all_that_follows(world):
    server = {"update": {"sessionUpdate": "tool_call", "toolCallId": "server", "title": "Serve"}}
    outcome, _ = await world.run(server, times(9, failing()), {"hang": True}, policy="full")

    assert outcome.progress_reason == "stale_steps"


async def test_sub_agents_are_judged_apart_and_only_a_long_loop_in_one_ends_the_turn(world):
    world.mock("child", MARKED)
    _, apart = await world.run(*(times(4, failing(who)) for who in ("a", "b", "c", None)), policy="full")
    _, short = await world.run(times(20, failing("a")), policy="full")
    _, endless = await world.run(times("forever", failing("a")), policy="full")

    assert (actions(apart), set(actions(short)), actions(endless)[-1]) == ([], {"warn"}, "stop")


async def test_an_agent_that_turns_the_warning_down_is_stopped_without_it(world):
    world.mock("child", greeting={"_meta": {"steering": {"supported": True}}})
    outcome, _ = await world.run(times("forever", failing() | {"ask": True}), policy="full")

    assert outcome.progress_reason == "stale_steps"


def tries(count, output="FAILED"):
    call = {"call_id": "c", "tool_kind": "execute"}
    return [CallStarted(**call), CallFinished(**call, status="failed", input={"command": "t"}, output=output)] * count


def live(entries, **settings):
    """What it said, and after how many steps."""
    circuit = Circuit(CircuitSettings(**settings), lambda: True)
    return [(change.action, circuit.steps) for entry in entries for change in advance(circuit, entry)]


@pytest.mark.parametrize(("warned_after", "stopped_at"), [(6, 9), (12, 14)])
def test_a_stop_waits_for_a_try_that_the_agent_chose_after_its_warning(warned_after, stopped_at):
    said = live([*tries(warned_after), HINT, *tries(10)])

    assert (said[0], said[-1]) == (("warn", 6), ("stop", stopped_at))


def test_a_warning_of_long_ago_does_not_count():
    work = [entry for n in range(40) for entry in tries(1, f"{n} left")]
    said = live([*tries(6), HINT, *work, *tries(12, "AGAIN")], same_call=1000)

    assert "stop" not in dict(said) and dict(said)["warn"] > 46


@pytest.mark.parametrize(("settings", "stopped_at"), [({"profile": "strict"}, 2), ({"stale_steps": 8}, 9)])
def test_strict_and_a_users_threshold_wait_for_no_warning(settings, stopped_at):
    assert live(tries(20), **settings)[-1] == ("stop", stopped_at)


def test_a_stop_that_was_put_off_is_still_so_after_a_restart():
    circuit = rebuilt(CircuitSettings(), tries(12), lambda: False)
    assert circuit.trip is None
    assert [change.action for entry in tries(1) for change in advance(circuit, entry)] == ["stop"]
