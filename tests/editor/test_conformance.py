"""The protocol's rules for an agent. The `world` fixture also checks each frame against the schema."""

import asyncio
import json
import subprocess

import pytest

from tests.editor.leads import CANCELLED, ENDED, current, position, refusal, sent, set_option
from tests.support.editor import eventually
from tests.support.world import SIDECAR, steps


async def answer_to(editor, request_id):
    return (await eventually(lambda: [frame for frame in sent(editor) if frame.get("id", ()) == request_id]))[0]


async def test_initialize_comes_first_and_answers_version_one(world):
    async with world.editor(initialize=False) as editor:
        assert (await refusal(editor.open())).code == -32600
        assert (await refusal(editor.request("initialize", protocolVersion="1"))).code == -32602
        greeting = await editor.request("initialize", protocolVersion=65535)
        await editor.open()
        assert await editor.prompt("a client with no capabilities") == ENDED

    capabilities = greeting["agentCapabilities"]
    assert greeting["protocolVersion"] == world.lead.received("initialize")[0]["protocolVersion"] == 1
    assert capabilities["loadSession"] is True
    assert capabilities["sessionCapabilities"].keys() == {"list", "resume", "close", "delete", "fork"}
    assert greeting["authMethods"], "the registry lists no agent without one"


async def test_each_mistake_has_its_code(world):
    async with world.editor() as editor:
        known, gone, text = {"sessionId": editor.session}, {"sessionId": "gone"}, [{"type": "text", "text": "a"}]
        place = {"cwd": editor.cwd, "mcpServers": []}
        mistakes = [
            (-32002, "session/prompt", gone | {"prompt": text}),
            (-32002, "session/set_mode", gone | {"modeId": "a"}),
            (-32002, "session/load", gone | place),
            (-32002, "session/resume", gone | place),
            (-32002, "session/fork", gone | place),
            (-32002, "session/load", {"sessionId": "../../\ud800"} | place),
            (-32601, "session/archive", known),
            (-32601, "no/such_method", {}),
            (-32601, "_no_such_extension", known),
            (-32602, "session/new", place | {"cwd": "relative"}),
            (-32602, "session/new", place | {"cwd": f"{editor.cwd}/missing"}),
            (-32602, "session/new", place | {"mcpServers": 1}),
            (-32602, "session/new", place | {"additionalDirectories": ["relative"]}),
            (-32602, "session/load", known | place | {"cwd": "relative"}),
            (-32602, "session/load", place),
            (-32602, "session/prompt", known | {"prompt": "text"}),
            (-32602, "session/prompt", {"prompt": text}),
            (-32602, "session/list", {"cursor": "nonsense"}),
            (-32602, "session/list", {"cwd": "relative"}),
            (-32602, "session/fork", known | place | {"cursorId": "a"}),
            (-32602, "session/set_config_option", known | {"configId": "lead", "value": "nobody"}),
            (-32602, "session/set_config_option", known | {"configId": "child_policy", "value": "passthrough"}),
            (-32602, "session/prompt", {"sessionId": f"{editor.session}:0.1", "prompt": text}),
        ]
        world.check_frames = False  # the unknown method is passed on, as it may be a newer one that the lead knows
        for code, method, params in mistakes:
            error = await refusal(editor.request(method, **params))
            assert (error.code, "\n" in str(error)) == (code, False), (method, params)
            assert code != -32002 or error.data == {"sessionId": params["sessionId"]}
        assert await editor.prompt("still there") == ENDED


async def test_ids_come_back_as_sent_and_notifications_get_no_answer(world):
    world.check_frames = False
    async with world.editor(session=False) as editor:
        editor.send(method="$/cancel_request", params={"requestId": "unknown"})
        editor.send(method="session/cancel", params={"sessionId": "unknown"})
        editor.send(method="_unknown")
        editor.send(method="session/cancel", params=[1])
        for request_id in ("text", 0, -1, 2**53):
            editor.send(id=request_id, method="session/list", params={})
            assert (await answer_to(editor, request_id))["result"] == {"sessions": []}

    assert len(sent(editor)) == 5


async def test_a_line_that_is_no_message_is_answered_and_survived(world):
    world.configure({"limits": {"max_line_bytes": 100_000}})
    async with world.editor() as editor:
        editor.writer.write(b"not json\n\n\xff\xfe\n[]\n" + b"x" * 200_000 + b"\n")
        assert await editor.prompt("hello") == ENDED

    assert [frame["error"]["code"] for frame in sent(editor) if "error" in frame] == [-32700] * 3 + [-32600]


async def test_cancel_is_answered_cancelled_after_the_last_update_even_if_the_lead_fails(world):
    last_words = "session.cancelled.wait(); agent.do_say(session, {'say': 'LAST'}); session.cancelled.clear()"
    async with world.editor() as editor:
        turn = editor.prompt({"say": "on"}, {"python": last_words}, {"error": {"code": -32603, "message": "Aborted"}})
        await eventually(editor.text)
        editor.cancel()
        assert await turn == CANCELLED

    assert position(editor, "'text': 'LAST'") + 1 == position(editor, "stopReason") == len(sent(editor)) - 1


async def test_close_cancels_the_turn_and_then_the_session_is_unknown(world):
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = lambda params: asyncio.Event().wait()
        turn = editor.prompt({"call": {"kind": "edit"}})
        await eventually(lambda: editor.received("session/request_permission"))
        assert await editor.request("session/close", sessionId=editor.session) == {}
        assert turn.done() and await turn == CANCELLED
        assert (await refusal(editor.prompt("more"))).code == -32002
        for method in ("session/close", "session/delete"):
            assert await editor.request(method, sessionId="unknown") == {}

    assert world.lead.replies()[0]["result"] == {"outcome": {"outcome": "cancelled"}}
    assert len(world.lead.received("session/close")) == 1


async def test_a_client_without_capabilities_gets_nothing_that_needs_one(world):
    task = steps({"request": "fs/read_text_file", "params": {"path": str(world.project / "notes.txt")}})
    async with world.editor() as editor:
        await editor.prompt(f"/delegate {task}")
        assert current(await set_option(editor, "child_policy", "none")).keys() == {"lead", "child_policy"}

    kinds = {update["sessionUpdate"] for update in editor.updates()}
    assert kinds - {"session_info_update"} <= {
        "available_commands_update",
        "agent_message_chunk",
        "tool_call",
        "tool_call_update",
    }
    assert {frame["method"] for frame in sent(editor) if "method" in frame} == {"session/update"}


async def test_a_lead_gets_nothing_that_it_has_not_advertised(world):
    web = {"type": "http", "name": "web", "url": "http://127.0.0.1:1/mcp", "headers": []}
    async with world.editor(session=False) as editor:
        await editor.open(mcpServers=[web], additionalDirectories=[str(world.home)])

    [opening] = world.lead.received("session/new")
    assert opening.keys() == {"cwd", "mcpServers"}
    assert [server["name"] for server in opening["mcpServers"]] == ["sidecar"]


@pytest.mark.slow
def test_requests_from_a_file_are_answered_and_the_end_of_input_is_the_end(world):
    request = {"jsonrpc": "2.0", "id": "a", "method": "initialize", "params": {"protocolVersion": 1}}
    (world.root / "input").write_text(json.dumps(request))
    world.mock("lead", on={"initialize": [{"raw": "a banner\n"}]})
    with (world.root / "input").open() as requests:
        done = subprocess.run(SIDECAR, stdin=requests, capture_output=True, timeout=100)

    assert done.returncode == 0
    assert json.loads(done.stdout)["result"]["protocolVersion"] == 1
