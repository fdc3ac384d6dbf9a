"""`--branch`."""

import pytest

from sidecar.base.errors import Refused
from sidecar.workspaces.apply.messages import message_for
from tests.checks.helpers import writing
from tests.landing.helpers import UNIQUE, attempt, make, with_line
from tests.support.jail import plant, shell
from tests.support.world import steps
from tests.workspaces.helpers import contents, put

pytestmark = pytest.mark.slow

COMMIT = "git add -A; git -c user.name=Child -c user.email=child@example.org commit -qm"


def subjects(world, branch):
    return world.git("log", "--reverse", "--format=%s", f"HEAD..{branch}").splitlines()


async def test_a_childs_commits_are_kept_and_the_rest_is_one_more(either):
    make(either)
    put(either.project, {"draft.txt": "mine\n"})
    script = shell(
        f"echo 2 > parts/a; {COMMIT} 'Add a'", f"git mv parts/a parts/b; {COMMIT} 'Rename it'", "echo 3 > parts/c"
    )
    async with either.pool() as pool:
        await pool.delegate(steps(script), worktree=True, check=UNIQUE)
        put(either.project, {"later.txt": "x\n"})
        either.git("add", "later.txt")
        either.git("commit", "-qm", "Later")
        await pool.apply("0.1", branch="work", message="Add c")

    assert subjects(either, "work") == ["Add a", "Rename it", "Add c"]
    assert either.git("log", "-1", "--format=%an", "work~1") == "Child\n"
    assert either.git("diff", "--name-only", "HEAD", "work").split() == ["parts/b", "parts/c"]


async def test_the_check_is_of_the_branchs_files_and_names_the_uncommitted_work_that_it_needs(world):
    make(world)
    put(world.project, {"helper.sh": "true\n", "draft.txt": "x\n", "other.txt": "x\n"})
    async with world.pool() as pool:
        await attempt(pool, {"uses": "x\n"}, "[ ! -e uses ] || sh helper.sh")
        with pytest.raises(Refused, match=r"not on the branch: helper.sh\. Commit"):
            await pool.apply("0.1", branch="work")

    assert world.git("branch", "--list", "work") == ""


async def test_a_conflict_is_resolved_on_the_branch_and_no_file_of_the_users_changes(either):
    make(either)
    resolve = [shell("grep -q '^<<<<<<<' code.txt && touch parts/seen"), writing({"code.txt": with_line(3, "both")})]
    either.mock("child", always=resolve)
    before = contents(either.project)
    async with either.pool() as pool:
        for word in ("one", "other"):
            script = steps(writing({"code.txt": with_line(3, word)}), shell(f"{COMMIT} 'Say {word}'"))
            await pool.delegate(script, worktree=True, check=UNIQUE)
        result = await pool.land(passed=True, retries=1, branch="day", message="Note what was seen")

        assert (len(result.landed), result.branch, contents(either.project)) == (2, "day", before)
        assert (await pool.land(passed=True)).landed == []
    assert subjects(either, "day") == ["Say one", "Say other", "Note what was seen"]
    assert either.git("show", "day:code.txt") == with_line(3, "both")


async def test_the_users_hook_has_the_say_over_a_message(world):
    make(world)
    plant(world.project / ".git/hooks/commit-msg", '#!/bin/sh\ngrep -q "^JIRA-" "$1"\n').chmod(0o755)
    async with world.pool() as pool:
        await attempt(pool, {"parts/a": "2\n"})
        with pytest.raises(Refused, match=r"commit-msg hook refuses.*-m"):
            await pool.apply("0.1", branch="work")
        await pool.apply("0.1", branch="work", message="JIRA-1 Add a")

    assert subjects(world, "work") == ["JIRA-1 Add a"]


@pytest.mark.parametrize(
    ("earlier", "task", "subject"),
    [
        ("Begin", "please fix the total of an empty cart. Run the tests first.", "Fix the total of an empty cart"),
        ("feat: begin", "Fix the total of an empty cart", "fix: fix the total of an empty cart"),
        ("feat: begin", "Add the orders table.", "feat: add the orders table"),
        ("Begin", "[1, 2]", "Update cart.py"),
        (
            "Begin",
            "Round each price before it is added, so that totals match " + "very " * 9 + "well",
            "Round each price before it is added",
        ),
    ],
)
def test_a_message_is_the_tasks_first_sentence_in_the_repositorys_style(world, earlier, task, subject):
    world.make_repository()
    world.git("commit", "--amend", "-qm", earlier)

    assert message_for(world.project, task, ["src/cart.py"]).splitlines()[0] == subject
