"""A finished child keeps its process for a follow-up, and no guarantee is lost by it."""

import asyncio
import os
import sys

import psutil
import pytest

from tests.pool.helpers import writes
from tests.support.editor import eventually
from tests.support.jail import plant, require_layers, shell
from tests.support.scripts import call
from tests.support.world import stands_still, steps

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only there is a process kept")]
OK = steps({"say": "ok"})
SCRIBBLE = """
import threading, time
def scribble():
    while True:
        open("notes.txt", "a").write("x")
        time.sleep(0.001)
threading.Thread(target=scribble, daemon=True).start()
"""


def starts(world):
    return len(world.child.received("initialize"))


@pytest.fixture
async def layered(world):
    await require_layers(world)
    plant(world.project / "src/code.txt", "first\n")
    world.make_repository()
    return world


async def test_a_follow_up_goes_to_the_same_process_with_nothing_but_its_message(world):
    async with world.pool() as pool:
        await pool.delegate(OK)
        assert [*map(stands_still, world.agents())] == [True]
        outcomes = [await pool.send("0.1", steps({"say": word})) for word in ("two", "three")]

    assert [(each.answer, each.notes) for each in outcomes] == [("two", []), ("three", [])]
    assert starts(world) == 1 and world.child.prompts()[-1] == steps({"say": "three"})


@pytest.mark.parametrize("end", ["expiry", "the pool's end"])
async def test_it_changes_no_file_after_its_outcome_not_even_as_it_ends(world, end):
    world.configure({"children": {"warm_s": 0.3 if end == "expiry" else 300}})
    async with world.pool() as pool:
        await pool.delegate(steps({"python": SCRIBBLE}, {"sleep": 0.05}, {"say": "ok"}), policy="edit")
        written = (world.project / "notes.txt").read_text()
        await eventually(lambda: end != "expiry" or not world.leftovers())

    assert "x" in written and (world.project / "notes.txt").read_text() == written


async def test_only_the_newest_are_kept_and_the_others_reload(world):
    world.configure({"children": {"max_warm": 2}})
    world.mock("child", reloads=True)
    async with world.pool() as pool:
        for _ in range(3):
            await pool.delegate(OK)
        await eventually(lambda: len(world.agents()) == 2)
        assert [(await pool.send(each, OK)).answer for each in ("0.2", "0.3", "0.1")] == ["ok"] * 3

    assert starts(world) == 4 and len(world.child.received("session/resume")) == 1


async def test_one_that_died_while_it_waited_is_started_again(world):
    async with world.pool() as pool:
        await pool.delegate(OK)
        world.agents()[0].kill()
        await eventually(lambda: not world.leftovers())
        assert (await pool.send("0.1", OK)).answer == "ok" and starts(world) == 2


async def test_one_whose_command_still_runs_ends_with_its_turn(world):
    server = {"python": "import subprocess; subprocess.Popen(['sleep', '600'])"}
    async with world.pool() as pool:
        outcome = await pool.delegate(steps(call("execute", then=[server]), {"say": "ok"}), policy="full")
        assert outcome.status == "completed" and world.leftovers() == []


async def test_one_that_is_writing_to_a_database_is_not_stopped_there(world):
    hold = "import sqlite3; agent.db = sqlite3.connect('own.db'); agent.db.execute('begin immediate')"
    async with world.pool() as pool:
        outcome = await pool.delegate(steps({"python": hold}, {"say": "ok"}))
        assert outcome.status == "completed" and world.leftovers() == []


async def test_a_limit_on_memory_holds_in_a_follow_up(world):
    world.configure({"limits": {"max_memory_mb": 100}})
    async with world.pool() as pool:
        await pool.delegate(OK)
        outcome = await pool.send("0.1", steps({"python": "agent.heap = b'x' * (150 << 20)"}, {"hang": True}))

    assert (outcome.error_class, starts(world)) == ("limit", 1)


async def test_nothing_is_left_when_the_sidecar_is_killed(world):
    async with world.editor(spawn=True) as editor:
        await editor.prompt(f"/delegate child {OK}")
        assert any(map(stands_still, world.agents()))
        psutil.Process(editor.process.pid).kill()
        await eventually(lambda: not world.leftovers())


async def test_a_reviewer_sees_what_the_user_has_changed_since(layered):
    look = steps(shell("cat src/code.txt src/new.txt notes.txt 2>/dev/null; ls src"))
    async with layered.pool() as pool:
        before = await pool.delegate(look, policy="review")
        os.replace(plant(layered.project / "src/saved", "second\n"), layered.project / "src/code.txt")
        plant(layered.project / "src/new.txt", "new\n")
        (layered.project / "notes.txt").unlink()
        after = await pool.send("0.1", look)

    assert before.answer.split() == ["first", "alpha", "code.txt"]
    assert after.answer.split() == ["second", "new", "code.txt", "new.txt"] and starts(layered) == 1


