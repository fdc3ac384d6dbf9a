"""The public way for a host program to serve an agent's file and terminal requests itself."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

_T = TypeVar("_T")


@dataclass(frozen=True)
class AcpToolBridge:
    """The host's own callables, plain or async. A request that has none is refused.

    They are called only for what the policy and the fence allow, with absolute paths whose links are resolved.
    """

    read: Callable[[str], str | Awaitable[str]] | None = None
    """`read(path)` returns the file's text."""
    write: Callable[[str, str], object] | None = None
    """`write(path, content)`."""
    terminal: Callable[[list[str], str, dict[str, str]], tuple[int, str] | Awaitable[tuple[int, str]]] | None = None
    """`terminal(argv, cwd, env)` returns the exit code and the output. It is cancelled to kill the command."""


@contextmanager
def hosts_code() -> Iterator[None]:
    """Around a host's own code: a cancellation that is not ours is its failure."""
    try:
        yield
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("what the host's callable waited for was cancelled") from error


async def called(callback: Callable[..., _T | Awaitable[_T]], *args: object) -> _T:
    """The result of a host's callable, plain or async."""
    with hosts_code():
        result = callback(*args)
        return await result if inspect.isawaitable(result) else result
