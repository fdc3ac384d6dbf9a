"""The fold, on traffic recorded from the four real engines, each driven by a scripted model."""

import json
from pathlib import Path

import pytest

from sidecar import AcpEngineSpec
from sidecar.agents.stream.prose import BLOCK_CHARS
from sidecar.agents.stream.reader import UpdateReader
from sidecar.base import redact
from sidecar.config.engine import Dialect
from sidecar.history.entries import CallFinished, Prose

TRACES = Path(__file__).parent.parent / "fixtures" / "traces"
ENGINES = ("claude", "codex", "gemini", "opencode")


def recorded(engine, name):
    return [json.loads(line) for line in (TRACES / engine / f"{name}.jsonl").read_text().splitlines()]


def folded(engine, steps, *, refuse=()):
    reader, items = UpdateReader("0.1", AcpEngineSpec.named(engine).dialect), []
    for step in steps:
        if "update" in step:
            items += reader.feed(step["update"])
        elif "request" in step:
            call, begun = reader.asked(step["params"]["toolCall"]["toolCallId"], step["params"]["toolCall"])
            items += begun + (reader.refuse(call, "no") if call.kind in refuse else [])
        else:
            items += reader.end_round()
    return reader, items


def calls(items):
    return [item for item in items if isinstance(item, CallFinished)]


def events(items, kind):
    return [item for item in items if getattr(item, "kind", None) == kind]


def say(text, **more):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}, **more}


@pytest.mark.parametrize("trace", sorted(TRACES.glob("*/*.jsonl")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_each_call_begins_once_and_ends_once(trace):
    reader, items = folded(trace.parent.name, recorded(trace.parent.name, trace.stem))

    begun, ended = ([event.tool_call_id for event in events(items, kind)] for kind in ("child_tool", "child_tool_done"))
    assert begun == ended == list(dict.fromkeys(begun))
    assert not reader.open_calls


@pytest.mark.parametrize("engine", ENGINES)
def test_an_edit_is_recorded_with_its_path(engine):
    reader, items = folded(engine, recorded(engine, "edit-allowed"))

    read, edit, _ = calls(items)
    assert (read.tool_kind, edit.tool_kind, edit.status) == ("read", "edit", "completed")
    assert list(edit.paths) == ["/project/notes.txt"]
    assert reader.prose.answer() == "Done."


@pytest.mark.parametrize("engine", ENGINES)
def test_a_refused_call_fails_once_whatever_the_engine_says_next(engine):
    _, items = folded(engine, recorded(engine, "permission-rejected"), refuse=("edit", "execute"))

    assert [event.status for event in events(items, "child_tool_done")] == ["completed", "failed", "failed"]
    assert [call.output for call in calls(items)[1:]] == ["Refused: no"] * 2


@pytest.mark.parametrize("engine", ENGINES)
def test_a_failing_command_keeps_its_output(engine):
    first, _, last = calls(folded(engine, recorded(engine, "shell-fails"))[1])

    assert "out" in first.output and "err" in first.output
    assert first.status == ("completed" if engine == "gemini" else "failed")  # recorded without Gemini's --debug
    assert last.status == "completed"


@pytest.mark.parametrize("engine", ENGINES)
def test_a_call_to_the_sidecars_tools_is_recognised(engine):
    call = calls(folded(engine, recorded(engine, "mcp-call"))[1])[-1]

    assert (call.own_tool, call.tool_kind, call.output) == ("delegate", "other", "finished: review")


@pytest.mark.parametrize("engine", ENGINES)
def test_another_servers_tool_is_of_kind_other_and_not_ours(engine):
    steps = json.loads(json.dumps(recorded(engine, "mcp-call")).replace("sidecar", "tracker"))
    call = calls(folded(engine, steps)[1])[-1]

    assert (call.own_tool, call.tool_kind, call.name) == (None, "other", "tracker.delegate")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("title", ["mcp__sidecar__delegate", "sidecar_delegate", "mcp.sidecar.delegate"])
def test_a_shell_command_titled_like_the_sidecars_tool_is_still_a_command(engine, title):
    steps = recorded(engine, "shell-fails")
    for step in steps:
        described = step.get("update") or step.get("params", {}).get("toolCall", {})
        if "toolCallId" in described:
            described |= {"title": title, "rawInput": {"command": title, "server": "sidecar", "tool": "delegate"}}

    assert {(call.own_tool, call.tool_kind) for call in calls(folded(engine, steps)[1])} == {(None, "execute")}


@pytest.mark.parametrize("engine", ENGINES)
async def test_a_rate_limit_is_an_error_however_the_engine_reports_it(world, engine):
    world.mock("child", {"dialect": AcpEngineSpec.named(engine).dialect.model_dump()})
    outcome, _ = await world.run(*recorded(engine, "rate-limited"))

    assert (outcome.status, outcome.stop_reason, outcome.error_class) == ("error", "engine_error", "rate_limit")
    assert outcome.usage is None


def test_narration_before_a_call_is_the_answer_only_if_nothing_follows():
    steps = [{"update": say("Let me look.")}, {"update": {"sessionUpdate": "tool_call", "toolCallId": "1"}}]
    conclusion = [{"update": say("It is ")}, {"update": say("fine.")}]

    assert folded("local", [*steps, {"update": say("\n")}, {"end": {}}])[0].prose.answer() == "Let me look."
    assert folded("local", [*steps, *conclusion, {"end": {}}])[0].prose.answer() == "It is fine."


def test_an_emoji_cut_between_two_chunks_is_joined():
    reader, items = folded("local", [{"update": say("a\ud83d")}, {"update": say("\ude00b")}, {"end": {}}])

    assert "".join(event.text for event in events(items, "child_message")) == reader.prose.answer() == "a😀b"


@pytest.mark.parametrize("junk", [None, 7, True, "x", [[]], {"a": None}, [{"type": "diff", "path": 3}], float("inf")])
def test_no_update_is_an_error(junk):
    reader = UpdateReader("0.1", Dialect())
    for kind in ("tool_call", "tool_call_update", "agent_message_chunk", "usage_update", "plan", junk):
        for name in ("toolCallId", "kind", "title", "content", "locations", "rawInput", "rawOutput", "_meta", "cost"):
            reader.feed({"sessionUpdate": kind, "toolCallId": name, "status": "completed", name: junk})
    reader.feed(say("text", messageId=junk))
    reader.end_round()

    assert reader.prose.answer() == "text"


@pytest.mark.parametrize("before", range(BLOCK_CHARS - 14, BLOCK_CHARS + 1))
def test_long_prose_is_never_cut_inside_a_secret(monkeypatch, before):
    monkeypatch.setattr(redact, "_secrets", ["dummy-token-1"])
    chunks = ["." * before, *"dummy-token-1 and more"]
    _, items = folded("local", [*({"update": say(text)} for text in chunks), {"end": {}}])
    blocks = [redact.masked(item.text) for item in items if isinstance(item, Prose)]

    assert len(blocks) == 2
    assert "".join(blocks) == "." * before + "[redacted] and more"
