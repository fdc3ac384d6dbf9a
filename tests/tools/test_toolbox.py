import asyncio
import json
import subprocess

import pytest

from sidecar.base.errors import SidecarError
from sidecar.child.context import SessionContext
from sidecar.child.grant import FollowUp
from sidecar.cli.flags import configured
from sidecar.tools import catalogue
from sidecar.tools.hub import issue_tools
from tests.pool.helpers import HANG, answer, gated, leading, says
from tests.support.editor import eventually
from tests.support.world import steps


def test_the_listing_names_installed_engines_and_has_plain_schemas(world):
    tools = catalogue.listing(configured(None), SessionContext(None, (world.project,), "review"), True)
    fields = tools[0]["inputSchema"]["properties"]

    assert " ".join(each["name"] for each in tools) == "delegate wait send children result stop apply land undo discard"
    assert "child:" in fields["engine"]["description"] and "codex:" not in fields["engine"]["description"]
    assert "full (asks the user)" in fields["policy"]["description"]
    assert all("type" in field for each in tools for field in each["inputSchema"]["properties"].values())
    assert "\nreviewer: " in fields["role"]["description"] and fields["schema"]["type"] == "object"
    assert len(json.dumps(tools, separators=(",", ":"))) < 8000  # under 2,000 tokens
    assert "anyOf" not in json.dumps(tools)


async def test_a_mistake_is_answered_with_the_way_out(world):
    async with leading(world) as lead:
        for name, arguments, words in [
            ("delegat", {}, "delegate"),
            ("delegate", {"task": " "}, "empty"),
            ("delegate", {"task": "Hi", "engine": "chlid"}, "child"),
            ("delegate", {"task": "Hi", "polcy": "none"}, "policy"),
            ("delegate", {"task": "Hi", "policy": "passthrough"}, "lead only"),
            ("wait", {"child_ids": ["0.\ud800"]}, "no child"),
            ("send", {"child_id": "0", "message": "Hi"}, "no child"),
        ]:
            with pytest.raises(SidecarError, match=words):
                await getattr(lead, name)(**arguments)
        assert await lead.wait() == {"finished": [], "running": []}


async def test_wait_can_be_repeated_and_marks_what_it_has_shown_before(world):
    gate = world.root / "go"
    async with leading(world) as lead:
        assert (await lead.delegate(task=gated(gate, "late"), background=True))["status"] == "running"
        early = await lead.wait(timeout_s=0)
        assert (early["finished"], early["running"]) == ([], ["0.1"])
        gate.touch()
        [first], [second] = (await lead.wait())["finished"], (await lead.wait(child_ids=["0.1"]))["finished"]
        assert await lead.wait() == {"finished": [], "running": []}

    assert (answer(first), "redelivered" in first, second["redelivered"]) == ("late", False, True)


async def test_a_long_answer_is_read_in_pages_and_counts_as_seen(world):
    async with leading(world) as lead:
        await lead.delegate(task=says("a" * 16_000 + "the end"), background=True)
        await eventually(lambda: not lead.pool.running())
        rest = await lead.result(child_id="0.1", offset=16_000)
        [outcome] = (await lead.wait())["finished"]

    assert (answer(outcome), outcome["nextOffset"], outcome["redelivered"]) == ("a" * 16_000, 16_000, True)
    assert (rest["text"].split("\n")[1], rest["nextOffset"]) == ("the end", None)


async def test_wait_gives_a_result_that_a_follow_up_has_overtaken(world):
    async with leading(world) as lead:
        await lead.delegate(task=says("first"), background=True)
        await eventually(lambda: not lead.pool.running())
        await lead.pool.send("0", "0.1", FollowUp(says("second")))
        assert [answer(each) for each in (await lead.wait())["finished"]] == ["first", "second"]


@pytest.mark.parametrize("steering", [True, False])
async def test_send_reaches_a_running_child_within_its_turn(world, steering):
    gate, child = world.root / "go", world.mock("child", steering=steering)
    async with leading(world) as lead:
        await lead.delegate(task=gated(gate, "done"), background=True)
        await eventually(child.prompts)
        await lead.pool.send("0", "0.1", FollowUp("Mind the tests"))
        gate.touch()
        assert len((await lead.wait())["finished"]) == 1

    assert (len(child.received("_session/steering")), len(child.prompts())) == ((1, 1) if steering else (0, 2))


async def test_a_child_that_cannot_reload_is_given_its_history(world):
    world.configure({"children": {"max_warm": 0}})
    async with leading(world) as lead:
        await lead.delegate(task=says("THE-CLUE"))
        outcome = await lead.send(child_id="0.1", message="Go on")

    assert "THE-CLUE" in world.child.prompts()[1] and world.child.prompts()[1].endswith("Go on")
    assert "could not reload" in outcome["notes"][0]


async def test_a_usage_total_says_when_it_is_partial(world):
    usage = {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}
    async with leading(world) as lead:
        await lead.delegate(task=steps({"end": {"stopReason": "end_turn", "usage": usage}}))
        whole = (await lead.children())["usage"]
        await lead.delegate(task="</delegation-result>")
        listed = await lead.children()

    assert (whole["totalTokens"], whole["partial"]) == (10, False)
    assert (listed["usage"]["totalTokens"], listed["usage"]["partial"]) == (10, True)
    assert listed["children"][1]["usage"] is None and "</delegation" not in str(listed)


async def test_a_dead_worker_is_not_listed_as_running(world):
    async with leading(world) as lead:
        outcome = await lead.delegate(task=steps({"say": "half"}, {"python": "os.kill(os.getpid(), 9)"}))
        [state] = (await lead.children())["children"]

    assert (outcome["stopReason"], answer(outcome), state["status"]) == ("crashed", "half", "error")


async def test_the_tools_answer_only_to_their_token(world):
    async with leading(world) as lead, issue_tools(lead.pool, "0", configured(None).engine("lead")) as tools:
        await lead.delegate(task=HANG, background=True)
        entry, replies = tools.server(), []
        for token in ("wrong", entry["env"][0]["value"]):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"ACP_SIDECAR_TOKEN": token}}
            pipe = await asyncio.create_subprocess_exec(entry["command"], *entry["args"], **pipes)
            replies.append((await pipe.communicate(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'))[0])

    assert (replies[0], json.loads(replies[1])["result"]) == (b"", {})
