"""Additions to anyio's task groups."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

_T = TypeVar("_T")
NO_EXIT = threading.RLock()
"""Held by a thread that is changing the user's files. Even a hurried exit waits for it."""


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """As anyio's, but a lone error comes out as itself, so that `except` clauses further up still match."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        raise group.exceptions[0] from group.exceptions[0].__cause__


async def to_the_end(tasks: TaskGroup, work: Awaitable[_T]) -> _T:
    """Have `tasks` do work that must not stop half-way.

    The SDK cancels a request's handler in asyncio's own way, which no anyio shield keeps out.
    """
    result: asyncio.Future[_T] = asyncio.get_running_loop().create_future()

    async def run() -> None:
        try:
            with anyio.CancelScope(shield=True):
                value = await work
        except Exception as error:
            if not result.done():
                result.set_exception(error)
        else:
            if not result.done():
                result.set_result(value)

    tasks.start_soon(run)
    return await result


async def first_of(*waits: Callable[[], Awaitable[object]]) -> None:
    """Return when one of them has."""

    async def run(wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        tasks.cancel_scope.cancel()

    async with task_group() as tasks:
        for wait in waits:
            tasks.start_soon(run, wait)


class Signal:
    """Wakes whoever waits just now, any number of times."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self) -> None:
        await self._event.wait()
