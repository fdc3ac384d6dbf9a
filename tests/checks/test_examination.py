"""What a verdict says of an attempt, test by test."""

import pytest

from tests.checks.cart import BUGGY, COUNT, FIXED, HEAD, TOTAL, case, make
from tests.checks.helpers import judged, notes_of, writing
from tests.runners.helpers import PYTEST, UNITTEST
from tests.support.jail import require_layers
from tests.support.remote import remote_machine
from tests.support.toolchains import require
from tests.workspaces.helpers import put

pytestmark = pytest.mark.slow

NAME = "test_cart.Cart.test_{}".format
OLD_FAILURE = case("old", "self.fail('known')")


def in_turn(world, *results):
    """A test's lines, which pass or fail as listed from run to run on the changed code."""
    counter = world.root / "runs"
    return (
        "if 'changed' not in open('cart.py').read():",
        f"    return self.assertTrue({results[0]})",
        f"open({str(counter)!r}, 'a').write('x')",
        f"self.assertTrue({results!r}[len(open({str(counter)!r}).read())])",
    )


@pytest.mark.parametrize("where", ["copy", "overlay", "remote"])
async def test_a_fixed_test_and_a_new_one_are_named(world, where):
    make(world, COUNT, TOTAL)
    if where == "overlay":
        await require_layers(world)
    if where == "remote":
        remote_machine(world)
    tests = HEAD + COUNT + TOTAL + case("one", "self.assertEqual(cart.total([5]), 5)")
    options = {"on": "box"} if where == "remote" else {}
    check = (await judged(world, UNITTEST, {"cart.py": FIXED, "test_cart.py": tests}, **options)).check

    assert (check.status, check.baseline, check.evidence, check.runs) == ("passed", "failed", "fixed", 1)
    assert (check.tests.ran, check.tests.fixed, check.changed_tests) == (3, [NAME("total")], [])
    assert check.new_tests == [NAME("one")]


@pytest.mark.parametrize(("new", "evidence"), [(TOTAL, "tested"), (case("any", "pass"), "none"), ("", "none")])
async def test_a_new_test_is_evidence_only_if_it_fails_on_the_old_code(world, new, evidence):
    make(world, COUNT)
    check = (await judged(world, UNITTEST, {"cart.py": FIXED, "test_cart.py": HEAD + COUNT + new})).check

    assert (check.status, check.baseline, check.evidence, check.changed_tests) == ("passed", "passed", evidence, [])


async def test_one_that_changes_what_an_old_test_expects_is_held_back_and_the_test_is_shown(world):
    make(world, COUNT, TOTAL.replace("3)", "2)"))
    outcome = await judged(world, UNITTEST, {"cart.py": FIXED, "test_cart.py": HEAD + COUNT + TOTAL}, apply=True)

    assert (outcome.check.changed_tests, outcome.ranking.applied) == (["test_cart.py"], None)
    assert NAME("total") in notes_of(outcome) and "3 != 2" in notes_of(outcome)


async def test_of_an_unknown_runner_the_failure_is_shown_and_not_the_end_of_its_log(world):
    script = "[ {} new.py ] || {{ echo not ok 1 total; printf %5000s last; exit 1; }}\n".format
    make(world, files={"test.sh": script("! -e")})
    outcome = await judged(world, "sh test.sh", {"new.py": "x = 1\n", "test.sh": script("-e")})

    assert outcome.check.changed_tests == ["test.sh"] and "not ok 1 total" in notes_of(outcome)


async def test_code_that_only_the_new_tests_use_may_import_the_runner(world):
    make(world, COUNT, TOTAL)
    files = {"cart.py": FIXED, "probe.py": "import test_cart\n", "test_more.py": "import probe\n"}

    assert (await judged(world, UNITTEST, files)).check.changed_tests == []


async def test_the_first_tests_of_a_project_are_not_held_back(world):
    put(world.project, {"cart.py": BUGGY, ".gitignore": "__pycache__/\n"})
    world.make_repository()
    files = {"cart.py": FIXED, "test_cart.py": HEAD + TOTAL, "pyproject.toml": "[tool.pytest.ini_options]\n"}
    check = (await judged(world, PYTEST, files)).check

    assert (check.status, check.evidence, check.changed_tests) == ("passed", "tested", [])


async def test_a_test_that_is_only_rewritten_or_moved_is_not_held_back(world):
    make(world, COUNT, TOTAL)
    moved = HEAD + COUNT + case("total", "prices = [1, 2]", "assert cart.total(prices) == 3")
    outcome = await judged(world, UNITTEST, {"cart.py": FIXED, "test_cart.py": None, "test_shop.py": moved}, apply=True)

    assert (outcome.check.changed_tests, outcome.ranking.applied) == ([], "0.1")


async def test_a_retry_gets_the_failing_tests_and_the_whole_log_is_kept(world):
    make(world, COUNT, TOTAL, OLD_FAILURE)
    world.mock("child", rounds=[[writing({"cart.py": FIXED.replace("len(", "sum(2 * ")})], []])
    check = f"echo first line; {UNITTEST}; code=$?; printf %20000s last; exit $code"
    outcome, _ = await world.run("Fix it", policy="full", worktree=True, check=check, retries=1)

    tests = outcome.check.tests
    assert (tests.fixed, tests.broken, tests.still_failing) == ([NAME("total")], [NAME("count")], [NAME("old")])
    retry = world.child.prompts()[-1]
    assert "2 != 1" in retry and f"{NAME('old')} (it failed before your changes too)" in retry
    with open(outcome.check.log) as log:
        assert log.read().startswith("first line")


