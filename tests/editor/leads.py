"""What the tests of `serve` share: the state that a mock lead offers, and ways to look at what came of it."""

import pytest

from tests.support.editor import ErrorReply

ENDED, CANCELLED = {"stopReason": "end_turn"}, {"stopReason": "cancelled"}
MODES = {"currentModeId": "default", "availableModes": [{"id": n, "name": n} for n in ("default", "plan", "bypass")]}


def select(option_id, *values, **fields):
    options = [{"value": value, "name": value} for value in values]
    return {
        "id": option_id,
        "name": option_id,
        "type": "select",
        "currentValue": values[0],
        "options": options,
    } | fields


def current(reply):
    return {option["id"]: option["currentValue"] for option in reply["configOptions"]}


def set_option(editor, option, value):
    return editor.request("session/set_config_option", sessionId=editor.session, configId=option, value=value)


def read(output):
    """A step: a tool call that asks nobody."""
    return {"call": {"kind": "read", "rawInput": {"path": "/notes.txt"}}, "ask": False, "output": output}


def chunk(text):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}


def behind_the_answer(method, *updates):
    """A step that has the mock write these updates in one go with its next answer to `method`."""
    code = f"""
import json
def send(frame, agent=agent, session=session, plain=agent.send, json=json):
    result = frame.get("result")
    if result is None or ("stopReason" in result) != {method == "session/prompt"}:
        return plain(frame)
    del agent.send
    about = {{"sessionId": result.get("sessionId", session.id)}}
    frames = [frame, *({{"method": "session/update", "params": about | {{"update": u}}}} for u in {list(updates)!r})]
    agent.raw("".join(json.dumps({{"jsonrpc": "2.0", **each}}) + "\\n" for each in frames).encode())
agent.send = send
"""
    return {"python": code}


def sent(editor):
    return [frame for sender, frame in editor.frames if sender == "agent"]


def position(editor, text):
    """Of the first frame from the sidecar that holds this text."""
    return next(index for index, frame in enumerate(sent(editor)) if text in str(frame))


async def refusal(request):
    with pytest.raises(ErrorReply) as caught:
        await request
    return caught.value
