"""Real children that are kept warm: they go on at once, and lose nothing when they are killed as they stand."""

import json
import os

import pytest

from tests.real.editor import serving
from tests.real.homes import CHILDREN
from tests.real.planted import changed_below, contents_of
from tests.real.world import World
from tests.support.releases import SECOND, source_of
from tests.support.world import stands_still


@pytest.mark.alone  # a follow-up starts anew if its sandbox would differ, as it does for any new socket on the machine
@pytest.mark.parametrize("engine", CHILDREN)
async def test_a_follow_up_wakes_the_process_and_a_later_one_reloads_all_of_its_session(world: World, engine: str):
    look = {"shell": "cat notes.txt"}
    first, second = (world.script(look, {"say": word, "wait": 1}) for word in ("FIRST-WORD", "SECOND-WORD"))
    home = contents_of(world.home)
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
    assert "omega" in world.requests(third)[-1].results[-1], "the engine's own history"
    assert changed_below(world.home, home) == []


@pytest.mark.parametrize("engine", CHILDREN)
def test_a_child_that_a_release_stored_with_the_users_own_state_takes_a_follow_up(world: World, engine: str):
    first = world.script({"say": "FIRST-WORD"})
    second = world.script({"say": "SECOND-WORD"})
    empty = contents_of(world.home)
    world.env["PYTHONPATH"] = str(source_of(world, SECOND))
    stored = world.child(engine, f"Begin. {first}").outcome
    del world.env["PYTHONPATH"]
    assert changed_below(world.home, empty), "that release kept the session in the home folder"
    home = contents_of(world.home)

    outcome = world.run("send", stored["recordId"], f"And now? {second}", "--format", "json").outcome

    assert (outcome["status"], outcome["answer"]) == ("completed", "SECOND-WORD")
    assert "FIRST-WORD" in json.dumps(world.requests(second)[-1].body)
    assert changed_below(world.home, home) == []
