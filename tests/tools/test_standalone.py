"""`acp-sidecar mcp`."""

import asyncio
import json
import socket
import subprocess
from contextlib import asynccontextmanager

import pytest

from sidecar.api.hosting import hosted_pool
from sidecar.cli.flags import configured
from sidecar.tools import standalone
from sidecar.tools.server import META
from sidecar.wire.stdio import Descriptor
from tests.pool.helpers import HANG, answer, gated, says, writes
from tests.support.editor import Editor, eventually
from tests.support.world import SIDECAR, steps

pytestmark = pytest.mark.slow

RUNS = steps({"call": {"kind": "execute", "rawInput": {"command": "make"}}})


class Client(Editor):
    async def greet(self, **capabilities):
        hello = {"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": {"name": "test"}}
        assert (await self.request("initialize", **hello))["protocolVersion"] == "2025-06-18"

    async def call(self, name, **arguments):
        reply = await self.request("tools/call", name=name, arguments=arguments)
        result = json.loads(reply["content"][0]["text"])
        assert reply["isError"] == ("error" in result and "status" not in result)
        return result


@asynccontextmanager
async def serving(world, **capabilities):
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with theirs:
        async with hosted_pool(configured(None), "mcp", world.project, world.state) as pool:
            end = Descriptor(theirs.fileno())
            server = asyncio.create_task(standalone.StandaloneServer(pool).serve(end, end))
            client = Client(*await asyncio.open_connection(sock=ours), world.project)
            try:
                await client.greet(**capabilities)
                yield client, pool
            finally:
                client.writer.close()
                await asyncio.gather(server, client.listening)


async def test_a_waiting_result_rides_on_the_next_tool_result_once(world):
    gate = world.root / "go"
    async with serving(world) as (client, pool):
        await client.call("delegate", task=gated(gate, "late"), background=True)
        gate.touch()
        await eventually(lambda: not pool.running())
        assert [answer(each) for each in (await client.call("children"))["finished"]] == ["late"]
        assert "finished" not in await client.call("children")
        assert "cannot fork" in (await client.call("delegate", task="Hi", context="fork"))["error"]


async def test_a_cancelled_call_uses_up_no_result(world):
    gate = world.root / "go"
    async with serving(world) as (client, _):
        client.send(
            id="gone", method="tools/call", params={"name": "delegate", "arguments": {"task": gated(gate, "x")}}
        )
        await eventually(world.child.prompts)
        client.send(method="notifications/cancelled", params={"requestId": "gone"})
        await client.request("ping")
        gate.touch()
        [outcome] = (await client.call("wait"))["finished"]

    assert (answer(outcome), "redelivered" in outcome) == ("x", False)


async def test_questions_use_elicitation(world):
    actions = ["decline", "accept", "accept"]
    async with serving(world, elicitation={}) as (client, _):
        client.handlers["elicitation/create"] = lambda params: {"action": actions.pop(0)}
        assert "said no" in (await client.call("delegate", task="Hi", policy="full"))["error"]
        assert (await client.call("delegate", task="Hi", policy="full"))["status"] == "completed"
        assert (await client.call("delegate", task=RUNS))["denied"] == {}

    assert "> make" in client.received("elicitation/create")[-1]["message"]


async def test_without_elicitation_a_refusal_names_the_flag(world):
    async with serving(world) as (client, _):
        assert "--allow-policy" in (await client.call("delegate", task="Hi", policy="full"))["error"]
        outcome = await client.call("delegate", task=RUNS)

    assert outcome["denied"] == {"execute": 1} and "--child-policy" in outcome["notes"][0]


async def test_a_long_pause_stands_for_a_new_user_message(world, monkeypatch):
    world.configure({"children": {"max_total": 1}})
    async with serving(world) as (client, _):
        await client.call("delegate", task="Hi")
        assert "max_total" in (await client.call("send", child_id="0.1", message="More"))["error"]
        monkeypatch.setattr(standalone, "QUIET_S", 0)
        assert answer(await client.call("send", child_id="0.1", message=says("more"))) == "more"


async def test_the_command_applies_with_its_flag_and_takes_its_children_along_at_the_end(world):
    world.make_repository()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*SIDECAR, "mcp", "--allow-policy", "edit", **pipes)
    client = Client(process.stdout, process.stdin, world.project)
    await client.greet()
    for text in ("one", "two"):
        await client.call("delegate", task=steps(writes("notes.txt", text)), worktree=True, background=True)
    while (await client.call("wait"))["running"]:
        pass
    assert (await client.call("apply", child_id="0.1"))["applied"]
    assert (await client.call("apply", child_id="0.2"))["conflicts"] == ["notes.txt"]
    assert (await client.call("discard", child_id="0.2"))["discarded"]
    await client.call("delegate", task=HANG, background=True)
    process.stdin.close()

    assert (await process.wait(), (world.project / "notes.txt").read_text()) == (0, "one")


async def test_a_restarted_server_delivers_what_waited_and_sends_on_while_a_second_has_ids_of_its_own(world):
    async def started():
        process = await asyncio.create_subprocess_exec(*SIDECAR, "mcp", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        await (client := Client(process.stdout, process.stdin, world.project)).greet()
        return process, client

    first, client = await started()
    await client.call("delegate", task=says("one"))
    await client.call("delegate", task=HANG, background=True)
    await eventually(lambda: len(world.child.prompts()) == 2)
    first.kill()
    await first.wait()

    (again, client), (second, neighbour) = await started(), await started()
    sent = await client.call("send", child_id="0.1", message=says("two"))
    assert answer(sent) == "two" and [(each["childId"], each["status"]) for each in sent["finished"]] == [
        ("0.2", "interrupted")
    ]
    assert (await neighbour.call("delegate", task="Hi"))["childId"] == "0.1001"
    for process in (again, second):
        process.stdin.close()
        assert await process.wait() == 0


async def test_a_fork_is_refused_in_any_spelling_and_a_filler_is_none(world):
    async with serving(world) as (client, _):
        assert "cannot fork" in (await client.call("delegate", task="Hi", forkTurns=2)).get("error")
        assert answer(await client.call("delegate", task=says("fresh"), fork_turns="null")) == "fresh"


async def test_the_question_of_a_call_that_is_never_retried_comes_again(world, monkeypatch):
    monkeypatch.setattr(standalone, "WAIT_S", 0.5)
    meta = {f"{META}protocolVersion": "2026-07-28", f"{META}clientCapabilities": {"elicitation": {}}}

    async def call(name, arguments, **retry):
        return await client.request("tools/call", name=name, arguments=arguments, _meta=meta, **retry)

    async with serving(world) as (client, pool):
        asked = await call("delegate", {"task": RUNS})
        while asked["resultType"] == "complete":
            asked = await call("wait", {})
        while (again := await call("wait", {}))["resultType"] == "complete":
            pass
        assert again["inputRequests"] == asked["inputRequests"]
        await call("wait", {}, requestState=again["requestState"], inputResponses={"0": {"action": "accept"}})
        await eventually(lambda: not pool.running())

        assert pool.child("0.1").outcome.denied == {}
