"""Paths, `branch`, `stat` and `undo`, from an editor, a lead and a program."""

import pytest

from sidecar.base.errors import Refused
from tests.pool.helpers import leading, tool, writes
from tests.support.world import steps
from tests.workspaces.helpers import contents

TASK = steps(writes("notes.txt", "beta\n"), writes("two words.txt", "x\n"))
START = {"notes.txt": b"alpha\n"}
PART = START | {"two words.txt": b"x\n"}


async def test_slash_commands(world):
    world.make_repository()
    async with world.editor() as editor:

        async def said(command):
            start = len(editor.text())
            await editor.prompt(command)
            return editor.text()[start:]

        await said(f"/delegate --worktree {TASK}")
        assert "2 files changed" in await said("/diff 0.1 --stat")
        assert "new branch fix" in await said("/apply 0.1 --branch fix") and contents(world.project) == START
        assert "Not applied yet: notes.txt" in await said('/apply 0.1 "two words.txt"')
        assert contents(world.project) == PART
        assert "two words.txt" in await said("/undo 0.1") and contents(world.project) == START
        assert "nothing to undo" in await said("/undo 0.1")
        assert "no change to apply" in await said("/apply 0.1 nowhere")

    assert world.git("show", "fix:notes.txt") == "beta\n"


async def test_tools(world):
    world.make_repository()
    asked = []
    async with leading(world, on_ask=lambda ask: asked.append(ask) or True) as lead:
        await lead.delegate(task=TASK, worktree=True)
        await lead.apply(child_id="0.1", branch="fix", paths=["notes.txt"])
        assert (await lead.apply(child_id="0.1", paths=["two words.txt"], branch=""))["changedFiles"] == [
            "two words.txt"
        ]
        assert contents(world.project) == PART
        assert (await lead.undo(child_id="0.1"))["undone"] and contents(world.project) == START

    assert world.git("diff", "--name-only", "HEAD", "fix") == "notes.txt\n"
    assert [ask.detail for ask in asked[1:]] == ["As the new branch fix\nOnly notes.txt", "Only two words.txt", None]


async def test_python(world):
    world.make_repository()
    async with world.pool() as pool:
        await pool.delegate(TASK, worktree=True)
        assert "2 files changed" in await pool.diff("0.1", stat=True)
        assert await pool.apply("0.1", branch="fix") == ["notes.txt", "two words.txt"]
        assert await pool.apply("0.1", world.project / "two words.txt") == ["two words.txt"]
        assert contents(world.project) == PART
        assert await pool.undo("0.1") == ["two words.txt"] and contents(world.project) == START


async def test_a_nested_childs_work_goes_to_its_parent_and_nowhere_else(either):
    either.configure({"children": {"max_depth": 2}})
    either.make_repository()
    either.mock("leaf")
    async with either.pool(on_ask=lambda ask: True) as pool:
        await pool.delegate(steps(tool("delegate", task=TASK, engine="leaf", worktree=True)), worktree=True)
        with pytest.raises(Refused, match=r"belongs in the worktree of child 0\.1"):
            await pool.apply("0.1.1", branch="fix")
        await pool.apply("0.1.1")
        await pool.undo("0.1.1")
        assert await pool.diff("0.1") == ""
        await pool.apply("0.1.1")
        assert contents(either.project) == START

        assert await pool.apply("0.1") == ["notes.txt", "two words.txt"]
        with pytest.raises(Refused, match="Undo that child instead"):
            await pool.undo("0.1.1")
        await pool.undo("0.1")
    assert contents(either.project) == START
