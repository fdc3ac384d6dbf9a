import asyncio
from pathlib import Path

import pytest

from sidecar import Pool
from sidecar.base.errors import Refused
from sidecar.cli.flags import configured
from sidecar.environments.local.launching.confinement import sandbox_under
from tests.pool.helpers import HANG, leading, tool, writes
from tests.support.world import steps
from tests.workspaces.helpers import LINES, contents, put


async def test_of_three_tries_at_one_file_the_first_lands_and_a_conflict_changes_nothing(world):
    put(world.project, {"code.txt": LINES})
    world.make_repository()
    put(world.project, {"notes.txt": "staged\n"})
    world.git("add", "notes.txt")
    put(world.project, {"notes.txt": "unstaged\n", "draft.txt": "untracked\n"})
    index, head = (world.project / ".git/index").read_bytes(), world.git("rev-parse", "HEAD")
    tries = [
        steps(writes("code.txt", LINES.replace("line 2\n", "one\n"))),
        steps(writes("code.txt", LINES.replace("line 2\n", "two\n")), writes("extra.txt", "two\n")),
        steps(writes("code.txt", LINES.replace("line 17\n", "three\n"))),
    ]
    async with world.pool() as pool:
        start = contents(world.project)
        ids = [await pool.spawn(task, worktree=True) for task in tries]
        await asyncio.gather(*map(pool.wait, ids))
        assert contents(world.project) == start
        assert contents(Path(world.child.received("session/new")[0]["cwd"])).keys() == start.keys()

        assert await pool.apply(ids[0]) == ["code.txt"]
        landed = contents(world.project)
        with pytest.raises(Refused, match=r"conflict .* code\.txt"):
            await pool.apply(ids[1])
        assert contents(world.project) == landed
        assert "+two" in await pool.diff(ids[1]), "work is kept until it is applied or discarded"
        await pool.apply(ids[2])
        await pool.discard(ids[1])
        with pytest.raises(Refused, match="has been discarded"):
            await pool.send(ids[1], "More")

    merged = LINES.replace("line 2\n", "one\n").replace("line 17\n", "three\n").encode()
    assert contents(world.project) == start | {"code.txt": merged}
    assert ((world.project / ".git/index").read_bytes(), world.git("rev-parse", "HEAD")) == (index, head)
    assert len(world.git("worktree", "list").splitlines()) == len(world.git("for-each-ref").splitlines()) == 1


async def test_a_session_in_a_subfolder_changes_only_that_folder(world):
    put(world.project, {"app/main.txt": "a"})
    world.make_repository()
    async with Pool(world.project / "app", config=world.config_file, ledger=world.state) as pool:
        inside = await pool.delegate(steps(writes("main.txt", "b")), worktree=True)
        outside = await pool.delegate(
            steps(writes("../notes.txt", "b")), worktree=True, check="test $(cat ../notes.txt) = b"
        )
        assert inside.changed_files == await pool.apply("0.1") == ["main.txt"]
        assert (outside.check.status, outside.changed_files) == ("failed", []) and "../notes.txt" in outside.notes[-1]
        assert await pool.apply("0.2") == []
        assert contents(world.project) == {"app/main.txt": b"b", "notes.txt": b"alpha\n"}
        assert await pool.apply("0.2", "../notes.txt") == ["../notes.txt"]

    assert contents(world.project) == {"app/main.txt": b"b", "notes.txt": b"b"}


async def test_an_isolated_child_cannot_write_in_the_project_through_the_bridge(world):
    world.make_repository()
    write = {"request": "fs/write_text_file", "params": {"path": str(world.project / "notes.txt"), "content": "x"}}
    await world.run(write, worktree=True, policy="edit")

    assert "error" in world.child.replies()[0]
    assert contents(world.project) == {"notes.txt": b"alpha\n"}


