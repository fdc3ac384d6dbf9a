"""Running one check in one environment, on any snapshot."""

import re
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, replace

from sidecar.base.tasks import task_group
from sidecar.environments.command import Command, CommandResult
from sidecar.environments.protocol import Environment
from sidecar.sandbox import Egress
from sidecar.workspaces.snapshot import Snapshot


def expects_failure(line: str) -> bool:
    """Whether it is one command behind the shell's `!`, as the check of tests that are to fail."""
    return line.lstrip().startswith("! ") and not re.search(r"[;|\n]|&&", line.strip())


@dataclass(frozen=True)
class CheckRunner:
    environment: Environment
    command: Command
    egress: Egress

    async def first(self, snapshot: Snapshot, result: CommandResult) -> None:
        """The run whose whole log is kept."""
        await self._run(self.command, snapshot, result)

    async def run(self, snapshot: Snapshot, only: Iterable[str] = ()) -> CommandResult:
        result = CommandResult()
        await self._run(replace(self.command, only=tuple(only), log=None), snapshot, result)
        return result

    async def _run(self, command: Command, snapshot: Snapshot, result: CommandResult) -> None:
        await self.environment.run(command, snapshot, self.egress, result)
        if expects_failure(command.line):  # its exit code alone decides
            result.report = None

    async def together(self, *steps: Callable[[], Coroutine[None, None, None]]) -> None:
        """Side by side where a sandbox gives each run ports and temporary files of its own, and else one by one."""
        if not self.environment.sandboxed:
            for step in steps:
                await step()
            return
        async with task_group() as tasks:
            for step in steps:
                tasks.start_soon(step)
