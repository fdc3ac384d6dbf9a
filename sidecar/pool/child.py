"""A request for a child, the terms that it is admitted on, and the child itself."""

import asyncio
import os
import time
from dataclasses import dataclass, field
from typing import Annotated, Literal

import anyio
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, field_validator

from sidecar.agents.agent import Agent
from sidecar.agents.turn import CANCELLED
from sidecar.base.errors import SidecarError
from sidecar.base.redact import masked
from sidecar.base.settings import Settings, one_of
from sidecar.base.text import whole
from sidecar.events import LEAD, AcpOutcome, Usage, Value, total_usage
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.permissions.policy import Policy

Clearance = Literal["nobody", "user", "all"]


def _as_list(value: object) -> object:
    items = [value] if isinstance(value, str | os.PathLike) else value
    return (
        [os.fspath(each) if isinstance(each, os.PathLike) else each for each in items]
        if isinstance(items, list | tuple)
        else items
    )


class DelegateRequest(Settings):
    """What a lead, a user or a program asks for. These are the arguments of the `delegate` tool."""

    task: str
    """What to do and what to report back. It must stand alone: name the files, the goal and what you know already."""
    engine: str | None = None
    """Leave it out for the user's default, which prefers another vendor than yours."""
    policy: str | None = None
    """What the child may do. Take the least that the task needs."""
    model: str | None = None
    """A model id of that engine. Only when the user names one."""
    context: Annotated[Literal["fresh", "fork"], one_of("context", ("fresh", "fork"))] = "fresh"
    """`fork` shows the child this conversation so far, with your tool results, so that you need not retell it."""
    fork_turns: NonNegativeInt | None = None
    """With `fork`: only the last N user messages and what followed."""
    diff: str | None = None
    """A git ref, such as HEAD or main. The changes since then are attached to the task, for a review."""
    worktree: bool = False
    """Let the child edit its own copy of the project. Nothing changes for the user until you call `apply`."""
    add_dir: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    """More folders that the child may work in. The user is asked first."""
    background: bool = False
    """Return at once, and let the child work on, also after your turn has ended."""
    timeout_s: PositiveFloat | None = None
    """Stop the child after this many seconds."""

    @property
    def forks(self) -> bool:
        return self.context == "fork" or bool(self.fork_turns and "context" not in self.model_fields_set)

    @field_validator("task")
    @classmethod
    def _says_something(cls, task: str) -> str:
        if not task.strip():
            raise ValueError("is empty; say what the child is to do")
        return whole(task)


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
    cleared_for: Clearance = "all"
    """Who may set it to work. `nobody` until the user says yes; `user` for a policy that only they may pick."""
    in_worktree: bool = False
    added: tuple[str, ...] = ()
    """The folders that it has besides the session's."""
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


@dataclass(eq=False)
class Child:
    record: Record
    terms: Terms
    task: str
    """Of its latest turn."""
    outcome: AcpOutcome | None = None
    """None while it runs."""
    agent: Agent | None = None
    known: bool = False
    """Its id has been given out, so even a failure to start must end in an outcome."""
    approved: asyncio.Event = field(default_factory=asyncio.Event)
    start_error: SidecarError | None = None
    started: asyncio.Event = field(default_factory=asyncio.Event)
    finished: asyncio.Event = field(default_factory=asyncio.Event)
    messages: list[str] = field(default_factory=list)
    """Sent while it runs, and waiting for its next round."""
    stopping: bool = False
    winding_down: bool = False
    """Its turn has had its last round."""
    settling: bool = False
    """Its worktree is being applied or discarded."""
    setting_up: anyio.CancelScope | None = None
    began: float = field(default_factory=time.monotonic)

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
        return not self.finished.is_set()

    @property
    def sandboxed(self) -> bool:
        """Whether the OS sandbox holds it just now."""
        return bool(self.agent and self.agent.job.sandbox)

    @property
    def usage(self) -> Usage | None:
        """Of all its turns."""
        return total_usage(self.terms.spent)

    @property
    def takes_messages(self) -> bool:
        """Whether its present turn can still have another round."""
        return not (self.stopping or self.winding_down)

    def amend(self, **terms: object) -> None:
        self.terms = self.terms.model_copy(update=terms)

    def reopen(self, caller: str, message: str, *, by_user: bool) -> None:
        """Make it ready for another turn, in the foreground."""
        self.task = message
        self.outcome = self.start_error = None
        self.stopping = self.winding_down = False
        self.amend(background=False, by_user=by_user, reports_to=caller)
        self.started, self.finished = asyncio.Event(), asyncio.Event()
        self.began = time.monotonic()

    def close(self, outcome: AcpOutcome) -> None:
        self.outcome = outcome
        self.agent = self.setting_up = None
        self.messages = []
        self.known = True
        self.amend(spent=[*self.terms.spent, outcome.usage])
        self.save()
        self.release_waiters()

    def release_waiters(self) -> None:
        for event in (self.approved, self.started, self.finished):
            event.set()

    def stop(self) -> None:
        self.stopping = True
        if self.setting_up:
            self.setting_up.cancel()
        if self.agent:
            self.agent.stop(CANCELLED)

    def save(self) -> None:
        row = self.record.row
        row.terms, row.outcome = self.terms.model_dump(), self.outcome.model_dump() if self.outcome else None
        row.terms["unread"] = masked(row.terms["unread"])
        self.record.save()
