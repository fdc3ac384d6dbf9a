"""Running a project's commands with a child's rights, but with no engine's keys or folders."""

import posixpath
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from sidecar.base import awake
from sidecar.config.engine import AcpEngineSpec, Footprint
from sidecar.environments.command import Lack, Output
from sidecar.environments.local.commands.context import CommandContext
from sidecar.environments.local.launching import obstacles
from sidecar.environments.local.launching.launch import Launch, prepared
from sidecar.environments.local.launching.spec import LocalSpec
from sidecar.environments.local.process import execute
from sidecar.permissions.fence import Fence
from sidecar.process.supervised import shell
from sidecar.sandbox import Egress
from sidecar.sandbox.bubblewrap import lost_a_mount_point
from sidecar.toolchains.project import Project

_STARTS = 3


@dataclass(frozen=True)
class Shell:
    launch: Launch
    fence: Fence
    project: Project
    timeout_s: float
    """Bounds each command."""

    async def run(self, command: str, folder: str, output: Output, env: Mapping[str, str] | None = None) -> int | None:
        """Its exit code, or None at the time limit. `folder` is from the project's top."""
        cwd = self.project.top / folder
        with awake.move_on_after(self.timeout_s):
            for _ in range(_STARTS):
                before = bytes(output.data)
                code = await execute(self.launch, shell(command), cwd, env or {}, output.collect)
                said = bytes(output.data).removeprefix(before)
                if not (code and said.startswith(b"bwrap:") and lost_a_mount_point(said.decode(errors="replace"))):
                    break
                output.data[:] = before
            return code
        return None

    def lacked(self, output: str) -> list[Lack]:
        """What a command that failed with this output may have been kept from. It blocks."""
        return obstacles.lacked(self.launch, output, self.fence.replaced)

    async def stage(self, names: list[str], repositories: list[str]) -> None:
        """Put changed files into git's index, where linters look for them. Git's filters are the child's to choose."""
        left = set(names)
        for repository in sorted(repositories, key=len, reverse=True):
            prefix = posixpath.join(repository, "")
            inside = sorted(name for name in left if name.startswith(prefix))
            left.difference_update(inside)
            for words in _in_batches([shlex.quote(name.removeprefix(prefix)) for name in inside]):
                git = "git -c core.hooksPath=/dev/null update-index --add --remove --replace --"
                await self.run(f"{git} {words}", repository, Output())


def _in_batches(words: list[str]) -> list[str]:
    """Each fits one argument of a program."""
    batches: list[list[str]] = []
    room = 0
    for word in words:
        if len(word) >= room:
            batches.append([])
            room = 24_000
        batches[-1].append(word)
        room -= len(word) + 1
    return [" ".join(batch) for batch in batches]


@asynccontextmanager
async def shell_in(fence: Fence, top: Path, context: CommandContext, egress: Egress) -> AsyncIterator[Shell]:
    """`fence` is that of the layout made for `context`, and `top` is the project's top as seen through it."""
    spec = LocalSpec(
        child_id=context.child_id,
        engine=AcpEngineSpec(name="the check", command=shell("")[0], footprint=Footprint(state=())),
        config=context.config,
        policy=context.layout.policy,
        fence=fence,
        sandbox=context.layout.sandbox,
    )
    async with prepared(spec, replace(egress, connections=None)) as launch:
        launch = replace(launch, env=launch.env | {"CI": "1"})
        yield Shell(launch, fence, Project(fence.view.at(top), top), context.config.children.check_timeout_s)
