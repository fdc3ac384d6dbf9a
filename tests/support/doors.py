"""The four ways in, behind one set of methods. Each result is read from the ledger, so all are judged alike."""

import asyncio
from contextlib import asynccontextmanager

from sidecar.events import AcpOutcome
from sidecar.history.store import Store
from tests.pool.helpers import leading
from tests.support.editor import eventually


def flags(options):
    words = []
    for name, value in options.items():
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(str(value))
    return words


class Door:
    def __init__(self, world, way_in=None):
        self.world = world
        self.way_in = way_in
        self.waiting = []

    def records(self, child_id="0.1"):
        store = Store(self.world.state, print)
        try:
            return [row for session in store.sessions(1) for row in store.records(session.id, child_id)]
        finally:
            store.close()

    def outcome(self, child_id="0.1"):
        return AcpOutcome.model_validate(self.records(child_id)[-1].outcome)

    async def start(self, task, **options):
        """Delegate, and return while the child runs."""
        self.waiting.append(asyncio.create_task(self.delegate(task, **options)))
        await eventually(self.world.child.prompts)

    async def stop(self):
        await self.do("stop")
        await asyncio.gather(*self.waiting)


class CommandLine(Door):
    async def delegate(self, task, **options):
        await asyncio.to_thread(self.world.cli, "run", "--delegate", *flags(options), task)

    async def do(self, verb, *words):
        done = await asyncio.to_thread(self.world.cli, verb, self.records()[-1].id, *words)
        assert "Traceback" not in done.stderr


class Python(Door):
    async def delegate(self, task, **options):
        await self.way_in.delegate(task, **options)

    async def do(self, verb, *words):
        await getattr(self.way_in, verb)("0.1", *words)


class SlashCommands(Door):
    async def delegate(self, task, **options):
        words = [f'"{word}"' if " " in word else word for word in flags(options)]
        await self.way_in.prompt(" ".join(["/delegate", *words, task]))

    async def start(self, task, **options):
        await self.delegate(task, background=True, **options)
        await eventually(self.world.child.prompts)

    async def do(self, verb, *words):
        await self.way_in.prompt(" ".join([f"/{verb}", "0.1", *words]))


class Tools(Door):
    async def delegate(self, task, **options):
        await self.way_in.delegate(task=task, **options)

    async def do(self, verb, *words):
        await getattr(self.way_in, verb)(child_id="0.1", **({"message": words[0]} if words else {}))


DOORS = ("run", "python", "slash", "tool")


@asynccontextmanager
async def door_to(world, name):
    if name == "run":
        yield CommandLine(world)
    elif name == "python":
        async with world.pool() as pool:
            yield Python(world, pool)
    elif name == "slash":
        async with world.editor() as editor:
            yield SlashCommands(world, editor)
    else:
        async with leading(world, on_ask=lambda ask: True) as lead:
            yield Tools(world, lead)
