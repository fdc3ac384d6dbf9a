"""Caps, policies and the tree."""

import asyncio

import pytest

from sidecar.base.errors import AcpUnavailable, Refused
from sidecar.brief.request import DelegateRequest
from sidecar.tools.toolbox import Toolbox
from tests.pool.helpers import HANG, answer, delivered, leading, says, tool
from tests.support.editor import eventually
from tests.support.world import SIDECAR, steps

EDITS = steps({"call": {"kind": "edit"}}, {"say": "edited"})


class User:
    def __init__(self, *replies):
        self.asked, self._replies = [], list(replies)

    async def __call__(self, ask):
        self.asked.append(ask)
        return self._replies.pop(0) if self._replies else await asyncio.Future()


async def test_calls_that_race_for_the_last_place_are_refused_not_queued(world):
    world.configure({"children": {"max_parallel": 2}})
    async with leading(world) as lead:
        calls = (lead.delegate(task=HANG, background=True) for _ in range(6))
        results = await asyncio.gather(*calls, return_exceptions=True)

    assert sorted(each["childId"] for each in results if isinstance(each, dict)) == ["0.1", "0.2"]
    assert sum("children.max_parallel (2)" in str(each) for each in results) == 4


async def test_the_total_counts_follow_ups_and_starts_again_with_the_users_message(world):
    world.configure({"children": {"max_total": 2}, "engines": {"gone": {"command": "no-such-agent"}}})
    async with leading(world) as lead:
        with pytest.raises(AcpUnavailable, match="no-such-agent"):
            await lead.delegate(task="Hello", engine="gone")
        assert (await lead.children())["children"] == [], "an engine that cannot start creates no child"
        first = await lead.delegate(task="Hello")
        await lead.send(child_id=first["childId"], message="Again")
        with pytest.raises(Refused, match="max_total"):
            await lead.delegate(task="Hello")
        lead.pool.new_epoch()
        assert (await lead.delegate(task="Hello"))["status"] == "completed"


async def test_a_wider_policy_needs_the_users_yes(world):
    user = User(True)
    async with leading(world, on_ask=user) as lead:
        assert (await lead.delegate(task=EDITS, policy="read-only"))["denied"] == {"edit": 1}
        assert (await lead.delegate(task=EDITS, policy="full"))["denied"] == {}
        assert (await lead.send(child_id="0.2", message=EDITS))["denied"] == {}

    assert [ask.question for ask in user.asked] == [
        "The lead (lead) wants to start child in the project under policy full"
    ]


@pytest.mark.parametrize(("user", "words"), [(User(False), "said no"), (None, "children.allowed_policies")])
async def test_without_a_yes_nothing_starts(world, user, words):
    async with leading(world, on_ask=user) as lead:
        with pytest.raises(Refused, match=words):
            await lead.delegate(task=EDITS, policy="full")
    assert world.child.logs() == []


async def test_a_follow_up_does_not_start_a_child_that_was_never_approved(world):
    async with leading(world, wait_s=0.05, on_ask=User()) as lead:
        notes = ["It has not begun: the user has yet to say yes."]
        result = await lead.delegate(task=EDITS, policy="full")
        assert (result["status"], result["step"], result["notes"]) == ("running", "waits for the user's yes", notes)
        await lead.pool.stop(lead.pool.running())
        with pytest.raises(Refused, match="never approved"):
            await lead.send(child_id="0.1", message=EDITS)
    assert world.child.logs() == []


async def test_a_question_about_a_background_child_lapses(world):
    world.configure({"limits": {"ask_s": 0.05}})
    async with leading(world, on_ask=User()) as lead:
        with pytest.raises(Refused, match="did not answer"):
            await lead.delegate(task=EDITS, policy="full", background=True)


async def test_the_lead_needs_a_yes_to_use_the_wide_policy_of_the_users_own_child(world):
    async with world.editor() as editor:
        await editor.prompt("/delegate --policy full Hello")
        await editor.prompt(tool("send", child_id="0.1", message=EDITS))

    [question] = editor.received("session/request_permission")
    assert "which has policy full" in question["toolCall"]["title"]
    assert "said no" in world.lead.tool_results()[0]["error"]
    assert len(world.child.prompts()) == 1


async def test_a_child_at_the_depth_limit_has_no_tools(world):
    await world.run("Hello")
    assert world.child.received("session/new")[0]["mcpServers"] == []


