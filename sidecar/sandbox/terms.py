"""What a sandbox is asked for, whichever backend makes it."""

import os
import shutil
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from sidecar.base.view import View
from sidecar.sandbox.overlays import Overlays
from sidecar.sandbox.services import Connections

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
    roots: tuple[Path, ...]
    access: Literal["none", "read", "write"]
    """To the roots."""
    state: tuple[Path, ...] = ()
    """The engine's own writable folders."""
    own_settings: dict[Path, bool] = field(default_factory=dict)
    """The engine's settings, and whether each is a folder. A missing one must not be creatable either."""
    never_made: tuple[Path, ...] = ()
    """Those of its settings that no empty file may stand in for."""
    needed_files: dict[Path, str] = field(default_factory=dict)
    read_only: tuple[Path, ...] = ()
    read_only_names: tuple[str, ...] = ()
    hidden: tuple[Path, ...] = ()
    programs: tuple[Path, ...] = ()
    """What must be readable for the engine to start, even inside a hidden project."""
    surroundings: tuple[Path, ...] = ()
    """What its environment points at: readable unless hidden, even under the temporary folder."""
    granted: tuple[Path, ...] = ()
    """Readable even inside a hidden folder."""
    hosts: HostList = field(default_factory=HostList)
    readable: tuple[Path, ...] = ()
    """The repository around the roots, which stays in sight as they do."""
    writable: tuple[Path, ...] = ()
    """What the policy lets reach the disk."""
    view: View = field(default_factory=View)
    stand_ins: dict[Path, str] = field(default_factory=dict)
    """Files of its settings, and the text that it sees there instead."""
    proxies: dict[str, str] = field(default_factory=dict)
    """The proxy variables in its own settings, in lower case. They win over the sidecar's."""
    listens: bool = False
    system_tls: bool = False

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
        return tuple(name for name in self.read_only_names if not (name == ".git/" and self.is_private(root)))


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
