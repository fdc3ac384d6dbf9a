"""Tasks, requests and answers that are very long."""

import json
import subprocess
import sys

import pytest

from sidecar import Refused
from sidecar.history.ledger import open_ledger
from sidecar.history.record import parsed
from tests.editor.leads import ENDED
from tests.support.editor import eventually
from tests.support.scripts import read
from tests.support.world import SIDECAR, steps
from tests.tools.test_standalone import serving

pytestmark = pytest.mark.slow

LIMIT = "limits.max_line_bytes"
MIB = 1 << 20
# A process begins with the peak of the one that started it, so a small one stands between.
PEAK = """
import os, subprocess, sys
usage = os.wait4(subprocess.Popen(sys.argv[2:], stdout=open(sys.argv[1], 'w')).pid, 0)[2]
print(usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024))
"""
PRINTS = """
import subprocess, sys
update = dict(sessionUpdate='agent_message_chunk', content=dict(type='text', text='TEXT'))
frame = json.dumps(dict(jsonrpc='2.0', method='session/update', params=dict(sessionId=session.id, update=update)))
head, tail = frame.encode().split(b'TEXT')
for chunk in range({chunks}):
    agent.raw(head)
    for line in range({lines} // {chunks}):
        agent.raw(os.urandom(512).hex().encode()[1:] + b'\\\\n')
    agent.raw(tail + b'\\n')
"""


@pytest.fixture
def small(world):
    world.configure({"limits": {"max_line_bytes": 20_000}})
    world.check_frames = False


@pytest.mark.parametrize("source", ["sparse", "/dev/zero", "-"])
def test_run_refuses_a_long_task_without_reading_it(world, small, source):
    with (world.project / "sparse").open("wb") as file:
        file.truncate(1 << 40)
    with open("/dev/zero") as endless:
        done = subprocess.run([*SIDECAR, "run", "-f", source], stdin=endless, capture_output=True, text=True)

    assert done.returncode == 2 and LIMIT in done.stderr and world.child.logs() == []


async def test_a_program_is_refused_a_long_task_or_message(world, small):
    async with world.pool() as pool:
        with pytest.raises(Refused, match=LIMIT):
            await pool.delegate("é" * 10_001)
        child = (await pool.delegate("Hello.")).child_id
        with pytest.raises(Refused, match=LIMIT):
            await pool.send(child, "x" * 20_001)


async def refused_under_its_id(client, method):
    deep = json.loads("[" * 500 + "]" * 500)
    for number, params in enumerate([{"id": 1, "text": "x" * 200_000, "more": {"id": 2}}, {"deep": deep}]):
        first, last = {"id": f"first-{number}", "method": method}, {"jsonrpc": "2.0", "id": 100 + number}
        for frame in (first | {"params": params}, {"method": method, "params": params} | last):
            client.writer.write(json.dumps(frame).encode() + b"\n")
    errors = await eventually(lambda: (found := [f for _, f in client.frames if "error" in f])[3:] and found, 10)

    assert [each["id"] for each in errors] == ["first-0", 100, "first-1", 101]
    assert LIMIT in errors[0]["error"]["message"]


async def test_an_editors_long_request_is_refused_under_its_id(world, small):
    async with world.editor() as editor:
        await refused_under_its_id(editor, "session/prompt")
        assert await editor.prompt("Hello.") == ENDED


async def test_an_mcp_clients_long_request_is_refused_under_its_id(world, small):
    async with serving(world) as (client, _):
        await refused_under_its_id(client, "tools/call")
        assert await client.request("ping") == {}


@pytest.mark.timeout(20)
async def test_an_editors_long_response_fails_the_request_that_it_answers(world, small):
    async with world.editor() as editor:
        editor.handlers["fs/read_text_file"] = lambda _: {"content": "x" * 30_000}
        assert await editor.prompt(read(world.project / "notes.txt")) == ENDED

    assert LIMIT in world.lead.replies()[0]["error"]["message"]


@pytest.mark.parametrize(("chunks", "output"), [(1, "json"), (5120, "quiet")])
def test_a_long_answer_costs_under_five_times_its_size(world, chunks, output):
    def peak(task):
        command = [sys.executable, "-IS", "-c", PEAK, world.root / "out", *SIDECAR, "run", "--format", output, task]
        return int(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout)

    usual = peak("Hello.")
    cost = peak(steps({"python": "import json" + PRINTS.format(chunks=chunks, lines=20 * 1024)})) - usual

    assert (world.root / "out").stat().st_size > 15 * MIB and cost < 5 * 20 * MIB


async def test_a_long_answer_comes_back_whole_from_a_fork_of_a_deleted_session(world):
    answer = "".join(f'{number} "é😀"\n' for number in range(150_000)).strip()
    (world.root / "answer").write_text(answer)
    says = {"python": f"agent.do_say(session, dict(say=open({str(world.root / 'answer')!r}, encoding='utf-8').read()))"}
    async with world.editor() as editor, open_ledger(world.state) as ledger:
        await editor.prompt(f"/delegate {steps(says)}")
        source = editor.session
        [child] = await ledger.read(lambda store: store.records(source, "0.1"))
        await editor.open("session/fork", sessionId=source)
        await editor.request("session/delete", sessionId=source)
        [copy] = await ledger.read(lambda store: parsed(store.entries(store.find(editor.session).id, only="child")))

    assert [child.outcome["answer"] == answer, copy.entry.outcome.answer == answer] == [True, True]
