"""By default the lead behaves as if the editor had launched it."""

import asyncio

from tests.editor.leads import (
    ENDED,
    MODES,
    behind_the_answer,
    chunk,
    current,
    position,
    refusal,
    select,
    sent,
    set_option,
)
from tests.support.editor import choosing, eventually


async def test_updates_arrive_unchanged_but_for_the_session_id_and_in_order(world):
    world.check_frames = False
    updates = [
        chunk("a") | {"novel": {"deep": [1, None, 2**70]}, "_meta": {"session_id": "other"}},
        {"sessionUpdate": "from_the_future", "what": None},
        {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "x", "kind": "teleport", "status": "warming"},
        {"sessionUpdate": "session_info_update", "title": None},
        chunk("half \ud83d"),
        *(chunk(str(number)) for number in range(300)),
    ]
    answer = {"stopReason": "novel_reason", "usage": None, "_meta": {"a": 1}, "more": [1]}
    async with world.editor() as editor:
        assert await editor.prompt(*({"update": each} for each in updates), {"end": answer}) == answer

    assert editor.updates()[-len(updates) :] == updates
    assert world.lead.received("session/prompt")[0]["sessionId"] != editor.session


async def test_the_handshake_and_the_prompt_pass_both_ways(world):
    world.check_frames = False
    capabilities = {"promptCapabilities": {"image": True}, "mcpCapabilities": {"http": True}, "_meta": {"x": 1}}
    lead = world.mock("lead", greeting={"agentCapabilities": capabilities, "novel": 1}, session={"_meta": {"y": None}})
    offered = {"terminal": True, "novel": {"a": None}}
    servers = [
        {"name": "mine", "command": "/bin/mine", "args": [], "env": [{"name": "A", "value": "b"}]},
        {"type": "http", "name": "web", "url": "http://127.0.0.1:1/mcp", "headers": []},
    ]
    prompt = {"prompt": [{"type": "image", "mimeType": "image/png", "data": "AAAA"}], "_meta": {"traceparent": "00-1"}}
    async with world.editor(offered, session=False) as editor:
        await editor.open(mcpServers=servers, _meta={"z": 1}, novel=2)
        await editor.request("session/prompt", sessionId=editor.session, **prompt)

    [opening] = lead.received("session/new")
    assert lead.received("initialize")[0]["clientCapabilities"] == offered
    assert editor.greeting["novel"] == 1 and capabilities.items() <= editor.greeting["agentCapabilities"].items()
    assert (opening["_meta"], opening["novel"], opening["mcpServers"][:2]) == ({"z": 1}, 2, servers)
    assert opening["mcpServers"][2]["name"] == "sidecar"
    assert editor.opened["_meta"] == {"y": None}
    assert prompt.items() <= lead.received("session/prompt")[0].items()


async def test_what_the_lead_writes_behind_an_answer_stays_behind_it(world):
    late = {"sessionUpdate": "config_option_update", "configOptions": [select("model", "LATE-MODEL")]}
    world.mock("lead", on={"session/new": [behind_the_answer("session/new", late)]})
    async with world.editor() as editor:
        await editor.prompt({"say": "BEFORE"}, behind_the_answer("session/prompt", chunk("AFTER")))
        await eventually(lambda: "AFTER" in editor.text())
        options = await set_option(editor, "child_policy", "none")

    order = [position(editor, text) for text in (editor.session, "config_option_update", "BEFORE", "end_turn", "AFTER")]
    assert order == sorted(set(order))
    assert current(options)["model"] == "LATE-MODEL"


async def test_the_sidecars_warnings_come_before_the_answer_of_their_turn(world):
    world.mock("lead", {"tools": {"hint": "TRUST-THE-FOLDER"}})
    async with world.editor() as editor:
        await editor.prompt("hello")

    assert position(editor, "TRUST-THE-FOLDER") < position(editor, "end_turn")


async def test_the_leads_requests_reach_the_editor_in_their_place(world):
    options = [{"optionId": "always", "name": "Always", "kind": "allow_always"}]
    async with world.editor({"fs": {"readTextFile": True}}) as editor:
        editor.handlers["session/request_permission"] = choosing("allow_always")
        editor.handlers["fs/read_text_file"] = lambda params: {"content": "unsaved", "_meta": {"a": None}}
        await editor.prompt(
            {"call": {"kind": "execute", "title": "THE-CALL"}, "options": options},
            {"request": "fs/read_text_file", "params": {"path": "/outside/the/project"}},
            {"request": "_vendor/unknown"},
        )

    permission, file, unknown = world.lead.replies()
    assert position(editor, "THE-CALL") < position(editor, "session/request_permission")
    assert editor.received("session/request_permission")[0]["options"] == options
    assert editor.received("fs/read_text_file") == [{"sessionId": editor.session, "path": "/outside/the/project"}]
    assert permission["result"]["outcome"]["optionId"] == "always"
    assert (file["result"], unknown["error"]["code"]) == ({"content": "unsaved", "_meta": {"a": None}}, -32601)


