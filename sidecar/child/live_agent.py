"""An agent with the environment, tools and process that it needs. A child's can outlast its turn, for a follow-up.

Between turns an agent is warm: its whole process tree is stopped. It is woken only for a follow-up, and otherwise
killed as it stands, so it can do nothing after its outcome.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.base import log
from sidecar.base.errors import SidecarError
from sidecar.base.tasks import task_group
from sidecar.config.models import ChildSettings
from sidecar.history.record import Record

Making = Callable[[AsyncExitStack, TaskGroup], Awaitable[Agent]]


class LiveAgent:
    agent: Agent

    def __init__(self, tasks: TaskGroup, make: Making) -> None:
        """A task in `tasks` holds all that `make` puts on its stack, until `end`. Use `made` or `for_turn` at once."""
        self.warm = False
        self._scope = anyio.CancelScope()
        self._made = asyncio.Event()
        self._unwanted = asyncio.Event()
        self._gone = asyncio.Event()
        self._error: Exception | None = None
        tasks.start_soon(self._hold, make)

    async def _hold(self, make: Making) -> None:
        try:
            with self._scope:
                async with task_group() as tasks, AsyncExitStack() as stack:
                    self.agent = await make(stack, tasks)
                    stack.push_async_callback(self.agent.close)
                    self._made.set()
                    with anyio.CancelScope(shield=True):  # a turn that is cancelled ends before its agent does
                        await self._unwanted.wait()
        except Exception as error:
            self._error = error
            if self.warm:
                log.survived("a warm child could not be ended")
        finally:
            self._gone.set()
            self._made.set()

    async def made(self) -> Agent:
        """Raises what kept it from being made. If the wait is cancelled, so is the making."""
        try:
            await self._made.wait()
            await anyio.lowlevel.checkpoint_if_cancelled()
        except anyio.get_cancelled_exc_class():
            self._scope.cancel()
            raise
        if self._error:
            raise self._error
        return self.agent

    @asynccontextmanager
    async def for_turn(self) -> AsyncIterator[Agent]:
        """Raises what kept it from being made. After the block its processes have ended, unless it is warm."""
        try:
            yield await self.made()
        except anyio.get_cancelled_exc_class():
            self._scope.cancel()
            raise
        finally:
            if not self.warm:
                await self.end()
        if self._error:
            raise self._error

    async def pause(self) -> bool:
        """After a turn. Whether it is warm now."""
        self.warm = await self.agent.pause() and await self.agent.spec.environment.pause()
        return self.warm

    async def resume(self) -> bool:
        """Whether it can take another turn. It cannot if a new agent would see other files, or be fenced otherwise."""
        self.warm = False
        try:
            return (
                not self._unwanted.is_set() and await self.agent.spec.environment.resume() and await self.agent.resume()
            )
        except (SidecarError, OSError):  # a new start will meet the same, and say so
            return False

    def dismiss(self) -> None:
        self._unwanted.set()

    async def end(self) -> None:
        """Returns when its processes have ended. Cannot be cancelled."""
        self.dismiss()
        with anyio.CancelScope(shield=True):
            await self._gone.wait()


class WarmAgents:
    """Those of one session, by their children's ids, the oldest first."""

    def __init__(self, settings: ChildSettings, tasks: TaskGroup) -> None:
        self._settings = settings
        self._tasks = tasks
        self._kept: dict[str, tuple[LiveAgent, anyio.CancelScope]] = {}
        self._closed = False

    async def offer(self, child_id: str, live: LiveAgent) -> None:
        """At the end of its turn."""
        if self._settings.max_warm and self._settings.warm_s and not self._closed and await live.pause():
            self._kept[child_id] = (live, scope := anyio.CancelScope())
            self._tasks.start_soon(self._expire, child_id, live, scope)
            for other, _ in [*self._kept.values()][: None if self._closed else -self._settings.max_warm]:
                other.dismiss()

    async def _expire(self, child_id: str, live: LiveAgent, until_taken: anyio.CancelScope) -> None:
        try:
            with until_taken, anyio.move_on_after(self._settings.warm_s):
                await live.agent.link.closed.wait()
        finally:
            if not until_taken.cancel_called:
                await live.end()
            if not until_taken.cancel_called:
                del self._kept[child_id]

    def _take(self, child_id: str) -> LiveAgent | None:
        live, until_taken = self._kept.pop(child_id, (None, None))
        if until_taken:
            until_taken.cancel()
        return live

    async def woken(self, record: Record) -> LiveAgent | None:
        """The agent of this record, if it is warm and can go on. If it cannot, it has ended."""
        live = self._take(record.row.child_id)
        awake = False
        try:
            awake = bool(live and live.agent.record is record and await live.resume())
        finally:
            if live and not awake:
                await live.end()
        return live if awake else None

    async def end(self, wanted: Callable[[str], bool]) -> None:
        """Those whose id is `wanted`."""
        ending = [live for child_id in [*self._kept] if wanted(child_id) and (live := self._take(child_id))]
        for live in ending:
            live.dismiss()
        for live in ending:
            await live.end()

    async def close(self) -> None:
        self._closed = True
        await self.end(lambda _: True)
