"""Real agents test and fix real projects, with no config and the default policies."""

import re
import shutil
from collections.abc import Iterator

import pytest

from tests.real.editor import serving
from tests.real.homes import AGENTS
from tests.real.model import Json, Step
from tests.real.projects import PROJECTS, Project, built, contents, move_in, run_as_user, shows
from tests.real.test_delegation import tool_result
from tests.real.world import World

CASES = [(name, engine) for name in ("py", "web") for engine in AGENTS]
CASES += [("c", "gemini"), ("rust", "codex"), ("mono", "claude")]
COMMIT = "git commit -qam 'Take the discount off' && git log --format=%s && git status --short --branch"


@pytest.fixture(autouse=True)
def no_config(world: World) -> Iterator[None]:
    world.config.unlink()
    del world.env["ACP_SIDECAR_CONFIG"]
    yield
    shutil.rmtree(world.project)  # the scratch folder is in memory


def shell(command: str) -> Json:
    """Not every agent tells its model the exit code."""
    return {"shell": f'{command}; echo "ended-with-$?"'}


def commands(world: World, marker: str) -> list[tuple[int, str]]:
    """The exit code and the output of each `shell` step, as the model saw them."""
    results = world.requests(marker)[-1].results
    print(*results, sep="\n----\n")  # pytest shows this when the test fails
    return [(int(code[1]), text) for text in results if (code := re.search(r"ended-with-(\d+)", text))]


def child(world: World, engine: str, marker: str, *flags: str) -> Json:
    run = world.run("run", "-e", engine, "--format", "json", *flags, f"See to the tests. {marker}")
    assert run.code == 0
    assert world.leftovers() == []
    return untroubled(run.outcome)


def untroubled(outcome: Json) -> Json:
    assert outcome["status"] == "completed" and outcome.get("sandboxed", True)
    assert [outcome.get(key) for key in ("denied", "unasked", "notes") if outcome.get(key)] == []
    return outcome


def reviewing(project: Project) -> list[Step]:
    return [*map(shell, (project.test, *project.lint)), {"say": "One test fails."}]


def check_review(world: World, project: Project, marker: str) -> None:
    (code, output), *linted = commands(world, marker)
    assert code != 0 and shows(project.failure, output)
    assert [code for code, _ in linted] == [0] * len(project.lint)


def fixing(world: World, project: Project) -> list[Step]:
    after = map(shell, (project.test, *project.lint, COMMIT))
    return [shell(project.test), project.fix(world), *after, {"say": "Fixed."}]


def check_fix(world: World, project: Project, marker: str) -> None:
    (failed, before), (passed, after), *linted, (committed, log) = commands(world, marker)
    assert failed != 0 and shows(project.failure, before)
    assert passed == 0 and shows(project.success, after)
    assert [code for code, _ in linted] == [0] * len(project.lint)
    assert committed == 0 and shows(r"Take the discount off\s.*Add the cart", log) and project.source not in log


def check_applied(world: World, project: Project) -> None:
    assert world.git("status", "--porcelain") == f" M {project.source}\n"
    code, output = run_as_user(world, project.test)
    assert code == 0 and shows(project.success, output), output


@pytest.mark.parametrize("name", PROJECTS)
def test_a_copy_of_a_project_runs_its_own_code(world: World, name: str) -> None:
    original = contents(built() / name)
    project = move_in(world, name)

    code, output = run_as_user(world, project.test)
    assert code != 0 and shows(project.failure, output), output
    source = world.project / project.source
    source.write_text(source.read_text().replace("+ discount", "-  discount"))  # a new size, for Python's cache

    check_applied(world, project)
    assert contents(built() / name) == original


@pytest.mark.parametrize(("name", "engine"), CASES)
def test_a_review_child_sees_the_real_failure_and_leaves_no_trace(world: World, name: str, engine: str) -> None:
    project = move_in(world, name)
    before, marker = contents(world.project), world.script(reviewing(project))

    outcome = child(world, engine, marker)

    check_review(world, project, marker)
    assert outcome["changedFiles"] == []
    assert contents(world.project) == before


