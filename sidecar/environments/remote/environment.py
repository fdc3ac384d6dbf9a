"""An environment on another machine: a worker has a local one there, and this is its other end."""

import errno
import itertools
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from sidecar.base import awake
from sidecar.base.errors import AcpUnavailable, SidecarError, explained
from sidecar.base.jsonio import Json, as_text
from sidecar.base.tasks import task_group
from sidecar.base.text import one_line
from sidecar.base.view import View
from sidecar.config.models import Config
from sidecar.environments.command import Command, CommandResult
from sidecar.environments.errors import Lost, OffLimits, TooLarge
from sidecar.environments.launch_spec import LaunchSpec
from sidecar.environments.log import Log, open_log
from sidecar.environments.protocol import EnvironmentSpec
from sidecar.environments.remote import results
from sidecar.environments.remote.connection import Connection, as_sent, words_in
from sidecar.environments.remote.files import RemoteFiles
from sidecar.environments.remote.process import RemoteProcess
from sidecar.history.rows import new_id
from sidecar.permissions.fence import Fence
from sidecar.sandbox import Egress
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.worktree import RemoteTurn, Worktree

AGENT = "agent"
"""Names the agent's egress. That of a command has a number."""
_PULL_EVERY_S = 3
_LAST_PULL_S = 600


