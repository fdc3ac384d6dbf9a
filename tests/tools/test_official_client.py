"""`acp-sidecar mcp`, with the client of the official MCP SDK."""

import json
import os

import anyio
import pytest
from mcp import Client, StdioServerParameters, types

from tests.pool.helpers import answer, says
from tests.support.world import SIDECAR, steps

pytestmark = pytest.mark.slow

RUNS = {"call": {"kind": "execute", "rawInput": {"command": "make"}}}
NEWEST = "2026-07-28"


def client_in(folder, **options):
    server = StdioServerParameters(command=SIDECAR[0], args=[*SIDECAR[1:], "mcp"], env=dict(os.environ), cwd=folder)
    return Client(server, **options)


async def call(client, name, **arguments):
    return json.loads((await client.call_tool(name, arguments)).content[0].text)


@pytest.mark.parametrize(("mode", "version"), [("auto", NEWEST), (NEWEST, NEWEST), ("legacy", "2025-11-25")])
async def test_each_version_lists_calls_asks_and_finds_the_project_by_its_root(world, mode, version):
    actions = ["decline", "accept", "accept"]
    asked = []

    async def elicit(context, params):
        asked.append(params.message)
        return types.ElicitResult(action=actions.pop(0))

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=world.project.as_uri())])

    async with client_in(world.home, mode=mode, elicitation_callback=elicit, list_roots_callback=roots) as client:
        assert client.protocol_version == version
        assert "delegate" in [tool.name for tool in (await client.list_tools()).tools]
        assert "said no" in (await call(client, "delegate", task="Hi", policy="full"))["error"]
        assert answer(await call(client, "delegate", task=says("one"), policy="full")) == "one"
        assert (await call(client, "delegate", task=steps(RUNS)))["denied"] == {}

    assert "> make" in asked[2]
    assert [each["cwd"] for each in world.child.received("session/new")] == [str(world.project)] * 2


async def test_a_server_that_was_started_in_a_repository_stays_there(world):
    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=world.home.as_uri())])

    world.make_repository()
    async with client_in(world.project, list_roots_callback=roots) as client:
        await call(client, "delegate", task="Hi")

    assert world.child.received("session/new")[0]["cwd"] == str(world.project)


async def test_more_questions_than_a_client_takes_in_one_call_go_on_in_the_next(world):
    async def elicit(context, params):
        return types.ElicitResult(action="accept")

    commands = [{"call": {"kind": "execute", "rawInput": {"command": f"make part{number}"}}} for number in range(11)]
    async with client_in(world.project, elicitation_callback=elicit) as client:
        await call(client, "delegate", task=steps(*commands), background=True)
        with anyio.fail_after(60):
            while not (finished := (await call(client, "wait", timeout_s=1))["finished"]):
                pass

    assert (finished[0]["status"], finished[0]["denied"]) == ("completed", {})
