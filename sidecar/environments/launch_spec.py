"""What it takes to start an engine for one agent."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sidecar.base.jsonio import Json, as_objects
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config, name_of
from sidecar.events import LEAD
from sidecar.permissions.policy import Policy


@dataclass(frozen=True)
class Tools:
    """The sidecar's MCP server, as one agent is to start it."""

    server: Callable[[], Json]
    reachable: tuple[Path, ...]
    """What a sandbox must leave in sight for it."""
    connected: Callable[[], bool]
    busy: Callable[[], bool]
    """Whether a call is being served."""


@dataclass(frozen=True, kw_only=True)
class LaunchSpec:
    child_id: str
    engine: AcpEngineSpec
    config: Config
    policy: Policy | None
    """None is passthrough."""
    tools: Tools | None = None
    is_shared: bool = False
    """The process serves several sessions, each of which brings its own tools."""
    model: str | None = None
    session_params: Json = field(default_factory=dict)
    """What the editor sent with `session/new`; for a child, the MCP servers that it was given."""
    state_folder: Path | None = None
    """Keeps a sandboxed child's own state of its engine, from turn to turn. With none, that is thrown away."""

    is_stopped: Callable[[], bool] = lambda: False
    """Whether the process is no longer wanted, for a start that has to wait."""

    @property
    def servers(self) -> list[Json]:
        return as_objects(self.session_params.get("mcpServers"))

    @property
    def is_lead(self) -> bool:
        return self.child_id == LEAD

    @property
    def engine_name(self) -> str:
        return name_of(self.engine)


def shown_command(argv: Sequence[str]) -> str:
    """An engine's command line, for a message."""
    return one_line(masked(shlex.join(argv)), 200)
