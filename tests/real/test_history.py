"""History across vendors and restarts, seen in what each real agent sends to its model."""

import pytest

from tests.real.editor import serving
from tests.real.homes import AGENTS
from tests.real.world import World

FINDING = "the-cause-is-a-stale-lock"
ENDED = "end_turn"


def investigation(world: World) -> dict[str, str]:
    return {"read": str(world.write("clue.txt", f"{FINDING}\n"))}


@pytest.mark.parametrize(("lead", "child"), [("claude", "codex"), ("codex", "claude")])
async def test_a_fork_shows_the_parents_results_and_not_the_round_in_flight(
    world: World, lead: str, child: str
) -> None:
    world.configure({"engines": {lead: {"wait_s": 55}}})
    task = world.script({"say": "Verified."})
    fork = {"task": f"Verify it. {task}", "engine": child, "policy": "read-only", "context": "fork"}
    plan = world.script(investigation(world), {"mcp": "delegate", "args": fork, "say": "IN-FLIGHT"}, {"say": "Done."})

    async with serving(world, lead) as editor:
        assert (await editor.prompt(f"Find the cause. {plan}"))["stopReason"] == ENDED

    seen = "\n".join(world.requests(task)[-1].prompts)
    history, _, after = seen.partition("</conversation-history>")
    assert "Find the cause." in history and FINDING in history
    assert "IN-FLIGHT" in editor.text() and "IN-FLIGHT" not in seen
    assert "Verify it." in after and "Verify it." not in history
    assert "Verified." in world.requests(plan)[-1].results[-1]


async def test_a_conversation_begun_on_claude_goes_on_with_codex(world: World) -> None:
    first, second = world.script(investigation(world), {"say": "I have it."}), world.script({"say": "Carrying on."})

    async with serving(world, "claude") as editor:
        await editor.prompt(f"Find the cause. {first}")
        await editor.prompt("/lead codex")
        assert (await editor.prompt(f"Now fix it. {second}"))["stopReason"] == ENDED

    request = world.requests(second)[-1]
    assert request.path.endswith("/responses"), "that is Codex's dialect"
    assert all(text in "\n".join(request.prompts) for text in ("Find the cause.", FINDING, "I have it."))
    assert editor.text().endswith("Carrying on.")
    assert world.leftovers() == []


@pytest.mark.parametrize("lead", AGENTS)
async def test_a_session_reopens_after_a_restart(world: World, lead: str) -> None:
    first, second = world.script(investigation(world), {"say": "I have it."}), world.script({"say": "Carrying on."})
    mode = {"claude": "acceptEdits", "codex": "read-only", "gemini": "autoEdit", "opencode": "plan"}[lead]

    async with serving(world, lead) as before:
        await before.prompt(f"Find the cause. {first}")
        await before.request("session/set_config_option", sessionId=before.session, configId="mode", value=mode)
    async with serving(world, lead, session=False) as editor:
        await editor.open("session/load", sessionId=before.session)
        assert (await editor.prompt(f"Now fix it. {second}"))["stopReason"] == ENDED

    assert editor.text() == f"{before.text()}Carrying on.", "replayed once, and with no word of a failed reload"
    assert {option["id"]: option["currentValue"] for option in editor.opened["configOptions"]}["mode"] == mode
    assert any(FINDING in result for result in world.requests(second)[-1].results), "the engine's own history"
