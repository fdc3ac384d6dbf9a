"""The scheduler and the inbox, as a lead meets them."""

import pytest

from tests.pool.helpers import HANG, answer, delivered, gated, says, tool
from tests.support.editor import ErrorReply, eventually
from tests.support.world import steps

ENDED, CANCELLED = {"stopReason": "end_turn"}, {"stopReason": "cancelled"}


def ended(editor):
    """The children's turns that the editor has seen end."""
    calls = [each for each in editor.updates() if each.get("toolCallId", "").startswith("sidecar-child-")]
    return [each["toolCallId"] for each in calls if each["status"] != "in_progress"]


async def test_a_background_result_wakes_the_lead_once(world):
    gate = world.root / "go"
    async with world.editor() as editor:
        assert await editor.prompt(tool("delegate", task=gated(gate, "late"), background=True)) == ENDED
        gate.touch()
        await eventually(lambda: editor.text().endswith("completed in the background.\n\nok"))
        await editor.prompt("Next")

    assert delivered(world.lead) == [("0.1", "completed", False, "late")]
    assert world.lead.prompts()[-1] == "Next"


async def test_results_that_come_during_a_round_wait_for_its_end(world):
    gate = world.root / "go"
    async with world.editor() as editor:
        children = [tool("delegate", task=says(text), background=True) for text in "ab"]
        turn = editor.prompt(*children, {"until": str(gate)})
        await eventually(lambda: len(ended(editor)) == 2)
        assert len(world.lead.prompts()) == 1
        gate.touch()
        await turn

    assert sorted(delivered(world.lead)) == [("0.1", "completed", False, "a"), ("0.2", "completed", False, "b")]
    assert len(world.lead.prompts()) == 2


async def test_the_turn_stays_open_for_a_child_that_is_slower_than_the_call(world):
    gate, lead = world.root / "go", world.mock("lead", {"wait_s": 0.05})
    async with world.editor() as editor:
        turn = editor.prompt(tool("delegate", task=gated(gate, "slow")), {"say": "Waiting."})
        await eventually(editor.text)
        assert not turn.done()
        gate.touch()
        assert await turn == ENDED

    assert [(each["childId"], each["status"]) for each in lead.tool_results()] == [("0.1", "running")]
    assert delivered(lead) == [("0.1", "completed", False, "slow")]


async def test_a_call_that_the_leads_client_gives_up_uses_up_no_result(world):
    lead, patience, gate, done = world.mock("lead", {"wait_s": 600}), *(world.root / name for name in "abc")
    call = {
        "id": "x",
        "method": "tools/call",
        "params": {"name": "delegate", "arguments": {"task": gated(gate, "slow")}},
    }
    give_up = {"method": "notifications/cancelled", "params": {"requestId": "x"}}
    call, give_up = ({"python": f"session.mcp.write({frame!r})"} for frame in (call, give_up))
    async with world.editor() as editor:
        turn = editor.prompt(
            tool("children"), call, {"until": str(patience)}, give_up, tool("children"), {"until": str(done)}
        )
        await eventually(world.child.prompts)
        patience.touch()
        await eventually(lambda: len(lead.tool_results()) == 2)
        gate.touch()
        await eventually(lambda: ended(editor))  # within the same round
        done.touch()
        assert await turn == ENDED

    assert delivered(lead) == [("0.1", "completed", False, "slow")]


@pytest.mark.parametrize("mishap", [{"exit": 1}, {"error": {"code": -32603, "message": "Oops"}}], ids=str)
async def test_a_result_from_a_turn_that_failed_comes_again_marked(world, mishap):
    async with world.editor() as editor:
        with pytest.raises(ErrorReply):
            await editor.prompt(tool("delegate", task=says("found")), mishap)
        await editor.prompt("Again")
        await editor.prompt("And again")

    assert delivered(world.lead) == [("0.1", "completed", True, "found")]


async def test_cancel_spares_a_background_child_and_holds_its_result_for_the_next_prompt(world):
    gate = world.root / "go"
    async with world.editor() as editor:
        turn = editor.prompt(tool("delegate", task=gated(gate, "late"), background=True), tool("delegate", task=HANG))
        await eventually(lambda: len(world.child.prompts()) == 2)
        editor.cancel()
        assert await turn == CANCELLED
        gate.touch()
        await eventually(lambda: len(ended(editor)) == 2)
        await editor.prompt("/children")
        await editor.prompt("Next")

    assert len(world.lead.prompts()) == 2
    assert [(each[0], each[1]) for each in delivered(world.lead)] == [("0.2", "interrupted"), ("0.1", "completed")]


async def test_cancel_voids_a_question_that_is_never_answered(world):
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = lambda params: eventually(lambda: False, 100)
        turn = editor.prompt(tool("delegate", task=steps({"call": {"kind": "execute"}})))
        await eventually(lambda: "waiting for you" in str(editor.updates()))
        editor.cancel()
        assert await turn == CANCELLED

    assert world.child.replies()[0]["result"] == {"outcome": {"outcome": "cancelled"}}


async def test_a_background_childs_question_is_refused_when_nobody_answers(world):
    world.configure({"limits": {"ask_s": 0.05}})
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = lambda params: eventually(lambda: False, 100)
        await editor.prompt(tool("delegate", task=steps({"call": {"kind": "execute"}}), background=True))
        await eventually(lambda: delivered(world.lead))

    assert '"denied":{"execute":1}' in world.lead.prompts()[-1]


