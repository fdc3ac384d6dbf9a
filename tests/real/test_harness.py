"""The harness itself, with no sidecar: when these fail, the fault is in the harness or in an agent."""

import shutil
import subprocess

import pytest

from tests.real.homes import AGENTS
from tests.real.model import Json, Request
from tests.real.world import World


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_follows_its_script(world: World, agent: str) -> None:
    marker = world.script({"say": "Looking.", "shell": "echo $((6 * 7))"}, world.edit_notes(), {"say": "Edited."})

    seen = world.acpx(agent, f"Edit the notes. {marker}", direct=True)

    assert (seen.code, seen.stop_reason) == (0, "end_turn")
    assert seen.text.startswith("Looking.") and seen.text.endswith("Edited.")
    assert world.notes.read_text() == "beta\n"
    results = world.requests(marker)[-1].results
    assert len(results) == 3 and "42" in results[0]


def test_an_orphan_is_found(world: World) -> None:
    subprocess.run(["setsid", "--fork", "sleep", "60"], cwd="/", env=world.env, check=True)

    assert world.leftovers(grace=0.5) == ["sleep 60"]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
def test_bubblewrap_nests_inside_the_namespaces(world: World) -> None:
    bwrap = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--unshare-net"]
    writable = ["--bind", str(world.project), str(world.project)]
    inside, outside = world.project / "made", world.outside / "made"

    subprocess.run([*bwrap, *writable, "touch", inside, outside], env=world.env, check=False)

    assert inside.exists()
    assert not outside.exists()


def test_a_prompt_with_no_marker_carries_the_script_on(world: World) -> None:
    other = world.script({"say": "Another script."})
    marker = world.script({"say": "One."}, {"steps": [{"shell": "a"}, {"shell": "b"}], "times": 2}, {"say": "Two."})
    messages: list[Json] = [{"role": "user", "content": marker}]

    def step_after(*more: Json) -> Json:
        messages.extend(more)
        return world.model.answer(Request({"messages": messages, "tools": [{"name": "bash"}]}, "/chat/completions"))

    call = {"role": "assistant", "content": "Prose.", "tool_calls": [{"function": {"arguments": other}}]}
    result, follow_up = {"role": "tool", "content": other}, {"role": "user", "content": "Go on."}
    assert step_after() == {"say": "One."}
    assert step_after({"role": "assistant", "content": "One."}, follow_up) == {"shell": "a"}
    assert [step_after(call, result) for _ in range(3)] == [{"shell": "b"}, {"shell": "a"}, {"shell": "b"}]
    assert step_after(call, result, follow_up) == {"say": "Two."}
