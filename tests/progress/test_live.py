"""The circuit on running agents, and rebuilt from the ledger."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.agents.monitor import advance, rebuilt
from sidecar.agents.stream.reader import UpdateReader
from sidecar.config.engine import Dialect
from sidecar.history.entries import Entry, Prompted
from sidecar.history.ledger import open_ledger
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.progress.circuit import Circuit
from sidecar.progress.settings import CircuitSettings
from tests.support.editor import eventually
from tests.support.world import steps

FAILING = {
    "call": {"kind": "execute", "rawInput": {"command": "pytest"}},
    "output": "CANARY failed",
    "status": "failed",
}
FOR_EVER = {"repeat": "forever", "steps": [FAILING]}


def guards(events):
    return [event for event in events if event.kind == "child_guard"]


async def test_a_looping_child_is_warned_by_steering_then_stopped_with_its_partial_answer(world):
    child = world.mock("child", steering=True)
    outcome, events = await world.run({"say": "Running the tests."}, FOR_EVER, policy="full")

    assert (outcome.status, outcome.stop_reason, outcome.progress_reason) == ("error", "no_progress", "stale_steps")
    assert outcome.answer == "Running the tests."
    assert [(each.action, each.from_phase, each.to_phase) for each in guards(events)] == [
        ("warn", "active", "warned"),
        ("stop", "warned", "stopped"),
    ]
    assert "CANARY" not in str(guards(events))
    [hint] = child.received("_session/steering")
    assert hint["_meta"] == {"steering": {"idleBehavior": "promptRequired"}}
    assert len(child.prompts()) == 1


async def test_an_engine_that_cannot_be_steered_gets_no_second_prompt(world):
    outcome, _ = await world.run(FOR_EVER, policy="full")
    assert (outcome.stop_reason, len(world.child.prompts())) == ("no_progress", 1)
    assert world.child.received("_session/steering") == []


async def test_a_loop_in_streamed_thought_is_stopped(world):
    outcome, _ = await world.run({"repeat": "forever", "steps": [{"think": "Let me think about that again. " * 9}]})
    assert outcome.progress_reason == "prose_loop"


async def test_a_turn_that_finished_is_not_rewritten(world):
    world.mock("child", ignore_cancel=True)
    outcome, events = await world.run(
        {"repeat": 10, "steps": [FAILING | {"ask": False}]}, {"say": "It fails."}, policy="full"
    )
    assert (guards(events)[-1].action, outcome.status, outcome.answer) == ("stop", "completed", "It fails.")


@pytest.mark.slow
async def test_the_users_cancel_wins_over_a_trip(world):
    child, events = world.mock("child", ignore_cancel=True), []
    async with world.pool(on_event=events.append) as pool:
        child_id = await pool.spawn(steps({"repeat": 9, "steps": [FAILING]}, {"hang": True}), policy="full")
        await eventually(lambda: child.received("session/cancel"))
        outcome = await pool.stop(child_id)
    assert (guards(events)[-1].action, outcome.status) == ("stop", "interrupted")


async def test_a_blocked_tool_is_refused_by_the_circuit_while_others_go_on(world):
    world.configure({"circuit": {"profile": "strict"}})
    web = {"call": {"kind": "fetch", "name": "web"}, "output": "401 Unauthorized", "status": "failed"}
    _, events = await world.run(web, web, {"call": {"kind": "read"}}, policy="full")

    decisions = [(each.decision, each.matched_by) for each in events if each.kind == "child_permission"]
    assert decisions == [("allow", "kind"), ("reject", "circuit"), ("allow", "kind")]


async def test_a_guard_event_that_cannot_be_recorded_changes_no_verdict(world, monkeypatch):
    append = Record.append

    def failing(self, entry, *more):
        if entry.type == "event" and entry.event.kind == "child_guard":
            raise OSError("no room")
        append(self, entry, *more)

    monkeypatch.setattr(Record, "append", failing)
    outcome, _ = await world.run(FOR_EVER, policy="full")
    assert outcome.stop_reason == "no_progress"


async def test_a_stopped_lead_says_why_and_a_new_message_resets(world):
    unasked = FAILING | {"ask": False}
    async with world.editor() as editor:
        assert await editor.prompt({"repeat": 9, "steps": [unasked]}, {"hang": True}) == {"stopReason": "end_turn"}
        assert "made no progress" in editor.text()
        await editor.prompt({"repeat": 8, "steps": [unasked]}, {"say": "Fine."})
    assert len(world.lead.received("session/cancel")) == 1


async def test_a_restart_in_mid_streak_trips_at_the_same_step(world):
    unasked, gate = FAILING | {"ask": False}, world.root / "go"
    task = steps({"until": str(gate)})
    world.mock("lead", reloads=True, rounds=[[{"error": {"code": -32603, "message": "Not now"}}]])
    async with world.editor() as editor:
        await editor.prompt(
            {"mcp": "delegate", "args": {"task": task, "background": True}}, {"repeat": 6, "steps": [unasked]}
        )
        gate.touch()
        await eventually(lambda: len(world.lead.prompts()) == 2)  # its result is offered, and not taken
    session = editor.session

    world.mock("lead", reloads=True, always=[{"repeat": 4, "steps": [unasked]}, {"hang": True}])
    async with world.editor(session=False) as editor:
        await editor.open("session/resume", sessionId=session)
        await eventually(lambda: "made no progress" in editor.text())


async def test_waiting_on_a_running_child_is_no_loop(world):
    wait = {"mcp": "wait", "args": {"timeout_s": 0}}
    async with world.editor() as editor:
        start = {"mcp": "delegate", "args": {"task": steps({"hang": True}), "background": True}}
        await editor.prompt(start, {"repeat": 45, "steps": [wait]}, {"say": "Patient."})
    assert editor.text() == "Patient."


_CALLS = st.fixed_dictionaries(
    {
        "sessionUpdate": st.just("tool_call"),
        "kind": st.sampled_from(["execute", "edit"]),
        "rawInput": st.sampled_from([{"command": "a"}, {"command": "sleep 1"}, {"n": 1.0, "s": "\ud83d"}, None]),
        "status": st.sampled_from(["completed", "failed", "failed"]),
        "rawOutput": st.sampled_from(["no", "Unauthorized", None]),
    }
)
_CHUNKS = st.sampled_from(["Hm. ", "the same again and again " * 400]).map(
    lambda text: {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
)
_PROMPTS = st.sampled_from(["user", "hint", "delivery"]).map(lambda origin: Prompted.of(origin, "Go on."))


def state(circuit):
    return circuit.steps, circuit.trip, circuit.blocks("execute"), circuit.blocks("edit")


@pytest.mark.parametrize("profile", ["balanced", "strict"])
@settings(derandomize=True, deadline=None, max_examples=25)
@given(runs=st.lists(st.tuples(st.one_of(_CALLS, _CALLS, _CHUNKS, _PROMPTS), st.integers(1, 5)), max_size=8))
async def test_a_circuit_rebuilt_from_the_ledger_agrees_with_the_live_one_after_every_step(profile, runs):
    limits = CircuitSettings(profile=profile)
    live, reader = Circuit(limits), UpdateReader("0", Dialect())
    async with open_ledger(None) as ledger:
        record = Record.new(ledger, RecordRow("session", "0", "engine", "policy"))
        recorded = []
        record.on_entry = recorded.append
        for number, item in enumerate(item for item, times in runs for _ in range(times)):
            entries = [item] if isinstance(item, Prompted) else reader.feed(item | {"toolCallId": str(number)})
            for entry in (each for each in entries if isinstance(each, Entry)):
                before = rebuilt(limits, await record.epoch())
                record.append(entry)
                assert advance(live, recorded[-1]) == advance(before, recorded[-1])
                assert state(rebuilt(limits, await record.epoch())) == state(live)


async def test_an_empty_epoch_is_restored_without_reading_earlier_history():
    async with open_ledger(None) as ledger:
        record = Record.new(ledger, RecordRow("session", "0", "engine", "policy"))
        for origin in ("user", "hint", "user"):
            record.append(Prompted.of(origin, origin))
        ledger.write(("UPDATE entries SET body = 'unreadable' WHERE seq < 3", ()))
        assert await record.epoch() == [Prompted.of("user", "user")]


def test_replay_prints_a_line_a_run_and_names_a_bad_line(world):
    call = {"name": "shell", "kind": "execute", "input": {"command": "t"}, "status": "failed", "output": "no"}
    runs = [{"id": "loops", "steps": [call] * 12}, {"id": "ends", "steps": [call | {"text": "Once."}]}]
    done = world.cli("replay", "-", "--format", "json", stdin="\n".join(map(json.dumps, runs)) + '\n{"id": 1}\n')

    assert list(map(json.loads, done.stdout.splitlines())) == [
        {"id": "loops", "stopStep": 8, "warnStep": 5, "reason": "stale_steps"},
        {"id": "ends", "stopStep": None, "warnStep": None, "reason": None},
    ]
    assert (done.returncode, done.stderr) == (2, "acp-sidecar: -, line 3: steps: is missing; add it\n")
