"""What a lead is offered, and what it is told while it waits."""

import json

import pytest

from sidecar.base.errors import Refused
from sidecar.child.context import SessionContext
from sidecar.cli.flags import configured
from sidecar.tools import catalogue
from sidecar.tools.server import Client
from sidecar.tools.standalone import StandaloneServer
from tests.pool.helpers import HANG, leading, says
from tests.support.editor import eventually
from tests.support.jail import require_layers, shell
from tests.support.world import steps


def test_a_door_that_can_neither_ask_nor_fork_offers_nothing_that_needs_that(world):
    tools = catalogue.listing(configured(None), SessionContext(None, (world.project,), "review"), False)

    assert [each["name"] for each in tools] == ["delegate", "wait", "send", "children", "result", "stop"]
    assert not tools[0]["inputSchema"]["properties"].keys() & {
        "context",
        "fork_turns",
        "apply",
        "add_dir",
        "on",
        "detach",
    }
    assert "acp-sidecar apply" in tools[0]["description"] and "asks the user" not in json.dumps(tools)


@pytest.mark.parametrize(("client", "seconds"), [("claude-code", 600), ("claude-ai", 25), ("other", 25)])
async def test_a_call_waits_as_long_as_its_client_allows(world, client, seconds):
    async with leading(world) as lead:
        server = StandaloneServer(lead.pool)
        server.meet(Client(client))

        assert server.toolbox.wait_s == seconds


async def test_a_wait_that_is_cut_says_so_and_what_the_child_is_doing(world):
    call = {
        "call": {"toolCallId": "a", "kind": "execute", "rawInput": {"command": "make slow"}},
        "then": [{"hang": True}],
    }
    async with leading(world, wait_s=1, on_ask=lambda ask: True) as lead:
        await lead.delegate(task=steps(call), policy="full", background=True)
        await eventually(lambda: lead.pool.child("0.1").agent and lead.pool.child("0.1").agent.glimpse()[0])
        result = await lead.wait(timeout_s=600)
        sent = await lead.send(child_id="0.1", message="Hurry")

    [progress] = result["progress"]
    assert (progress["step"], progress["seconds"] >= 1) == ("make slow", True) and "1 s at most" in result["notes"][0]
    assert "was delivered" in sent["notes"][0]


async def test_a_question_ends_a_wait_at_once_also_that_of_a_plans_task(world):
    world.make_repository()
    async with leading(world, on_ask=lambda ask: True) as lead:
        result = await lead.delegate(plan={"tasks": {"slow": HANG, "asks": says("QUESTION: Which?")}})
        assert result["status"] == "running" and "Which?" in result["questions"][0]["question"]

        await lead.delegate(task=steps({"sleep": 0.5}, {"say": "QUESTION: Why?"}), background=True)
        result = await lead.wait()
        assert "Why?" in result["finished"][0]["question"] and result["running"] == ["0.1"]


async def test_data_comes_once_and_a_diff_has_a_summary_and_no_binary_patch(world):
    world.make_repository()
    async with leading(world, on_ask=lambda ask: True) as lead:
        script = steps(shell("printf '\\0\\1' > a.bin; echo beta > notes.txt"), {"say": '{"n": 1}'})
        outcome = await lead.delegate(task=script, schema={"type": "object"}, worktree=True)
        diff = await lead.result(child_id="0.1", part="diff")

    assert (outcome["data"], outcome["answer"]) == ({"n": 1}, "See `data`.")
    assert "GIT binary patch" not in diff["text"] and "a.bin" in diff["text"] and "notes.txt |" in diff["files"]


async def test_a_refusal_names_its_path_and_a_reviewers_writes_are_said_to_be_gone(world):
    world.make_repository()
    await require_layers(world)
    edit = {"call": {"toolCallId": "a", "kind": "edit", "locations": [{"path": "/tmp/scratch.py"}]}}
    async with leading(world) as lead:
        outcome = await lead.delegate(task=steps(edit, {"say": "Done"}), policy="review")
        with pytest.raises(Refused, match="thrown away"):
            await lead.apply(child_id="0.1")

    assert "/tmp/scratch.py" in outcome["notes"][0] and "network as closed" in world.child.prompts()[0]
