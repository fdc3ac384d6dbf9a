"""The steps that are tool calls: directly, through the bridge, and through MCP."""

import json
import sys
import time
from pathlib import Path

import pytest

from tests.local.client import BRIDGE, Client, Json, choose

ASK = "session/request_permission"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs sh and links")


@posix
def test_without_a_bridge_it_does_the_work_itself(client: Client) -> None:
    client.open()
    answer = client.prompt(r'write d/a one; write d/a é\ntwo; read d/a; read gone; run "cat d/a; exit 3"; search two')
    _, write, read, missing, run, search = client.calls()
    path = str(client.cwd / "d" / "a")
    assert write["content"] == [{"type": "diff", "path": path, "oldText": "one", "newText": "é\ntwo"}]
    assert (read["kind"], read["name"], read["locations"]) == ("read", "read", [{"path": path}])
    assert (missing["status"], run["status"], search["status"]) == ("failed", "failed", "completed")
    assert (run["rawInput"], run["rawOutput"]) == ({"command": "cat d/a; exit 3"}, {"exit_code": 3})
    for part in ("Read d/a:\né\ntwo", "Failed: Read gone", "(exit code 3):\n```\né\ntwo", "d/a:2: two"):
        assert part in answer


@posix
def test_awkward_input_fails_one_step_only(client: Client) -> None:
    client.open()
    task = (
        "run mkfifo p; read p; write p x; read a\0b; write a \ud83d; read .; run kill -9 $$; run sleep 60 &; say alive"
    )
    assert client.prompt(task) == "alive"
    assert [call["status"] for call in client.calls()] == ["completed", *["failed"] * 6, "completed"]


@posix
def test_search_output_and_report_are_bounded(client: Client) -> None:
    (client.cwd / ".git").mkdir()
    for name, text in {".git/config": "hay", "binary": "hay\0", "z": "hay\n" * 300}.items():
        (client.cwd / name).write_text(text)
    (client.cwd / "link").symlink_to("z")
    client.open()
    lines = client.prompt("search hay").splitlines()
    assert lines[1:] == [*(f"z:{n}: hay" for n in range(1, 201)), "[stopped after 200 matches]"]
    assert len(client.prompt("run yes | head -c 1000000")) < 101_000
    assert client.prompt("repeat 25 write a b") == "[5 earlier steps left out]\n\nWrote a.\n[20 times]"


@pytest.mark.parametrize("option", ["reject_once", "unheard_of"])
def test_a_refused_step_is_not_done(client: Client, option: str) -> None:
    client.open()
    client.replies[ASK] = choose(option)
    assert client.prompt("say first; write a b; run echo x > a") == "Refused: Write a\n\nRefused: Run echo x > a"
    assert [call["status"] for call in client.calls()] == ["failed", "failed"]
    assert not (client.cwd / "a").exists()


def test_allow_always_ends_the_asking_for_one_verb(client: Client) -> None:
    client.open()
    client.replies[ASK] = choose("allow_always")
    client.prompt("repeat 3 write a b; read a")
    assert [ask["toolCall"]["name"] for ask in client.sent(ASK)] == ["write", "read"]


def test_the_bridge_is_used_and_its_refusal_is_final(client: Client) -> None:
    client.open(BRIDGE)
    client.replies |= {
        "fs/read_text_file": {"result": {"content": "unsaved"}},
        "fs/write_text_file": {"error": {"code": 1, "message": "Outside the fence."}},
        "terminal/create": {"result": {"terminalId": "t"}},
        "terminal/wait_for_exit": {"result": {"exitCode": 0}},
        "terminal/output": {"result": {"output": "printed", "truncated": False}},
        "terminal/release": {"result": {}},
    }
    answer = client.prompt("read a; write a b; run make")
    assert (
        answer
        == "Read a:\nunsaved\n\nFailed: Write a\nOutside the fence.\n\nRan `make` (exit code 0):\n```\nprinted\n```"
    )
    assert client.sent("terminal/create")[0]["args"][-1] == "make"
    assert len(client.sent("terminal/release")) == 1
    assert not (client.cwd / "a").exists()


def test_cancel_kills_and_releases_the_terminal(client: Client) -> None:
    client.open(BRIDGE)
    client.replies["terminal/create"] = {"result": {"terminalId": "t"}}
    client.replies["terminal/kill"] = client.replies["terminal/release"] = {"result": {}}
    prompt = client.start("run make")
    client.until_method("terminal/wait_for_exit")
    client.cancel(prompt)
    assert len(client.sent("terminal/kill")) == len(client.sent("terminal/release")) == 1


def test_a_terminal_that_is_created_after_cancel_is_released(client: Client) -> None:
    client.open(BRIDGE)
    prompt = client.start("run make")
    create = client.until_method("terminal/create")
    client.cancel(prompt)
    client.send(id=create["id"], result={"terminalId": "late"})
    assert client.until_method("terminal/release")["params"]["terminalId"] == "late"


def open_with_mcp(client: Client) -> None:
    env = [{"name": "MCP_LOG", "value": str(client.cwd / "log")}]
    script = str(Path(__file__).with_name("mcp_server.py"))
    client.open(servers=[{"name": "sidecar", "command": sys.executable, "args": [script], "env": env}])
    (client.cwd / "log").touch()


def received(client: Client, method: str) -> list[Json]:
    lines = (client.cwd / "log").read_text().split("\n")[:-1]
    return [message for message in map(json.loads, lines) if message["method"] == method]


def test_delegate_waits_for_a_foreground_child_only(client: Client) -> None:
    open_with_mcp(client)
    assert client.prompt("delegate --background say a") == "Child 0.1 (running)."
    assert client.prompt("delegate say a") == "Child 0.1 (completed): 42"
    assert [call["params"] for call in received(client, "tools/call")][1:] == [
        {"name": "delegate", "arguments": {"task": "say a", "engine": "local"}},
        *[{"name": "wait", "arguments": {"child_ids": ["0.1"]}}] * 2,
    ]
    asked = client.sent(ASK)[0]["toolCall"]
    assert (asked["kind"], asked["_meta"]) == ("other", {"mcp": {"server": "sidecar", "tool": "delegate"}})


def test_an_mcp_error_or_crash_fails_the_step(client: Client) -> None:
    open_with_mcp(client)
    client.prompt("call refuse; call crash")
    assert '"n": 1' in client.prompt('call echo {"n": 1}')
    assert [call["status"] for call in client.calls()] == ["failed", "failed", "completed"]


def test_delegating_without_the_server_says_so(client: Client) -> None:
    client.open()
    assert "no MCP server named `sidecar`" in client.prompt("delegate say a")


def test_cancel_reaches_the_mcp_server(client: Client) -> None:
    open_with_mcp(client)
    prompt = client.start("call hang")
    client.until_method(ASK)
    while not (calls := received(client, "tools/call")):
        time.sleep(0.01)
    client.cancel(prompt)
    client.prompt("call echo")
    assert received(client, "notifications/cancelled")[0]["params"]["requestId"] == calls[0]["id"]
