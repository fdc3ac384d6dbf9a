"""Real `serve` processes that are killed, or that share a ledger."""

import asyncio
import itertools
import os
import random
import signal
from contextlib import closing, suppress

import pytest

from sidecar.history import locks
from sidecar.history.record import parsed
from sidecar.history.store import Store
from tests.editor.leads import ENDED, read, refusal
from tests.support.editor import eventually
from tests.support.world import steps

pytestmark = pytest.mark.slow

KILLS = 100


def entries_of(store, session):
    return [each.entry for record in store.records(session, "0") for each in parsed(store.entries(record.id))]


async def talk_until_killed(editor, session, rng, answered):
    """The moment is a number of frames and then a delay, so it falls in every phase on slow and quick machines."""

    async def talk():
        nonlocal session
        await (editor.open("session/resume", sessionId=session) if session else editor.open())
        session = editor.session
        for number in itertools.count():
            word = f"turn-{editor.pid}-{number}."
            assert await editor.prompt(read(f"output of {word}"), {"say": "said in "}, {"say": word}) == ENDED
            answered.append((session, word))

    frames, delay = rng.randrange(3, 30), rng.uniform(0, 0.01)
    talking = asyncio.create_task(talk())
    while len(editor.frames) < frames and not talking.done():
        await asyncio.sleep(0.001)
    await asyncio.sleep(delay)
    os.kill(editor.pid, signal.SIGKILL)
    with suppress(ConnectionError):
        await asyncio.shield(editor.listening)  # what it had answered before it died counts
    await asyncio.sleep(0)
    talking.cancel()
    with suppress(EOFError, asyncio.CancelledError):
        await talking
    return session


@pytest.mark.timeout(400)
async def test_sigkill_never_damages_the_ledger_or_loses_an_answered_turn(world):
    world.mock("lead", reloads=True)
    world.check_frames = False  # a killed sidecar's last frame may be cut
    rng, answered, session = random.Random(1), [], None
    for kill in range(KILLS):
        async with world.forked_editor() as editor:
            session = await talk_until_killed(editor, session if kill % 10 else None, rng, answered)
        with closing(Store(world.state, pytest.fail)) as store:
            assert store.check() == "ok"
        await eventually(lambda session=session: not session or not locks.is_owned(world.state, session))

    assert len(answered) > KILLS / 2
    with closing(Store(world.state, pytest.fail)) as store:
        records = {session: entries_of(store, session) for session in dict(answered)}
    for session, word in answered:
        entries = records[session]
        index = next(n for n, each in enumerate(entries) if each.type == "prose" and each.text == f"said in {word}")
        assert (entries[index - 1].output, entries[index + 1].status) == (f"output of {word}", "completed")


async def test_after_a_kill_the_open_turn_is_closed_and_children_read_interrupted(world):
    child = steps({"say": "HALF-DONE"}, {"hang": True})
    async with world.forked_editor() as killed:
        await killed.open()
        await killed.prompt(f"/delegate --background {child}")
        killed.prompt(read("THE-FINDING"), {"call": {"kind": "read"}, "ask": False, "then": [{"hang": True}]})
        await eventually(lambda: len(killed.updates("tool_call")) == 3 and "> HALF-DONE" in str(killed.updates()))
        await killed.request("session/list")  # which has the ledger written
        os.kill(killed.pid, signal.SIGKILL)
    await eventually(lambda: not locks.is_owned(world.state, killed.session))
    async with world.editor(session=False) as editor:
        await editor.open("session/load", sessionId=killed.session)
        replayed = [call["status"] for call in editor.updates("tool_call")]
        await editor.prompt("Go on.")
        await editor.prompt("/delegate Another.")

    prompt = world.lead.prompts()[-1]
    assert replayed[:3] == ["completed", "failed", "failed"]
    assert "\nTHE-FINDING" in prompt and '<delegation-result child_id="0.1" status="interrupted"' in prompt
    assert "**Child 0.2**" in editor.text()


async def test_eight_sidecars_share_a_ledger_and_leave_each_others_children_alone(world, capfd):
    gate, sessions = world.root / "go", []
    task = steps({"until": str(gate)}, {"say": "CHILD-DONE"})
    started, talked = asyncio.Barrier(8), asyncio.Barrier(8)

    async def work():
        async with world.forked_editor() as editor:
            sessions.append(await editor.open())
            await editor.prompt(f"/delegate --background {task}")
            await started.wait()
            other = sessions[sessions.index(editor.session) - 1]
            for method in ("session/load", "session/delete"):
                assert "another acp-sidecar" in str(await refusal(editor.open(method, sessionId=other)))
            await editor.request("session/fork", sessionId=other, cwd=editor.cwd, mcpServers=[])
            for number in range(10):
                assert await editor.prompt(read(str(number)), {"say": f"{number},"}) == ENDED
            await talked.wait()
            gate.touch()
            await eventually(lambda: any("completed" in each.get("title", "") for each in editor.updates()))
        assert "History is not" not in editor.text()

    async with asyncio.TaskGroup() as tasks:
        for _ in range(8):
            tasks.create_task(work())

    assert capfd.readouterr().err == ""
    with closing(Store(world.state, pytest.fail)) as store:
        assert store.check() == "ok"
        for session in sessions:
            said = "".join(each.text for each in entries_of(store, session) if each.type == "prose")
            [child] = store.records(session, "0.1")
            assert said == "0,1,2,3,4,5,6,7,8,9,"
            assert (child.outcome["status"], child.outcome["answer"]) == ("completed", "CHILD-DONE")
