"""A day's work on real agents: attempts that land as a branch, and a detached plan."""

import json
import shlex
from pathlib import Path

import pytest

from tests.real.model import Json
from tests.real.projects import move_in, run_as_user
from tests.real.world import SIDECAR, World
from tests.support.terminal import window

SOURCE = "src/cart/__init__.py"
FIX = f"sed -i 's/+ discount/- discount/' {SOURCE}"
CHECK = "pytest -q"


def task(world: World, words: str, command: str) -> str:
    """The marker is in a paragraph of its own, so that no commit's message has it."""
    return f"{words}\n\n{world.script({'shell': command}, {'say': 'Finished.'})}"


def adds(name: str, value: str, imports: str = "") -> str:
    """The command that writes a module and its test."""
    module = shlex.quote(f"{imports}\nVALUE = {value}")
    test = shlex.quote(f"from cart.{name} import VALUE\n\ndef test_{name}():\n    assert VALUE")
    return f"echo {module} > src/cart/{name}.py; echo {test} > tests/test_{name}.py"


def subjects_on(world: World, branch: str, check: str = CHECK) -> list[str]:
    """Once it is shown that no file of the user's has changed, and that the branch can be pushed and passes."""
    assert world.git("status", "--short") == ""
    world.git("init", "--quiet", "--bare", str(world.outside / "origin"))
    world.git("-C", str(world.outside / "origin"), "config", "receive.fsckObjects", "true")
    world.git("push", "--quiet", str(world.outside / "origin"), branch)
    assert set(world.git("log", "--format=%cn", f"main..{branch}").split()) == {"Test"}
    world.git("switch", "--quiet", branch)
    code, output = run_as_user(world, check)
    assert code == 0, output
    return world.git("log", "--reverse", "--format=%s", f"main..{branch}").splitlines()


def detached_from_a_terminal(world: World, plan: Json, *flags: str) -> None:
    """The terminal has closed by the time this returns."""
    file: Path = world.write(world.outside / "plan.json", json.dumps(plan))
    run = shlex.join([str(SIDECAR), "run", "--plan", str(file), "--detach", *flags])
    with window(["/bin/sh", "-c", f"{run}; echo ended with $?; cat"], world.project, world.env) as terminal:
        terminal.until("ended with")
        assert "ended with 0" in terminal.text


def test_a_real_agent_resolves_a_conflict_and_all_lands_as_a_branch(world: World) -> None:
    move_in(world, "py")
    resolve = "printf 'Fix the discount.\\nAdd the tax.\\n' > CHANGES"
    fix = task(
        world, "Fix the discount.", f"{FIX}; echo Fix the discount. > CHANGES; git add -A; git commit -m Subtract"
    )
    add = {"shell": f"{adds('tax', '19')}; echo Add the tax. > CHANGES"}
    marker = world.script(add, {"say": "Added."}, {"shell": f"cat CHANGES; {resolve}"}, {"say": "Merged."})
    assert world.run("run", "-e", "codex", "--worktree", "--check", CHECK, fix).code == 0
    tax = ("--worktree", "--check", f"{CHECK} tests/test_tax.py", f"Please add the tax.\n\n{marker}")
    assert world.run("run", "-e", "claude", *tax).code == 0

    landed = world.run("land", "--passed", "--retries", "1", "--branch", "day", timeout=250)

    assert landed.code == 0 and "<<<<<<<" in world.requests(marker)[-1].results[-1]
    assert subjects_on(world, "day") == ["Subtract", "Add the tax"]
    assert (world.project / "CHANGES").read_text() == "Fix the discount.\nAdd the tax.\n"
    assert world.leftovers() == []


@pytest.mark.timeout(900)
def test_a_detached_plan_outlives_its_terminal_asks_in_another_and_ends_as_a_branch(world: World) -> None:
    move_in(world, "py")
    look = f"ls {world.state}/live; {SIDECAR} stop day; {SIDECAR} wait day"
    fix = task(world, "Fix the discount.", f"{look}; {FIX}")
    asks = world.script({"say": "QUESTION: Which rate?"})
    review = world.script({"say": json.dumps({"findings": []})})
    both = "from cart import fee, tax"
    tasks = {
        "fix": {"task": fix},
        "tax": {"task": f"Add the tax.\n\n{asks}", "needs": ["fix"], "engine": "codex"},
        "fee": {
            "task": task(world, "Add the fee.", adds("fee", "2")),
            "needs": ["fix"],
            "engines": ["claude", "codex"],
        },
        "bill": {
            "task": task(world, "Add the bill.", adds("bill", "fee.VALUE + tax.VALUE", both)),
            "needs": ["tax", "fee"],
        },
        "docs": {"task": task(world, "Describe it.", "echo A cart. > README"), "needs": ["bill"], "check": ""},
        "review": {"task": review, "role": "reviewer", "needs": ["docs"], "engine": "codex"},
    }
    detached_from_a_terminal(world, {"check": CHECK, "engine": "claude", "tasks": tasks}, "--name=day", "--branch=day")

    with window([SIDECAR, "wait", "day"], world.project, world.env) as terminal:
        terminal.until("Answer, or Enter for later:")
        assert "Which rate?" in terminal.text
        terminal.type(f"19. {world.script({'shell': adds('tax', '19')}, {'say': 'Finished.'})}\n")
        assert terminal.exit_code() == 0

    commits = ["Add the bill", "Add the fee", "Add the tax", "Describe it", "Fix the discount"]
    assert sorted(subjects_on(world, "day")) == commits
    assert "+VALUE = fee.VALUE + tax.VALUE" in json.dumps(world.requests(review)[0].body)
    seen_inside = world.requests(fix.splitlines()[-1])[-1].results[0]
    assert "No such file" in seen_inside and seen_inside.count("is the user's") == 2, "no child reaches the owner"
    assert world.leftovers() == []
