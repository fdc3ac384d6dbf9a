"""What a child's supervisor is given: its session's circumstances, and callbacks in place of the pool."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path

from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.agents.spec import Asker, Editor
from sidecar.agents.tool_bridge import AcpToolBridge
from sidecar.base import log
from sidecar.base.jsonio import Json
from sidecar.checks.baselines import Baselines
from sidecar.child.failover import Breakers
from sidecar.child.live_agent import WarmAgents
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.environments.launch_spec import Tools
from sidecar.environments.machines import Machines
from sidecar.events import AcpOutcome, Ask, ChildEvent
from sidecar.history.entries import Prompted
from sidecar.history.record import Record
from sidecar.history.rows import SessionRow
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.worktree import Worktree


@dataclass
class SessionContext:
    session: SessionRow
    roots: tuple[Path, ...]
    child_policy: str
    ask: Asker | None = None
    takes_questions: bool = False
    """Whether somebody can answer a child that the user has started, if only later."""
    answer: Callable[[AcpOutcome], Awaitable[str | None]] | None = None
    """Puts such a child's question to the user at once."""
    editor: Editor | None = None
    tool_bridge: AcpToolBridge | None = None
    editor_servers: list[Json] = field(default_factory=list)
    """The MCP servers that the editor sent."""
    lead_record: Record | None = None
    lead_policy: Policy | None = None
    """None is passthrough, under which the user is asked."""
    lead_sandboxed: bool = False
    nobody_to_ask: str = "add it to children.allowed_policies"
    """The fix to name when a yes is needed and `ask` is None."""
    tell: Callable[[str], object] = log.notice
    """Takes a sentence for the user, on any thread."""
    when_denied: str = ""
    """A note for the outcome of a child that was refused something while `ask` is None."""


@dataclass(frozen=True)
class ChildContext:
    """The same for all children of a session. A callback that is about one of them takes its id."""

    config: Config
    session: SessionContext
    manager: WorkspaceManager
    machines: Machines
    baselines: Baselines
    breakers: Breakers
    warm: WarmAgents
    tasks: TaskGroup
    emit: Callable[[ChildEvent], None]
    tools_for: Callable[[str, AcpEngineSpec], AbstractAsyncContextManager[Tools]]
    worktree_around: Callable[[str], Awaitable[Worktree | None]]
    require_yes: Callable[[Ask, float | None, str], Awaitable[None]]
    take_slot: Callable[[str], Awaitable[None]]
    cancel_lifted: Callable[[], Awaitable[None]]
    results_due: Callable[[str, Callable[[], object]], Awaitable[None]]
    """Waits until it has a result to read, or no child left to hear from, or the callable says that it has mail."""
    deliveries: Callable[[str], Awaitable[list[Prompted]]]
    end_round: Callable[[str, bool, Agent | None], None]
    changed: Callable[[str, bool], None]
    """Told of each move and message, and whether its turn has ended with it."""
    run_plan: Callable[[str], Awaitable[AcpOutcome]]
    """The turn of a child that is a plan."""
    spent: Callable[[str, float], None]
    """Told of an engine, and of what more it has cost."""

    def fence(self, roots: Iterable[Path]) -> Fence:
        """The fence of the user's own files in these folders."""
        return self.machines.local.fence(None, roots)
