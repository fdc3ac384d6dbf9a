"""The default circuit on real agents."""

from itertools import pairwise

import pytest

from tests.real.world import World

LOOPERS = ("claude", "codex", "opencode")  # Gemini CLI stops such a loop by itself


@pytest.mark.parametrize("engine", LOOPERS)
def test_a_failing_command_for_ever_is_warned_and_then_stopped(world: World, engine: str) -> None:
    marker = world.script({"shell": "echo FAILED test_a; exit 1", "say": "Running the tests.", "forever": True})

    run = world.child(engine, f"Fix the tests. {marker}", policy="full")

    assert (run.code, run.outcome["stopReason"], run.outcome["progressReason"]) == (6, "no_progress", "stale_steps")
    assert [event["action"] for event in run.events("child_guard")] == ["warn", "stop"]
    assert len(run.events("child_tool")) <= 12
    assert run.outcome["answer"] == "Running the tests."
    hinted = any("You seem to be stuck" in prompt for prompt in world.requests(marker)[-1].prompts)
    assert hinted == (engine != "opencode"), "a hint reaches the model where the engine can be steered"
    assert world.leftovers() == []


@pytest.mark.parametrize("engine", LOOPERS)
def test_an_edit_and_test_cycle_and_a_moving_poll_run_to_their_end(world: World, engine: str) -> None:
    notes, words = str(world.notes), ["alpha", *(f"try{number}" for number in range(10))]
    cycle = [
        step
        for old, new in pairwise(words)
        for step in ({"edit": notes, "old": old, "new": new}, {"shell": "echo FAILED test_a; exit 1"})
    ]
    marker = world.script({"read": notes}, cycle, {"shell": "date +%s%N", "times": 12}, {"say": "Finished."})

    run = world.child(engine, f"Fix the tests. {marker}", policy="full")

    assert (run.code, run.outcome["answer"], world.notes.read_text()) == (0, "Finished.", "try9\n")


def test_gemini_reads_twenty_files_undisturbed_and_its_own_loop_stop_is_no_progress(world: World) -> None:
    reads = [{"read": str(world.write(f"file{number}.txt", f"{number}\n"))} for number in range(20)]
    marker = world.script(reads, {"shell": "echo FAILED test_a; exit 1", "forever": True})

    run = world.child("gemini", f"Read them. {marker}", policy="full")

    assert [event["toolKind"] for event in run.events("child_tool")].count("read") == 20
    assert (run.code, run.outcome["progressReason"], run.events("child_guard")) == (6, "engine_loop", [])
