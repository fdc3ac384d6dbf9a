"""What is stored with a child's record: what it was granted, and how far it has come."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from sidecar.base.jsonio import Json
from sidecar.base.redact import masked
from sidecar.brief.brief import Brief
from sidecar.brief.plan import Plan
from sidecar.checks.check import Check
from sidecar.events import AcpOutcome, Usage, Value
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
    """The worktrees of the attempts that `diff` names."""
    source: str | None = None
    """The worktree that its own is to start from."""
    protect: tuple[str, ...] = ()
    files: dict[str, str] = Field(default_factory=dict)
    """Texts to put into its worktree, by their names."""
    content: list[Json] = Field(default_factory=list)


class Unread(Value):
    """The result of an earlier turn that had not been delivered when the next turn began."""

    task: str
    outcome: AcpOutcome
    reader: str
    wakes: bool
    seen: bool


class Grant(Value):
    """What a child was admitted with. A follow-up, also after a restart, gets no more."""

    policy: Policy
    job: str = ""
    """The id of the job that it is an attempt of."""
    timeout_s: float | None = None
    needs_sandbox: bool = False
    """Granted without the user's yes because the sandbox holds it."""
    in_worktree: bool = False
    added: tuple[str, ...] = ()
    """The folders that it has besides the session's."""
    check: Check | None = None
    brief: Brief = Field(default_factory=Brief)
    on: str | None = None
    """The name of its machine."""
    reviews: str | None = None
    """The worktree of the attempt whose files it sees."""
    plan: Plan | None = None
    """It has no agent: its worktree is the plan's copy of the project, and its children do the tasks."""
    in_plan: bool = False
    """One of its ancestors is a plan."""
    damaged: bool = False
    """This stands in for a grant that could not be read, and grants nothing."""


class Progress(Value):
    """What changes from turn to turn."""

    model_config = ConfigDict(frozen=False)

    model: str | None = None
    background: bool = False
    by_user: bool = False
    """Its turn was started by a command, not by its parent, so its result wakes nobody."""
    unconfined: bool = False
    """The user has said yes to its running where there is no sandbox."""
    cleared_for: Clearance = "all"
    """Who may set it to work. `nobody` until the user says yes; `user` for a policy that only they may pick."""
    unsent: Unsent | None = None
    update: str | None = None
    """Its worktree is to be updated before it goes on: to this commit's files, or if empty to the present ones."""
    checked: str = ""
    """The digest of the snapshot that its latest check ran on."""
    reports_to: str | None = None
    """The agent that asked for its latest turn, if that was a follow-up."""
    spent: list[Usage | None] = Field(default_factory=list)
    unread: list[Unread] = Field(default_factory=list)


@dataclass(frozen=True)
class FollowUp:
    text: str
    update: str | None = None
    """As in `Progress`."""
    check: str | None = None
    """Takes the place of its own. An empty one is none."""


@dataclass(frozen=True)
class Terms:
    """Both, which share one column of the ledger."""

    grant: Grant
    progress: Progress

    @classmethod
    def of(cls, row: RecordRow) -> "Terms":
        try:
            return cls(Grant.model_validate(row.terms), Progress.model_validate(row.terms))
        except ValueError:
            return cls(
                Grant(policy=Policy(), in_worktree=bool(row.worktree), damaged=True), Progress(cleared_for="nobody")
            )

    def stored(self) -> Json:
        both = self.grant.model_dump() | self.progress.model_dump()
        return both | {"unread": masked(both["unread"]), "plan": masked(both["plan"])}
