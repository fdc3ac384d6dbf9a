"""Holding all that runs below a keeper still, on Linux. All of this blocks."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sidecar.process import keeper

_PATIENCE_S = 0.5
_LOOK_EVERY_S = 0.002
_STILL = (b"T", b"Z", b"X")


def pause(top: int, started_before: float) -> list[int]:
    """The processes that it has stopped, each after its parent.

    None are if one has started since that time of `time.monotonic`, or if they don't all come to rest. Nor if the
    keeper has adopted one: that may be a daemon, on which the user's own programs would hang.
    """
    deadline = time.monotonic() + _PATIENCE_S
    stopped = list[int]()
    while keeper.LINUX and time.monotonic() < deadline:
        are_still = all(map(_is_still, stopped))
        parents = keeper.parents()  # only now, since a process that runs may fork
        found = list(_below(top, parents))
        if [*parents.values()].count(top) != 1 or any(_started(pid) >= started_before for pid in found):
            break
        if are_still and set(found) <= set(stopped):
            if not _is_writing(found):
                return found
            resume(found)
            time.sleep(10 * _LOOK_EVERY_S)
        _signal(stopped := found, signal.SIGSTOP)
        time.sleep(_LOOK_EVERY_S)
    resume(stopped)
    return []


def resume(pids: list[int]) -> None:
    _signal(pids[::-1], signal.SIGCONT)


def kill(pids: list[int]) -> None:
    """Children first, since the kernel wakes a stopped group whose parent dies."""
    _signal(pids[::-1], signal.SIGKILL)


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _below(top: int, parents: dict[int, int]) -> Iterator[int]:
    level = {top}
    while level := {pid for pid, parent in parents.items() if parent in level}:
        yield from level


def _fields(folder: str) -> list[bytes]:
    """Of a process or a thread, from its state on. One that has gone has none."""
    try:
        with open(f"{folder}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _is_still(pid: int) -> bool:
    with suppress(OSError):
        threads = (_fields(f"/proc/{pid}/task/{name}") for name in os.listdir(f"/proc/{pid}/task"))
        return all(fields[0] in _STILL for fields in threads if fields)
    return True


def _started(pid: int) -> float:
    """At the latest: the kernel counts in ticks."""
    fields = _fields(f"/proc/{pid}")
    if not fields or fields[0] in (b"Z", b"X"):
        return -float("inf")
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (int(fields[19]) + 1) / os.sysconf("SC_CLK_TCK")
    return time.monotonic() - age


def _is_writing(pids: list[int]) -> bool:
    """Whether one is in a transaction of SQLite's kind. Stopped there, it would hold up the user's own agent."""
    with suppress(OSError):
        rows = map(str.split, Path("/proc/locks").read_text().splitlines())
        return any(row[1] == "POSIX" and row[3] == "WRITE" and int(row[4]) in pids for row in rows)
    return False
