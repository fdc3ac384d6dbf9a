"""Bounds on the memory and the count of a group of process trees, with no cgroup and so no root.

Every supervised process that starts inside `grouped`, also in a task begun there, belongs to that group and runs at a
lower priority. A `grouped` further in begins a group of its own.
"""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache

import anyio

from sidecar.base.tasks import task_group

NICENESS = 5
LOOK_EVERY_S = 0.25
_tops: ContextVar[set[int] | None] = ContextVar("tops", default=None)
Bound = Callable[[int | None, int | None, Callable[[str], None]], None]


def in_group() -> bool:
    return _tops.get() is not None


@contextmanager
def counted(pid: int) -> Iterator[None]:
    """What runs below this process belongs to the present group, if there is one."""
    tops = _tops.get()
    if tops is None:
        tops = set()
    tops.add(pid)
    try:
        yield
    finally:
        tops.discard(pid)


@asynccontextmanager
async def grouped(tops: set[int]) -> AsyncIterator[Bound]:
    """Yields the way to bound the group by its megabytes and its count of processes. `tops` holds it between blocks.

    Past a bound, `on_excess` is told which, and then the group's processes are killed: a grace would let it grow.
    """

    async def watch(max_memory_mb: int | None, max_processes: int | None, on_excess: Callable[[str], None]) -> None:
        while True:
            await anyio.sleep(LOOK_EVERY_S)
            if tops and (excess := await anyio.to_thread.run_sync(_excess, [*tops], max_memory_mb, max_processes)):
                on_excess(excess)
                await anyio.to_thread.run_sync(_kill, [*tops])

    def bound(max_memory_mb: int | None, max_processes: int | None, on_excess: Callable[[str], None]) -> None:
        if max_memory_mb or max_processes:
            tasks.start_soon(watch, max_memory_mb, max_processes, on_excess)

    token = _tops.set(tops)
    try:
        async with task_group() as tasks:
            yield bound
            tasks.cancel_scope.cancel()
    finally:
        _tops.reset(token)


def _children() -> Mapping[int, list[int]]:
    """Of each process on the machine."""
    import psutil

    from sidecar.process import keeper

    if keeper.LINUX:
        parents = keeper.parents()
    else:
        parents = {each.pid: each.info["ppid"] for each in psutil.process_iter(["ppid"])}
    children = defaultdict(list)
    for pid, parent in parents.items():
        children[parent].append(pid)
    return children


@lru_cache(1)
def _children_at(_tick: int) -> Mapping[int, list[int]]:
    """One survey serves all groups."""
    return _children()


def _below(tops: Iterable[int], children: Mapping[int, list[int]]) -> set[int]:
    found = set[int]()
    level = set(tops)
    while level := {pid for parent in level for pid in children.get(parent, ())} - found:
        found |= level
    return found


def _megabytes(pids: Iterable[int], *, exact: bool) -> float:
    """`exact` counts a page that several share only once, which is slow."""
    import psutil

    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            size = process.memory_info().rss
            with suppress(psutil.AccessDenied):
                # Linux alone has it
                if exact:
                    size = getattr(process.memory_full_info(), "pss", size)
            total += size
    return total / (1 << 20)


def _excess(tops: list[int], max_memory_mb: int | None, max_processes: int | None) -> str | None:
    pids = _below(tops, _children_at(int(time.monotonic() / LOOK_EVERY_S)))
    if max_processes and len(pids) > max_processes:
        return f"it ran {len(pids)} processes, more than limits.max_processes ({max_processes})"
    may_be_over = max_memory_mb and _megabytes(pids, exact=False) > max_memory_mb
    if may_be_over and max_memory_mb and (used := _megabytes(pids, exact=True)) > max_memory_mb:
        return f"its processes held {used:.0f} MB, more than limits.max_memory_mb ({max_memory_mb})"
    return None


def _kill(tops: list[int]) -> None:
    import psutil

    for pid in _below(tops, _children()):
        with suppress(psutil.Error):
            psutil.Process(pid).kill()
