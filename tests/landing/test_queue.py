"""`land`."""

import json
import os
import random
import subprocess

import pytest

from sidecar.workspaces.apply.journal import Journal
from tests.checks.helpers import writing
from tests.landing.helpers import UNIQUE, attempt, counted, make, parts, task, with_line
from tests.pool.helpers import leading
from tests.support.scripts import User
from tests.workspaces.helpers import contents, put

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("bad", "most_runs"), [(None, 1), (0, 12), (19, 12)])
async def test_twenty_attempts_land_with_few_runs(world, bad, most_runs):
    make(world)
    check, runs = counted(world)
    async with world.pool() as pool:
        for number in range(20):
            await attempt(pool, {f"parts/{number}": f"{number + 100}\n"}, check)
        put(world.project, {"parts/mine": f"{100 + bad}\n" if bad is not None else "2\n"})
        runs.write_text("")
        result = await pool.land(passed=True)

    assert [each.child_id for each in result.set_aside] == ([] if bad is None else [f"0.{bad + 1}"])
    assert len(result.landed) + len(result.set_aside) == 20 and len(parts(world)) == 2 + len(result.landed)
    assert 0 < len(runs.read_text()) <= most_runs and [each.status for each in result.checks] == ["passed"]


async def test_passed_takes_what_apply_would_and_nothing_that_was_undone(world):
    make(world)
    records = []
    for files in ({"parts/a": "2\n"}, {"parts/failed": "1\n"}, {"parts/undone": "3\n"}, {"parts/b": "2\n"}):
        async with world.pool() as pool:
            records.append((await attempt(pool, files)).record_id)
    async with world.pool() as pool:
        await attempt(pool, {".envrc": "x\n"})
        best = await attempt(pool, {"parts/c": "4\n"}, tries=2)
    world.cli("apply", records[2])
    world.cli("undo", records[2])

    done = world.cli("land", "--passed", "--format", "json")
    result = json.loads(done.stdout)

    assert (done.returncode, parts(world)) == (7, ["a", "c", "first"])
    assert [each["recordId"] for each in result["landed"]] == [records[0], best.record_id]
    assert sorted(each["reason"] for each in result["setAside"]) == ["check", "held_back"]
    assert world.cli("undo", records[0]).returncode == 0 and parts(world) == ["c", "first"]


@pytest.mark.parametrize("door", ["run", "python", "slash", "tool"])
async def test_one_that_conflicts_goes_back_to_its_child_and_then_lands(world, door):
    make(world)
    world.configure(
        {"children": {"allowed_policies": ["edit"]}, "policies": {"edit": {"by_kind": {"execute": "allow"}}}}
    )
    world.mock("child", always=[writing({"code.txt": with_line(3, "both")}), {"say": "Resolved"}])
    tasks = [task({"code.txt": with_line(3, word)}) for word in ("one", "other")]
    if door == "run":
        for each in tasks:
            world.cli("run", "--worktree", "--check", UNIQUE, each)
        done = world.cli("land", "--passed", "--retries", "1")
        assert done.returncode == 0 and "Landed 2 of 2" in done.stdout
    elif door == "python":
        async with world.pool() as pool:
            ids = [(await pool.delegate(each, worktree=True, check=UNIQUE)).child_id for each in tasks]
            assert len((await pool.land(*ids, retries=1)).landed) == 2
    elif door == "slash":
        async with world.editor() as editor:
            for each in tasks:
                await editor.prompt(f"/delegate --worktree --check true {each}")
            await editor.prompt("/land --passed --retries 1")
        assert "Landed 2 of 2" in editor.text()
    else:
        async with leading(world, on_ask=(user := User(True, True))) as lead:
            for each in tasks:
                await lead.delegate(task=each, worktree=True, check=UNIQUE)
            result = await lead.land(passed=True, retries=1)
            assert len(result["landed"]) == 2 and "reworked" in str(result["notes"])
        assert len(user.asked) == 2 and "passed" in user.asked[0].verdict

    assert contents(world.project)["code.txt"].decode() == with_line(3, "both")


@pytest.mark.parametrize("branch", [None, "day"])
async def test_one_that_comes_back_must_still_pass_the_checks_of_those_that_have_landed(world, branch):
    make(world)
    async with world.pool() as pool:
        await attempt(pool, {"parts/a": "2\n"})
        await attempt(pool, {"parts/b": "2\n"}, "true")
        result = await pool.land(passed=True, retries=1, branch=branch)

    assert [each.child_id for each in result.landed] == ["0.1"] and "b" not in parts(world)
    assert [each.reason for each in result.set_aside] == ["check"] and "could not land" in world.child.prompts()[-1]


def killed_in(world, words, step):
    """Run a command in a fork that dies before this step of its journal, or just after its commit."""
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    from sidecar.cli.commands import cli

    do = Journal._do
    done = []

    def count(journal, each):
        done.append(each)
        if len(done) == step:
            os._exit(9)
        do(journal, each)

    Journal._do = count
    Journal.clear_up = lambda journal: os._exit(9)
    try:
        cli.main(words, standalone_mode=False)
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("LAND_SEEDS", "2"))))
def test_random_landings_with_edits_and_kills_keep_the_check_green_and_lose_nothing(world, seed):
    dice = random.Random(seed)
    make(world)
    own = {}
    for turn in range(3):
        for number in range(3):
            name = f"parts/{turn}-{number}"
            files = {name: f"{dice.randrange(2, 14)}\n"}
            if dice.random() < 0.4:
                files["code.txt"] = with_line(dice.choice([3, 15]), name)
            world.cli(
                "run", "--worktree", "--check", UNIQUE, "--retries", "0", "--name", f"j{turn}{number}", task(files)
            )
            own[f"j{turn}{number}"] = name
        taken = {path.read_text() for path in (world.project / "parts").iterdir()}
        put(
            world.project, {f"parts/mine{turn}": dice.choice([f"{n}\n" for n in range(2, 20) if f"{n}\n" not in taken])}
        )
        killed_in(world, ["land", "--passed"], dice.randrange(1, 6))
        world.cli("sessions")
        assert subprocess.run(UNIQUE, shell=True, check=False).returncode == 0
        assert world.cli("land", "--passed").returncode in (0, 7)
        assert subprocess.run(UNIQUE, shell=True, check=False).returncode == 0

    landed = [job for job, name in own.items() if (world.project / name).exists()]
    assert landed and all(name in world.cli("diff", job).stdout for job, name in own.items())
    for job in sorted(landed, reverse=True):
        undone = world.cli("undo", job)
        assert undone.returncode == 0 or "conflict" in undone.stderr
        assert (world.project / own[job]).exists() == bool(undone.returncode)
