"""Real children that are kept warm: they go on at once, and lose nothing when they are killed as they stand."""

import json
import os

import pytest

from tests.real.editor import serving
from tests.real.homes import CHILDREN
from tests.real.world import World
from tests.support.world import stands_still


@pytest.mark.parametrize("engine", CHILDREN)
async def test_a_follow_up_wakes_the_process_and_a_later_one_reloads_all_of_its_session(world: World, engine: str):
    look = {"shell": "cat notes.txt"}
    first, second = (world.script(look, {"say": word, "wait": 1}) for word in ("FIRST-WORD", "SECOND-WORD"))
    async with serving(world, "local") as editor:
        await editor.prompt(f"/delegate {engine} Look. {first}")
        warm = {each.pid for each in world.processes() if stands_still(each)}
        os.replace(world.write("saved", "omega\n"), world.notes)
        await editor.prompt(f"/send 0.1 Look again. {second}")

        assert warm and len(warm & {each.pid for each in world.processes() if stands_still(each)}) > 3
        assert "SECOND-WORD" in editor.text() and "omega" in world.requests(second)[-1].results[-1]
        session = editor.session

    assert world.leftovers() == []
    third = world.script({"say": "THIRD-WORD"})
    outcome = world.run("send", session, f"And now? {third}", "--format", "json").outcome
    assert (outcome["answer"], outcome["notes"]) == ("THIRD-WORD", [])
    assert "SECOND-WORD" in json.dumps(world.requests(third)[-1].body)
