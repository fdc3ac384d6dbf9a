"""Questions and plans, for somebody at a terminal."""

import pytest

from tests.plans.helpers import make, ran, saved, writes
from tests.support.editor import eventually
from tests.support.jail import shell
from tests.support.terminal import CTRL_C, window
from tests.support.world import SIDECAR, steps
from tests.workspaces.helpers import contents

pytestmark = pytest.mark.slow

pytest.importorskip("pty")
ASKS = steps({"say": "QUESTION: Which colour?"})
PROMPT = "Answer, or Enter for later:"


def test_run_asks_at_once_and_goes_on_to_its_check_and_its_apply(world):
    world.make_repository()
    command = [*SIDECAR, "run", "--worktree", "--check", "test $(cat notes.txt) = blue", "--apply", ASKS]
    with window(command, world.project, world.env) as terminal:
        terminal.until(PROMPT)
        terminal.type(f"{steps(shell('echo blue > notes.txt'))}\n")

        assert terminal.exit_code() == 0 and "Which colour?" in terminal.text
    assert contents(world.project) == {"notes.txt": b"blue\n"}


@pytest.mark.parametrize("keys", ["\n", CTRL_C], ids=["later", "ctrl-c"])
def test_a_question_that_is_left_can_be_answered_by_send(world, keys):
    with window([*SIDECAR, "run", "--name", "job", ASKS], world.project, world.env) as terminal:
        terminal.until(PROMPT)
        terminal.type(keys)

        assert terminal.exit_code() == 8
    assert world.cli("send", "job", steps({"say": "Blue it is"})).stdout == "Blue it is\n"


async def test_ctrl_c_stops_a_plan_applies_nothing_and_says_how_to_go_on(world):
    make(world)
    gate = world.root / "gate"
    tasks = {
        "a": writes(world, "a"),
        "b": writes(world, "b", "a", then=f"until [ -e {gate} ]; do sleep 0.1; done"),
        "c": writes(world, "c", "b"),
    }
    command = [*SIDECAR, "run", "--plan", saved(world, tasks), "--name", "day", "--apply"]
    with window(command, world.project, world.env) as terminal:
        terminal.until("0.1.2")
        await eventually(lambda: "b" in ran(world))
        terminal.type(CTRL_C)

        assert terminal.exit_code() == 130 and "run --resume" in terminal.text
    assert world.git("status", "--short") == "" and world.agents() == []

    gate.touch()
    assert world.cli("run", "--resume", "day").returncode == 0 and ran(world) == list("abbc")
    assert contents(world.project).keys() >= {"parts/a", "parts/b", "parts/c"}