@pytest.mark.parametrize(("name", "engine"), CASES)
def test_a_worktree_child_fixes_and_commits_and_the_users_tests_pass(world: World, name: str, engine: str) -> None:
    project = move_in(world, name)
    before, marker = contents(world.project), world.script(fixing(world, project))

    outcome = child(world, engine, marker, "--worktree")

    check_fix(world, project, marker)
    assert outcome["changedFiles"] == [project.source]
    assert contents(world.project) == before
    assert world.run("apply", outcome["recordId"]).code == 0
    check_applied(world, project)


def test_a_lead_has_the_project_reviewed_and_fixed_and_applies_the_fix(world: World) -> None:
    project = move_in(world, "py")
    review, fix = world.script(reviewing(project)), world.script(fixing(world, project))
    plan = world.script(
        {"mcp": "delegate", "args": {"task": f"Run the tests. {review}", "engine": "opencode"}},
        {"mcp": "delegate", "args": {"task": f"Fix them. {fix}", "engine": "codex", "worktree": True}},
        {"mcp": "apply", "args": {"child_id": "0.2"}},
        {"say": "Applied."},
    )

    seen = world.acpx("claude", f"Have the tests fixed. {plan}")

    assert (seen.code, seen.stop_reason) == (0, "end_turn")
    for result in world.requests(plan)[-1].results[:2]:
        untroubled(tool_result(result))
    check_review(world, project, review)
    check_fix(world, project, fix)
    check_applied(world, project)
    assert world.leftovers() == []


def test_a_syntax_error_in_a_worktree_fails_the_childs_tests(world: World) -> None:
    project = move_in(world, "py")
    marker = world.script(project.edit(world, "    return sum(prices) +"), shell("pytest"), {"say": "Broken."})

    child(world, "claude", marker, "--worktree")

    [(code, output)] = commands(world, marker)
    assert code != 0 and "SyntaxError" in output and "passed" not in output


def test_with_no_sandbox_a_set_up_installs_the_copy_and_a_syntax_error_fails(world: World) -> None:
    move_in(world, "py")
    setup = 'python -m venv --without-pip .venv && cd .venv/lib/*/site-packages && echo "$OLDPWD/src" > cart.pth'
    policy = {"by_kind": {"execute": "allow"}, "sandbox": "off"}
    world.configure({"children": {"worktree_setup": setup}, "policies": {"edit": policy}})
    task = "write src/cart/__init__.py def (\nrun .venv/bin/python -c 'import cart'"

    outcome = world.child("local", task, "--worktree", "--config", str(world.config), policy="edit").outcome

    assert "SyntaxError" in outcome["answer"] and "editable install" in outcome["notes"][0]


@pytest.mark.parametrize(
    ("name", "engine", "install", "use"),
    [
        ("py", "codex", "pip install --no-index {}/extra-1.0-*.whl", "python -c 'import extra; print(extra.WORD)'"),
        ("web", "claude", "npm install --offline {}/extra-1.0.0.tgz", "node -p 'require(\"extra\").WORD'"),
    ],
    ids=["pip", "npm"],
)
async def test_what_a_worktree_child_installs_stays_for_it_alone(
    world: World, name: str, engine: str, install: str, use: str
) -> None:
    move_in(world, name)
    before = contents(world.project)
    packages = shutil.copytree(built() / "packages", world.outside / "packages")  # they may be in a hidden home folder
    turns = [[shell(command), {"say": "Done."}] for command in (install.format(packages), use, use)]
    marker = world.script(*turns)

    async with serving(world, "local") as editor:
        await editor.prompt(f"/delegate {engine} --worktree Install it. {marker}")
        await editor.prompt("/send 0.1 Use it.")
    async with serving(world, "local", session=False) as restarted:
        await restarted.open("session/resume", sessionId=editor.session)
        await restarted.prompt("/send 0.1 Use it again.")

    (installed, _), *used = commands(world, marker)
    assert installed == 0
    assert [(code, "installed-here" in output) for code, output in used] == [(0, True)] * 2
    assert contents(world.project) == before
    assert not (world.home / ".npm/_cacache").exists()
    assert run_as_user(world, use)[0] != 0
