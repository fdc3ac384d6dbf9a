"""The main job: acpx, ``acp-sidecar serve``, a real lead, ``delegate``, and a real child of another vendor."""

import json

import pytest

from tests.real.model import Json
from tests.real.world import World

PAIRS = [("claude", "codex"), ("codex", "claude"), ("opencode", "gemini"), ("gemini", "opencode")]


def tool_result(text: str) -> Json:
    """The JSON object in a tool result, without what an agent puts around it for its model."""
    result, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    return dict(result)


@pytest.mark.parametrize(("lead", "child"), PAIRS)
def test_a_lead_gets_the_answer_of_a_child_whose_edit_is_refused(world: World, lead: str, child: str) -> None:
    world.configure({"engines": {lead: {"wait_s": 55}}})  # on a busy machine the child needs more than the default
    task = world.script(world.edit_notes(), {"say": "The notes say alpha."})
    delegate = {"task": f"Edit the notes. {task}", "engine": child, "policy": "read-only"}
    plan = world.script({"mcp": "delegate", "args": delegate}, {"say": "The child has answered."})

    seen = world.acpx(lead, f"Have the notes checked. {plan}")

    assert (seen.code, seen.stop_reason) == (0, "end_turn")
    first, *_, last = world.requests(plan)
    assert any(tool.endswith("delegate") for tool in first.tools), "the lead sees the tool without searching for it"

    outcome = tool_result(last.results[0])
    assert (outcome["status"], outcome["childId"], outcome["engine"]) == ("completed", "0.1", child)
    assert "The notes say alpha." in outcome["answer"]
    assert outcome["denied"] == {"edit": 1}
    assert world.notes.read_text() == "alpha\n"

    [(call, *updates)] = seen.children.values()
    assert call["sessionUpdate"] == "tool_call"
    assert any(update.get("content") for update in updates), "the client sees the child's progress"
    assert [update["status"] for update in updates if "status" in update][-1] == "completed"
    assert seen.text.endswith("The child has answered.")
    assert "The notes say alpha." not in seen.text, "a child's stream never appears as the lead's"
    assert world.leftovers() == []
