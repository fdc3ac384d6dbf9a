"""What the user sees of a child's work and of its end."""

import os
from pathlib import Path

import pytest

from tests.pool.helpers import HANG, says, writes
from tests.support.editor import choosing, eventually
from tests.support.world import steps


def diffs(editor):
    calls = [call for call in editor.updates("tool_call") if call["toolCallId"].startswith("sidecar-diff")]
    return [(call["title"], call["content"][0].get("oldText"), call["content"][0]["newText"]) for call in calls]


async def test_children_stand_in_order_and_their_titles_say_what_they_do(world):
    gate = world.root / "go"
    world.mock("slow", on={"initialize": [{"until": str(gate)}]})
    search = {"sessionUpdate": "tool_call", "toolCallId": "s", "title": "S", "kind": "search"}
    task = steps({"update": search | {"rawInput": {"pattern": "total"}}}, {"hang": True})
    async with world.editor() as editor:
        turn = editor.prompt(f"/delegate slow,child {task}")
        await eventually(lambda: "Child 0.2 (child) · searching total · " in str(editor.updates()))
        editor.cancel()
        await turn

    assert [call["title"][:9] for call in editor.updates("tool_call")] == ["Child 0.1", "Child 0.2"]
    assert "Child 0.1 (slow) · starting · " in str(editor.updates())


async def test_a_code_block_stays_whole_in_a_session_of_a_childs_own(world):
    pieces = ["Look:\n\n```py\na[0] <", " 1\n\n", "b\n```\n", "\n![x]", "(http://x)"]
    async with world.editor({"subagents": {}}) as editor:
        await editor.prompt(f"/delegate {steps(*({'say': piece} for piece in pieces))}")

    assert "> ```py\n> a[0] < 1\n>\n> b\n> ```" in editor.text(f"{editor.session}:0.1")
    assert "![x]" not in editor.text(f"{editor.session}:0.1")


async def test_the_end_of_a_background_child_is_announced(world):
    gate = world.root / "go"
    async with world.editor() as editor:
        await editor.prompt(f"/delegate --background {steps({'until': str(gate)}, {'say': 'Late.'})}")
        gate.touch()
        await eventually(lambda: "**Child 0.1** (child) completed:\n\n> Late." in editor.text())

    assert world.lead.prompts() == []


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.slow
async def test_a_child_that_the_editors_exit_interrupted_is_named_once(world, killed):
    async with world.editor(spawn=killed) as editor:
        await editor.prompt(f"/delegate --background {HANG}")
        await eventually(world.child.prompts)
        if killed:
            editor.process.kill()
    (cover := world.project / ".claude").mkdir()
    os.utime(cover, (1, 1))
    texts = []
    for _ in range(2):
        async with world.editor(session=False) as again:
            await again.open("session/resume", sessionId=editor.session)
            await again.prompt("/stop")
            texts.append(again.text())

    assert ["`/send 0.1 Go on`" in text for text in texts] == [True, False]
    assert not cover.exists()


async def test_a_reopened_thread_is_offered_the_commands_again_and_an_empty_one_is_not_listed(world, monkeypatch):
    monkeypatch.setattr("sidecar.editor.session.REPEAT_COMMANDS_S", (0.01,))
    async with world.editor() as editor:
        await editor.prompt(f"/delegate {says('one')}")
    async with world.editor() as again:
        assert [each["sessionId"] for each in (await again.request("session/list"))["sessions"]] == [editor.session]
        await again.open("session/load", sessionId=editor.session)
        await eventually(lambda: len(again.updates("available_commands_update")) == 2)


async def test_diff_and_apply_show_each_file_and_mind_an_unsaved_buffer(world):
    world.make_repository()
    binary = {"python": "open(os.path.join(session.params['cwd'], 'a.bin'), 'wb').write(bytes(3))"}
    changes = [("new.txt (new)", None, "x"), ("notes.txt", "alpha\n", "beta")]
    async with world.editor({"fs": {"readTextFile": True}}) as editor:
        editor.handlers["fs/read_text_file"] = lambda params: {"content": "alpha, unsaved\n"}
        await editor.prompt(
            f"/delegate --worktree {steps(writes('notes.txt', 'beta'), writes('new.txt', 'x'), binary)}"
        )
        await editor.prompt("/diff 0.1")
        assert diffs(editor) == changes and "- `a.bin` (binary or large, new)" in editor.text()

        await editor.prompt("/apply 0.1")
        assert "unsaved changes in notes.txt" in editor.text() and not (world.project / "new.txt").exists()
        await editor.prompt("/apply 0.1 new.txt")
        editor.handlers["session/request_permission"] = choosing("allow_once")
        await editor.prompt("/apply 0.1")
        editor.handlers["fs/read_text_file"] = lambda params: {"content": Path(params["path"]).read_text() + "\r\n"}
        await editor.prompt("/undo 0.1")

    assert diffs(editor) == changes * 2 and len(editor.received("session/request_permission")) == 2
    assert (world.project / "notes.txt").read_text() == "alpha\n"
