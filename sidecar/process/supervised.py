"""A supervised process: when its block is left, or the sidecar dies, its whole tree ends."""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from sidecar.base import awake
from sidecar.base.redact import masked
from sidecar.base.text import printable, unstyled
from sidecar.process import bounds, pausing

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_TAIL_BYTES = 8192
_EOF_GRACE_S = 1.5
_TERM_GRACE_S = 1.0


class Process:
    def __init__(self, process: anyio.abc.Process, lifeline: int | None) -> None:
        assert process.stdin and process.stdout
        self.stdin: ByteSendStream = process.stdin
        self.stdout: ByteReceiveStream = process.stdout
        self._process = process
        self._lifeline = lifeline
        self._tail = b""
        self._drained = anyio.Event()
        self.paused: list[int] = []
        """Those that stand still, each after its parent."""

    async def wait(self) -> int:
        """The exit code, or minus the signal."""
        return await self._process.wait()

    async def drain_stderr(self) -> None:
        """An agent whose stderr is not read hangs once the pipe is full."""
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            if self._process.stderr:
                async for data in self._process.stderr:
                    self._tail = (self._tail + data)[-_TAIL_BYTES:]
        self._drained.set()

    def stderr_tail(self) -> str:
        lines = masked(unstyled(self._tail.decode(errors="replace"))).strip().splitlines()
        return printable("\n".join(lines[-12:])[-2000:])

    async def ending(self) -> str:
        """How it ended, in words, given a moment to do so."""
        with awake.move_on_after(1):
            await self.wait()
            await self._drained.wait()
        code = self._process.returncode
        if code is None:
            return "closed its output"
        if code < 0:
            return f"was killed by {signal_name(-code)}"
        return f"exited with code {code}"

    async def pause(self, started_before: float) -> bool:
        """Whether its whole tree now stands still. It does not if a part has started since that time."""
        if self._lifeline is not None:
            self.paused = await anyio.to_thread.run_sync(pausing.pause, self._process.pid, started_before)
        return bool(self.paused)

    def resume(self) -> None:
        pausing.resume(self.paused)
        self.paused = []

    async def stop(self, *, gently: bool) -> None:
        """Close stdin, SIGTERM, SIGKILL. Each wait is over as soon as the process has ended.

        One that is paused never runs again.
        """
        if self.paused:
            gently = False
            if self._process.returncode is None:  # else its keeper has ended them, and their ids are free again
                pausing.kill(self.paused)
        if gently:
            with awake.move_on_after(_EOF_GRACE_S), suppress(OSError, anyio.BrokenResourceError):
                await self.stdin.aclose()
                await self.wait()
        if self._lifeline is None:
            _kill_tree(self._process.pid)
        else:
            if gently:
                with awake.move_on_after(_TERM_GRACE_S), suppress(OSError):
                    os.write(self._lifeline, b"T")
                    await self.wait()
            os.close(self._lifeline)
        with awake.move_on_after(6):
            await self._process.aclose()


def shell(script: str) -> list[str]:
    if sys.platform == "win32":
        return [os.environ.get("COMSPEC", "cmd"), "/c", script]
    return ["/bin/sh", "-c", script]


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def _kill_tree(pid: int) -> None:
    """For Windows, where there is no keeper."""
    import psutil

    with suppress(psutil.Error):
        top = psutil.Process(pid)
        for process in [*top.children(recursive=True), top]:
            with suppress(psutil.Error):
                process.kill()


@asynccontextmanager
async def supervised(
    argv: Sequence[str], env: Mapping[str, str], cwd: Path, *, is_agent: bool, scratch: Path | None = None
) -> AsyncIterator[Process]:
    """Raises OSError or ValueError when nothing could be started. The tree ends even under cancellation.

    An agent keeps its stderr apart and is stopped gently; a command has it mixed into stdout and is killed.
    `scratch` is removed if the sidecar dies first.
    """
    theirs = None
    ours = None
    niceness = bounds.NICENESS * bounds.in_group()
    flags = 0
    if sys.platform == "win32":
        flags = 0
        if niceness:
            flags = subprocess.BELOW_NORMAL_PRIORITY_CLASS
    else:
        theirs, ours = os.pipe()
        argv = [sys.executable, "-IS", _KEEPER, str(theirs), str(scratch or ""), str(niceness), *argv]
    try:
        with anyio.CancelScope(shield=True):
            started = await anyio.open_process(
                argv,
                env=env,
                cwd=cwd,
                stderr=subprocess.PIPE if is_agent else subprocess.STDOUT,
                creationflags=flags,
                start_new_session=theirs is not None,
                pass_fds=() if theirs is None else (theirs,),
            )
    except BaseException:
        if ours is not None:
            os.close(ours)
        raise
    finally:
        if theirs is not None:
            os.close(theirs)
    process = Process(started, ours)
    try:
        with bounds.counted(started.pid):
            yield process
    finally:
        with anyio.CancelScope(shield=True):
            await process.stop(gently=is_agent)
