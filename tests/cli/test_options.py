"""An option that is given twice is used twice or refused."""

import pytest

from tests.workspaces.helpers import put


@pytest.mark.parametrize(
    "words",
    [
        ("run", "--check", "a", "--check", "b", "task"),
        ("run", "--policy", "edit", "--policy=review", "task"),
        ("run", "-f", "a", "--file", "b"),
        ("apply", "1234", "--branch", "a", "--branch", "b"),
        ("check", "--check", "a", "--check", "b"),
    ],
)
def test_one_with_a_single_value_is_refused(world, words):
    done = world.cli(*words)

    assert done.returncode == 2 and "twice" in done.stderr and not world.child.logs()


def test_each_diff_is_attached(world):
    world.make_repository()
    for name in ("first", "second"):
        put(world.project, {name: f"{name} text\n"})
        world.git("add", name)
        world.git("commit", "-m", name)
    world.cli("run", "--diff", "HEAD~2..HEAD~1", "--diff", "HEAD~1..HEAD", "Compare")

    assert "+first text" in world.child.prompts()[0] and "+second text" in world.child.prompts()[0]
