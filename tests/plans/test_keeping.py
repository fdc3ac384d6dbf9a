"""What becomes of a plan's work when it, or one of its tasks, is discarded, undone or pruned."""

import json

import pytest

from tests.plans.helpers import make, ran, saved, writes
from tests.workspaces.helpers import contents

pytestmark = pytest.mark.slow


def finished(world):
    """Returns the ids of its tasks."""
    make(world)
    tasks = {"a": writes(world, "a"), "b": writes(world, "b", "a")}
    done = world.cli("run", "--plan", saved(world, tasks), "--name", "day", "--format", "json")
    assert done.returncode == 0
    return {task["name"]: task["recordId"] for task in json.loads(done.stdout.splitlines()[-1])["tasks"]}


def worktrees(world):
    return list(world.state.glob("*/*/workspace.json"))


def test_prune_spares_a_plan_until_it_is_applied(world):
    finished(world)

    assert "Kept" in world.cli("prune", "--older-than", "0").stdout
    assert world.cli("apply", "day").returncode == 0 and len(contents(world.project)) == 4
    assert "Removed 1 session" in world.cli("prune", "--older-than", "0").stdout and worktrees(world) == []


def test_the_work_of_a_task_that_has_joined_outlasts_its_worktree(world):
    tasks = finished(world)
    assert world.cli("discard", tasks["a"]).returncode == 0

    done = world.cli("run", "--resume", "day", "--branch", "work")

    assert done.returncode == 0, done.stderr
    assert ran(world) == ["a", "b"] and world.git("diff", "--name-only", "HEAD", "work") == "parts/a\nparts/b\n"


def test_the_work_of_a_removed_task_does_not_land_unseen_after_its_worktree_was_discarded(world):
    tasks = finished(world)
    world.cli("discard", tasks["b"])
    saved(world, {"a": writes(world, "a")})

    done = world.cli("run", "--resume", "day", "--apply")

    assert done.returncode and "work of b cannot be taken out" in done.stderr
    assert world.git("status", "--short") == ""


def test_a_task_that_was_undone_and_discarded_runs_again(world):
    tasks = finished(world)
    assert (world.cli("undo", tasks["b"]).returncode, world.cli("discard", tasks["b"]).returncode) == (0, 0)

    assert world.cli("run", "--resume", "day", "--apply").returncode == 0
    assert ran(world) == list("abb") and "parts/b" in contents(world.project)
