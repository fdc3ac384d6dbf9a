"""`acp-sidecar check`."""

import json

import pytest

from tests.checks.helpers import checked
from tests.support.remote import remote_machine
from tests.workspaces.helpers import exactly

pytestmark = pytest.mark.slow


async def test_it_runs_on_a_copy_of_the_present_files_and_leaves_nothing(either):
    either.make_repository()
    (either.project / "notes.txt").write_text("unsaved in git\n")
    before = exactly(either.project, git=False)
    passed = either.cli("check", "--check", "cat notes.txt; touch litter")
    failed = either.cli("check", "--check", "exit 3", "--format", "json")

    assert (passed.returncode, passed.stdout) == (0, "unsaved in git\n"), passed.stderr
    assert (failed.returncode, json.loads(failed.stdout)["exitCode"]) == (7, 3)
    assert exactly(either.project, git=False) == before and not [*either.state.glob("workspaces/[!.]*")]


async def test_it_runs_an_attempts_own_check_or_another(either):
    either.make_repository()
    attempt = (await checked(either, "ls made", "touch made")).record_id[:8]

    assert either.cli("check", attempt).stdout == "made\n"
    assert either.cli("check", attempt, "--check", "ls other").returncode == 7
    either.cli("apply", attempt)
    assert "with no id" in either.cli("check", attempt).stderr


async def test_a_remote_attempt_is_checked_where_it_ran(world):
    world.make_repository()
    remote_machine(world)
    world.configure({"children": {"allowed_environments": ["box"]}})
    attempt = (await checked(world, "ls made", "touch made", on="box")).record_id[:8]
    done = world.cli("check", attempt, "--check", "ls made; echo $REMOTE")

    assert (done.returncode, done.stdout) == (0, "made\nbox\n"), done.stderr


async def test_it_works_outside_a_repository(layered):
    done = layered.cli("check", "--check", "cat notes.txt; touch litter")

    assert (done.returncode, done.stdout) == (0, "alpha\n") and not (layered.project / "litter").exists()


def test_with_no_check_it_says_how_to_get_one(world):
    done = world.cli("check")

    assert done.returncode == 2 and "acp-sidecar init" in done.stderr
