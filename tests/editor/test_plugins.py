"""What the plugins for Neovim and Emacs sent in one sitting each, played again. docs/editors.md has their versions."""

import json
from pathlib import Path

import pytest

from sidecar.editor.prompts import command_in, newest
from tests.support.editor import choosing, eventually


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("plugin", ["avante", "codecompanion", "agent-shell"])
async def test_each_message_is_handled_once_and_each_question_shows_its_subject(world, plugin):
    (world.project / "cart.py").write_text("wrong\n")
    world.make_repository()
    world.configure({"lead": {"engine": "local"}, "policies": {"review": {"by_kind": {"execute": "allow"}}}})
    recorded = (Path(__file__).with_name("recorded") / f"{plugin}.jsonl").read_text()
    frames = list(map(json.loads, recorded.replace("/PROJECT", str(world.project)).splitlines()))
    async with world.editor(initialize=False) as editor:
        editor.handlers["session/request_permission"] = choosing("allow_once")
        editor.handlers["fs/read_text_file"] = lambda params: {"content": Path(params["path"]).read_text()}
        answer = None
        for frame in frames:
            params = frame["params"]
            if frame["method"] == "session/cancel":
                await eventually(lambda: "Child 0.4 (local) · running sleep" in str(editor.updates()))
                editor.cancel()
                continue
            if answer:
                editor.session = (await answer).get("sessionId", editor.session)
                params |= {"sessionId": editor.session} if "sessionId" in params else {}
            answer = editor.request(frame["method"], **params)
        await answer

    edit, run = (each["toolCall"] for each in editor.received("session/request_permission"))
    assert edit["content"][0]["type"] == "diff" and run["title"].endswith("&& touch tail.txt")
    assert ("allow_always" in str(editor.received("session/request_permission"))) == (plugin != "avante")
    children = [call["toolCallId"] for call in editor.updates("tool_call") if "child" in call["toolCallId"]]
    assert children == [f"sidecar-child-0.{number}" for number in range(1, 6)]
    assert ("-wrong\n+fixed" in editor.text()) == (plugin != "avante"), "a patch, where a call's diff would be hidden"
    assert (world.project / "cart.py").read_text() == "fixed" and editor.text().endswith("hi")


def test_a_cancelled_command_does_not_come_back_with_the_next_message():
    assert newest([text("/delegate Go"), text("Never mind")], [text("/delegate Go")]) == [text("Never mind")]
    assert newest([text("One"), text("Two")], [text("One")]) == [text("One"), text("Two")]


@pytest.mark.parametrize(
    ("blocks", "command"),
    [
        ([text("/delegate read "), "file:///p/my%20cart.py", text(" now")], ("delegate", "read my cart.py now")),
        ([text("Sharing the following file as context: a.py"), text("/diff 0.1")], ("diff", "0.1")),
        ([text("What do "), "file:///p/a.py", text(" /apply 0.1 do?")], None),
    ],
)
def test_a_mention_is_a_path_and_context_hides_no_command(blocks, command):
    linked = [{"type": "resource_link", "uri": each, "name": "a"} if isinstance(each, str) else each for each in blocks]
    assert command_in(linked, Path("/p")) == command