async def test_nested_children_share_the_caps_and_get_no_more_than_their_parent(world):
    world.configure({"children": {"max_depth": 2, "max_parallel": 2}})
    gate, leaf = world.root / "go", world.mock("leaf")
    task = steps(
        tool("delegate", task="Hello", engine="leaf", policy="full"),
        tool("stop", child_id="0.1"),
        tool(
            "delegate",
            task=steps({"until": str(gate)}, {"call": {"kind": "execute"}}, {"say": "deep"}),
            engine="leaf",
            background=True,
        ),
        tool("delegate", task="Hello", engine="leaf"),
        {"python": f"open({str(gate)!r}, 'w')"},
    )
    user = User()
    async with leading(world, on_ask=user) as lead:
        await lead.delegate(task=task, policy="read-only")
        states = (await lead.children())["children"]

    wider, itself, _, over = world.child.tool_results()
    assert "grants more than your own" in wider["error"]
    assert "no child '0.1' of yours" in itself["error"]
    assert "max_parallel" in over["error"]
    assert [(each["childId"], each["policy"]) for each in states] == [("0.1", "read-only"), ("0.1.1", "read-only")]
    assert delivered(world.child) == [("0.1.1", "completed", False, "deep")]
    assert (user.asked, leaf.received("session/new")[0]["mcpServers"]) == ([], [])


async def test_stopping_a_child_stops_its_children_and_the_lead_hears_from_one_that_it_resumes(world):
    world.configure({"children": {"max_depth": 2}})
    leaf = world.mock("leaf")
    async with leading(world) as lead:
        await lead.delegate(task=steps(tool("delegate", task=HANG, engine="leaf")), background=True)
        await eventually(leaf.prompts)
        await lead.stop(child_id="0.1")
        assert [each["status"] for each in (await lead.children())["children"]] == ["interrupted"] * 2

        hasty = Toolbox(lead.pool, "0", 0)
        assert (await hasty.call("send", {"child_id": "0.1.1", "message": says("on")}))["status"] == "running"
        assert [answer(each) for each in (await lead.wait())["finished"]] == ["on"]


@pytest.mark.slow
async def test_a_sidecar_that_is_a_child_cannot_start_children_past_the_caps(world):
    inner = {"command": SIDECAR[0], "args": [*SIDECAR[1:], "serve", "--lead", "lead"]}
    world.configure({"engines": {"inner": inner}})
    outcome, _ = await world.run(tool("delegate", task="Hello"), engine="inner", policy="full")

    assert outcome.status == "completed"
    assert "caps hold for the whole tree" in world.lead.tool_results()[0]["error"]
    assert world.child.logs() == []


async def test_a_task_that_failed_twice_the_same_way_is_refused_until_the_user_speaks(world):
    world.mock("child", always=[{"end": {"stopReason": "refusal"}}])
    async with world.editor() as editor:
        tasks = [f"Fix the failing test in the parser module {word}" for word in ("now", "please", "today")]
        await editor.prompt(*(tool("delegate", task=task) for task in [*tasks, "List the authors"]))
        await editor.prompt(tool("delegate", task=tasks[0]))

    results = world.lead.tool_results()
    assert [each.get("status") for each in results] == ["error", "error", None, "error", "error"]
    assert results[2]["error"].startswith("repeated_delegation")


async def test_a_child_that_may_not_read_cannot_have_a_diff_attached_for_its_own_child(world):
    world.configure({"children": {"max_depth": 2}})
    world.make_repository()
    (world.project / "notes.txt").write_text("confidential\n")
    leaf = world.mock("leaf")
    task = steps(tool("delegate", task="Repeat the diff", engine="leaf", diff="HEAD"))
    async with leading(world) as lead:
        await lead.delegate(task=task, policy="none")
        assert leaf.prompts() == []
        assert "does not allow read" in world.child.tool_results()[0]["error"]

        await lead.delegate(task=task, policy="read-only")
        assert "+confidential" in leaf.prompts()[0]


async def test_the_lead_needs_a_yes_to_use_a_wide_policy_that_the_users_child_has_passed_down(world):
    writer = {"by_kind": {"edit": "allow"}, "sandbox": "off"}
    world.configure({"children": {"max_depth": 2}, "policies": {"writer": writer}})
    leaf, user = world.mock("leaf"), User(False)
    task = steps(tool("delegate", task="Hello", engine="leaf"), tool("send", child_id="0.1.1", message="Again"))
    async with leading(world, on_ask=user) as lead:
        [child] = (await lead.pool.submit("0", [DelegateRequest(task=task, policy="writer")], by_user=True)).children
        await child.ended()
        assert (user.asked, len(leaf.prompts())) == ([], 2), "its own parent needs no yes"
        with pytest.raises(Refused, match="said no"):
            await lead.send(child_id="0.1.1", message=EDITS)

    assert len(leaf.prompts()) == 2


async def test_a_question_from_below_a_background_child_lapses(world):
    world.configure({"children": {"max_depth": 2, "policy": "ask"}, "limits": {"ask_s": 0.05}})
    world.mock("leaf")
    async with leading(world, wait_s=5, on_ask=User()) as lead:
        await lead.delegate(task=steps(tool("delegate", task=EDITS, engine="leaf")), background=True)
        assert (await lead.wait())["running"] == []

    assert world.child.tool_results()[0]["denied"] == {"edit": 1}
