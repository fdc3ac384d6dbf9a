"""Roles, effort, attachments, MCP tools and schemas, on real agents."""

import base64
import json
import sys

import pytest

from tests.real.homes import CHILDREN
from tests.real.world import World

ENGINES = ["claude", "codex", "gemini", "opencode"]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SUB_AGENT = (
    "\ufeff---\r\nname: scout\r\ndescription: Use when: asked\r\ntools: Read, Grep\r\nmodel: haiku\r\ncolor: red\r\n"
    "---\r\n\r\nYou are a careful scout.\r\n"
)
SERVER = """
import json, sys
tool = {"description": "A tool", "inputSchema": {"type": "object", "properties": {}}}
tools = [tool | {"name": name, "annotations": {"readOnlyHint": name == "peek"}} for name in ("search", "wipe", "peek")]
for message in map(json.loads, sys.stdin):
    params = message.get("params") or {}
    result = {
        "initialize": {"protocolVersion": params.get("protocolVersion"), "capabilities": {"tools": {}},
                       "serverInfo": {"name": "docs", "version": "1"}},
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": f"ran-{params.get('name')}"}]},
    }.get(message.get("method"), {})
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


@pytest.fixture(autouse=True)
def able_model(world: World) -> None:
    """OpenCode must be told that its model sees and reasons."""
    file = world.home / ".config/opencode/opencode.json"
    settings = json.loads(file.read_text())
    able = {"reasoning": True, "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]}}
    settings["provider"]["scripted"]["models"]["model"] |= able
    file.write_text(json.dumps(settings))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_sub_agent_file_with_attachments_and_a_misfit_that_is_mended(world: World, engine: str) -> None:
    world.write(".claude/agents/scout.md", SUB_AGENT)
    (world.outside / "shot.png").write_bytes(base64.b64decode(PIXEL))
    schema = world.write(world.outside / "schema.json", '{"properties": {"n": {"type": "integer"}}}')
    attach = (
        "--attach",
        str(world.outside / "shot.png"),
        "--attach",
        str(world.write(world.outside / "a.log", "oops-7")),
    )
    marker = world.script({"say": '{"n": "three"}'}, {"say": '{"n": 3}'})

    run = world.child(engine, f"Count. {marker}", "--role", "scout", "--schema", str(schema), *attach)

    assert (run.code, run.outcome["data"]) == (0, {"n": 3})
    last = world.requests(marker)[-1]
    for part in ("You are a careful scout.", PIXEL, "oops-7", "is not of type 'integer'"):
        assert part in str(last.body).replace("\\'", "'")
    conversation = last.body.get("messages") or last.body.get("input") or last.body["contents"]
    from_user = [each for each in conversation if each.get("role") == "user"]
    assert ("careful scout" in str(from_user)) == (engine not in ("claude", "codex")), "theirs is the system prompt"
    dropped = any("'haiku' was dropped" in note for note in run.outcome["notes"])
    assert ("haiku" in last.model, dropped) == (engine == "claude", engine != "claude")


@pytest.mark.parametrize("engine", ENGINES)
def test_the_effort_reaches_the_model(world: World, engine: str) -> None:
    marker = world.script({"say": "Done."})
    run = world.child(engine, marker, "--effort", "low")

    body = world.requests(marker)[-1].body
    sent = body.get("reasoning_effort") or (body.get("reasoning") or body.get("output_config") or {}).get("effort")
    dropped = any("no choice of effort" in note for note in run.outcome["notes"])
    assert (run.code, sent, dropped) == ((0, None, True) if engine == "gemini" else (0, "low", False))


@pytest.mark.parametrize("engine", [each for each in CHILDREN if each != "copilot"])
def test_one_mcp_tool_is_allowed_and_its_neighbours_are_refused(world: World, engine: str) -> None:
    server = {"command": sys.executable, "args": [str(world.write(world.outside / "server.py", SERVER))]}
    policy = {"extends": "review", "tools": ["my_docs/search"]}
    world.configure({"mcp_servers": {"my_docs": server}, "policies": {"docs": policy}})
    marker = world.script(
        *({"mcp": name, "server": "my_docs"} for name in ("search", "wipe", "peek")), {"say": "Done."}
    )

    run = world.child(engine, marker, "--mcp", "my_docs", policy="docs")

    results = str(world.requests(marker)[-1].results)
    assert "ran-search" in results and "ran-wipe" not in results and "ran-peek" not in results
    assert (run.code, run.outcome["denied"]) == (0, {"other": 2})


def test_a_reviewers_findings_go_back_to_the_fixer(world: World) -> None:
    first = world.script({"shell": "echo betta > notes.txt"}, {"say": "Fixed."})
    fixer = world.run("run", "-e", "claude", "--role", "fixer", "--format", "json", first).outcome["recordId"]
    mend = world.script({"shell": "echo beta > notes.txt"}, {"say": "Mended."})
    found = {"findings": [{"file": "notes.txt", "line": 1, "severity": "high", "text": f"Misspelled. {mend}"}]}
    review = world.script({"shell": "cat notes.txt"}, {"say": json.dumps(found)})

    reviewed = world.run("run", "-e", "codex", "--role", "reviewer", "--diff", fixer, review)
    assert (reviewed.code, json.loads(reviewed.stdout)) == (0, found)
    assert "betta" in world.requests(review)[-1].results[0]

    assert world.run("send", fixer, "-", stdin=reviewed.stdout).code == 0 and world.notes.read_text() == "alpha\n"
    assert world.run("apply", fixer).code == 0 and world.notes.read_text() == "beta\n"
