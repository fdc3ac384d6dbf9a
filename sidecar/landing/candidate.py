"""An attempt that is to land, and what can keep it from that."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sidecar.base.errors import Refused, SidecarError
from sidecar.checks.check import Check
from sidecar.child.grant import Terms
from sidecar.events import AcpOutcome, CheckResult, Obstacle, SetAside
from sidecar.history.rows import RecordRow
from sidecar.workspaces.apply.merging import Conflict
from sidecar.workspaces.apply.part import HeldBack
from sidecar.workspaces.apply.target import Elsewhere
from sidecar.workspaces.operations import WorktreeOperations


class CheckFailed(Refused):
    exit_code = 7

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details
        """What the failing tests printed."""


@dataclass(eq=False)
class Candidate:
    name: str
    """As whoever lands it would type it."""
    operations: WorktreeOperations
    terms: Terms | None = None
    """None if the ledger has lost them."""
    result: CheckResult | None = None
    """Of its latest check."""
    ran_sandboxed: bool = False
    paths: Sequence[str] = ()
    accepted: Collection[str] | None = ()
    """As a `Selection`'s."""

    @classmethod
    def of(cls, name: str, operations: WorktreeOperations, row: RecordRow | None) -> "Candidate":
        if row is None:
            return cls(name, operations)
        terms = Terms.of(row)
        if terms.grant.damaged:
            return cls(name, operations)
        if row.outcome is None:
            return cls(name, operations, terms, ran_sandboxed=not terms.progress.unconfined)
        outcome = AcpOutcome.model_validate(row.outcome)
        return cls(name, operations, terms, outcome.check, outcome.sandboxed)

    @property
    def child_id(self) -> str:
        return self.operations.worktree.meta.child_id

    @property
    def record_id(self) -> str:
        return self.operations.worktree.meta.record_ids[-1]

    @property
    def check(self) -> Check | None:
        return self.terms.grant.check if self.terms else None

    @property
    def has_passed(self) -> bool:
        return bool(self.result and self.result.status == "passed")

    def set_aside(self, error: SidecarError) -> SetAside:
        message = str(error).removeprefix("nothing was applied: ").removeprefix("no branch was made: ")
        return SetAside(child_id=self.child_id, record_id=self.record_id, reason=obstacle_of(error), message=message)


def obstacle_of(error: SidecarError) -> Obstacle:
    kinds: dict[type[SidecarError], Obstacle] = {
        Conflict: "conflict",
        CheckFailed: "check",
        HeldBack: "held_back",
        Elsewhere: "elsewhere",
    }
    return kinds.get(type(error), "refused")
