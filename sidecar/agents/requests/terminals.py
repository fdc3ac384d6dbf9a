"""The commands that the sidecar runs for an agent through `terminal/*`."""

import asyncio
import codecs
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from sidecar.agents.connection.launch import Launch
from sidecar.base import log
from sidecar.base.jsonio import Json
from sidecar.process.supervised import signal_name, supervised
from sidecar.wire import sdk

MAX_TERMINALS = 16
KEPT_OUTPUT_BYTES = 1 << 20
MAX_OUTPUT_BYTES = 256 << 20

CommandRunner = Callable[[Callable[[bytes], None]], Awaitable[int]]
"""Runs a command, feeds its output to the callable, and returns the exit code or minus the signal."""


def command_runner(launch: Launch, argv: list[str], cwd: Path, env: dict[str, str]) -> CommandRunner:
    """In the agent's own sandbox, with its environment."""

    async def run(collect: Callable[[bytes], None]) -> int:
        # The agent's variables must not reach the keeper or the sandbox's own programs: think of LD_PRELOAD.
        inner = ["/usr/bin/env", "--", *(f"{name}={value}" for name, value in env.items()), *argv] if env else argv
        full, outer = (argv, launch.env | env) if sys.platform == "win32" else (launch.wrap(inner, cwd), launch.env)
        # A sandbox enters the folder itself, which may exist only in a layer.
        async with supervised(full, outer, cwd if full in (inner, argv) else launch.cwd, is_agent=False) as process:
            await process.stdin.aclose()
            async for data in process.stdout:
                collect(data)
            return await process.wait()

    return run


class Terminal:
    def __init__(self, runner: CommandRunner, keep_bytes: int | None, on_excess: Callable[[str], None]) -> None:
        self._runner, self._on_excess = runner, on_excess
        self._keep = KEPT_OUTPUT_BYTES if keep_bytes is None else min(keep_bytes, KEPT_OUTPUT_BYTES)
        self._output = bytearray()
        self._total = 0
        self._code = -9
        self._scope = anyio.CancelScope()
        self.ended = asyncio.Event()

    async def run(self) -> None:
        try:
            with self._scope:
                self._code = await self._runner(self._collect)
        except Exception as error:
            log.info("a command could not be run", error=error)
            self._collect(f"cannot run the command: {error}\n".encode(errors="replace"))
            self._code = 127
        finally:
            self.ended.set()

    def _collect(self, data: bytes) -> None:
        self._total += len(data)
        self._output += data
        del self._output[: max(len(self._output) - self._keep, 0)]
        if self._total > MAX_OUTPUT_BYTES and not self._scope.cancel_called:
            self.kill()
            self._on_excess(f"a command printed more than the terminal output limit of {MAX_OUTPUT_BYTES >> 20} MiB")

    def tail(self) -> str:
        return self._output[-8000:].decode(errors="replace")

    def kill(self) -> None:
        self._scope.cancel()

    def exit_status(self) -> Json:
        if self._code < 0:
            return sdk.dump(sdk.schema.TerminalExitStatus(signal=signal_name(-self._code)))
        return sdk.dump(sdk.schema.TerminalExitStatus(exit_code=self._code))

    def output(self) -> Json:
        """The newest bytes, cut at a character's edge."""
        truncated = self._total > len(self._output)
        data = self._output.lstrip(bytes(range(0x80, 0xC0))) if truncated else self._output
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(data, final=self.ended.is_set())
        reply = sdk.dump(sdk.schema.TerminalOutputResponse(output=text, truncated=truncated))
        return reply | {"exitStatus": self.exit_status()} if self.ended.is_set() else reply
