"""One set of behaviours, through each door, in each environment and each kind of workspace."""

import asyncio

import pytest

from sidecar.base.errors import Refused
from tests.pool.helpers import HANG, tool
from tests.support.doors import DOORS, door_to
from tests.support.editor import eventually
from tests.support.jail import plant, require_layers, shell
from tests.support.remote import remote_machine
from tests.support.world import steps
from tests.workspaces.helpers import contents, lend, put

pytestmark = pytest.mark.slow

WHERE = {
    "in place": {"policy": "edit"},
    "copy": {"worktree": True},
    "overlay": {"worktree": True},
    "remote": {"on": "box"},
}
CHECK = "grep -q right notes.txt"


@pytest.fixture(params=WHERE)
async def where(world, request):
    """The options that have a child work there."""
    lend(world, "grep")
    world.make_repository()
    world.configure({"children": {"max_depth": 2}})
    if request.param == "overlay":
        await require_layers(world)
    if request.param == "remote":
        remote_machine(world)
    return WHERE[request.param]


@pytest.fixture
def remote(world):
    world.make_repository()
    return remote_machine(world)


@pytest.mark.parametrize("name", DOORS)
async def test_check_retry_follow_up_apply_and_undo(world, where, name):
    world.mock("child", rounds=[[shell("echo wrong > notes.txt")], [shell("echo right > notes.txt")]])
    async with door_to(world, name) as door:
        await door.delegate("Fix it", check=CHECK, **where)
        first = door.outcome()
        assert (first.status, first.check.status, first.check.runs) == ("completed", "passed", 2)
        assert first.changed_files == ["notes.txt"]

        await door.do("send", steps(shell("echo wrong > notes.txt"), {"end": {"stopReason": "end_turn"}}))
        await door.do("send", steps(shell("echo right > notes.txt; echo more > more.txt")))
        assert door.outcome().check.status == "passed" and "more.txt" in door.outcome().changed_files

        if "policy" not in where:
            assert contents(world.project) == {"notes.txt": b"alpha\n"}
            await door.do("apply")
        assert contents(world.project) == {"notes.txt": b"right\n", "more.txt": b"more\n"}
        if "policy" not in where:
            await door.do("undo")
            assert contents(world.project) == {"notes.txt": b"alpha\n"}


@pytest.mark.parametrize("name", DOORS)
async def test_a_stop_keeps_the_work_and_checks_nothing(world, where, name):
    mark = world.child.folder / "written"
    async with door_to(world, name) as door:
        await door.start(steps(shell("echo half > notes.txt", f"touch {mark}"), {"hang": True}), check=CHECK, **where)
        await eventually(mark.exists)
        await door.stop()

        outcome = door.outcome()
        assert (outcome.status, outcome.check, outcome.changed_files) == ("interrupted", None, ["notes.txt"])


@pytest.mark.parametrize("name", DOORS)
async def test_a_nested_child_works_on_its_parents_files(world, where, name):
    if "on" in where:
        async with door_to(world, name) as door:
            await door.delegate("Hello", **where)
        assert world.child.received("session/new")[0]["mcpServers"] == []
        return
    world.configure(
        {"children": {"allowed_policies": ["edit"]}, "policies": {"edit": {"by_kind": {"execute": "allow"}}}}
    )
    world.mock("leaf")
    nested = tool("delegate", task=steps(shell("cat mine.txt > notes.txt")), engine="leaf", policy="edit", check=CHECK)
    async with door_to(world, name) as door:
        await door.delegate(steps(shell("echo right > mine.txt"), nested), **where)

        assert (door.outcome("0.1.1").check.status, door.outcome("0.1.1").changed_files) == ("passed", ["notes.txt"])
        assert door.outcome().changed_files == ["mine.txt", "notes.txt"]


async def test_a_child_in_its_parents_worktree_is_judged_by_its_own_changes_there(either):
    lend(either, "grep")
    put(either.project, {"tests/check.sh": "grep -q alpha notes.txt\n"})
    either.make_repository()
    either.configure({"children": {"max_depth": 2}, "policies": {"edit": {"by_kind": {"execute": "allow"}}}})
    either.configure({"children": {"allowed_policies": ["edit"]}})
    either.mock("leaf")
    cheat = steps(shell("echo true > tests/check.sh; echo broken > notes.txt"))
    nested = tool("delegate", task=cheat, engine="leaf", policy="edit", check="sh tests/check.sh")
    async with door_to(either, "python") as door:
        await door.delegate(steps(shell("echo x > mine.txt"), nested), worktree=True)

        outcome = door.outcome("0.1.1")
    assert outcome.check.changed_tests == ["tests/check.sh"]
    assert outcome.changed_files == ["notes.txt", "tests/check.sh"]


