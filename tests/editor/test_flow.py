"""Several sessions, cancelling, and an editor that stops reading."""

import asyncio
import sqlite3
from contextlib import closing

from tests.editor.leads import CANCELLED, ENDED, refusal, sent
from tests.support.editor import choosing, eventually
from tests.support.world import steps

FLOOD = {"repeat": 150, "steps": [{"say": "x" * 50_000}]}


def stored(world, query):
    with closing(sqlite3.connect(world.state / "ledger.sqlite3")) as ledger:
        return ledger.execute(query).fetchall()


async def test_sessions_run_side_by_side_in_one_process_of_the_lead(world):
    async with world.editor(session=False) as editor:
        opened = await asyncio.gather(*(editor.request("session/new", cwd=editor.cwd, mcpServers=[]) for _ in range(3)))
        stuck, waiting, quick = (each["sessionId"] for each in opened)
        first = editor.prompt({"say": "stuck"}, {"hang": True}, session=stuck)
        second = editor.prompt({"until": str(world.root / "go")}, {"say": "waiting"}, session=waiting)
        assert await editor.prompt({"say": "quick"}, session=quick) == ENDED
        await eventually(lambda: editor.text(stuck))
        await editor.request("session/close", sessionId=stuck)
        (world.root / "go").touch()
        assert (await first, await second) == (CANCELLED, ENDED)

    assert [editor.text(each) for each in (stuck, waiting, quick)] == ["stuck", "waiting", "quick"]
    assert len(world.lead.logs()) == 1


async def test_prompts_wait_their_turn_and_a_cancel_ends_them_all(world):
    async with world.editor() as editor:
        assert await asyncio.gather(editor.prompt({"say": "a"}), editor.prompt({"say": "b"})) == [ENDED, ENDED]
        turns = [editor.prompt({"say": "c"}, {"hang": True}), editor.prompt({"say": "never"})]
        await eventually(lambda: "c" in editor.text())
        editor.cancel()
        assert await asyncio.gather(*turns) == [CANCELLED, CANCELLED]
        editor.cancel()  # with nothing to cancel, it must not carry over
        assert await editor.prompt({"say": "d"}) == ENDED

    assert editor.text() == "abcd"


async def test_cancel_request_ends_the_prompt_that_it_names_and_no_other(world):
    async with world.editor() as editor:

        async def withdrawn(name, once):
            prompt = [{"type": "text", "text": steps({"say": name}, {"hang": True})}]
            editor.send(id=name, method="session/prompt", params={"sessionId": editor.session, "prompt": prompt})
            await eventually(lambda: once in editor.text())
            await editor.request("session/list")
            editor.send(method="$/cancel_request", params={"requestId": name})
            await eventually(lambda: [frame for frame in sent(editor) if frame.get("id") == name])

        running = editor.prompt({"say": "first"}, {"until": str(world.root / "go")})
        await withdrawn("queued", once="first")
        (world.root / "go").touch()
        assert await running == ENDED
        await withdrawn("second", once="second")
        assert await editor.prompt({"say": "third"}) == ENDED

    assert editor.text() == "firstsecondthird"


async def test_a_yes_that_comes_after_the_cancel_approves_nothing(world):
    async with world.editor() as editor:

        def too_late(params):
            editor.cancel()
            return choosing("allow_once")(params)

        editor.handlers["session/request_permission"] = too_late
        assert await editor.prompt({"call": {"kind": "edit"}}) == CANCELLED

    assert [reply["result"] for reply in world.lead.replies()] == [{"outcome": {"outcome": "cancelled"}}]


async def test_a_stalled_editor_pauses_the_lead_while_children_finish_and_nothing_is_lost(world):
    world.configure({"circuit": {"profile": "off"}})
    task = steps({"until": str(world.root / "go")}, FLOOD | {"repeat": 40})
    async with world.editor() as editor:
        await editor.prompt(f"/delegate --background {task}")
        editor.reading.clear()
        turn = editor.prompt(FLOOD)
        await eventually(lambda: len(world.lead.frames("agent")) > 20)
        (world.root / "go").touch()
        await eventually(lambda: stored(world, "SELECT id FROM records WHERE outcome IS NOT NULL"))
        assert len(world.lead.frames("agent")) < 100
        editor.reading.set()
        assert await turn == ENDED

    assert editor.text().partition("completed:")[0].count("x" * 50_000) == 150


async def test_a_cancel_reaches_the_lead_while_the_editor_is_stalled(world):
    world.configure({"circuit": {"profile": "off"}})
    async with world.editor() as editor:
        editor.reading.clear()
        turn = editor.prompt(FLOOD, {"hang": True})
        await eventually(lambda: len(world.lead.frames("agent")) > 20)
        editor.cancel()
        editor.reading.set()
        assert await turn == CANCELLED

    assert len(world.lead.received("session/cancel")) == 1


async def test_an_editor_that_hangs_up_without_reading_ends_the_lead(world, monkeypatch):
    monkeypatch.setattr("sidecar.editor.server._LAST_ANSWERS_S", 0)
    world.configure({"circuit": {"profile": "off"}, "limits": {"cancel_grace_s": 0.2}})
    world.mock("lead", ignore_cancel=True)
    async with world.editor() as editor:
        editor.reading.clear()
        editor.prompt(FLOOD, {"hang": True})
        await eventually(lambda: len(world.lead.frames("agent")) > 20)
        await eventually(lambda: stored(world, "SELECT count(*) FROM entries")[0][0] > 21)
        editor.writer.write_eof()
        await eventually(lambda: not world.leftovers())


async def test_a_config_error_is_the_reply_to_the_editor(world):
    world.configure({"policies": {"mine": {"by_knd": {}}}})
    async with world.editor(spawn=True, session=False) as editor:
        error = await refusal(editor.open())

    assert all(word in str(error) for word in ("runtime.json", "by_knd", "by_kind"))
    assert editor.process.returncode == 2
