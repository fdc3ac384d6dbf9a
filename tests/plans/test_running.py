"""A plan runs its tasks in order on its own copy, and goes on where it has stopped."""

import os
import random
import subprocess
import time

import pytest

from sidecar.base.errors import Refused
from tests.plans.helpers import make, ran, saved, statuses, writes
from tests.pool.helpers import leading
from tests.support.jail import require_layers, shell
from tests.support.remote import remote_machine
from tests.support.scripts import User
from tests.support.world import SIDECAR, steps
from tests.workspaces.helpers import contents

pytestmark = pytest.mark.slow

JSON = ("--format", "json")


def diamond(world, **options):
    return {
        "top": writes(world, "top"),
        "left": writes(world, "left", "top", **options),
        "right": writes(world, "right", "top", tries=2),
        "bottom": writes(world, "bottom", "left", "right", **options),
    }


@pytest.mark.parametrize("where", ["copy", "overlay", "remote"])
async def test_each_task_starts_from_those_that_it_needs_and_gets_a_commit(world, where):
    make(world)
    if where == "overlay":
        await require_layers(world)
    options = {}
    if where == "remote":
        remote_machine(world)
        options = {"on": "box"}
    review = {"task": steps(shell("cat parts/bottom")), "policy": "review", "needs": ["bottom"]}
    plan = saved(world, diamond(world, **options) | {"review": review})
    done = world.cli("run", "--plan", plan, "--branch", "day", "--yes", *JSON)

    assert done.returncode == 0 and set(statuses(done).values()) == {"succeeded"}
    assert world.git("status", "--short") == "" and world.git("rev-list", "--count", "HEAD..day") == "4\n"
    assert world.git("show", "day:parts/bottom").split().count("top") == 2
    assert any("+++ b/parts/bottom" in each for each in world.child.prompts())
    assert any("Wrote left" in each and "Wrote right" in each for each in world.child.prompts())


def test_a_failed_task_skips_those_that_need_it_and_a_resume_repeats_only_what_it_must(world):
    make(world)
    tasks = {
        "a": writes(world, "a"),
        "b": writes(world, "b", then="touch parts/bad"),
        "c": writes(world, "c", "b"),
        "d": writes(world, "d", "a"),
        "e": writes(world, "e"),
    }
    done = world.cli("run", "--plan", saved(world, tasks), "--name", "day", "--apply", *JSON)
    assert (done.returncode, contents(world.project).keys()) == (7, {"notes.txt", "parts/first"})
    assert statuses(done) == {"a": "succeeded", "b": "failed", "c": "skipped", "d": "succeeded", "e": "succeeded"}

    saved(world, tasks | {"b": writes(world, "b"), "a": writes(world, "a", then="echo new >> parts/a")})
    done = world.cli("run", "--resume", "day", *JSON)

    assert done.returncode == 0 and ran(world) == list("aabbcdde")
    assert contents(world.project)["parts/d"].split() == [b"first", b"first", b"a", b"new", b"d"]
    assert len(contents(world.project)) == 7


def test_the_users_files_change_only_once_the_whole_has_passed(world):
    make(world)
    tasks = {"a": writes(world, "a", check=""), "b": writes(world, "b", then="touch parts/bad", check="")}
    done = world.cli("run", "--plan", saved(world, tasks), "--name", "day", "--apply", *JSON)

    assert (done.returncode, world.cli("apply", "day").returncode) == (7, 7)
    assert world.git("status", "--short") == "" and "parts/bad" in world.cli("diff", "day").stdout


def test_tasks_that_conflict_are_merged_by_the_later_ones_retry(world):
    make(world)
    world.mock("child", always=[shell("echo both > notes.txt")])
    tasks = {name: writes(world, name, then=f"echo {name} > notes.txt") for name in "ab"}
    done = world.cli("run", "--plan", saved(world, tasks, retries=1), "--apply")

    assert done.returncode == 0 and contents(world.project)["notes.txt"] == b"both\n"


