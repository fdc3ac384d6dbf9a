"""An engine's process on another machine."""

import asyncio
import base64
import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from sidecar.base import awake
from sidecar.base.errors import AcpUnavailable
from sidecar.base.jsonio import Json, as_object, as_text
from sidecar.base.redact import masked
from sidecar.base.text import one_line, printable
from sidecar.environments.protocol import Collect
from sidecar.environments.remote.connection import Connection, words_in
from sidecar.sandbox import Egress
from sidecar.wire.channel import Sink


class RemoteProcess:
    def __init__(self, connection: Connection, egress: Egress | None, tasks: TaskGroup) -> None:
        self._connection = connection
        self._egress = egress
        self._tasks = tasks
        self._output, self.stdout = anyio.create_memory_object_stream[bytes](4)
        self.argv: list[str] = []
        self.session_meta: Json = {}
        self._keys: list[str] = []
        self._exit: Json = {}
        self._ended = asyncio.Event()
        self._is_cut_off = False
        self._command_numbers = itertools.count()
        self._commands: dict[object, Collect] = {}

    async def start(self, model: str | None) -> None:
        facts = await self._connection.request("start", model=model)
        self.argv = words_in(facts.get("argv"))
        self.session_meta = as_object(facts.get("meta"))
        self._keys = words_in(facts.get("keys"))

    async def stop(self) -> None:
        """Cannot be cancelled."""
        self.stdout.close()
        self._end({"words": "was stopped"})
        with anyio.CancelScope(shield=True), awake.move_on_after(15), suppress(AcpUnavailable):
            await self._connection.request("stop")

    async def on_message(self, method: str, params: Json) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ValueError):
            if method == "output":
                await self._output.send(base64.b64decode(as_text(params.get("data"))))
            elif method == "exited":
                self._end(params)
            elif method == "command_output" and (collect := self._commands.get(as_text(params.get("command")))):
                await collect(base64.b64decode(as_text(params.get("data"))))

    def _end(self, told: Json) -> None:
        if not self._ended.is_set():
            self._exit = told
            self._ended.set()
            self._output.close()

    @property
    def stdin(self) -> Sink:
        return self

    async def send(self, item: bytes) -> None:
        is_at_work = bool(self._egress and self._egress.at_work())
        await self._connection.rpc.notify("input", data=base64.b64encode(item).decode(), at_work=is_at_work)

    def has_key(self, name: str) -> bool:
        return name in self._keys

    async def wait(self) -> None:
        await self._ended.wait()

    async def drain_stderr(self) -> None:
        """The worker reads that. All that is left to notice is the end of the connection."""
        await self._connection.rpc.ended.wait()
        self._is_cut_off = not self._ended.is_set()
        self._end({})

    def stderr_tail(self) -> str:
        return self._told("tail")

    async def ending(self) -> str:
        if self._is_cut_off:
            raise await self._connection.lost()
        return one_line(self._told("words"), 200) or "closed its output"

    def exit_cause(self) -> str:
        return self._told("cause")

    def _told(self, key: str) -> str:
        return printable(masked(as_text(self._exit.get(key))[-4000:]))

    def explain_failure(self, words: str, *, wants_login: bool) -> list[str]:
        """The fixes would be lines for the other machine's config, which its own `doctor` gives."""
        return []

    def explain_command(self, output: str, *, has_failed: bool, tell: Callable[[str], None]) -> None:
        async def ask() -> None:
            with suppress(AcpUnavailable):
                told = await self._connection.request("explain_command", output=output[-50_000:], has_failed=has_failed)
                for words in words_in(told.get("lines"))[:10]:
                    tell(f"On {self._connection.name}: {words}")

        self._tasks.start_soon(ask)

    async def execute(self, argv: list[str], cwd: Path, env: Mapping[str, str], collect: Collect) -> int:
        name = str(next(self._command_numbers))
        self._commands[name] = collect
        try:
            told = await self._connection.request("execute", command=name, argv=argv, cwd=str(cwd), env=dict(env))
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True), awake.move_on_after(3), suppress(AcpUnavailable):
                await self._connection.request("kill", command=name)
            raise
        finally:
            del self._commands[name]
        return told["code"] if type(told.get("code")) is int else 127

    def sweep(self) -> None:
        """No protected file is pulled."""

    async def pause(self, started_before: float) -> bool:
        """It would hold a slot of the other machine's."""
        return False

    async def resume(self) -> bool:
        return False
