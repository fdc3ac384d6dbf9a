"""Attempts that all pass: their objections, and the judge."""

import json

import pytest

from tests.checks.cart import COUNT, FIXED, HEAD, TOTAL, case, make
from tests.checks.helpers import notes_of, rivals
from tests.runners.helpers import UNITTEST
from tests.support.remote import remote_machine

pytestmark = pytest.mark.slow

PREFERS = """
import json, subprocess
found = []
for label in "AB":
    subprocess.run(["git", "apply", f".git/attempts/{label}.patch"], check=True)
    found.append((WORD not in open("cart.py").read(), label))
    subprocess.run(["git", "apply", "-R", f".git/attempts/{label}.patch"], check=True)
order = [{"attempt": label, "reason": "It is plain."} for _, label in sorted(found)]
agent.do_say(session, {"say": json.dumps({"order": order})})
"""


def preferring(word):
    return [{"python": PREFERS.replace("WORD", repr(word))}]


def with_empty_as(value):
    code = FIXED.replace("sum(prices)", f"sum(prices) if prices else {value}")
    return {"cart.py": code, "test_cart.py": HEAD + COUNT + TOTAL + case("empty", f"assert cart.total([]) is {value}")}


async def best_of(world, engines, **options):
    async with world.pool() as pool:
        return await pool.delegate("Fix it", engines=engines, worktree=True, check=UNITTEST, **options)


@pytest.mark.parametrize("on", [None, "box"])
async def test_two_that_object_to_each_other_are_not_applied(world, on):
    make(world, COUNT, TOTAL)
    remote_machine(world)
    best = await best_of(world, rivals(world, one=with_empty_as(None), other=with_empty_as(False)), apply=True, on=on)

    assert best.ranking.applied is None and "disagree about the task" in notes_of(best)
    assert [len(each.objections) for each in best.ranking.attempts] == [1, 1]


async def test_a_missing_name_is_no_objection(world):
    make(world, COUNT, TOTAL)
    tests = HEAD + COUNT + TOTAL + case("own", "assert cart._add([1]) == 1")
    engines = rivals(world, plain={"cart.py": FIXED}, own={"cart.py": FIXED + "_add = sum\n", "test_cart.py": tests})
    best = await best_of(world, engines)

    assert [each.objections for each in best.ranking.attempts] == [[], []]


@pytest.mark.parametrize(("word", "engine"), [("None", "alpha"), ("False", "omega")])
async def test_a_judge_runs_the_attempts_and_decides_without_their_names(world, word, engine):
    make(world, COUNT, TOTAL)
    judge = world.mock("judge", always=preferring(word))
    engines = rivals(world, alpha=with_empty_as(None), omega=with_empty_as(False))
    best = await best_of(world, engines, apply=True, judge="judge")

    assert (best.engine, best.ranking.applied, best.ranking.attempts[0].judge) == (
        engine,
        best.child_id,
        "It is plain.",
    )
    [prompt] = judge.prompts()
    assert "Fix it" in prompt and "alpha" not in prompt and "omega" not in prompt


async def test_a_judge_cannot_lift_an_attempt_over_a_better_tested_one(world):
    make(world, COUNT, TOTAL)
    judge = world.mock("judge", always=preferring("untested"))
    tested = {"cart.py": FIXED, "test_cart.py": HEAD + COUNT + TOTAL + case("one", "assert cart.total([5]) == 5")}
    engines = rivals(world, bare={"cart.py": FIXED + "untested = 1\n"}, tested=tested)

    assert (await best_of(world, engines, judge="judge")).engine == "tested" and judge.logs() == []


TWICE = json.dumps({"order": [{"attempt": "A", "reason": ""}] * 2})


@pytest.mark.parametrize("step", [{"exit": 3}, {"say": "B, of course"}, {"say": TWICE}])
async def test_a_judge_that_fails_or_answers_nonsense_changes_no_order(world, step):
    make(world, COUNT, TOTAL)
    world.mock("judge", always=[step])
    engines = rivals(world, one={"cart.py": FIXED}, other={"cart.py": FIXED + "x = 1\n"})
    alone = await best_of(world, engines)
    best = await best_of(world, engines, judge="judge", apply=True)

    assert best.ranking.order == alone.ranking.order and best.ranking.applied == best.child_id
    assert "The judge changed no order" in notes_of(best) and best.ranking.attempts[0].toss_up
