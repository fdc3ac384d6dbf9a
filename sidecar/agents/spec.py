"""What an agent is given: its terms, and the ways in which it reaches the world."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from sidecar.agents.tool_bridge import AcpToolBridge
from sidecar.base.jsonio import Json
from sidecar.environments.launch_spec import LaunchSpec
from sidecar.environments.protocol import Environment
from sidecar.events import Ask, ChildEvent
from sidecar.permissions.fence import Fence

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


@dataclass(frozen=True, kw_only=True)
class AgentSpec(LaunchSpec):
    environment: Environment
    system_prompt: str = ""
    """Added to the engine's own, where it takes one."""
    effort: str | None = None
    wishes: dict[str, str] = field(default_factory=dict)
    """A model and an effort that are dropped where the engine has no such thing."""

    @property
    def fence(self) -> Fence:
        return self.environment.fence

    @property
    def sandboxed(self) -> bool:
        return self.environment.sandboxed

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
    on_question: Callable[[str], None] | None = None
    """Told of what it asks with a tool of its own. With none, nobody can answer, and it is offered no such tool."""
    on_stop: Callable[[], None] = lambda: None
    """Told when its turn begins to stop."""
    on_cost: Callable[[str, float], None] = lambda engine, more_usd: None
    ask_s: Callable[[], float | None] = lambda: None
    """How long a question may wait for the user."""
