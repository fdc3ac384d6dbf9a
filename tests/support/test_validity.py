from typing import Any

import pytest

from tests.support.validity import _NOTIFICATIONS, _REQUESTS, Frame, Validator, _adapter, problems


def frame(**members: Any) -> Frame:
    return {"jsonrpc": "2.0", **members}


def tool_call(**fields: Any) -> Frame:
    update = {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "t", **fields}
    return frame(method="session/update", params={"sessionId": "s", "update": update})


PROMPT = frame(id=1, method="session/prompt", params={"sessionId": "s", "prompt": [{"type": "text", "text": "hi"}]})


def test_a_valid_conversation_has_no_problems() -> None:
    option = {"sessionId": "s", "configId": "lead", "value": "codex"}
    frames = [
        ("client", frame(id=0, method="initialize", params={"protocolVersion": 1})),
        ("agent", frame(id=0, result={"protocolVersion": 1, "authMethods": [{"id": "key", "name": "Key"}]})),
        ("client", PROMPT),
        ("agent", tool_call(kind="read", name=None, rawInput={"path": "a"}, _meta={"any": ["thing"]})),
        ("agent", frame(id=1, method="fs/read_text_file", params={"sessionId": "s", "path": "/a"})),
        ("client", frame(id=1, result={"content": ""})),
        ("client", frame(id="x", method="_vendor/anything", params={"free": 1})),
        ("agent", frame(id="x", result=7)),
        ("client", frame(id=2, method="session/set_config_option", params=option)),
        ("agent", frame(id=2, result={"configOptions": []})),
        ("agent", frame(id=None, error={"code": -32700, "message": "Not JSON."})),
        ("agent", frame(id=1, result={"stopReason": "end_turn"})),
    ]
    assert problems(frames) == []


@pytest.mark.parametrize(
    ("broken", "word"),
    [
        (tool_call(kind="shell"), "kind"),
        (tool_call(status="cancelled"), "status"),
        (tool_call(kind=None), "not null"),
        (tool_call(extra=1), "extra"),
        (tool_call(raw_input={}), "raw_input"),
        (tool_call(_meta="text"), "_meta"),
        (tool_call(content=[{"type": "text", "text": "bare"}]), "content"),
        (tool_call(locations=[{"path": "a.py"}]), "not absolute"),
        (tool_call(locations=[{"path": "/a", "line": "3"}]), "line"),
        (tool_call(locations=[{"path": "/a", "line": True}]), "line"),
        (tool_call(sessionUpdate="news"), "update"),
        (frame(method="session/cancel", params={"sessionId": "s"}), "may send"),
        (frame(id=1, result={"stopReason": "timeout"}), "stopReason"),
        (frame(id=1, result=None), "result"),
        (frame(id="1", result={"stopReason": "end_turn"}), "no open request"),
        (frame(id=1, error={"code": 1, "message": "two\nlines"}), "one line"),
        (frame(id=1, error="text"), "an error is an object"),
        (frame(id=1, result=None, error={"code": 1, "message": "m"}), "either"),
        ({"id": 1, "result": {"stopReason": "end_turn"}}, "jsonrpc"),
    ],
)
def test_a_broken_frame_is_blamed_on_its_author_alone(broken: Frame, word: str) -> None:
    frames = [("client", PROMPT), ("agent", broken)]
    assert word in "\n".join(problems(frames, "agent"))
    assert problems(frames, "client") == []


def test_a_request_is_answered_once_and_its_id_is_not_shared() -> None:
    validator, answer = Validator(), frame(id=1, result={"stopReason": "end_turn"})
    assert not validator.check("client", PROMPT)
    assert validator.check("client", PROMPT)
    assert not validator.check("agent", answer)
    assert validator.check("agent", answer)


def test_the_sdk_has_a_model_for_every_method() -> None:
    for table, suffixes in ((_REQUESTS, ["Request", "Response"]), (_NOTIFICATIONS, ["Notification"])):
        for methods in table.values():
            assert all(_adapter(stem + suffix) for stem in methods.values() for suffix in suffixes)