@pytest.mark.parametrize("answered", ["task", "plan"])
def test_a_question_holds_up_only_those_that_need_its_task(world, answered):
    make(world)
    world.mock("child", always=[shell("echo blue > parts/a")])
    tasks = {
        "a": {"task": steps({"say": "QUESTION: Which colour?"})},
        "b": writes(world, "b", "a"),
        "c": writes(world, "c"),
    }
    done = world.cli("run", "--plan", saved(world, tasks), "--name", "day", "--apply", *JSON)
    assert (done.returncode, statuses(done)) == (7, {"a": "question", "b": "skipped", "c": "succeeded"})

    shown = world.cli("wait", "day").stderr
    assert "Which colour?" in shown
    if answered == "task":
        [attempt] = [line.split()[2] for line in shown.splitlines() if line.startswith("question ")]
        assert world.cli("send", attempt, "Blue").returncode == 0
        assert world.cli("run", "--resume", "day").returncode == 0
    else:
        assert world.cli("send", "day", "Blue").returncode == 0

    assert contents(world.project)["parts/b"] == b"first\nblue\nb\n" and ran(world) == ["b", "c"]


async def test_a_program_and_an_editor_run_a_plan(world):
    make(world)
    async with world.pool() as pool:
        outcome = await pool.delegate(plan={"check": "true", "tasks": {"a": writes(world, "a")}}, apply=True)
    async with world.editor() as editor:
        await editor.prompt(f"/delegate --plan {saved(world, {'b': writes(world, 'b', then='cat parts/a')})} --apply")

    assert [task.status for task in outcome.tasks] == ["succeeded"] and "1 of 1 tasks succeeded" in editor.text()
    assert contents(world.project).keys() >= {"parts/a", "parts/b"}


async def test_a_leads_plan_asks_once_before_it_starts_and_is_held_to_the_caps(world):
    make(world)
    world.configure({"children": {"max_total": 4}})
    async with leading(world, on_ask=(user := User(False, True))) as lead:
        with pytest.raises(Refused, match="max_total"):
            await lead.delegate(plan={"tasks": {name: writes(world, name) for name in "abcde"}})
        plan = {"check": "true", "tasks": {"a": writes(world, "a"), "b": writes(world, "b", "a")}}
        with pytest.raises(Refused, match="said no"):
            await lead.delegate(plan=plan)
        assert ran(world) == []
        outcome = await lead.delegate(plan=plan)

    assert [task["status"] for task in outcome["tasks"]] == ["succeeded"] * 2
    assert len(user.asked) == 2 and "the policy edit" in user.asked[1].detail


def test_what_a_file_cannot_grant_needs_the_users_yes(world):
    make(world)
    (world.root / "outside.txt").write_text("x")
    tasks = {"a": writes(world, "a", policy="full"), "b": writes(world, "b", attach=str(world.root / "outside.txt"))}
    done = world.cli("run", "--plan", saved(world, tasks))

    assert (done.returncode, ran(world)) == (2, [])
    assert "the policy full, for a" in done.stderr and "outside.txt, for b" in done.stderr and "--yes" in done.stderr


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLAN_SEEDS", "2"))))
def test_after_a_kill_at_any_point_a_resume_gives_what_an_unbroken_run_does(world, seed):
    dice = random.Random(seed)
    make(world)
    names = list("abcde")
    needs = {name: dice.sample(names[:number], dice.randint(0, min(number, 2))) for number, name in enumerate(names)}
    expected = {"first": "first\n"}
    for name in names:
        expected[name] = "".join(expected[each] for each in ("first", *needs[name])) + f"{name}\n"
    plan = saved(world, {name: writes(world, name, *needs[name]) for name in names})

    command = [*SIDECAR, "run", "--plan", plan, "--name", "day", *JSON]
    finished = set()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as owner:
        events = (line for line in owner.stdout if any(word in line for word in ("child_spawned", "child_completed")))
        for _, line in zip(range(dice.randint(2, 10)), events, strict=False):
            finished.update(name for name in names if "child_completed" in line and f'Wrote {name}"' in line)
        time.sleep(dice.uniform(0.15, 0.6))
        owner.kill()
    done = world.cli("run", "--resume", "day", "--apply")

    assert done.returncode == 0, done.stderr
    assert {path.name: path.read_text() for path in (world.project / "parts").iterdir()} == expected
    assert [ran(world).count(name) for name in finished] == [1] * len(finished)


def test_a_task_with_a_check_must_change_something(world):
    make(world)
    idle = {"task": steps({"say": "Done"})}
    tasks = {"work": writes(world, "work"), "idle": idle, "free": idle | {"check": ""}}
    done = world.cli("run", "--plan", saved(world, tasks), "--apply", *JSON)

    assert statuses(done) == {"work": "succeeded", "idle": "failed", "free": "succeeded"}
    assert done.returncode == 7 and world.git("status", "--short") == ""
    assert done.stdout.splitlines()[-1].count("it changed nothing") == 2
