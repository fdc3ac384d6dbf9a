"""What the user sees of a question, and what an answer allows."""

from pathlib import Path

from sidecar.editor.questions import question_call
from sidecar.events import Ask, Edit
from tests.pool.helpers import tool
from tests.support.editor import choosing
from tests.support.world import steps

RUNS, EDITS = {"call": {"kind": "execute", "rawInput": {"command": "ls"}}}, {"call": {"kind": "edit"}}


def shown(kind, **data):
    question = f"Child 0.1 (codex) wants to {kind} files ({kind})"
    return question_call(
        "q", Ask(child_id="0.1", engine="codex", tool_kind=kind, question=question, **data), Path("/p")
    )


def test_a_command_cannot_hide_its_end():
    call = shown("read", command=f"cat {'a' * 200}{' ' * 500}b" + "\n" * 500 + "rm -r ![x](y)")

    assert call["kind"] == "execute"
    assert call["title"] == f"child 0.1 (codex) $ cat {'a' * 200} (500 spaces) b ⏎ rm -r ![x]\u200b(y)"
    lines = call["content"][0]["content"]["text"].splitlines()
    assert max(map(len, lines)) < 70 and len(lines) < 20 and lines[-2] == "rm -r ![x](y)"


def test_one_diff_comes_first_but_never_stands_for_several():
    a, b = Edit(path="/p/a.py", old="1", new="2"), Edit(path="/p/__b__.py", old=None, new="3")
    one, two = shown("edit", paths=[a.path], edits=[a]), shown("edit", paths=[a.path, b.path], edits=[a, b])

    assert one["content"] == [{"type": "diff", "path": "/p/a.py", "oldText": "1", "newText": "2"}]
    assert [part["type"] for part in two["content"]] == ["content", "diff", "diff"]
    assert two["title"] == "Child 0.1 (codex) wants to edit a.py, `__b__.py`"


async def test_a_yes_for_the_turn_covers_that_kind_of_that_turn_and_the_agent_hears_only_once(world):
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = choosing("allow_always")
        await editor.prompt(f"/delegate --policy ask {steps(RUNS, RUNS, EDITS, RUNS)}")
        await editor.prompt(f"/send 0.1 {steps(RUNS)}")

    asked = [each["toolCall"]["kind"] for each in editor.received("session/request_permission")]
    assert asked == ["execute", "edit", "execute"]
    assert [reply["result"]["outcome"]["optionId"] for reply in world.child.replies()] == ["yes"] * 5


async def test_a_yes_for_the_turn_does_not_open_the_fence(world):
    outside = {"call": {"kind": "edit", "locations": [{"path": str(world.home / "x")}]}}
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = choosing("allow_always")
        await editor.prompt(f"/delegate --policy ask {steps(EDITS, outside)}")

    assert [reply["result"]["outcome"]["optionId"] for reply in world.child.replies()] == ["yes", "no"]


async def test_a_wider_policy_is_asked_for_each_time_with_the_task(world):
    async with world.editor() as editor:
        await editor.prompt(tool("delegate", task="Remove it all", policy="full"))

    [question] = editor.received("session/request_permission")
    assert [option["kind"] for option in question["options"]] == ["allow_once", "reject_once"]
    assert question["toolCall"]["title"].endswith("under policy full · Remove it all")


async def test_a_write_through_the_bridge_is_shown_as_a_diff(world):
    world.mock("child", {"bridge": ["write"]})
    path = str(world.project / "notes.txt")
    write = {"request": "fs/write_text_file", "params": {"path": path, "content": "beta\n"}}
    async with world.editor() as editor:
        await editor.prompt(f"/delegate --policy ask {steps(write)}")

    [question] = editor.received("session/request_permission")
    assert question["toolCall"]["content"] == [
        {"type": "diff", "path": path, "oldText": "alpha\n", "newText": "beta\n"}
    ]
