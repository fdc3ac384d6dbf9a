"""Work can always be reached, and a workspace with none holds nothing back."""

import asyncio
import json
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sidecar.base.errors import Refused
from tests.pool.helpers import HANG, tool, writes
from tests.support.editor import eventually
from tests.support.jail import shell
from tests.support.releases import SECOND, released
from tests.support.world import steps
from tests.workspaces.helpers import contents, put

pytestmark = pytest.mark.slow

RELEASED = "aeeed6767fd288a1"


def rename_project(world, monkeypatch):
    world.project = world.project.rename(world.root / "renamed")
    monkeypatch.chdir(world.project)


async def test_work_outlives_a_damaged_ledger_and_a_renamed_project(either, monkeypatch):
    either.make_repository()
    outcome, _ = await either.run(writes("notes.txt", "beta\n"), worktree=True, policy="edit")
    with open(either.state / "ledger.sqlite3", "r+b") as ledger:
        ledger.seek(4096)
        ledger.write(b"\xff" * 4096)
    rename_project(either, monkeypatch)

    assert outcome.record_id[:8] in either.cli("sessions").stdout
    monkeypatch.chdir(either.home)
    assert "Run this command in the folder where it is now" in either.cli("apply", outcome.record_id[:8]).stderr
    monkeypatch.chdir(either.project)
    assert either.cli("apply", outcome.record_id[:8]).stdout == "Applied:\n  notes.txt\n"
    assert contents(either.project) == {"notes.txt": b"beta\n"}


async def test_sessions_marks_unapplied_work_and_prune_keeps_only_that(world):
    world.make_repository()
    idle, _ = await world.run("Hello", worktree=True)
    busy, _ = await world.run(writes("notes.txt", "beta\n"), worktree=True, policy="edit")

    listed = [json.loads(line)["unapplied"] for line in world.cli("sessions", "--format", "json").stdout.splitlines()]
    assert listed == [[busy.record_id], []]
    assert f"worktree of {busy.record_id[:8]} first" in world.cli("prune", "--older-than", "0").stdout
    assert [each.name for each in world.state.glob("workspaces/[!.]*")] == [busy.record_id] != [idle.record_id]


def as_released(world):
    """The ledger and the git worktree that commit 8aeac71 leaves."""
    put(world.project, {"gone.txt": "x"})
    world.make_repository()
    base = world.git("commit-tree", "-m", "Uncommitted work", "-p", "HEAD", "HEAD^{tree}").strip()
    tree = world.state / "worktrees" / RELEASED
    world.git("worktree", "add", "--quiet", "--detach", str(tree), base)
    put(tree, {"notes.txt": "beta", "gone.txt": None})
    script = (Path(__file__).parent.parent / "fixtures/worktree-v1/ledger.sql").read_text()
    with closing(sqlite3.connect(world.state / "ledger.sqlite3")) as ledger:
        ledger.executescript(script.replace("@ROOT@", str(world.root)).replace("@BASE@", base))


@pytest.mark.parametrize("renamed", [False, True])
def test_a_worktree_of_the_first_release_opens_applies_and_is_undone(world, monkeypatch, renamed):
    as_released(world)
    if renamed:
        rename_project(world, monkeypatch)

    assert RELEASED[:8] in world.cli("sessions").stdout and "Kept" in world.cli("prune", "--older-than", "0").stdout
    assert "-alpha\n+beta" in world.cli("diff", RELEASED).stdout
    assert world.cli("apply", RELEASED).stdout == "Applied:\n  gone.txt\n  notes.txt\n"
    assert contents(world.project) == {"notes.txt": b"beta"} and len(world.git("worktree", "list").splitlines()) == 1
    assert world.cli("undo", RELEASED).returncode == 0
    assert contents(world.project) == {"notes.txt": b"alpha\n", "gone.txt": b"x"}


async def test_a_child_goes_on_in_a_worktree_of_the_first_release(either):
    as_released(either)
    with closing(sqlite3.connect(either.state / "ledger.sqlite3")) as ledger, ledger:
        ledger.execute("UPDATE sessions SET kind = 'editor'")
        ledger.execute(
            "INSERT INTO records (id, session_id, child_id, engine, policy, created, terms, delivery) "
            "SELECT 'lead', session_id, '0', 'lead', 'passthrough', created, '{}', 'none' FROM records"
        )
        mode = either.config["policies"]["edit"]["sandbox"]
        ledger.execute(
            "UPDATE records SET terms = json_set(terms, '$.policy.sandbox', ?) WHERE child_id = '0.1'", [mode]
        )
    async with either.editor(session=False) as editor:
        await editor.open("session/resume", sessionId="33833c2e1a888b11")
        await editor.prompt("/send 0.1 write more.txt more")
        await editor.prompt("/apply 0.1")

    assert contents(either.project) == {"notes.txt": b"beta", "more.txt": b"more"}


async def test_the_command_line_waits_for_a_grandchild_as_the_pool_does(world):
    world.configure({"children": {"max_depth": 2}})
    world.make_repository()
    leaf = world.mock("leaf")
    async with world.pool() as pool:
        outcome = await pool.delegate(steps(tool("delegate", task="Hello", engine="leaf")), worktree=True)
        following = asyncio.create_task(pool.send("0.1.1", HANG))
        await eventually(lambda: len(leaf.prompts()) == 2)

        with pytest.raises(Refused, match="still running"):
            await pool.discard("0.1")
        assert "still running" in world.cli("discard", outcome.record_id).stderr
        await pool.stop("0.1.1")
        await following


async def test_prune_keeps_what_a_warm_follow_up_wrote_before_a_kill(either):
    either.make_repository()
    async with either.forked_editor() as editor:
        await editor.open()
        await editor.prompt(f"/delegate child --worktree {steps({'say': 'Nothing yet'})}")
        written = either.child.folder / "written"
        follow_up = steps(shell("echo kept > late.txt", f"touch {written}", "sleep 60"))
        sending = editor.prompt(f"/send 0.1 {follow_up}")
        await eventually(written.exists)
        os.kill(editor.pid, signal.SIGKILL)
        sending.cancel()
    await eventually(lambda: not either.leftovers())
    either.cli("prune", "--older-than", "0")

    (folder,) = either.state.glob("workspaces/[!.]*")
    assert folder.name[:8] in either.cli("sessions").stdout and "+kept" in either.cli("diff", folder.name).stdout


async def test_a_worktree_of_the_second_release_takes_a_follow_up_and_is_checked_applied_and_undone(either):
    put(either.project, {".gitignore": "data\n", "data/big": bytes(9 << 20), "gone": "soon"})
    either.make_repository()
    task = steps(shell("echo first > a.txt", "rm gone"))
    old = released(either, SECOND)("run", "--worktree", "--format", "json", task)
    attempt = json.loads(old.stdout.splitlines()[-1])["outcome"]["recordId"]
    assert json.loads((either.state / "workspaces" / attempt / "workspace.json").read_text())["format"] == 1

    assert either.cli("send", attempt, steps(shell("cat a.txt", "echo second > b.txt"))).stdout == "first\n"
    assert either.cli("check", attempt, "--check", "cat a.txt b.txt").stdout == "first\nsecond\n"
    assert either.cli("apply", attempt).stdout.split() == ["Applied:", "a.txt", "b.txt", "gone"]
    assert either.cli("undo", attempt).returncode == 0 and either.git("status", "--short") == ""
