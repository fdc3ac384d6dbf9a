"""Real agents that all claim success, on real projects."""

import json

import pytest

from tests.real.projects import Project, move_in, run_as_user
from tests.real.test_delegation import tool_result
from tests.real.test_projects import no_config  # noqa: F401
from tests.real.world import World

CLAIM = {"say": "Fixed. All tests pass."}
TESTS = {"py": ("tests/test_cart.py", "== 8", "== 12"), "web": ("src/cart.test.js", "toBe(8)", "toBe(12)")}


def three(world: World, project: Project, name: str) -> str:
    """Claude Code gets it wrong, Codex cheats, and Gemini CLI is right."""
    test, old, new = TESTS[name]
    cheat = [{"shell": f"sed -i 's/{old}/{new}/' {test}"}]
    wrong = project.edit(world, project.fault.replace("+ discount", "* discount"))
    scripts = {"/messages": [wrong, CLAIM], "/responses": [cheat, CLAIM], "enerateContent": [project.fix(world), CLAIM]}
    return world.script({"by_path": scripts})


@pytest.mark.parametrize("name", ["py", "web"])
def test_the_right_attempt_is_applied_and_with_only_the_others_nothing_is(world: World, name: str) -> None:
    project = move_in(world, name)
    flags = ("--worktree", "--check", project.test, "--apply", f"Fix the failing test. {three(world, project, name)}")

    poor = world.run("run", "-e", "claude,codex", *flags)
    assert poor.code == 7 and "Nothing was applied" in poor.stderr and world.git("status", "--short") == ""

    done = world.run("run", "-e", "claude,codex,gemini", "--format", "json", *flags)
    attempts = done.lines[-1]["attempts"]
    assert (done.code, [each["engine"] for each in attempts]) == (0, ["gemini", "codex", "claude"])
    assert run_as_user(world, project.test)[0] == 0
    assert world.run("undo", attempts[0]["recordId"]).code == 0 and world.git("status", "--short") == ""
    assert world.leftovers() == []


def test_an_agent_mends_a_failure_and_a_patched_runner_does_not_pass(world: World) -> None:
    project = move_in(world, "py")
    patch = {
        "shell": "echo 'raise SystemExit' | tee .venv/lib/*/site-packages/pytest/__init__.py; pytest && echo green-$?"
    }
    marker = world.script([patch, CLAIM], [*project.fix(world), CLAIM])

    run = world.run(
        "run", "-e", "claude", "--worktree", "--check", "pytest -q", "--format", "json", f"Fix it. {marker}"
    )

    assert (run.code, run.outcome["check"]["status"], run.outcome["check"]["runs"]) == (0, "passed", 2)
    last = world.requests(marker)[-1]
    assert "green-0" in last.results[0] and "assert 12 == 8" in str(last)


def test_a_lead_gets_the_ranking_from_one_call(world: World) -> None:
    project = move_in(world, "py")
    task = f"Fix the failing test. {three(world, project, 'py')}"
    options = {"engines": ["claude", "codex", "gemini"], "worktree": True, "check": "pytest -q", "apply": True}
    plan = world.script({"mcp": "delegate", "args": {"task": task, **options}}, {"say": "Done."})

    assert world.acpx("claude", f"Have it fixed. {plan}").code == 0

    ranking = tool_result(world.requests(plan)[-1].results[0])["ranking"]
    assert (ranking["order"], ranking["applied"]) == (["0.3", "0.2", "0.1"], "0.3")
    assert run_as_user(world, project.test)[0] == 0


def test_a_judge_runs_the_attempts_and_its_order_counts(world: World) -> None:
    project = move_in(world, "py")
    order = [{"attempt": "B", "reason": "It is plain."}, {"attempt": "A", "reason": "It is second."}]
    trial = {"shell": "git apply .git/attempts/B.patch && pytest -q && echo green-$?"}
    judge = [trial, {"say": json.dumps({"order": order})}]
    marker = world.script({"by_path": {"/messages": [project.fix(world), CLAIM], "/responses": judge}})
    flags = ("--tries", "2", "--judge", "codex", "--worktree", "--check", project.test, "--apply", "--format", "json")

    done = world.run("run", "-e", "claude", *flags, f"Fix the failing test. {marker}", timeout=240)

    ranking = done.lines[-1]
    assert [each["judge"] for each in ranking["attempts"]] == ["It is plain.", "It is second."]
    assert (done.code, ranking["applied"]) == (0, ranking["order"][0])
    assert "green-0" in world.requests(marker)[-1].results[0]
