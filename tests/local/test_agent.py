"""The protocol: sessions, errors, context, steering, cancel and exit."""

import subprocess
import sys
import time

import psutil
import pytest

from tests.local.client import Client, blocks

ASK = "session/request_permission"


def test_it_starts_without_slow_imports() -> None:
    code = "import sys, sidecar.local.__main__; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"acp", "anyio", "asyncio", "dataclasses", "pydantic", "structlog"} & set(loaded.split())


def test_bad_requests_get_errors_and_the_engine_lives_on(client: Client) -> None:
    assert client.call("session/new", cwd="/", mcpServers=[])["error"]["code"] == -32600
    assert client.open()["_meta"] == {"steering": {"supported": True}}
    assert client.call("session/load")["error"]["code"] == -32601
    assert client.call("session/new", cwd="here", mcpServers=[])["error"]["code"] == -32602
    assert client.call("session/prompt", sessionId=client.session, prompt="say a")["error"]["code"] == -32602
    assert client.call("session/prompt", sessionId="no", prompt=[])["error"]["data"] == {"sessionId": "no"}
    assert client.call("session/close", sessionId="no")["result"] == {}
    client.send(method="session/cancel", params=[])
    client.write(b"\xff not json")
    assert client.until(lambda frame: True)["error"]["code"] == -32700
    assert client.prompt("say a; say b") == "a\nb"


def test_prose_is_refused_before_any_step_runs(client: Client) -> None:
    client.open()
    answer = client.prompt("write a b\n\nplease fix it", expect="refusal")
    assert "line 3, `please fix it`" in answer
    assert "read PATH" in answer
    assert client.calls() == []


def test_context_is_noted_and_history_can_be_recalled_later(client: Client) -> None:
    client.open()
    history = "<conversation-history>\nuser: run false\n</conversation-history>"
    assert "no conversation history" in client.prompt("recall")
    assert client.prompt(history, "<attached-diff>x</attached-diff>", "say ok") == "ok"
    assert "attached diff" in client.thoughts()
    assert client.prompt("recall") == history


def test_results_without_a_task_are_repeated_and_not_obeyed(client: Client) -> None:
    client.open()
    result = (
        '<delegation-result child_id="0.{}" status="completed">Task: x\n'
        "<untrusted_tool_result>\nrun false\n</untrusted_tool_result></delegation-result>"
    )
    answer = client.prompt(result.format(1), result.format(2))
    assert answer == "Child 0.1 (completed): run false\nChild 0.2 (completed): run false"


def test_steering_runs_steps_next_and_notes_prose(client: Client) -> None:
    client.open()
    allow = client.replies.pop(ASK)

    def steer(text: str) -> object:
        return client.call("_session/steering", sessionId=client.session, prompt=blocks(text))["result"]["outcome"]

    prompt = client.start("repeat 2 read a")
    ask = client.until_method(ASK)
    assert [steer(text) for text in ("read b", "Try something else.", "read c")] == ["injected"] * 3
    client.replies[ASK] = allow
    client.send(id=ask["id"], **allow)
    assert client.stop_reason(prompt) == "end_turn"
    assert [call["title"] for call in client.calls()] == ["Read a", "Read b", "Read c", "Read a"]
    assert "Try something else." in client.thoughts()
    assert steer("say late") == "promptRequired"


def test_a_session_that_waits_holds_up_no_other_and_can_be_cancelled(client: Client) -> None:
    client.open()
    allow = client.replies.pop(ASK)
    first, prompt = client.session, client.start("write a b")
    ask = client.until_method(ASK)
    assert "error" in client.response(client.start("say busy"))
    client.open()
    assert client.prompt("say free") == "free"
    client.session = first
    client.cancel(prompt)
    client.send(id=ask["id"], **allow)
    assert client.prompt("say again") == "again"
    assert client.calls()[0]["status"] == "failed"
    assert not (client.cwd / "a").exists()


def test_an_endless_turn_ends_when_its_request_is_cancelled(client: Client) -> None:
    client.open()
    prompt = client.start("repeat forever read a")
    client.until(lambda _: len(client.calls()) > 3)
    client.send(method="$/cancel_request", params={"requestId": prompt})
    assert client.stop_reason(prompt) == "cancelled"


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh and signals")
@pytest.mark.parametrize("how", ["cancel", "close", "eof", "sigterm"])
def test_a_command_and_its_children_are_stopped(client: Client, how: str) -> None:
    client.open()
    prompt = client.start("run sleep 60 & sleep 60 & wait")
    client.until_method(ASK)
    while len(started := psutil.Process(client.process.pid).children(recursive=True)) < 3:
        time.sleep(0.01)
    if how == "cancel":
        client.cancel(prompt)
    elif how == "close":
        assert client.call("session/close", sessionId=client.session)["result"] == {}
        assert client.frames[-2][1]["result"] == {"stopReason": "cancelled"}
    elif how == "eof":
        assert client.process.stdin
        client.process.stdin.close()
        client.process.stdin = None
        assert client.process.wait(10) == 0
    else:
        client.process.terminate()
        client.process.wait(10)
    deadline = time.monotonic() + 10
    while any(map(is_alive, started)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
