"""What a real child reports is what its model was asked for, turn by turn, or it is marked partial."""

from contextlib import closing

import pytest

from sidecar.history.store import Store
from tests.real.editor import serving
from tests.real.homes import CHILDREN
from tests.real.model import TOKENS_IN
from tests.real.world import World

OPENCODES_PRICE = 0.00375


@pytest.mark.parametrize("engine", CHILDREN)
async def test_each_request_is_counted_once_in_a_live_session_and_after_a_reload(world: World, engine: str):
    def script():
        return world.script({"shell": "cat notes.txt"}, {"say": "Done", "wait": 1})

    async with serving(world, "local") as editor:
        await editor.prompt(f"/delegate {engine} Look. {script()}")
        await editor.prompt(f"/send 0.1 Again. {script()}")
        session = editor.session
    world.run("send", session, f"Once more. {script()}")
    world.run("send", session, f"The last time. {script()}")

    with closing(Store(world.state, print)) as store:
        turns = store.records(session, "0.1")[-1].terms["spent"]
    assert len(turns) == 4
    if not any(turns):  # it reports nothing
        return
    counted = [(usage["inputTokens"] or 0) // TOKENS_IN for usage in turns]
    assert sum(counted) == len(world.model.bodies) or any(usage["partial"] for usage in turns)
    assert max(counted[1:]) <= 2
    if engine == "opencode":
        assert [usage["costUsd"] for usage in turns[1:]] == [2 * OPENCODES_PRICE] * 3
