"""How children are shown."""

import asyncio
import time

import pytest

from sidecar.editor import children
from sidecar.editor.writer import SessionWriter
from sidecar.workspaces.operations import WorktreeOperations
from tests.history.test_ledger import sql
from tests.pool.helpers import HANG, QUOTA, says, tool
from tests.support.editor import eventually
from tests.support.world import steps

NATIVE = {"subagents": {}}
READS = {"call": {"kind": "read", "title": "CHILD-TITLE"}}


def states(editor, session=None):
    return [each["state"] for each in editor.updates("subagent_update", session) if "state" in each]


async def test_a_child_is_a_session_of_its_own_where_the_editor_offers_that(world):
    task = steps({"think": "Hm."}, READS, {"call": {"kind": "execute"}}, {"say": "Found ![x](http://x)"})
    async with world.editor(NATIVE) as editor:
        await editor.prompt(tool("delegate", task=task), {"say": "Done."})
        listed = await editor.request("session/list")

    child = editor.updates("subagent_update")[0]["sessionId"]
    assert states(editor)[0] == {"state": "running"}
    assert states(editor)[-1] == {"state": "idle", "stopReason": "end_turn"}
    assert {"state": "requires_action"} in states(editor)
    assert editor.received("session/request_permission")[0]["sessionId"] == child
    assert editor.updates(session=child)[0]["senderSessionId"] == editor.session
    assert "> Found image: x (`http://x`)" in editor.text(child) and editor.text() == "Done."
    assert "CHILD-TITLE" not in str(editor.updates(session=child)[1:])
    assert [each["sessionId"] for each in listed["sessions"]] == [editor.session]


async def test_a_reloaded_session_shows_its_children_as_sessions_again(world):
    async with world.editor() as first:
        await first.prompt(tool("delegate", task=steps({"say": "FOUND"})), {"say": "Done."})
    async with world.editor(NATIVE, session=False) as editor:
        await editor.open("session/load", sessionId=first.session)

    assert states(editor) == [{"state": "running"}, {"state": "idle", "stopReason": "end_turn"}]
    assert "FOUND" in editor.text(f"{first.session}:0.1")
    assert "sidecar-child" not in str(editor.updates("tool_call"))


async def test_the_editor_can_cancel_one_nested_child(world):
    world.configure({"children": {"max_depth": 2}})
    leaf = world.mock("leaf")
    async with world.editor(NATIVE) as editor:
        turn = editor.prompt(tool("delegate", task=steps(tool("delegate", task=HANG, engine="leaf"))))
        await eventually(leaf.prompts)
        child = f"{editor.session}:0.1"
        [announced] = await eventually(lambda: editor.updates("subagent_update", child))
        editor.cancel(announced["sessionId"])
        assert await turn == {"stopReason": "end_turn"}

    assert [states(editor, each)[-1]["stopReason"] for each in (child, None)] == ["cancelled", "end_turn"]


async def test_a_session_is_named_after_the_engine_that_takes_over(world):
    world.mock("child", {"fallback": ["lead"]}, always=[QUOTA])
    async with world.editor(NATIVE) as editor:
        await editor.prompt("/delegate Hello")

    titles = [each["title"] for each in editor.updates("subagent_update") if "title" in each]
    assert titles == ["Child 0.1 (child) · Hello", "Child 0.1 (lead) · Hello"]


async def test_each_turn_has_its_own_call_even_one_that_cannot_start(world):
    marker = world.root / "started"
    once = f"os._exit(1) if os.path.exists({str(marker)!r}) else open({str(marker)!r}, 'w')"
    world.mock("child", on={"initialize": [{"python": once}]})
    async with world.editor() as editor:
        await editor.prompt(f"/delegate {says('one')}")
        await editor.prompt("/send 0.1 More")

    assert [each["toolCallId"] for each in editor.updates("tool_call")] == ["sidecar-child-0.1", "sidecar-child-0.1-2"]


async def test_a_flood_is_shown_at_most_once_a_tick(world):
    assert 1 / children.TICK_S + 2 <= 10
    began = time.monotonic()
    async with world.editor() as editor:
        await editor.prompt(f"/delegate {steps({'python': FLOOD.format(2000)})}")

    assert len(editor.updates("tool_call_update")) <= (time.monotonic() - began) / children.TICK_S + 1


FLOOD = "[agent.do_say(session, dict(say=f'{{n}} ' * 50)) for n in range({})]"


@pytest.mark.parametrize("capabilities", [{}, NATIVE], ids=["tool call", "session"])
async def test_while_the_editor_is_stalled_a_child_goes_on_and_its_display_coalesces(world, monkeypatch, capabilities):
    world.configure({"circuit": {"profile": "off"}})
    monkeypatch.setattr(SessionWriter, "stalled", True)
    calls = {"repeat": 300, "steps": [READS | {"ask": False}]}
    async with world.editor(capabilities) as editor:
        await editor.prompt(f"/delegate {steps(calls, {'python': FLOOD.format(1000)})}")

    sent = editor.received("session/update")
    announced = {each["update"]["toolCallId"] for each in sent if each["update"]["sessionUpdate"] == "tool_call"}
    assert len(sent) <= (210 if capabilities else 6)
    assert {each["update"]["toolCallId"] for each in sent if "toolCallId" in each["update"]} == announced


async def test_a_child_ends_while_the_lead_is_paused_for_an_editor_that_does_not_read(world):
    gate = world.root / "go"
    flood = {"repeat": "forever", "steps": [{"think": "x" * 100_000}]}
    async with world.editor() as editor:
        task = steps({"until": str(gate)}, {"python": FLOOD.format(1000)})
        await editor.prompt(f"/delegate --background {task}")
        editor.reading.clear()
        turn = editor.prompt(flood)
        await eventually(lambda: sum(each.stat().st_size for each in world.lead.folder.iterdir()) > 1 << 20)
        gate.touch()
        await eventually(lambda: sql(world.state, "SELECT id FROM records WHERE outcome IS NOT NULL"))
        editor.cancel()
        editor.reading.set()
        assert await asyncio.wait_for(turn, 60) == {"stopReason": "cancelled"}


async def test_a_ranking_that_comes_after_its_callers_end_opens_no_call(world, monkeypatch):
    changed_lines = WorktreeOperations.changed_lines

    async def late(operations):
        await eventually(lambda: sql(world.state, "SELECT id FROM records WHERE child_id = '0.1' AND outcome NOT NULL"))
        return await changed_lines(operations)

    monkeypatch.setattr(WorktreeOperations, "changed_lines", late)
    world.make_repository()
    world.configure({"children": {"max_depth": 2, "allowed_policies": ["full"]}})
    leaf = world.mock("leaf")
    attempts = tool("delegate", task=HANG, engine="leaf", policy="full", worktree=True, tries=2, check="true")
    async with world.editor() as editor:
        await editor.prompt(f"/delegate --background --policy full {steps(attempts)}")
        await eventually(lambda: len(leaf.prompts()) == 2)
        await editor.prompt("/stop 0.1")
        await eventually(lambda: sql(world.state, "SELECT id FROM jobs WHERE caller = '0.1' AND state = 'done'"))

    assert "sidecar-child-0.1-2" not in [each["toolCallId"] for each in editor.updates("tool_call")]
