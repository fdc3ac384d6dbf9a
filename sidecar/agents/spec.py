"""What an agent is given: its terms, and the ways in which it reaches the world."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from sidecar.agents.tool_bridge import AcpToolBridge
from sidecar.base.jsonio import Json, as_objects
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config, name_of
from sidecar.events import LEAD, Ask, ChildEvent
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.sandbox import Backend

if TYPE_CHECKING:
    from sidecar.environments.far import Far

Answer = bool | Literal["for the turn"]
Asker = Callable[[Ask], Awaitable[Answer]]


class Editor(Protocol):
    """The editor, as one session sees it."""

    @property
    def capabilities(self) -> Json: ...

    async def request(self, method: str, params: Json) -> Any:
        """Sent under the editor's id for the session."""


class Relay(Protocol):
    """Takes an engine's messages."""

    def on_notification(self, message: Json) -> None: ...

    async def on_request(self, method: str, params: Any) -> Any: ...


class SessionRelay(Relay, Protocol):
    """Takes what a lead sends that is the editor's business."""

    @property
    def session_id(self) -> str:
        """The editor's id for the session."""


@dataclass(frozen=True)
class Tools:
    """The sidecar's MCP server, as one agent is to start it."""

    server: Callable[[], Json]
    reachable: tuple[Path, ...]
    """What a sandbox must leave in sight for it."""
    connected: Callable[[], bool]
    busy: Callable[[], bool]
    """Whether a call is being served."""


@dataclass(frozen=True)
class AgentSpec:
    child_id: str
    spec: AcpEngineSpec
    config: Config
    fence: Fence
    policy: Policy | None
    """None is passthrough."""
    sandbox: Backend | None = None
    tools: Tools | None = None
    model: str | None = None
    in_worktree: bool = False
    far: Far | None = None
    """The worker that runs it, if this machine does not."""
    session_params: Json = field(default_factory=dict)
    """What the editor sent with `session/new`; for a child, the MCP servers that it was given."""
    effort: str | None = None
    wishes: dict[str, str] = field(default_factory=dict)
    """A model and an effort that are dropped where the engine has no such thing."""
    state_folder: Path | None = None
    """Keeps a sandboxed child's own state of its engine, from turn to turn. With none, that is thrown away."""

    @property
    def servers(self) -> list[Json]:
        return as_objects(self.session_params.get("mcpServers"))

    @property
    def is_lead(self) -> bool:
        return self.child_id == LEAD

    @property
    def shares_home(self) -> bool:
        """A lead is the user's own agent, with their home folder, if we know where it writes there."""
        return self.is_lead and self.spec.footprint.is_known

    @property
    def engine(self) -> str:
        return name_of(self.spec)

    @property
    def cwd(self) -> Path:
        return self.fence.roots[0]


@dataclass(frozen=True)
class AgentCallbacks:
    emit: Callable[[ChildEvent], None]
    ask: Asker | None = None
    editor: Editor | None = None
    """Serves the tool bridge where it offers to."""
    tool_bridge: AcpToolBridge | None = None
    relay: SessionRelay | None = None
    on_stop: Callable[[], None] = lambda: None
    """Told when its turn begins to stop."""
    on_cost: Callable[[str, float], None] = lambda engine, more_usd: None
    ask_s: Callable[[], float | None] = lambda: None
    """How long a question may wait for the user."""
