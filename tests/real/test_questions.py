"""Real children ask, by the closing line and by their own tools, and a real lead answers."""

import json
import sys

import pytest

from tests.real.test_delegation import tool_result
from tests.real.test_roles import SERVER
from tests.real.world import World

QUESTION = "Which colour should the notes have?"
CHOICES = [{"label": "Red", "description": "As a rose"}, {"label": "Blue", "description": "As the sky"}]
FORM = {"question": QUESTION, "header": "Colour", "options": CHOICES}
OWN_TOOLS = {
    "claude": {"tool": "AskUserQuestion", "args": {"questions": [FORM | {"multiSelect": False}]}},
    "codex": {"tool": "request_user_input", "args": {"questions": [FORM | {"id": "colour"}]}},
}
LINE = {"say": f"I have read them.\n\nQUESTION: {QUESTION}"}


@pytest.mark.parametrize("way", ["line", "tool"])
@pytest.mark.parametrize(("lead", "child"), [("codex", "claude"), ("claude", "codex")])
def test_a_lead_gets_a_childs_question_and_answers_it(world: World, lead: str, child: str, way: str) -> None:
    """The line comes by `wait`, and the tool's question by `delegate`."""
    world.configure({"engines": {lead: {"wait_s": 200}}})
    task = world.script({"shell": "echo begun > draft.txt"}, LINE if way == "line" else OWN_TOOLS[child])
    answer = world.script({"shell": "cat draft.txt > notes.txt; echo blue >> notes.txt"}, {"say": "Blue it is."})
    delegate = {"task": f"Colour the notes. {task}", "engine": child, "worktree": True, "check": "grep blue notes.txt"}
    calls = [{"mcp": "delegate", "args": delegate | {"background": way == "line"}}]
    if way == "line":
        calls.append({"mcp": "wait", "args": {}})
    calls.append({"mcp": "send", "args": {"child_id": "0.1", "message": f"Blue. {answer}"}})
    plan = world.script(calls, {"say": "Answered."})

    seen = world.acpx(lead, f"Have the notes coloured. {plan}", timeout=280)

    assert (seen.code, seen.stop_reason) == (0, "end_turn")
    *_, asked, answered = world.requests(plan)[-1].results
    outcome = tool_result(asked[asked.index('{"childId"') :])
    assert (outcome["errorClass"], outcome["check"], outcome["unasked"]) == ("question", None, {})
    assert QUESTION in outcome["question"] and (way == "line" or "Blue: As the sky" in outcome["question"])
    outcome = tool_result(answered)
    assert (outcome["status"], outcome["check"]["status"]) == ("completed", "passed") and "Blue it is." in outcome[
        "answer"
    ]
    assert QUESTION in json.dumps(world.requests(answer)[0].body), "it remembers what it has asked"
    assert "begun" in world.run("diff", outcome["recordId"]).stdout
    assert world.leftovers() == []


@pytest.mark.parametrize("engine", OWN_TOOLS)
def test_where_nobody_can_answer_a_child_is_not_invited_and_its_tool_ends_no_turn(world: World, engine: str) -> None:
    task = world.script(OWN_TOOLS[engine], {"say": "I chose."})

    outcome = world.child(engine, f"Colour the notes. {task}").outcome

    assert (outcome["status"], outcome["answer"]) == ("completed", "I chose.")
    assert "QUESTION:" not in json.dumps(world.requests(task)[0].body)


@pytest.mark.parametrize("engine", OWN_TOOLS)
def test_the_policy_still_decides_the_mcp_calls_of_a_child_that_may_ask(world: World, engine: str) -> None:
    server = {"command": sys.executable, "args": [str(world.write(world.outside / "server.py", SERVER))]}
    policy = {"extends": "review", "tools": ["my_docs/search"]}
    world.configure({"mcp_servers": {"my_docs": server}, "policies": {"docs": policy}})
    task = world.script([{"mcp": name, "server": "my_docs"} for name in ("search", "wipe")], {"say": "Done."})

    job = world.run("run", "--detach", "-e", engine, "--policy", "docs", "--mcp", "my_docs", task).stdout.strip()
    outcome = world.run("wait", job, "--format", "json").outcome

    last = world.requests(task)[-1]
    assert "QUESTION:" in json.dumps(last.body)
    assert "ran-search" in str(last.results) and "ran-wipe" not in str(last.results)
    assert (outcome["status"], outcome["denied"], outcome["unasked"]) == ("completed", {"other": 1}, {})
