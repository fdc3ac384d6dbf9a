"""The default circuit on real agents."""

from itertools import pairwise

import pytest

from tests.real.model import Json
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


@pytest.mark.parametrize("engine", [*LOOPERS, "gemini"])
def test_a_batch_of_twenty_failing_calls_is_one_try(world: World, engine: str) -> None:
    batch = {"together": [{"shell": f"ls missing{number}"} for number in range(20)]}
    marker = world.script(batch, {"read": str(world.notes)}, {"say": "None of them is there."})

    run = world.child(engine, f"Look for them. {marker}", policy="full")

    assert [event["status"] for event in run.events("child_tool_done")] == ["failed"] * 20 + ["completed"]
    assert (run.code, run.outcome["answer"], run.events("child_guard")) == (0, "None of them is there.", [])


def looks(count: int) -> list[Json]:
    """A new command with a new answer each time."""
    return [{"shell": f"cksum notes.txt && echo look{number}"} for number in range(count)]


def first_asked(world: World, marker: str) -> int | None:
    """The number of the first request to the model that holds the warning."""
    asked = [any("what is left" in prompt for prompt in each.prompts) for each in world.requests(marker)]
    return asked.index(True) if any(asked) else None


@pytest.mark.parametrize("engine", ["claude", "codex"])
def test_an_agent_that_is_done_is_asked_in_mid_turn_and_may_then_finish(world: World, engine: str) -> None:
    marker = world.script({"shell": "echo beta > notes.txt"}, looks(42), {"say": "Finished."})

    run = world.child(engine, f"Fix it. {marker}", "--check", "grep -q beta notes.txt", policy="full")

    assert (run.code, run.outcome["status"], run.outcome["answer"]) == (0, "completed", "Finished.")
    assert [(event["action"], event["rule"]) for event in run.events("child_guard")] == [("warn", "files_unchanged")]
    assert first_asked(world, marker) in range(30, 43)


@pytest.mark.parametrize("engine", ["claude", "codex"])
def test_an_agent_that_goes_on_looking_is_stopped_and_checked(world: World, engine: str) -> None:
    marker = world.script({"shell": "echo beta > notes.txt"}, looks(100), {"say": "Finished."})

    run = world.child(engine, f"Fix it. {marker}", "--check", "grep -q beta notes.txt", policy="full")

    assert (run.code, run.outcome["progressReason"], run.outcome["check"]["status"]) == (6, "files_unchanged", "passed")
    assert world.notes.read_text() == "beta\n"


@pytest.mark.parametrize("engine", ["claude", "codex"])
def test_a_reviewer_is_never_asked_to_finish(world: World, engine: str) -> None:
    marker = world.script(looks(42), {"say": "It is fine."})

    run = world.child(engine, f"Review it. {marker}", policy="full")

    assert (run.code, run.events("child_guard"), first_asked(world, marker)) == (0, [], None)


def sub_agent(world: World, marker: str) -> Json:
    """The step that starts one. Claude Code is set to ask the editor, since its "auto" mode needs a real model."""
    world.write(world.home / ".claude/settings.json", '{"permissions": {"defaultMode": "default"}}')
    task = {"description": "Explore", "prompt": f"Work. {marker}", "subagent_type": "general-purpose"}
    return {"tool": "Agent", "args": task | {"run_in_background": False}}


def test_claude_may_read_the_twelve_files_that_its_sub_agent_has_read(world: World) -> None:
    reads = [{"read": str(world.write(f"file{number}.txt", f"line {number}\n" * 20))} for number in range(12)]
    marker = world.script(
        sub_agent(world, world.script(reads, {"say": "Read."})), reads, {"say": "I have read them too."}
    )

    talk = world.acpx("claude", f"Explore. {marker}")

    calls = [call for call in talk.updates("tool_call") if call["kind"] == "read"]
    assert ["parentToolUseId" in call["_meta"]["claudeCode"] for call in calls] == [True] * 12 + [False] * 12
    assert talk.text.endswith("I have read them too.") and "no progress" not in talk.text
    assert not any("to be stuck" in prompt for prompt in world.requests(marker)[-1].prompts)


def test_a_short_loop_in_claudes_sub_agent_does_not_end_its_turn(world: World) -> None:
    looping = world.script({"shell": "echo FAILED test_a; exit 1", "times": 14}, {"say": "It fails."})
    marker = world.script(sub_agent(world, looping), {"say": "The test fails."})

    talk = world.acpx("claude", f"Explore. {marker}")

    assert len(world.requests(looping)) == 15
    assert "The test fails." in talk.text and "no progress" not in talk.text
