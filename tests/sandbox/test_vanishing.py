"""Other programs remove their sockets at any moment, also between our look and bubblewrap's."""

from itertools import cycle

from sidecar.sandbox.mounts import Mounts
from tests.support.jail import require_bubblewrap


async def test_an_agent_and_a_check_start_again_when_something_to_cover_has_gone(world, monkeypatch):
    await require_bubblewrap(world)
    arguments, gone = Mounts.arguments, cycle([["--ro-bind", "/dev/null", "/usr/gone.socket"], []])
    monkeypatch.setattr(Mounts, "arguments", lambda mounts: arguments(mounts) + next(gone))
    outcome, _ = await world.run({"say": "well"}, check="echo fine")

    assert (outcome.answer, outcome.fallback_from, outcome.check.output) == ("well", [], "fine")
