"""A child asks, and somebody answers."""

import pytest

from sidecar.agents.questions import INVITATION, closing_question, elicited_question
from tests.pool.helpers import leading
from tests.support.jail import shell
from tests.support.world import steps
from tests.workspaces.helpers import contents

ASKS = {"say": "I have looked at both.\n\nQUESTION: Red or blue?"}
FORM = {"colour": {"type": "string", "oneOf": [{"const": "Red", "title": "Red"}, {"const": "Blue", "title": "Blue"}]}}
ELICITS = {
    "request": "elicitation/create",
    "params": {"mode": "form", "message": "Which?", "requestedSchema": {"type": "object", "properties": FORM}},
}


@pytest.mark.parametrize(
    ("words", "question"),
    [
        ("Done.\nQUESTION: Which?", "Which?"),
        ("**QUESTION:** Which?\n\n1. This\n2. That", "Which?\n\n1. This\n2. That"),
        ("QUESTION: One?\n\nQUESTION: Two?", "One?\n\nTwo?"),
        ("QUESTION: Was it right?\n\nIt was, so I have gone on.", None),
        ("The file says:\n```\nQUESTION: x\n```", None),
        ("> QUESTION: quoted", None),
        ("No QUESTION: here", None),
    ],
)
def test_only_a_closing_line_is_a_question(words, question):
    assert closing_question(words) == question


def test_a_form_keeps_each_question_with_all_of_its_choices():
    yes_or_no = {"oneOf": [{"const": "Yes"}, {"const": "No", "description": "Later"}]}
    fields = {
        "drop": {"title": "Drop the table?", "description": "Table", **yes_or_no},
        "drop_note": {"title": "Additional answer or note"},
        "keep": {"title": "Keep the index?", **yes_or_no},
        "name": {"title": "What is its name?"},
    }

    assert elicited_question({"message": "Input is needed.", "requestedSchema": {"properties": fields}}) == (
        "Input is needed.\nDrop the table?: Table\n- Yes\n- No: Later\n"
        "Keep the index?\n- Yes\n- No: Later\nWhat is its name?"
    )


@pytest.mark.slow
def test_a_question_runs_no_check_and_its_answer_lets_the_job_go_on(world):
    world.make_repository()
    world.mock("child", always=[shell("echo blue > notes.txt")])
    asked = world.cli("run", "--worktree", "--check", "test -s notes.txt", "--apply", "--name", "job", steps(ASKS))

    assert asked.returncode == 8 and "It asks: Red or blue?" in asked.stderr and "Check:" not in asked.stderr
    assert INVITATION not in world.child.prompts()[0]
    assert world.cli("send", "job", "Blue").returncode == 0 and contents(world.project) == {"notes.txt": b"blue\n"}


@pytest.mark.parametrize(("step", "question"), [(ASKS, "Red or blue?"), (ELICITS, "Which?\n- Red\n- Blue")])
async def test_a_lead_gets_the_question_and_answers_by_send(world, step, question):
    async with leading(world) as lead:
        asked = await lead.delegate(task=steps(step))
        answered = await lead.send(child_id="0.1", message=steps({"say": "Blue it is"}))

    assert (asked["errorClass"], answered["status"]) == ("question", "completed") and question in asked["question"]
    assert INVITATION in world.child.prompts()[0]


async def test_an_answer_from_before_a_retry_is_kept(world):
    world.mock("child", rounds=[[{"say": "The report"}], [shell("touch done"), {"say": "Fixed"}]])
    outcome, _ = await world.run("Go", policy="full", check="test -e done")

    assert outcome.answer == "The report\n\nFixed"
