"""The commands that the sidecar runs for an agent through `terminal/*`."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable

import anyio

from sidecar.base import log
from sidecar.base.jsonio import Json
from sidecar.environments.protocol import Collect
from sidecar.process.supervised import signal_name
from sidecar.wire import sdk

MAX_TERMINALS = 16
KEPT_OUTPUT_BYTES = 1 << 20
MAX_OUTPUT_BYTES = 256 << 20

CommandRunner = Callable[[Collect], Awaitable[int]]
"""Runs a command, feeds its output to the callable, and returns the exit code or minus the signal."""


class Terminal:
    def __init__(self, runner: CommandRunner, keep_bytes: int | None, on_excess: Callable[[str], None]) -> None:
        self._runner = runner
        self._on_excess = on_excess
        if keep_bytes is None:
            self._keep = KEPT_OUTPUT_BYTES
        else:
            self._keep = min(keep_bytes, KEPT_OUTPUT_BYTES)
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
            await self._collect(f"cannot run the command: {error}\n".encode(errors="replace"))
            self._code = 127
        finally:
            self.ended.set()

    async def _collect(self, data: bytes) -> None:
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
        if truncated:
            data = self._output.lstrip(bytes(range(0x80, 0xC0)))
        else:
            data = self._output
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(data, final=self.ended.is_set())
        reply = sdk.dump(sdk.schema.TerminalOutputResponse(output=text, truncated=truncated))
        if self.ended.is_set():
            return reply | {"exitStatus": self.exit_status()}
        return reply