async def test_a_lead_needs_a_yes_for_an_unsandboxed_worktree_and_for_apply(world):
    world.make_repository()
    asked, replies = [], [True, False, True, True]
    async with leading(world, on_ask=lambda ask: asked.append(ask) or replies.pop(0)) as lead:
        await lead.delegate(task=steps(writes("notes.txt", "beta\n")), worktree=True)
        assert "+beta" in (await lead.result(child_id="0.1", part="diff"))["text"]
        with pytest.raises(Refused, match="said no"):
            await lead.apply(child_id="0.1")
        assert (await lead.apply(child_id="0.1"))["changedFiles"] == ["notes.txt"]

        await lead.delegate(task=HANG, worktree=True, background=True)
        with pytest.raises(Refused, match="still running"):
            await lead.discard(child_id="0.2")

    assert "in a worktree under policy edit" in asked[0].question
    assert (asked[1].paths, "+beta" in asked[1].diff) == (["notes.txt"], True)


async def test_a_sandboxed_worktree_needs_no_yes_and_cannot_reach_the_project(world):
    world.make_repository()
    world.sandbox("auto")
    if not (await sandbox_under(configured(None).policy("edit")))[0]:
        pytest.skip("there is no sandbox on this machine")
    task = f"run echo beta > notes.txt && git status --short; run echo x > {world.project}/notes.txt"
    async with leading(world) as lead:
        outcome = await lead.delegate(task=task, engine="local", worktree=True)

    assert (outcome["sandboxed"], outcome["changedFiles"], outcome["denied"]) == (True, ["notes.txt"], {})
    assert "M notes.txt" in outcome["answer"]
    assert contents(world.project) == {"notes.txt": b"alpha\n"}


async def test_apply_protects_a_ledger_that_a_program_keeps_in_the_project(world):
    world.make_repository()
    make_folder = {"python": "os.mkdir(os.path.join(session.params['cwd'], 'ledger'))"}
    async with Pool(world.project, config=world.config_file, ledger=world.project / "ledger") as pool:
        outcome = await pool.delegate(steps(make_folder, writes("ledger/planted", "x")), worktree=True)
        with pytest.raises(Refused, match="nothing was applied: ledger/planted"):
            await pool.apply(outcome.child_id, "ledger/planted")
        assert await pool.apply(outcome.child_id) == []

    assert not (world.project / "ledger/planted").exists()


async def test_no_child_is_resumed_in_a_worktree_that_is_being_discarded(world):
    world.configure({"children": {"max_depth": 2}})
    world.make_repository()
    world.mock("leaf")
    async with world.pool() as pool:
        await pool.delegate(steps(tool("delegate", task="Hello", engine="leaf")), worktree=True)
        discarding = asyncio.create_task(pool.discard("0.1"))
        await asyncio.sleep(0)
        with pytest.raises(Refused, match=r"child 0\.1 is being applied or discarded"):
            await pool.send("0.1.1", "Again")
        await discarding


@pytest.mark.parametrize("folder", [".keys", "ké[y]s*"])
@pytest.mark.parametrize("ignored", [False, True], ids=["untracked", "ignored"])
async def test_what_is_hidden_from_agents_reaches_no_worktree_diff_or_git_object(world, folder, ignored):
    world.mock("other", {"login": {"files": [str(world.project / name) for name in (folder, "token")]}})
    put(world.project, {"token": "old secret\n", ".gitignore": ".keys\nké*\n" * ignored})
    world.make_repository()
    put(world.project, {f"{folder}/id": "new secret\n", "token": "new secret\n", "tokens.txt": "harmless\n"})
    async with world.pool() as pool:
        await pool.delegate("Review this", diff="HEAD")
        await pool.delegate(steps(writes("notes.txt", "beta\n")), worktree=True)
        copied = contents(Path(world.child.received("session/new")[1]["cwd"]))
        assert await pool.apply("0.2") == ["notes.txt"]

    assert "+harmless" in world.child.prompts()[0] and "secret" not in world.child.prompts()[0]
    assert "tokens.txt" in copied and b"new secret\n" not in copied.values()
    assert world.git("hash-object", "token").strip() not in world.git(
        "cat-file", "--batch-all-objects", "--batch-check"
    )
    assert (world.project / "token").read_text() == "new secret\n"


async def test_a_python_that_was_built_without_copy_file_range_makes_worktrees_too(world, monkeypatch):
    monkeypatch.delattr("os.copy_file_range", raising=False)
    world.make_repository()
    async with world.pool() as pool:
        await pool.delegate(steps(writes("notes.txt", "beta\n")), worktree=True)
        assert "-alpha\n+beta" in await pool.diff("0.1")