class RemoteEnvironment:
    fence: Fence
    reaches_tools = False
    changed_files = ()
    stamps_before = None
    briefing = (
        "You are in a copy of the user's project on another machine, without its git history and its ignored files. "
        "Your changes to files that git would track go back to the user, and all else is thrown away when you have "
        "answered."
    )

    def __init__(self, connection: Connection, spec: EnvironmentSpec, worktree: Worktree) -> None:
        self._connection = connection
        self._spec = spec
        self._worktree = worktree
        self._files = RemoteFiles(connection, worktree)
        self._process: RemoteProcess | None = None
        self._egresses: dict[str, Egress] = {}
        self._logs: dict[str, Log | None] = {}
        self._run_numbers = itertools.count()
        self.sandboxed = False
        self.notes: list[str] = []
        self.failure = ""
        connection.on_message = self._on_message

    async def open(self, config: Config, fence: Fence) -> None:
        """`fence` is what the agent would have here."""
        spec = self._spec
        meta = self._worktree.meta
        assert spec.policy
        children = {"check_timeout_s": config.children.check_timeout_s}
        notes = []
        if spec.engine:
            notes = await self._files.fetch()
        turn = RemoteTurn(self._connection.name, new_id())
        facts = await self._connection.request(
            "open",
            **await self._files.push_worktree(),
            child_id=spec.owner,
            engine=spec.engine and as_sent(spec.engine),
            policy=spec.policy.model_dump(mode="json"),
            requires_sandbox=spec.requires_sandbox,
            settings={"limits": config.limits.model_dump(), "children": children},
            id=self._worktree.folder.name,
            turn=turn.id,
            name=self._worktree.project.name,
            prefix=meta.prefix,
            protected=meta.protected,
            fenced=meta.fenced,
            forwarded=self._connection.settings.forward_env,
            setup=self._connection.settings.setup,
        )

        def paths(key: str) -> tuple[Path, ...]:
            return tuple(map(Path, words_in(facts.get(key))))

        if not paths("roots"):
            raise Lost(f"The environment {self._connection.name} named no working folder")
        self.fence = Fence(
            roots=paths("roots"),
            readable=paths("readable"),
            hidden=paths("hidden"),
            read_only=paths("read_only"),
            read_only_names=fence.read_only_names,
            hidden_patterns=spec.policy.hidden,
            view=View(is_elsewhere=True),
        )
        self.sandboxed = facts.get("sandboxed") is True
        if spec.engine:
            self._worktree.mark_unfetched(turn)
        self.notes = [
            *meta.notes,
            *notes,
            *(f"On {self._connection.name}: {each}" for each in words_in(facts.get("notes"))[:10]),
        ]

    async def _on_message(self, method: str, params: Json) -> Any:
        egress = self._egresses.get(as_text(params.get("egress")))
        if method == "excess":
            self._spec.on_excess(one_line(as_text(params.get("limit")), 200))
        elif method == "log":
            if log := self._logs.get(as_text(params.get("run"))):
                log.add(as_text(params.get("text")).encode(errors="replace"))
        elif egress and method == "refused":
            egress.refused(one_line(as_text(params.get("words")), 400))
        elif egress and method == "unreachable" and type(seconds := params.get("seconds")) is float:
            egress.unreachable(one_line(as_text(params.get("cause")), 400), seconds)
        elif egress and method == "reach" and type(port := params.get("port")) is int:
            return {"allowed": await egress.decide(one_line(as_text(params.get("host")), 260), port)}
        elif self._process:
            await self._process.on_message(method, params)
        return None

    @contextmanager
    def _answering_for(self, name: str, egress: Egress | None) -> Iterator[None]:
        if egress:
            self._egresses[name] = egress
        try:
            yield
        finally:
            self._egresses.pop(name, None)

    @asynccontextmanager
    async def start_agent(self, spec: LaunchSpec, egress: Egress | None) -> AsyncIterator[RemoteProcess]:
        with self._answering_for(AGENT, egress):
            async with task_group() as tasks:
                process = RemoteProcess(self._connection, egress, tasks)
                self._process = process
                try:
                    await process.start(spec.model)
                    yield process
                finally:
                    await process.stop()
                    tasks.cancel_scope.cancel()

    async def sync(self) -> None:
        await self._files.pull()

    async def run(self, command: Command, on: Snapshot, egress: Egress, result: CommandResult) -> None:
        name = str(next(self._run_numbers))
        changes = await self._files.push_snapshot(on)
        with self._answering_for(name, egress), open_log(command.log) as log:
            self._logs[name] = log
            try:
                told = await self._connection.request(
                    "run", name=name, command=results.as_sent(command), changes=changes
                )
            except anyio.get_cancelled_exc_class():
                with anyio.CancelScope(shield=True), awake.move_on_after(15), suppress(AcpUnavailable):
                    await self._connection.request("kill", command=f"run {name}")
                raise
            finally:
                del self._logs[name]
        results.take(told, result)

    async def read_text(self, path: Path) -> str:
        return as_text((await self._use_file("read", path=str(path))).get("text"))

    async def write_text(self, path: Path, text: str) -> None:
        await self._use_file("write", path=str(path), text=text)

    async def _use_file(self, method: str, **params: str) -> Json:
        try:
            told = await self._connection.request(method, **params)
        except AcpUnavailable as error:
            raise OSError(errno.EIO, str(error)) from None
        words = one_line(as_text(told.get("words")), 1000)
        if told.get("failure") == "off_limits":
            raise OffLimits(words)
        if told.get("failure") == "too_large":
            raise TooLarge
        if failure := told.get("failure"):
            raise OSError(errno.ENOENT if failure == "missing" else errno.EIO, words)
        return told

    def has_program(self, path: str) -> bool:
        return False

    async def pause(self) -> bool:
        return False

    async def resume(self) -> bool:
        return False

    async def keep_pulling(self) -> None:
        """So that `diff` shows its progress, and so that little is lost with a machine that goes away."""
        took_s = 0.0
        while not self._connection.rpc.ended.is_set():
            await anyio.sleep(max(_PULL_EVERY_S, 5 * took_s))
            began = time.monotonic()
            with suppress(SidecarError, OSError):  # a file may be half written; the last pull says what is really wrong
                await self._files.pull_small_files()
            took_s = min(time.monotonic() - began, 60)

    async def leave(self) -> None:
        """Pull an agent's work for the last time. Only then is the worker told to remove its files."""
        name = self._connection.name
        if self._spec.engine:
            kept = f"Its work so far is kept, here and on {name}; `send` fetches it and lets the child go on."
            try:
                with awake.fail_after(_LAST_PULL_S):
                    await self._files.pull()
                self._worktree.mark_unfetched(None)
            except Lost as error:
                self.failure = f"{error} {kept}"
                return
            except (SidecarError, OSError) as error:
                cause = one_line(explained(error)) or "it took too long"
                self.failure = f"Its latest work could not be taken from {name}: {cause}. {kept}"
                return
            self.notes += self._files.notes()
        with awake.move_on_after(_LAST_PULL_S), suppress(AcpUnavailable):
            await self._connection.request("leave", keep=False)
