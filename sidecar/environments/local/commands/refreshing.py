"""Bringing a check's copy up to date, so that the check runs the attempt's code with the attempt's packages."""

import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass, field

import anyio

from sidecar.base.files import folder_of, remove_tree
from sidecar.environments.command import Output
from sidecar.environments.local.commands.shell import Shell
from sidecar.toolchains.products import is_library
from sidecar.toolchains.project import Project
from sidecar.toolchains.refresh import Changed, builds_for, installs_for
from sidecar.toolchains.steps import Step

_run = anyio.to_thread.run_sync
_INSTALLED_IN = ("node_modules", ".venv", "venv", "vendor")


def _transcript(command: str, said: Output) -> bytes:
    return os.fsencode(f"$ {command}\n") + said.data[-3000:]


@dataclass
class Refresh:
    """For one run of a check."""

    shell: Shell
    changed: Changed
    check: str
    output: Output
    is_disposable: bool
    """The project's files are not the user's own, so stale ones can be removed."""
    has_layers: bool
    """What is written in the home folder and in environments is thrown away."""
    set_up: Project | None = None
    """What the user's set-up has just made, on top of the changes."""
    ran: list[str] = field(default_factory=list)
    """The steps that succeeded, as the user would type them."""
    failed: Step | None = None
    code: int | None = None
    """The exit code of the step that failed."""
    _stale: dict[str, int] = field(default_factory=dict)
    """Each stale product, with the time of its last write."""

    async def run(self) -> bool:
        """Whether the check can go ahead."""
        project = self.shell.project
        for step in await _run(installs_for, project, self.changed, self.check):
            if not self._has_set_up(step.folder) and not await self._take(step):
                return False
        builds = await _run(builds_for, project, self.changed, self.check)
        await _run(self._drop, builds.stale)
        for step in builds.steps:
            if step.makes and not set(step.makes).intersection(self.unbuilt()):
                continue
            if await self._take(step):
                continue
            if step.required:
                return False
            await _run(self._drop, step.outputs)
        return True

    def unbuilt(self) -> list[str]:
        """The stale products that nothing has made again, the check included."""
        present = {name: self.shell.project.status(name) for name in self._stale}
        return [name for name, found in present.items() if found is None or found.st_mtime_ns == self._stale[name]]

    def spoilers(self) -> list[str]:
        """Those of them by which a pass proves nothing."""
        return [name for name in self.unbuilt() if is_library(name) or not self.is_disposable]

    def _has_set_up(self, folder: str) -> bool:
        return self.set_up is not None and any(self.set_up.has(folder, name) for name in _INSTALLED_IN)

    async def _take(self, step: Step) -> bool:
        self.failed = step
        self.code = 1
        if step.writes_outside and not self.has_layers:
            self.output.add(f"`{step.typed}` would change your own environment, so it was not run.\n".encode())
            return False
        attempts = []
        for command in step.commands:
            said = Output()
            code = await self.shell.run(command, step.folder, said)
            if code == 0:
                if step.typed:
                    self.ran.append(step.typed)
                self.failed = None
                if set(step.makes).intersection(self.unbuilt()):  # an optional extension fails with exit code 0
                    self.output.add(_transcript(command, said))
                return True
            attempts.append(_transcript(command, said))
            self.code = code
            if code is None:
                break
        self.output.add(b"".join(attempts))
        return False

    def _drop(self, names: list[str] | tuple[str, ...]) -> None:
        project = self.shell.project
        for name in names:
            found = project.status(name)
            if found is None:
                continue
            self._stale[name] = found.st_mtime_ns
            if self.is_disposable:
                with suppress(IsADirectoryError, PermissionError), folder_of(project.root, name) as (folder, leaf):
                    os.unlink(leaf, dir_fd=folder)
                remove_tree(project.root / posixpath.normpath(name))
