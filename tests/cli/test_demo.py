import os
import re
import shlex

import pytest

from sidecar.base import folders

pytestmark = pytest.mark.slow


def test_the_demo_plays_every_scene_and_ends_with_a_command_that_works(world, command):
    result = command("demo")

    assert result.exit_code == 0
    for words in (
        "cart.py:2:",
        "edit refused",
        "[tool call, completed] read",
        "Child 0.5.1",
        "circuit: warn",
        "no_progress",
    ):
        assert words in result.output
    [ranking] = re.findall(r"```text\n(CHECK .*?)```", (folders.shipped() / "README.md").read_text(), re.DOTALL)
    assert ranking in result.stdout
    assert "conversation-history" not in result.stdout
    program, *_, last = shlex.split(result.stdout.strip().splitlines()[-1])
    assert last == "doctor" and os.access(program, os.X_OK), "acp-sidecar is not on this world's PATH"
    assert not world.state.exists()
