"""The pool under real leads: when results arrive, follow-ups, and ``acp-sidecar mcp``."""

import json
import sys

import pytest

from tests.pool.helpers import results_in
from tests.real.editor import serving
from tests.real.world import CHILD_CALL, SIDECAR, World
from tests.support.editor import Editor, eventually
from tests.support.world import MOCK, steps

TOOLS = ("delegate", "wait", "send", "children", "result", "stop", "apply", "discard")


def with_mock_children(world: World, **engines: object) -> None:
    mock = {"command": sys.executable, "args": ["-IS", MOCK, str(world.outside), "{}"]}
    world.configure(
        {
            "children": {"engine": "mock"},
            "engines": {"mock": mock, **engines},
            "policies": {"review": {"sandbox": "off"}},
        }
    )


def ended(editor: Editor) -> int:
    calls = [each for each in editor.updates() if each.get("toolCallId", "").startswith(CHILD_CALL)]
    return sum(each["status"] == "completed" for each in calls)


@pytest.mark.parametrize("lead", ["claude", "codex", "gemini", "opencode"])
async def test_a_lead_sees_all_tools_and_each_result_once_between_rounds(world: World, lead: str) -> None:
    """Two background children end during the round, and a foreground child outlasts its call."""
    with_mock_children(world, **{lead: {"wait_s": 3}})
    gate = world.root / "go"
    quick = [{"mcp": "delegate", "args": {"task": steps({"say": text}), "background": True}} for text in ("one", "two")]
    slow = {"mcp": "delegate", "args": {"task": steps({"until": str(gate)}, {"say": "three"})}}
    plan = world.script(*quick, slow, {"say": "Started."}, {"say": "Heard."}, {"say": "Heard again."})

    async with serving(world, lead) as editor:
        turn = editor.prompt(f"Have three things done. {plan}")
        await eventually(lambda: turn.done() or (ended(editor) == 2 and "Heard." in editor.text()), 120)
        assert not turn.done()
        gate.touch()
        assert (await turn)["stopReason"] == "end_turn"
        await editor.prompt("Anything else?")

    requests = world.requests(plan)
    assert [
        name for name in TOOLS if not any(tool.endswith(name) and "sidecar" in tool for tool in requests[0].tools)
    ] == []
    shown = [results_in("\n".join(request.prompts)) for request in requests]
    assert shown[:4] == [[]] * 4, "nothing comes in the middle of the round"
    answers = enumerate(("one", "two", "three"), 1)
    assert sorted(shown[-1]) == [(f"0.{number}", "completed", False, text) for number, text in answers]
    assert ["running" in result for result in requests[-1].results] == [True] * 3


async def test_a_child_slower_than_the_leads_own_time_out_still_delivers(world: World) -> None:
    with_mock_children(world, claude={"wait_s": 300, "env": {"MCP_TOOL_TIMEOUT": "2000"}})
    gate = world.root / "go"
    slow = {"mcp": "delegate", "args": {"task": steps({"until": str(gate)}, {"say": "slow"})}}
    plan = world.script(slow, {"say": "It timed out."}, {"say": "Heard."})

    async with serving(world, "claude") as editor:
        turn = editor.prompt(f"Have it done. {plan}")
        await eventually(lambda: "It timed out." in editor.text(), 90)
        gate.touch()
        await turn

    assert results_in("\n".join(world.requests(plan)[-1].prompts)) == [("0.1", "completed", False, "slow")]


async def test_send_continues_a_child_with_its_context_also_after_a_restart(world: World) -> None:
    task = world.script({"say": "First."}, {"say": "Second."}, {"say": "Third."})
    async with serving(world, "local") as editor:
        await editor.prompt(f"/delegate codex Count. {task}")
        await editor.prompt("/send 0.1 Go on.")
    async with serving(world, "local", session=False) as again:
        await again.open("session/resume", sessionId=editor.session)
        await again.prompt("/send 0.1 Once more.")

    assert "Second." in editor.text() and "Third." in again.text()
    assert "could not reload" not in editor.text() + again.text().partition("**Child")[2]
    assert world.leftovers() == []


def test_claude_code_delegates_through_the_mcp_command(world: World) -> None:
    task = world.script({"say": "Codex was here."})
    plan = world.script(
        {"mcp": "delegate", "args": {"task": f"Say hello. {task}", "engine": "codex", "background": True}},
        {"mcp": "wait", "args": {}, "times": 2},
        {"say": "Done."},
    )
    # In its auto mode Claude Code has a model judge each call, which the scripted one cannot do. Here it asks acpx.
    world.write(".claude/settings.json", json.dumps({"permissions": {"defaultMode": "default"}}))
    servers = world.write(
        world.root / "mcp.json",
        json.dumps({"mcpServers": [{"name": "sidecar", "command": str(SIDECAR), "args": ["mcp"], "env": []}]}),
    )

    seen = world.acpx(
        "claude", f"Ask Codex. {plan}", flags=("--approve-all", "--mcp-config", str(servers)), direct=True
    )

    assert seen.stop_reason == "end_turn"
    assert "".join(world.requests(plan)[-1].results).count("Codex was here.") == 1
    assert world.leftovers() == []
