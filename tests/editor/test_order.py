"""Nothing overtakes, in either direction."""

import pytest

from tests.editor.leads import behind_the_answer, chunk, position
from tests.support.editor import eventually

_IN_ONE_WRITE = """
import json
def send(answer, frames={frames!r}):
    del agent.send
    for each in frames:
        each.get("params", {{}})["sessionId"] = session.id
    agent.raw("".join(json.dumps({{"jsonrpc": "2.0", **each}}) + "\\n" for each in [answer, *frames]).encode())
agent.send = send
"""


def update(text):
    return {"method": "session/update", "params": {"update": chunk(text)}}


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
async def test_an_update_stays_behind_an_answer_that_was_cut_off(world, reason):
    async with world.editor() as editor:
        await editor.prompt(behind_the_answer("session/prompt", chunk("AFTER")), {"end": {"stopReason": reason}})
        await eventually(lambda: "AFTER" in editor.text())

    assert position(editor, reason) < position(editor, "AFTER")


async def test_requests_and_notifications_of_no_session_keep_their_place_behind_an_answer(world):
    world.check_frames = False  # the mock's log lacks what it writes raw
    frames = [update("ONE"), {"method": "_TWO"}, {"id": "x", "method": "_THREE", "params": {}}, update("FOUR")]
    async with world.editor() as editor:
        await editor.prompt({"python": _IN_ONE_WRITE.format(frames=frames)})
        await eventually(lambda: "FOUR" in editor.text() and editor.received("_THREE"))

    order = [position(editor, text) for text in ("end_turn", "ONE", "_TWO", "_THREE", "FOUR")]
    assert order == sorted(order)


async def test_the_editors_notification_stays_behind_its_prompt(world):
    async with world.editor() as editor:
        answer = editor.prompt("Hello.")
        editor.send(method="_later", params={"sessionId": editor.session})
        await answer
        await eventually(lambda: world.lead.received("_later"))

    assert [frame.get("method") for frame in world.lead.frames("client")][-3:-1] == ["session/prompt", "_later"]
