"""A job outlives whoever has detached it."""

import json

import pytest

from tests.support.editor import eventually
from tests.support.jail import shell
from tests.support.world import steps
from tests.workspaces.helpers import contents

pytestmark = pytest.mark.slow


def gated(world, *more):
    return steps({"until": str(world.root / "gate")}, shell("echo beta > notes.txt"), *more)


def test_it_goes_on_after_its_starter_and_wait_ends_as_run_would_have(world):
    world.make_repository()
    started = world.cli("run", "--detach", "--worktree", "--tries", "2", "--check", "true", "--apply", gated(world))
    assert started.returncode == 0 and contents(world.project) == {"notes.txt": b"alpha\n"}

    (world.root / "gate").touch()
    done = world.cli("wait", started.stdout.strip(), "--format", "json")

    assert done.returncode == 0 and json.loads(done.stdout.splitlines()[-1])["applied"]
    assert contents(world.project) == {"notes.txt": b"beta\n"}


def test_stop_ends_all_of_its_attempts_and_its_process(world):
    world.make_repository()
    world.cli(
        "run", "--detach", "--name", "job", "--worktree", "--tries", "2", "--check", "true", "--apply", gated(world)
    )

    assert world.cli("stop", "job").stdout.count("Stopped") == 2
    assert world.cli("wait").returncode == 130


def test_what_keeps_it_from_starting_is_told_at_once(world):
    world.configure({"engines": {"gone": {"command": "no-such-agent"}}})
    done = world.cli("run", "--detach", "-e", "gone", "Go")

    assert (done.returncode, done.stdout) == (4, "") and "no-such-agent" in done.stderr


def test_it_stops_at_the_sessions_cost_limit(world):
    world.configure({"limits": {"session_cost_usd": 1}})
    cost = {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": {"amount": 2, "currency": "USD"}}
    world.cli("run", "--detach", steps({"update": cost}, {"hang": True}))
    done = world.cli("wait")

    assert done.returncode == 1 and "session_cost_usd" in done.stderr


async def test_a_thread_gets_the_result_when_it_is_next_open(world):
    world.make_repository()
    async with world.editor() as editor:
        await editor.prompt(f"/delegate --detach --name job --worktree {gated(world, {'say': 'All done'})}")
    (world.root / "gate").touch()
    async with world.editor(session=False) as again:
        await again.open("session/load", sessionId=editor.session)
        await eventually(lambda: "has ended" in again.text())
        await again.prompt("/apply job")

    assert "All done" in again.text().partition("has ended")[2] and contents(world.project) == {"notes.txt": b"beta\n"}


async def test_a_program_can_detach_a_job_and_wait_for_it(world):
    async with world.pool() as pool:
        job = await pool.spawn(steps({"say": "Hello"}), detach=True)

        assert (await pool.wait(job)).answer == "Hello"
