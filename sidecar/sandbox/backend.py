"""What a sandbox is asked for, whichever backend makes it."""

import os
import shutil
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from sidecar.base.view import View
from sidecar.permissions.fence import Fence
from sidecar.permissions.rules import PathAccess, PathRules
from sidecar.permissions.secrets import is_env_file
from sidecar.sandbox.overlays import Overlays
from sidecar.sandbox.services import Connections

_WRITE: PathAccess = "write"
NO_UPDATE_CHECKS = {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
"""Or a plain `npm test` would reach for its registry, and end in a question or a refusal."""


@dataclass(frozen=True)
class HostList:
    configured: tuple[str, ...] = ()
    """Patterns that the user wrote. One of these or of `provider`, with no wildcard, may lead to a private address."""
    provider: tuple[str, ...] = ()
    vital: tuple[str, ...] = ()
    """Those of both that the agent cannot work without."""
    needless: tuple[str, ...] = ()
    """Refused in silence."""
    at_start: tuple[str, ...] = ()
    """Needless until the agent's first tool call; from then on, hosts like any other."""
    sockets: tuple[Path, ...] = ()
    """The Unix sockets that it may connect to."""


@dataclass(frozen=True)
class Egress:
    decide: Callable[[str, int], Awaitable[bool]]
    """Asked about a host that is on no list."""
    refused: Callable[[str], None]
    """Told of each refusal, in words that name the host and the fix."""
    at_work: Callable[[], bool] = lambda: True
    """Whether the agent has begun a tool call yet."""
    unreachable: Callable[[str, float], None] = lambda cause, seconds: None
    """Told of each failure to reach a vital host while none is connected, and for how long that has been so."""
    connections: Connections | None = None
    """Told of each connection to a service on this machine. A check has none, since it has had to wait its turn."""


@dataclass(frozen=True)
class Confinement:
    fence: Fence
    access: PathAccess
    """To the fence's roots."""
    personal: tuple[Path, ...] = ()
    """Homes and disks. They are hidden, but for what the other fields name."""
    private: dict[Path, Path] = field(default_factory=dict)
    """The home folder and the engine's state, each with the folder of ours that takes its place."""
    variables: dict[str, Path] = field(default_factory=dict)
    """Those that lead to a private folder, for a backend that cannot put one in another's place."""
    shared: tuple[Path, ...] = ()
    """The folders that the engine writes on the disk itself."""
    own_settings: dict[Path, bool] = field(default_factory=dict)
    """The engine's settings, and whether each is a folder. A missing one must not be creatable either."""
    never_made: tuple[Path, ...] = ()
    """Those of its settings that no empty file may stand in for."""
    needed_files: dict[Path, str] = field(default_factory=dict)
    programs: tuple[Path, ...] = ()
    """What must be readable for the engine to start, even inside a hidden project."""
    toolchains: tuple[Path, ...] = ()
    """Readable unless the fence hides them."""
    surroundings: tuple[Path, ...] = ()
    """What its variables point at, which stays in sight under the temporary folder."""
    granted: tuple[Path, ...] = ()
    """Readable even inside a hidden folder."""
    links: dict[Path, Path] = field(default_factory=dict)
    """Those on the way to what it needs. They are made again where they would be out of sight."""
    stand_ins: dict[Path, bytes] = field(default_factory=dict)
    """Files of settings, and what it sees there instead. The fence has more."""
    hosts: HostList = field(default_factory=HostList)
    proxies: dict[str, str] = field(default_factory=dict)
    """The proxy variables in its own settings, in lower case. They win over the sidecar's."""
    listens: bool = False
    runs_commands: bool = False
    """Tests then need ports, sockets and terminals, which `srt` must be told."""
    system_tls: bool = False

    @property
    def view(self) -> View:
        return self.fence.view

    @property
    def roots(self) -> tuple[Path, ...]:
        return self.fence.roots

    @cached_property
    def rules(self) -> PathRules:
        """The access to the user's files and to layers. A private folder takes the place of one that has none."""
        real = self.view.real
        roots = dict.fromkeys(map(real, self.roots), self.access) | dict.fromkeys(self.open_roots, _WRITE)
        hidden = {real(path) for path in self.fence.hidden}
        inner_hidden = hidden - {parent for root in roots for parent in root.parents}

        def unless_in(closed: set[Path], paths: Iterable[Path]) -> list[Path]:
            return [path for path in map(real, paths) if closed.isdisjoint((path, *path.parents))]

        rules = PathRules("read")
        rules.set([*self.personal, *self.private], "none")
        rules.grant([*unless_in(inner_hidden, self.view.private), *map(real, self.shared)], "write")
        rules.set(map(real, self.view.shown), "read")
        self.fence.add_to(rules, roots, with_readable=self.access != "none")
        needed = (*self.programs, *self.toolchains, *self.fence.for_commands)
        for path in sorted(unless_in({*hidden, *self.all_stand_ins}, needed)):
            entry, access = rules.covering(path)
            if access == "none" and entry not in roots:
                rules.set([path], "read")
                rules.limit(_env_files_in(path), "none")
        rules.limit([*hidden, *self._hidden_with_project], "none")
        if self.access == "none":
            programs = unless_in(inner_hidden, self.programs)
            rules.grant([path for path in programs if rules.covering(path)[0] in roots and path not in roots], "read")
        rules.limit(map(real, self.own_settings), "read")
        rules.grant(map(real, self.granted), "read")
        for path, access in self.fence.lent.items():
            rules.set([real(path)], access)
        rules.set(self.private, "none")
        return rules

    @cached_property
    def all_stand_ins(self) -> dict[Path, bytes]:
        """By their real paths. Of a project that is hidden, not even they are shown."""
        found = {self.view.real(path): data for path, data in (self.stand_ins | dict(self.fence.stand_ins)).items()}
        return {path: data for path, data in found.items() if path not in self._hidden_with_project}

    @cached_property
    def _hidden_with_project(self) -> set[Path]:
        """The files with secrets that get no stand-in. One outside the project, such as git's own config, gets one."""
        if self.access != "none":
            return set()
        project = [self.view.real(folder) for folder in (*self.roots, *self.fence.readable)]
        return {path for path in map(self.view.real, self.fence.stand_ins) if any(map(path.is_relative_to, project))}

    def private_place(self, path: Path) -> tuple[Path, Path] | None:
        """The folder of ours in which the entry for `path` is, if it is in one, and the way to it from there."""
        for folder in path.parents:
            if folder in self.private:
                return self.private[folder], path.relative_to(folder)
            if self.rules.entries.get(folder, "none") != "none":
                break
        return None

    def hides(self, path: Path) -> bool:
        """Whether the user's own file there is out of sight."""
        return self.rules.access(self.view.real(path)) == "none"

    @property
    def open_roots(self) -> list[Path]:
        """The folders in which a protected name could be written, on the disk or in a layer."""
        return [root for root in map(self.view.real, self.roots) if self.access == "write" or self.is_private(root)]

    def is_private(self, path: Path) -> bool:
        """Whether a write there stays the child's own."""
        places = {*self.view.places, *self.view.private}
        return next((each for each in (path, *path.parents) if each in places), None) in self.view.private

    def names_kept_in(self, root: Path) -> tuple[str, ...]:
        """The protected names. In a layer `.git` is none of them: it is the child's own, and git never runs on it."""
        return tuple(name for name in self.fence.read_only_names if not (name == ".git/" and self.is_private(root)))


def _env_files_in(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in os.listdir(folder) if is_env_file(name) and os.path.isfile(folder / name)]
    except OSError:
        return []


async def _cannot_tell(pids: Sequence[int]) -> bool:
    return False


@dataclass(frozen=True)
class Jail:
    wrap: Callable[[list[str], Path], list[str]]
    """From a command and its working folder to what a keeper takes to run it inside."""
    env: dict[str, str]
    sweep: Callable[[], None] = lambda: None
    """Moves aside the protected files that could not be covered and have appeared. It also runs at the end."""
    pause: Callable[[], None] = lambda: None
    """Told that all inside stands still, so that what appears from now on is the user's."""
    resume: Callable[[Sequence[int]], Awaitable[bool]] = _cannot_tell
    """Whether it still covers what a new one would. If so, the pause is over. It is given the stopped processes."""


class Backend(Protocol):
    name: str

    @property
    def overlays(self) -> Overlays | None:
        """None where the sandbox cannot show one folder in another's place."""

    async def nests(self) -> bool:
        """Whether an agent can start a sandbox of its own inside."""

    def confine(self, terms: Confinement, egress: Egress, scratch: Path) -> AbstractAsyncContextManager[Jail]: ...


def find_program(program: str) -> str | None:
    """Never by a relative part of the PATH: a project must not bring its own."""
    return shutil.which(program, path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))
