"""What is handed to a pool: the services that sessions share, and its own session's circumstances."""

from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar.agents.requests.tool_bridge import AcpToolBridge
from sidecar.agents.spec import Asker, Editor, Tools
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.config.protected import fence_for
from sidecar.history.ledger import Ledger
from sidecar.history.record import Record
from sidecar.history.rows import SessionRow
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.pool.breakers import Breakers
from sidecar.workspaces.shelf import Shelf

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

    def fence(self, spec: AcpEngineSpec | None, roots: Iterable[Path]) -> Fence:
        return fence_for(self.config, spec, roots, self.ledger.folder)

    @cached_property
    def shelf(self) -> Shelf:
        return Shelf(self.ledger.folder)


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
