"""An environment on this machine."""

import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import anyio

from sidecar.base.text import one_line
from sidecar.environments.command import Command, CommandResult
from sidecar.environments.errors import OffLimits
from sidecar.environments.launch_spec import LaunchSpec
from sidecar.environments.local import files
from sidecar.environments.local.commands.context import CommandContext
from sidecar.environments.local.launching.spec import LocalSpec
from sidecar.environments.local.process import LocalProcess, started
from sidecar.permissions.fence import Fence
from sidecar.sandbox import Backend, Egress
from sidecar.workspaces.layout.layout import Layout
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import Stamps


class LocalEnvironment:
    reaches_tools = True
    failure = ""

    def __init__(self, layout: Layout, sandbox: Backend | None = None, commands: CommandContext | None = None) -> None:
        """With no `commands` it runs none, as for a lead under passthrough."""
        self._layout = layout
        self._sandbox = sandbox
        self._commands = commands

    @property
    def fence(self) -> Fence:
        return self._layout.fence

    @property
    def sandboxed(self) -> bool:
        return self._sandbox is not None

    @property
    def briefing(self) -> str:
        return self._layout.briefing

    @property
    def notes(self) -> Sequence[str]:
        return self._layout.notes

    @property
    def changed_files(self) -> Sequence[str]:
        return self._layout.changed_files

    @property
    def stamps_before(self) -> Stamps | None:
        return self._layout.stamps_before

    def start_agent(self, spec: LaunchSpec, egress: Egress | None) -> AbstractAsyncContextManager[LocalProcess]:
        return started(LocalSpec.of(spec, self.fence, self._sandbox), egress)

    async def sync(self) -> None:
        """The agent writes in the worktree itself."""

    async def run(self, command: Command, on: Snapshot, egress: Egress, result: CommandResult) -> None:
        from sidecar.environments.local.commands.running import run_command

        assert self._commands
        await run_command(self._commands, command, on, egress, result)

    def resolved(self, path: Path, *, write: bool) -> Path:
        """`path` with its links followed. Raises OffLimits if the fence does not allow that one."""
        try:
            real = self.fence.resolve(str(path))
        except ValueError:
            raise OffLimits(one_line(f"{path} is not a usable path")) from None
        if objection := self.fence.objection_to_resolved(real, write=write):
            raise OffLimits(one_line(f"{path} {objection}"))
        return real

    async def read_text(self, path: Path) -> str:
        real = self.resolved(path, write=False)
        if stand_in := self.fence.present_stand_in(real) or self.fence.stand_ins.get(real):
            return stand_in.decode(errors="replace")
        return await anyio.to_thread.run_sync(files.read_text, real, self.fence.view)

    async def write_text(self, path: Path, text: str) -> None:
        await anyio.to_thread.run_sync(files.write_text, self.resolved(path, write=True), text, self.fence.view)

    def has_program(self, path: str) -> bool:
        return os.path.isabs(path) and os.path.isfile(path)

    async def pause(self) -> bool:
        return await self._layout.pause()

    async def resume(self) -> bool:
        return await self._layout.resume()
