"""A child as others see it: its record, the terms that it was admitted on, and its state."""

import asyncio
import time
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sidecar.agents.agent import Agent
from sidecar.base.errors import Refused
from sidecar.base.jsonio import Json
from sidecar.base.redact import masked
from sidecar.brief.brief import Brief
from sidecar.child.state import ENDED, State
from sidecar.events import LEAD, AcpOutcome, Usage, Value, total_usage
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.permissions.policy import Policy

Clearance = Literal["nobody", "user", "all"]


def _as_several(stored: object) -> object:
    """The ledger may have a single one, or null."""
    return [stored] if isinstance(stored, str) else stored or ()


class Unsent(Value):
    """What goes before a child's task, until it has been prompted."""

    history: str | None = None
    diff: Annotated[tuple[str, ...], BeforeValidator(_as_several)] = ()
    attempts: dict[str, str] = Field(default_factory=dict)
    """The workspaces of the attempts that `diff` names."""
    source: str | None = None
    """The workspace that its own is to start from."""
    protect: tuple[str, ...] = ()
    content: list[Json] = Field(default_factory=list)


class Check(Value):
    command: str
    retries: int
    is_users: bool = False
    """The user has written it, so the programs that it names are shown to it."""


class Unread(Value):
    """The result of an earlier turn that had not been delivered when the next turn began."""

    task: str
    outcome: AcpOutcome
    reader: str
    wakes: bool
    seen: bool


class Terms(Value):
    """What a child was granted. Stored with its record, so that a follow-up after a restart gets no more."""

    policy: Policy
    model: str | None = None
    timeout_s: float | None = None
    background: bool = False
    by_user: bool = False
    """Started by a command, not by its parent, so its result wakes nobody."""
    needs_sandbox: bool = False
    """Granted without the user's yes because the sandbox holds it."""
    unconfined: bool = False
    """The user has said yes to its running where there is no sandbox."""
    cleared_for: Clearance = "all"
    """Who may set it to work. `nobody` until the user says yes; `user` for a policy that only they may pick."""
    in_worktree: bool = False
    added: tuple[str, ...] = ()
    """The folders that it has besides the session's."""
    check: Check | None = None
    brief: Brief = Field(default_factory=Brief)
    on: str | None = None
    reviews: str | None = None
    """The workspace of the attempt whose files it sees."""
    unsent: Unsent | None = None
    reports_to: str | None = None
    """The agent that asked for its latest turn, if that was a follow-up."""
    spent: list[Usage | None] = Field(default_factory=list)
    unread: list[Unread] = Field(default_factory=list)
    damaged: bool = False
    """These stand in for terms that could not be read, and grant nothing."""

    @classmethod
    def of(cls, row: RecordRow) -> "Terms":
        try:
            return cls.model_validate(row.terms)
        except ValueError:
            return cls(policy=Policy(), cleared_for="nobody", in_worktree=bool(row.worktree), damaged=True)


def parent_of(child_id: str) -> str:
    return child_id.rpartition(".")[0]


def is_below(child_id: str, ancestor: str) -> bool:
    return child_id.startswith(f"{ancestor}.")


def require_idle(child_id: str, running: Iterable[str]) -> None:
    """A worktree is settled only while neither its child nor any below that one runs."""
    if any(other == child_id or is_below(other, child_id) for other in running):
        raise Refused(f"child {child_id} is still running; wait for it, or stop it")


class Child:
    def __init__(self, record: Record, terms: Terms, state: State) -> None:
        self.record, self.terms, self._state = record, terms, state
        self.outcome = AcpOutcome.model_validate(record.row.outcome) if record.row.outcome else None
        """None while it runs."""
        self.agent: Agent | None = None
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
        """Of its latest turn."""
        return self.record.row.task or ""

    @property
    def id(self) -> str:
        return self.record.row.child_id

    @property
    def parent(self) -> str:
        """Whom its result goes to. A follow-up may come from further up the tree."""
        return self.terms.reports_to or parent_of(self.id) or LEAD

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
        return bool(self.agent and self.agent.job.sandbox)

    @property
    def usage(self) -> Usage | None:
        """Of all its turns."""
        return total_usage(self.terms.spent)

    def amend(self, **terms: object) -> None:
        self.terms = self.terms.model_copy(update=terms)

    def _change_engine(self, engine: str, failure: AcpOutcome) -> None:
        """Each engine that was prompted keeps a record of its own."""
        old = self.record
        self.amend(model=None, brief=self.terms.brief.for_another_engine())
        if not old.seq:
            old.row.engine = engine
            return
        source = old.row.as_source(old.seq)
        row = RecordRow(old.row.session_id, self.id, engine, old.row.policy, task=old.row.task, source=source)
        row.worktree, old.row.worktree = old.row.worktree, None
        old.row.outcome, old.row.delivery = failure.model_dump(), "none"
        old.save()
        self.record = Record.new(old.ledger, row)
        self.save()

    def save(self) -> None:
        row = self.record.row
        row.terms, row.outcome = self.terms.model_dump(), self.outcome.model_dump() if self.outcome else None
        row.terms["unread"] = masked(row.terms["unread"])
        self.record.save()