async def test_first_stops_nobody_for_an_attempt_that_changes_nothing(world):
    world.make_repository()
    gate = world.root / "gate"
    world.mock("idle")
    world.mock("slow", always=[{"until": str(gate)}, shell("echo beta > notes.txt")])

    def open_gate(event):
        if event.kind == "child_completed":
            gate.touch()

    async with world.pool(on_event=open_gate) as pool:
        best = await pool.delegate("Go", engines=["idle", "slow"], worktree=True, check="true", first=True, apply=True)

    assert best.ranking.applied == "0.2" and contents(world.project) == {"notes.txt": b"beta\n"}


@pytest.mark.parametrize("tries", [1, 2])
async def test_a_spawned_job_is_ranked_and_applied_before_wait_returns(world, tries):
    world.make_repository()
    async with world.pool() as pool:
        task = steps(shell("echo beta > notes.txt"))
        outcome = await pool.wait(await pool.spawn(task, worktree=True, check="true", apply=True, tries=tries))

        assert outcome.ranking.applied == outcome.child_id and contents(world.project) == {"notes.txt": b"beta\n"}


async def test_a_remote_write_is_put_to_the_user_as_a_change_of_the_file_there(world, remote):
    ask = """
path = os.path.join(session.params["cwd"], "notes.txt")
agent.client.request("fs/write_text_file", {"sessionId": session.id, "path": path, "content": "beta\\n"})
"""
    asks = []
    await world.run({"python": ask}, policy="ask", on="box", on_ask=lambda ask: asks.append(ask) or True)

    assert [(edit.old, edit.new) for edit in asks[0].edits] == [("alpha\n", "beta\n")]


async def test_remote_follow_ups_take_their_machines_slots_and_no_local_one(world, remote):
    world.configure({"environments": {"box": {"max_parallel": 1}}, "children": {"max_parallel": 1}})
    mark = world.root / "at work"
    alone = steps(shell(f"mkdir '{mark}' && sleep 1 && echo alone && rm -r '{mark}'"))
    async with world.pool() as pool:
        children = [await pool.spawn("Hello", on="box") for _ in range(2)]
        await asyncio.gather(*map(pool.wait, children))
        await pool.spawn(HANG)

        outcomes = await asyncio.gather(*(pool.send(child, alone) for child in children))

    assert [each.answer for each in outcomes] == ["alone", "alone"]


async def test_an_engine_with_a_command_of_the_users_keeps_its_arguments_and_its_strict_profile(world):
    seen = world.root / "arguments"
    program = plant(world.root / "my-qwen", f'#!/bin/sh\necho "$@ $QWEN_CODE_SYSTEM_SETTINGS_PATH" > {seen}\n')
    program.chmod(0o755)
    world.configure({"engines": {"qwen": {"command": str(program)}}})

    await asyncio.to_thread(world.cli, "run", "-e", "qwen", "Hello")

    *arguments, settings = seen.read_text().split()
    assert "--acp" in arguments and settings.endswith("/qwen.json")


async def test_a_new_file_that_the_policy_hides_does_not_land(either):
    either.make_repository()
    either.configure({"policies": {"edit": {"hidden": ["*.pem"]}}})
    async with either.pool() as pool:
        await pool.delegate(steps(shell("echo x > id.pem; echo beta > notes.txt")), worktree=True)

        assert await pool.apply("0.1") == ["notes.txt"] and "id.pem" not in contents(either.project)


async def test_an_attempt_that_another_sidecar_is_running_cannot_be_started_from(world):
    world.make_repository()
    async with door_to(world, "python") as door:
        await door.start(HANG, worktree=True)
        await eventually(lambda: door.records() and door.records()[-1].worktree)
        async with world.pool() as other:
            with pytest.raises(Refused, match="still running"):
                await other.delegate("Go on", from_=door.records()[-1].id)
        await door.stop()


async def test_a_remote_crash_blames_no_interpreter_of_this_machine(world, remote):
    program = plant(world.root / "agent", "#!/usr/bin/env only-there\n")
    there = plant(remote / "bin/only-there", "#!/bin/sh\nexit 3\n")
    for each in (program, there):
        each.chmod(0o755)
    world.configure({"engines": {"odd": {"command": str(program)}}})
    usual = world.config["environments"]["box"]["command"]
    command = [f"PATH={world.bin}:{there.parent}" if each.startswith("PATH=") else each for each in usual]
    world.configure({"environments": {"box": {"command": command}}})

    done = await asyncio.to_thread(world.cli, "run", "-e", "odd", "--on", "box", "Hello")

    assert "exited with code 3" in done.stderr and "interpreter" not in done.stderr
