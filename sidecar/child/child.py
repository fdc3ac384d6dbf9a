"""A child as others see it: its record, what it was granted, and its state."""

import asyncio
import time
from collections.abc import Iterable

from sidecar.agents.agent import Agent
from sidecar.base.errors import Refused
from sidecar.child.grant import Terms
from sidecar.child.state import ENDED, State
from sidecar.events import LEAD, AcpOutcome, PlanTask, Usage, total_usage
from sidecar.history import locks
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.history.store import Store


def parent_of(child_id: str) -> str:
    return child_id.rpartition(".")[0]


def is_below(child_id: str, ancestor: str) -> bool:
    return child_id.startswith(f"{ancestor}.")


def require_idle(child_id: str, running: Iterable[str]) -> None:
    """A worktree is applied or discarded only while neither its child nor any below that one runs."""
    if any(other == child_id or is_below(other, child_id) for other in running):
        raise Refused(f"child {child_id} is still running; wait for it, or stop it")


def require_stored_idle(store: Store, session_id: str, child_id: str) -> None:
    """The same, for a child that another sidecar may be running."""
    if locks.is_owned(store.folder, session_id):
        latest = {row.child_id: row for row in store.records(session_id)}
        require_idle(child_id, (name for name, row in latest.items() if row.outcome is None))


class Child:
    def __init__(self, record: Record, terms: Terms, state: State) -> None:
        self.record = record
        self.grant = terms.grant
        self.progress = terms.progress
        self._state = state
        self.outcome = AcpOutcome.model_validate(record.row.outcome) if record.row.outcome else None
        """None while it runs."""
        self.agent: Agent | None = None
        self.plan_tasks: dict[str, PlanTask] = {}
        """If it is a plan: how far each task has come in its present turn."""
        self.began = time.monotonic()
        self._waiters: dict[asyncio.Event, tuple[State, ...]] = {}

    @property
    def state(self) -> State:
        return self._state

    def _enter(self, state: State) -> None:
        self._state = state
        for waiter in (waiter for waiter, wanted in self._waiters.items() if state in wanted):
            waiter.set()

    async def wait_for(self, *states: State) -> None:
        """Until it is in one of these, or has passed through one."""
        if self._state not in states:
            self._waiters[waiter := asyncio.Event()] = states
            try:
                await waiter.wait()
            finally:
                del self._waiters[waiter]

    async def ended(self) -> None:
        await self.wait_for(*ENDED)

    @property
    def task(self) -> str:
        """The task or message of its latest turn."""
        return self.record.row.task or ""

    @property
    def id(self) -> str:
        return self.record.row.child_id

    @property
    def parent(self) -> str:
        """Whom its result goes to. A follow-up may come from further up the tree."""
        return self.progress.reports_to or parent_of(self.id) or LEAD

    @property
    def depth(self) -> int:
        """A plan is no level of its own."""
        return self.id.count(".") - self.grant.in_plan

    @property
    def engine(self) -> str:
        return self.record.row.engine

    @property
    def running(self) -> bool:
        return self._state not in ENDED

    @property
    def stopping(self) -> bool:
        """Whether somebody has stopped its present turn."""
        return False

    @property
    def sandboxed(self) -> bool:
        """Whether the OS sandbox holds it just now."""
        return bool(self.agent and self.agent.spec.sandboxed)

    @property
    def usage(self) -> Usage | None:
        """The usage of all its turns."""
        return total_usage(self.progress.spent)

    def _change_engine(self, engine: str, failure: AcpOutcome) -> None:
        """Each engine that was prompted keeps a record of its own."""
        old = self.record
        self.progress.model = None
        self.grant = self.grant.model_copy(update={"brief": self.grant.brief.for_another_engine()})
        if not old.seq:
            old.row.engine = engine
            return
        source = old.row.as_source(old.seq)
        row = RecordRow(old.row.session_id, self.id, engine, old.row.policy, task=old.row.task, source=source)
        row.worktree = old.row.worktree
        old.row.worktree = None
        old.row.outcome = failure.model_dump()
        old.row.delivery = "none"
        old.save()
        self.record = Record.new(old.ledger, row)
        self.save()

    def save(self) -> None:
        row = self.record.row
        row.terms = Terms(self.grant, self.progress).stored()
        row.outcome = self.outcome.model_dump() if self.outcome else None
        self.record.save()
