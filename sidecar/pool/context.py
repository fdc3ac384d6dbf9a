"""What is handed to a pool: the services that sessions share, and its own session's circumstances."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar.agents.requests.tool_bridge import AcpToolBridge
from sidecar.agents.spec import Asker, Editor, Tools
from sidecar.base import folders
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.config.protected import fence_for
from sidecar.history.ledger import Ledger
from sidecar.history.record import Record
from sidecar.history.rows import SessionRow
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.pool.breakers import Breakers

if TYPE_CHECKING:
    from sidecar.pool.pool import ChildPool

ToolIssuer = Callable[["ChildPool", str, AcpEngineSpec], AbstractAsyncContextManager[Tools]]
"""Gives an agent, by its id and engine, a way back to the pool for as long as the block lasts."""


@dataclass
class SharedServices:
    config: Config
    ledger: Ledger
    issue_tools: ToolIssuer
    breakers: Breakers = field(default_factory=Breakers)

    def fence(self, spec: AcpEngineSpec | None, roots: tuple[Path, ...]) -> Fence:
        return fence_for(self.config, spec, roots, self.ledger.folder)

    @property
    def worktrees(self) -> Path:
        return (self.ledger.folder or folders.state_folder()) / "worktrees"


@dataclass
class SessionContext:
    session: SessionRow
    roots: tuple[Path, ...]
    child_policy: str
    ask: Asker | None = None
    editor: Editor | None = None
    tool_bridge: AcpToolBridge | None = None
    lead_record: Record | None = None
    lead_policy: Policy | None = None
    """None is passthrough, under which the user is asked."""
    lead_sandboxed: bool = False
    nobody_to_ask: str = "add it to children.allowed_policies"
    """The fix to name when a yes is needed and `ask` is None."""
    when_denied: str = ""
    """A note for the outcome of a child that was refused something while `ask` is None."""
