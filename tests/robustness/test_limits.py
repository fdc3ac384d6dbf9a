"""Past a stated limit that child alone fails, and the limit is named."""

import pytest

from sidecar.agents.requests import terminals
from sidecar.environments.errors import MAX_FILE_BYTES
from tests.support.scripts import read, start, terminal
from tests.support.world import steps

OPEN_CALL = "agent.update(session, sessionUpdate='tool_call', toolCallId=os.urandom(8).hex(), title='A call')"
BIG_WRITE = f"""
params = dict(sessionId=session.id, path=os.path.abspath('new'), content='x' * {MAX_FILE_BYTES + 1})
agent.log = open(os.devnull, 'w')
agent.client.request('fs/write_text_file', params)
"""
UNAWAITED = """
params = dict(sessionId=session.id, terminalId=session.terminal)
for number in range(300):
    agent.send(dict(id=f'wait-{number}', method='terminal/wait_for_exit', params=params))
"""


def cases(project):
    return {
        "limits.max_line_bytes (20000000)": [{"python": "agent.raw(b'x' * 20_000_001)"}],
        "limit of 400 levels": [{"raw": '{"method": "m", "params": ' + "[" * 401 + "]" * 401 + "}\n"}],
        "limit of 16 MiB": [read(project / "large")],
        "bridge's limit of 16 MiB": [{"python": BIG_WRITE}],
        "output limit of 2 MiB": [start("cat", "/dev/zero"), terminal("wait_for_exit")],
        "limit of 256 tool calls": [{"repeat": 257, "steps": [{"python": OPEN_CALL}]}],
        "limit of 16 terminals": [{"repeat": 17, "steps": [start("sleep", "600")]}],
        "more than 256 of its requests": [start("sleep", "600"), {"python": UNAWAITED}],
    }


@pytest.mark.slow
async def test_each_limit_stops_its_child_by_name_while_a_sibling_works_on(world, monkeypatch):
    monkeypatch.setattr(terminals, "MAX_OUTPUT_BYTES", 2 << 20)
    world.configure({"limits": {"max_line_bytes": 20_000_000}})
    world.check_frames, go = False, world.root / "go"
    with (world.project / "large").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    async with world.pool() as pool:
        sibling = await pool.spawn(steps({"until": str(go)}, {"say": "well"}), policy="none")
        for limit, script in cases(world.project).items():
            outcome = await pool.delegate(steps(*script, {"hang": True}), policy="full")
            assert (outcome.status, outcome.error_class) == ("error", "limit") and limit in outcome.error
        go.touch()

        assert (await pool.wait(sibling)).answer == "well"
    assert not (world.project / "new").exists()


async def test_an_answer_right_behind_a_dropped_message_is_no_success(world):
    world.check_frames = False
    together = """
prompt = [each for each in map(json.loads, open(agent.log.name)) if each['frame'].get('method') == 'session/prompt']
answer = json.dumps(dict(jsonrpc='2.0', id=prompt[0]['frame']['id'], result=dict(stopReason='end_turn')))
agent.raw(('{"method": "m", "params": ' + '[' * 401 + ']' * 401 + '}\\n' + answer + '\\n').encode())
"""
    outcome, _ = await world.run({"python": f"import json\n{together}"}, {"hang": True})

    assert (outcome.status, outcome.error_class) == ("error", "limit")