@pytest.mark.parametrize("name", ["src/code.txt", "untracked.txt"])
async def test_what_a_reviewer_wrote_never_covers_the_users_file(layered, name):
    async with layered.pool() as pool:
        await pool.delegate(steps(shell(f"echo its > {name}; echo done")), policy="review")
        plant(layered.project / name, "mine\n")
        assert (await pool.send("0.1", steps(shell(f"cat {name}")))).answer == "mine"


async def test_nor_does_what_it_wrote_in_an_added_folder(layered):
    file = plant(layered.root / "library/code.txt")
    async with layered.pool() as pool:
        await pool.delegate(steps(shell(f"echo its > {file}; echo done")), policy="review", add_dir=[file.parent])
        plant(file, "mine\n")
        assert (await pool.send("0.1", steps(shell(f"cat {file}")))).answer == "mine"


@pytest.mark.parametrize("there_before", [False, True])
@pytest.mark.parametrize("policy", ["review", "edit"])
async def test_a_hidden_file_that_the_user_saves_meanwhile_stays_hidden(layered, policy, there_before):
    layered.configure({"policies": {policy: {"hidden": [".env"]}}})
    if there_before:
        plant(layered.project / ".env", "OLD")
    async with layered.pool() as pool:
        await pool.delegate(OK, policy=policy)
        os.replace(plant(layered.project / "saved", "SECRET"), layered.project / ".env")
        assert (await pool.send("0.1", steps(shell("cat .env 2>/dev/null; echo end")))).answer == "end"


async def test_each_turn_names_its_own_changes_and_a_protected_file_of_the_users_is_left_alone(layered):
    async with layered.pool() as pool:
        first = await pool.delegate(steps(shell("echo 1 > one.txt; echo ok")), policy="edit")
        plant(layered.project / "users.txt")
        second = await pool.send("0.1", steps(shell("echo 2 > two.txt; echo ok")))
        assert (first.changed_files, second.changed_files, starts(layered)) == (["one.txt"], ["two.txt"], 1)
        settings = plant(layered.project / ".mcp.json", "{}")
        await pool.send("0.1", steps(shell("echo x > .mcp.json; echo ok")))
        plant(layered.project / "opencode.json", "{}")

    assert settings.read_text() == (layered.project / "opencode.json").read_text() == "{}"


async def test_the_covers_leave_the_project_with_each_turn_and_protect_it_again_in_the_next(layered):
    before = sorted(os.listdir(layered.project))
    intrude = steps(shell("exec 2>/dev/null; rm -r .claude; mkdir .claude; echo x > .claude/settings.json || echo no"))
    async with layered.pool() as pool:
        await pool.delegate(OK, policy="edit")
        for _ in range(2):
            assert sorted(os.listdir(layered.project)) == before
            assert (await pool.send("0.1", intrude)).answer == "no" and starts(layered) == 1
        settings = plant(layered.project / ".claude/settings.json", "mine")
        assert (await pool.send("0.1", intrude)).answer == "no" and settings.read_text() == "mine"


@pytest.mark.parametrize("kind", ["copy", "overlay"])
async def test_a_worktree_goes_on_and_can_be_applied_from_a_shell_while_its_child_is_warm(world, kind):
    if kind == "overlay":
        await require_layers(world)
    world.make_repository()
    async with world.pool() as pool:
        await pool.delegate(steps(writes("one.txt", "1")), policy="edit", worktree=True)
        outcome = await pool.send("0.1", steps(writes("two.txt", "2")))
        assert (outcome.changed_files, starts(world)) == (["one.txt", "two.txt"], 1)

        done = await asyncio.to_thread(world.cli, "apply", outcome.record_id)
        assert done.returncode == 0 and (world.project / "two.txt").read_text() == "2"


async def test_a_worktree_that_another_has_opened_meanwhile_is_mounted_anew(layered):
    async with layered.pool() as pool:
        await pool.delegate(steps(writes("one.txt", "1")), policy="edit", worktree=True)
        review = await pool.delegate(steps(shell("cat one.txt")), policy="review", diff="0.1")
        again = await pool.send("0.1", steps(shell("cat one.txt")))

    assert (review.answer, again.answer, starts(layered)) == ("1", "1", 3)


async def test_it_has_ended_before_its_worktree_is_applied(world):
    world.make_repository()
    async with world.pool() as pool:
        await pool.delegate(steps(writes("one.txt", "1")), policy="edit", worktree=True)
        await pool.discard("0.1")
        assert world.leftovers() == []
