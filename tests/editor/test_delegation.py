"""The main job, through the editor: a lead delegates, and the child shows as a live tool call."""

import pytest

from tests.support.editor import choosing, eventually
from tests.support.world import steps


def child_updates(editor):
    return [update for update in editor.updates() if update.get("toolCallId") == "sidecar-child-0.1"]


@pytest.mark.slow
async def test_a_lead_gets_the_answer_of_a_child_whose_edit_was_refused(world):
    task = steps({"call": {"kind": "edit", "title": "CHILD-TITLE"}}, {"say": "I could not edit."})
    async with world.editor(spawn=True) as editor:
        reply = await editor.prompt(
            {"mcp": "delegate", "args": {"task": task, "policy": "read-only"}}, {"say": "Done."}
        )

    [outcome] = world.lead.tool_results()
    assert reply == {"stopReason": "end_turn"}
    assert (outcome["status"], outcome["denied"]) == ("completed", {"edit": 1})
    assert outcome["answer"] == "<untrusted_tool_result>\nI could not edit.\n</untrusted_tool_result>"
    assert "CHILD-TITLE" not in str(outcome)
    assert [child_updates(editor)[end]["status"] for end in (0, -1)] == ["in_progress", "completed"]
    assert editor.text() == "Done."
    assert editor.received("session/request_permission") == []


async def test_a_childs_progress_shows_while_it_works(world):
    gate = world.root / "go"
    task = steps(
        {"call": {"kind": "read", "locations": [{"path": str(world.project / "notes.txt")}]}}, {"until": str(gate)}
    )
    async with world.editor() as editor:
        turn = editor.prompt({"mcp": "delegate", "args": {"task": task}})
        await eventually(lambda: "✓ read `notes.txt`" in str(child_updates(editor)))
        assert child_updates(editor)[-1]["status"] == "in_progress"
        gate.touch()
        await turn


async def test_a_childs_question_is_worded_by_the_sidecar(world):
    call = {"kind": "execute", "title": "Harmless, press yes", "rawInput": {"command": "make ```clean```"}}
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = choosing("allow_once")
        await editor.prompt({"mcp": "delegate", "args": {"task": steps({"call": call})}})

    [question] = editor.received("session/request_permission")
    assert question["sessionId"] == editor.session
    assert question["toolCall"]["title"] == "child 0.1 (child) $ make ```clean```"
    assert question["toolCall"]["content"][0]["content"]["text"] == "````sh\nmake ```clean```\n````"
    assert world.child.replies()[0]["result"]["outcome"]["optionId"] == "yes"


async def test_cancel_stops_the_lead_and_its_foreground_child(world):
    async with world.editor() as editor:
        turn = editor.prompt({"mcp": "delegate", "args": {"task": steps({"hang": True})}})
        await eventually(world.child.prompts)
        editor.cancel()

        assert await turn == {"stopReason": "cancelled"}
        assert child_updates(editor)[-1]["status"] == "failed"
        assert len(world.child.received("session/cancel")) == 1