async def test_modes_and_options_are_the_leads_with_ours_beside_them(world):
    lead = world.mock("lead", session={"modes": MODES, "configOptions": [select("effort", "low", "high")]})
    async with world.editor() as editor:
        await editor.request("session/set_mode", sessionId=editor.session, modeId="plan")
        after_mode = await set_option(editor, "effort", "high")
        after_option = await set_option(editor, "mode", "bypass")
        await editor.prompt({"update": {"sessionUpdate": "current_mode_update", "currentModeId": "default"}})

    assert editor.opened["modes"] == MODES
    assert current(editor.opened) == {"effort": "low", "mode": "default", "lead": "lead", "child_policy": "review"}
    assert (current(after_mode)["mode"], current(after_mode)["effort"]) == ("plan", "high")
    assert current(after_option)["mode"] == "bypass"
    assert [each["modeId"] for each in lead.received("session/set_mode")] == ["plan", "bypass"]
    assert current(editor.updates("config_option_update")[-1])["mode"] == "default"


async def test_the_leads_commands_are_offered_with_ours_and_reach_it_as_typed(world):
    theirs = [{"name": "compact", "description": "Theirs"}, {"name": "stop", "description": "Theirs"}]
    async with world.editor() as editor:
        await editor.prompt({"update": {"sessionUpdate": "available_commands_update", "availableCommands": theirs}})
        await editor.prompt("/compact now")

    first, last = (update["availableCommands"] for update in editor.updates("available_commands_update"))
    assert last == [theirs[0], *first] and {"delegate", "lead", "stop"} <= {each["name"] for each in first}
    assert world.lead.prompts()[-1] == "/compact now"


async def test_login_passes_through(world):
    methods = [{"id": "web", "name": "Web"}, {"id": "tty", "name": "Terminal", "type": "terminal", "args": ["login"]}]
    world.mock("lead", needs_login=True, greeting={"authMethods": methods})
    async with world.editor({"auth": {"terminal": True}}, session=False) as editor:
        assert (await refusal(editor.open())).code == -32000
        assert await editor.request("session/list") == {"sessions": []}
        await editor.request("authenticate", methodId="web")
        await editor.open()
        assert await editor.prompt("hello") == ENDED

    assert editor.greeting["authMethods"][:2] == [methods[0], methods[1] | {"args": ["--login", "--", "login"]}]


async def test_extension_methods_pass_with_and_without_a_session(world):
    async with world.editor() as editor:
        assert await editor.request("_echo", a=None) == {"echo": {"a": None}}
        native = (await editor.request("_echo", sessionId=editor.session))["echo"]["sessionId"]
        editor.send(method="_note", params={"sessionId": editor.session})
        editor.send(method="_note", params={"b": 1})
        await editor.prompt({"notify": "_seen"}, {"notify": "_seen", "params": {"c": 1}})

    assert world.lead.received("_note") == [{"sessionId": native}, {"b": 1}]
    assert editor.received("_seen") == [{"sessionId": editor.session}, {"c": 1}]


async def test_the_leads_error_is_the_editors(world):
    error = {"code": 1234, "message": "Out of order", "data": {"why": None}}
    async with world.editor() as editor:
        await refusal(editor.prompt({"error": error}))
        assert [frame["error"] for frame in sent(editor) if "error" in frame] == [error]
        assert await editor.prompt("again") == ENDED


async def test_cancel_request_is_translated_in_both_directions(world):
    lead = world.mock("lead", on={"_echo": [{"hang": True}]})
    ask = "agent.send({'id': 'theirs', 'method': '_ask', 'params': {'sessionId': session.id}})"
    async with world.editor() as editor:
        editor.handlers["_ask"] = lambda params: asyncio.Event().wait()
        editor.send(id="ours", method="_echo", params={})
        await eventually(lambda: lead.received("_echo"))
        editor.send(method="$/cancel_request", params={"requestId": "ours"})
        await editor.prompt({"python": ask})
        await editor.prompt({"notify": "$/cancel_request", "params": {"requestId": "theirs"}})
        await eventually(lambda: editor.received("$/cancel_request") and lead.replies())

    [echo] = [frame for frame in lead.frames("client") if frame.get("method") == "_echo"]
    [asked] = [frame for frame in sent(editor) if frame.get("method") == "_ask"]
    assert lead.received("$/cancel_request") == [{"requestId": echo["id"]}]
    assert editor.received("$/cancel_request") == [{"requestId": asked["id"]}]
    assert [frame["error"]["code"] for frame in sent(editor) if frame.get("id") == "ours"] == [-32800]
    assert [(frame["id"], frame["error"]["code"]) for frame in lead.replies()] == [("theirs", -32800)]


async def test_the_leads_own_subagents_keep_their_sessions(world):
    question = {"sessionId": "sub", "toolCall": {"toolCallId": "t"}, "options": []}
    async with world.editor({"subagents": {}}) as editor:
        editor.handlers["session/request_permission"] = lambda params: {"outcome": {"outcome": "cancelled"}}
        await editor.prompt(
            {"update": {"sessionUpdate": "subagent_update", "sessionId": "sub", "title": "Helper"}},
            {"notify": "session/update", "params": {"sessionId": "sub", "update": chunk("from below")}},
            {"request": "session/request_permission", "params": question},
        )
        editor.cancel("sub")
        await eventually(lambda: world.lead.received("session/cancel") == [{"sessionId": "sub"}])

    assert (editor.text("sub"), editor.text()) == ("from below", "")
    assert editor.received("session/request_permission") == [question]


async def test_a_request_for_a_session_that_the_editor_never_had_stays_away_from_it(world):
    async with world.editor() as editor:
        await editor.prompt({"request": "fs/read_text_file", "params": {"sessionId": "gone", "path": "/a"}})

    assert editor.received("fs/read_text_file") == []
    assert world.lead.replies()[0]["error"]["code"] == -32002