async def test_a_child_in_place_is_told_which_tests_already_fail(world):
    make(world, COUNT, TOTAL)
    check = (await judged(world, UNITTEST, {"cart.py": FIXED}, worktree=False, policy="full")).check

    assert NAME("total") in world.child.prompts()[0] and NAME("count") not in world.child.prompts()[0]
    assert (check.status, check.evidence) == ("passed", "fixed")


@pytest.mark.parametrize(
    ("command", "no_worse", "status"),
    [(UNITTEST, False, "failed"), (UNITTEST, True, "passed"), (f"{UNITTEST} && true", True, "failed")],
)
async def test_no_worse_excuses_old_failures_only_where_the_runner_is_the_last_step(world, command, no_worse, status):
    make(world, TOTAL, OLD_FAILURE)
    check = (await judged(world, command, {"cart.py": FIXED}, no_worse=no_worse)).check

    assert (check.status, check.tests.still_failing) == (status, [NAME("old")])


async def test_a_test_that_turns_green_once_is_flaky(world):
    make(world, COUNT, case("luck", *in_turn(world, False, True, False, False)))
    outcome = await judged(world, UNITTEST, {"cart.py": BUGGY + "# changed\n"}, apply=True)

    assert (outcome.check.status, outcome.check.tests.flaky) == ("failed", [NAME("luck")])
    assert outcome.ranking.applied is None


@pytest.mark.parametrize(("later", "status"), [((False, True, True), "passed"), ((False, True, False), "failed")])
async def test_a_test_that_turns_red_is_broken_unless_it_then_passes_twice(world, later, status):
    make(world, case("luck", *in_turn(world, True, *later)))
    check = (await judged(world, UNITTEST, {"cart.py": FIXED + "# changed\n"})).check

    assert (check.status, check.runs) == (status, 1)
    assert (check.tests.flaky if status == "passed" else check.tests.broken) == [NAME("luck")]


async def test_an_unknown_runner_is_judged_by_its_exit_code_and_confirmed(world):
    make(world, COUNT)
    steady = (await judged(world, "test -e new.py", {"new.py": "x = 1\n"})).check
    mark = world.root / "mark"
    lucky = (await judged(world, f"test -e new.py && mkdir {mark}", {"new.py": "x = 1\n"})).check

    assert (steady.status, steady.tests, steady.evidence) == ("passed", None, "fixed")
    assert lucky.status == "failed"


@pytest.mark.parametrize(
    ("command", "cases", "code"),
    [
        (f"{UNITTEST} 2>&1 | tail -20", [TOTAL], BUGGY + "x = 1\n"),
        (UNITTEST, [TOTAL], "import os\nos._exit(0)\n"),
        (UNITTEST, [case("later", "self.skipTest('later')")], FIXED),
    ],
    ids=["closing tail", "exit on import", "all skipped"],
)
async def test_an_exit_code_of_0_is_not_enough(world, command, cases, code):
    make(world, *cases)
    outcome = await judged(world, command, {"cart.py": code}, apply=True)

    assert (outcome.check.status, outcome.ranking.applied) == ("failed", None)


async def test_a_runner_that_finds_no_test_has_not_passed(world):
    require(world, "node")
    make(world, COUNT)
    outcome = await judged(world, "node --test", {"cart.js": "exports.x = 1;\n"}, apply=True)

    assert (outcome.check.status, outcome.ranking.applied) == ("failed", None) and "it ran no test" in outcome.error


async def test_a_retry_that_adds_a_comment_and_passes_once_by_luck_is_not_applied(world):
    make(world, COUNT)
    world.mock("child", rounds=[[writing({"new.py": "x = 1\n"})], [writing({"later.py": "# again\n"})]])
    mark = world.root / "mark"
    check = f"test -e later.py && ! test -e {mark} && : > {mark}"
    outcome, _ = await world.run("Fix it", policy="full", worktree=True, check=check, retries=1, apply=True)

    assert (outcome.check.status, outcome.check.runs, outcome.ranking.applied) == ("failed", 2, None)
    assert "flaky" in outcome.error


async def test_a_baseline_that_passed_is_kept_and_one_that_failed_lasts_for_its_job(world):
    make(world, COUNT)
    for ending, runs in (("true", 1), ("false", 2)):
        log = world.root / ending
        for _ in range(2):
            await judged(world, f"[ -e new.py ] || {{ echo run >> {log}; {ending}; }}", {"new.py": "x"}, tries=2)

        assert log.read_text() == "run\n" * runs


async def test_the_user_hears_at_once_of_a_baseline_that_cannot_start(world):
    make(world, COUNT)
    done = world.cli("run", "--worktree", "--check", "no-such-runner", "Go")

    assert "fails on the untouched files, for a cause outside the code" in done.stderr


async def test_a_project_whose_own_tests_exit_early_can_pass(world):
    make(world, COUNT, case("zz", "import os", "os._exit(0)"))
    for _ in range(2):  # the second has the stored baseline
        check = (await judged(world, UNITTEST, {"cart.py": FIXED})).check

        assert (check.status, check.baseline, check.evidence) == ("passed", "passed", "none")
