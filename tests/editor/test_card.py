"""What the user reads and chooses when attempts have been ranked."""

import asyncio

import pytest

from sidecar.editor.own_calls import readable_title
from tests.support.editor import choosing, eventually
from tests.support.jail import shell
from tests.support.world import steps
from tests.workspaces.helpers import contents

pytestmark = pytest.mark.slow

ASKS = "session/request_permission"
THREE = "/delegate wrong,one,two --worktree --retries 0 --check 'ls a' Go"


@pytest.fixture(autouse=True)
def engines(world):
    world.make_repository()
    for name, script in {"wrong": "echo b > b", "one": "echo one > a", "two": "echo two > a"}.items():
        world.mock(name, always=[shell(script)])


def picking(*ids):
    left = list(ids)
    return lambda params: {"outcome": {"outcome": "selected", "optionId": left.pop(0)}}


async def test_next_leads_through_those_that_passed_and_a_bare_undo_takes_the_apply_back(world):
    async with world.editor() as editor:
        editor.handlers[ASKS] = picking("next", "apply")
        await editor.prompt(THREE)
        first, second = editor.received(ASKS)
        words, diff = second["toolCall"]["content"]

        assert [[each["optionId"] for each in card["options"]] for card in (first, second)] == [
            ["apply", "next", "leave"],
            ["apply", "leave"],
        ]
        assert second["toolCall"]["title"].startswith("Passed · Apply 0.")
        assert words["content"]["text"].startswith("**Passed**: `ls a` passed") and "2 of 3" in words["content"]["text"]
        assert (world.project / "a").read_text() == diff["newText"] != first["toolCall"]["content"][1]["newText"]
        assert any("(wrong) · check failed" in each.get("title", "") for each in editor.updates())

        await editor.prompt("/undo")
        assert contents(world.project) == {"notes.txt": b"alpha\n"}


async def test_a_cancel_withdraws_the_card_though_the_editor_never_answers(world):
    async with world.editor() as editor:
        editor.handlers[ASKS] = lambda params: asyncio.Event().wait()
        turn = editor.prompt(THREE)
        await eventually(lambda: editor.received(ASKS), 100)
        editor.cancel()

        assert (await turn)["stopReason"] == "cancelled" and contents(world.project) == {"notes.txt": b"alpha\n"}


async def test_a_leads_ranking_and_apply_are_shown_with_the_verdict_also_when_reopened(world):
    request = {"task": "Go", "engines": ["wrong", "one"], "worktree": True, "check": "ls a", "retries": 0}
    async with world.editor() as editor:
        editor.handlers[ASKS] = choosing("allow_once")
        await editor.prompt({"mcp": "delegate", "args": request}, {"mcp": "apply", "args": {"child_id": "0.2"}})
    call = editor.received(ASKS)[-1]["toolCall"]

    assert "1. **0.2** (one) passed" in editor.text()
    assert call["title"].startswith("Passed · ") and "the best of 2" in call["content"][0]["content"]["text"]
    async with world.editor(session=False) as again:
        await again.open("session/load", sessionId=editor.session)
    assert "1. **0.2** (one) passed" in again.text()
    assert [each["content"] for each in again.updates("tool_call") if each["title"] == call["title"]] == [
        call["content"]
    ]


async def test_the_user_is_not_asked_about_an_apply_that_would_conflict(world):
    async with world.editor() as editor:
        await editor.prompt(f"/delegate --worktree {steps(shell('echo beta > notes.txt'))}")
        (world.project / "notes.txt").write_text("mine\n")
        await editor.prompt({"mcp": "apply", "args": {"child_id": "0.1"}})

    assert editor.received(ASKS) == [] and "send 0.1 --update" in str(world.lead.tool_results()[-1])


def test_only_the_sidecars_own_calls_get_another_title():
    assert readable_title("mcp__sidecar__apply", {"child_id": "0.2"}) == "Apply child 0.2"
    assert readable_title("mcp__sidecar__delegate", {"task": "Fix it"}) == "Delegate · Fix it"
    assert readable_title("cat sidecar/wait", None) == "cat sidecar/wait"