async def test_a_users_prompt_goes_before_a_waiting_result(world):
    gate = world.root / "go"
    async with world.editor() as editor:
        first = editor.prompt(tool("delegate", task=says("found"), background=True), {"until": str(gate)})
        await eventually(lambda: ended(editor))
        second = editor.prompt("Next")
        await editor.request("session/list")
        gate.touch()
        assert (await first, await second) == (ENDED, ENDED)

    assert len(world.lead.prompts()) == 2 and len(delivered(world.lead)) == 1


async def test_a_result_that_a_follow_up_has_overtaken_survives_a_restart(world):
    async with world.editor() as editor:
        await editor.prompt(f"/delegate {says('first')}")
        await editor.prompt(f"/send 0.1 {says('second')}")
    for _ in range(2):
        async with world.editor(session=False) as again:
            await again.open("session/resume", sessionId=editor.session)
            await again.prompt("Next")

    assert delivered(world.lead) == [("0.1", "completed", False, text) for text in ("first", "second")]


@pytest.mark.slow
async def test_after_a_crash_nothing_runs_nothing_is_lost_and_no_id_is_reused(world):
    child = world.mock("child", reloads=True)
    async with world.editor(spawn=True) as editor:
        calls = [tool("delegate", task=HANG, background=True), tool("delegate", task=says("found"))]
        editor.prompt(*calls, {"say": "Thinking."}, {"hang": True})
        await eventually(lambda: editor.text() and len(child.prompts()) == 2)
        editor.process.kill()
    async with world.editor(session=False) as again:
        await again.open("session/load", sessionId=editor.session)
        await again.prompt(
            tool("children"), tool("send", child_id="0.2", message=says("more")), tool("delegate", task="Hi")
        )

    listed, more, new = world.lead.tool_results()[2:]
    assert [each["status"] for each in listed["children"]] == ["interrupted", "completed"]
    assert sorted(delivered(world.lead)) == [("0.1", "interrupted", False, ""), ("0.2", "completed", True, "found")]
    assert (answer(more), len(child.received("session/resume")), new["childId"]) == ("more", 1, "0.3")


@pytest.mark.slow
async def test_32_children_run_at_once_and_one_cancel_ends_them_all(world):
    world.configure({"children": {"max_parallel": 32}, "limits": {"cancel_grace_s": 600, "handshake_s": 600}})
    async with world.editor() as editor:
        turn = editor.prompt(f"/delegate {','.join(['local'] * 32)} --policy full run sleep 600")
        await eventually(
            lambda: len({each["toolCallId"] for each in editor.updates() if "… execute" in str(each)}) == 32, 100
        )
        editor.cancel()
        assert await turn == CANCELLED
        assert len(ended(editor)) == 32


async def test_a_result_comes_again_when_the_lead_reports_that_it_dropped_the_call(world):
    mark = {"mcp": {"server": "sidecar", "tool": "delegate"}}
    unseen = "agent.start_mcp(session).request('tools/call', {'name': 'delegate', 'arguments': {'task': 'Look.'}})"
    dropped = {"call": {"kind": "other", "_meta": mark}, "then": [{"python": unseen}], "status": "failed"}
    async with world.editor() as editor:
        await editor.prompt(dropped | {"output": "Request timed out"})

    [_, delivery] = world.lead.prompts()
    assert delivery.startswith('<delegation-result child_id="0.1" status="completed" redelivered="true">')


async def test_a_message_that_waits_for_a_childs_next_round_costs_no_answer(world):
    gate = world.root / "go"
    async with world.editor() as editor:
        await editor.prompt(tool("delegate", task=gated(gate, "report"), background=True))
        await eventually(world.child.prompts)
        await editor.prompt(f"/send 0.1 {says('noted')}")
        gate.touch()
        await eventually(lambda: delivered(world.lead))

    assert delivered(world.lead) == [("0.1", "completed", False, "report\n\nnoted")]


async def test_a_lead_whose_answers_are_cut_off_is_woken_once_for_each_result(world):
    gate, cut_off = world.root / "go", {"end": {"stopReason": "max_tokens"}}
    lead = world.mock("lead", always=[cut_off])
    async with world.editor() as editor:
        await editor.prompt(tool("delegate", task=gated(gate, "late"), background=True), cut_off)
        gate.touch()
        await eventually(lambda: delivered(lead))
        await editor.prompt(f"/delegate {says('time passes')}")
        await editor.prompt({"say": "Fine."})

    assert len(lead.prompts()) == 3
    assert [each[2] for each in delivered(lead) if each[0] == "0.1"] == [False, True]


async def test_the_lead_hears_once_of_a_command_from_before_a_restart(world):
    world.make_repository()
    async with world.editor() as editor:
        await editor.prompt("/delegate --worktree Hello")
        await editor.prompt("/discard 0.1")
    for _ in range(2):
        async with world.editor(session=False) as again:
            await again.open("session/resume", sessionId=editor.session)
            await again.prompt("Next")

    assert "\n".join(world.lead.prompts()).count("The user discarded the changes of child 0.1") == 1
