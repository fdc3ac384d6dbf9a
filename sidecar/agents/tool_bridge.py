"""The public way for a host program to serve an agent's file and terminal requests itself."""

import inspect
from collections.abc import Awaitable, Callable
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


async def settled(result: _T | Awaitable[_T]) -> _T:
    """The result of a callable that may or may not be async."""
    return await result if inspect.isawaitable(result) else result
