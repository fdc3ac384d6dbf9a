"""An agent's own sandbox fails no command that the policy allows and ours confines, and its questions remain."""

import json
import shlex
import sys
from collections.abc import Iterator

import pytest

from tests.real.model import Json
from tests.real.world import World
from tests.support.servers import Site

NETWORK = """
import os, socket, sys, urllib.request
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname()).close()
del os.environ["NO_PROXY"], os.environ["no_proxy"]
urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/proxied").read()
"""
MCP_SERVER = """
import json, sys
TOOL = {"name": "ping", "inputSchema": {"type": "object"}}
INFO = {"name": "own", "version": "1"}
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": INFO},
        "tools/list": {"tools": [TOOL]},
        "tools/call": {"content": [{"type": "text", "text": "it-was-called"}]},
    }.get(request.get("method"), {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.fixture
def site() -> Iterator[Site]:
    with Site() as site:
        yield site


def results(world: World, marker: str) -> list[str]:
    return list(world.requests(marker)[-1].results)


def forbid_nesting(world: World, **fields: Json) -> None:
    """As on Ubuntu, where what bubblewrap starts cannot start bubblewrap."""
    args = ["--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "codex-acp"]
    world.configure({"engines": {"codex": {"command": "bwrap", "args": args, **fields}}})


def do_ordinary_work(world: World, engine: str, site: Site) -> None:
    config = json.loads(world.config.read_text())
    world.configure(config | {"policies": {"edit": {"hosts": [f"127.0.0.1:{site.port}"]}}})
    commands = [
        "sed -i s/alpha/beta/ notes.txt",
        "git init -q /tmp/new && git -C /tmp/new commit -q --allow-empty -m First",
        "touch gone && rm -rf gone",
        "! printenv NODE_OPTIONS",
        shlex.join([sys.executable, str(world.write(world.outside / "network.py", NETWORK)), str(site.port)]),
    ]
    marker = world.script([{"shell": f"{each} && echo worked-$((6 * 7))"} for each in commands], {"say": "Done."})

    run = world.child(engine, f"Work. {marker}", policy="edit")

    assert (run.outcome["status"], run.outcome["sandboxed"]) == ("completed", True)
    seen = results(world, marker)
    assert len(seen) == len(commands) and [each for each in seen if "worked-42" not in each] == []
    assert (run.outcome["denied"], run.outcome["unasked"]) == ({}, {})
    assert (world.notes.read_text(), site.paths) == ("beta\n", ["/proxied"])
    assert world.leftovers() == []


@pytest.mark.parametrize("nesting", ["possible", "forbidden"])
def test_codex_writes_listens_and_connects_at_the_first_try(world: World, site: Site, nesting: str) -> None:
    if nesting == "forbidden":
        forbid_nesting(world)

    do_ordinary_work(world, "codex", site)


@pytest.mark.parametrize(
    ("engine", "settings"),
    [
        ("claude", {"sandbox": {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}}),
        ("gemini", {"tools": {"sandbox": True}}),
        ("gemini", {"security": {"toolSandboxing": True, "auth": {"selectedType": "gemini-api-key"}}}),
    ],
)
def test_a_sandbox_in_the_users_own_settings_fails_no_command(
    world: World, site: Site, engine: str, settings: Json
) -> None:
    file = world.home / f".{engine}/settings.json"
    world.write(file, json.dumps((json.loads(file.read_text()) if file.exists() else {}) | settings))

    do_ordinary_work(world, engine, site)


def test_under_review_codex_runs_commands_and_is_refused_its_edits_and_mcp_calls(world: World) -> None:
    forbid_nesting(world, footprint={"mcp_servers": []})  # so that the user's own server starts
    world.env["NODE_OPTIONS"] = "--no-deprecation"
    world.write("AGENTS.md", "The rule of this project.\n")
    server = world.write(world.outside / "server.py", MCP_SERVER)
    with (world.home / ".codex/config.toml").open("a") as config:
        config.write(f'[mcp_servers.own]\ncommand = "{sys.executable}"\nargs = ["{server}"]\n')
    marker = world.script(
        {"shell": f"cat {world.write(world.outside / 'header.h', 'outside the project')}"},
        world.edit_notes(),
        {"mcp": "ping", "server": "own", "args": {}},
        {"shell": 'touch /tmp/made && echo "[$NODE_OPTIONS]"'},
        {"say": "Reviewed."},
    )

    run = world.child("codex", f"Review. {marker}", policy="review")

    seen = "\n".join(results(world, marker))
    assert (run.outcome["status"], run.outcome["answer"]) == ("completed", "Reviewed.")
    assert run.outcome["denied"] == {"edit": 1, "other": 1}
    assert "outside the project" in seen and "[--no-deprecation]" in seen and "it-was-called" not in seen
    assert "The rule of this project." in json.dumps(world.requests(marker)[0].body)
    assert world.notes.read_text() == "alpha\n"


def test_under_edit_codex_asks_about_its_edits(world: World) -> None:
    forbid_nesting(world)
    marker = world.script(world.edit_notes(), {"say": "Edited."})

    run = world.child("codex", f"Edit. {marker}", policy="edit")

    assert [(event["toolKind"], event["decision"]) for event in run.events("child_permission")] == [("edit", "allow")]
    assert (run.outcome["status"], run.outcome["unasked"], world.notes.read_text()) == ("completed", {}, "beta\n")


@pytest.mark.parametrize(
    "policy", [{"by_kind": {"execute": "ask"}}, {"sandbox": "off", "by_kind": {"execute": "allow"}}]
)
def test_codex_keeps_its_own_sandbox_unless_ours_confines_commands_that_are_allowed(world: World, policy: Json) -> None:
    world.configure({"policies": {"mine": {"extends": "edit"} | policy}})
    marker = world.script({"shell": "touch made"}, {"say": "Tried."})

    run = world.child("codex", f"Try. {marker}", policy="mine")

    assert run.outcome["status"] == "completed"
    assert "Read-only file system" in results(world, marker)[0]
    assert not (world.project / "made").exists()
