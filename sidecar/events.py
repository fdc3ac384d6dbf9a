"""The shared vocabulary: events, outcome, ask, step and message."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

ToolKind = Literal["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"]
TOOL_KINDS: tuple[ToolKind, ...] = get_args(ToolKind)
WRITING_KINDS: frozenset[ToolKind] = frozenset({"edit", "delete", "move"})
CallStatus = Literal["completed", "failed"]
Status = Literal["completed", "error", "interrupted"]
MatchedBy = Literal["kind", "default", "command", "tool", "fence", "circuit", "user"]
GuardAction = Literal["warn", "block", "recover", "reset", "stop"]
Phase = Literal["active", "warned", "blocked", "stopped"]
CheckStatus = Literal["passed", "failed", "timeout"]
Evidence = Literal["fixed", "tested", "none"]
Obstacle = Literal["conflict", "check", "held_back", "elsewhere", "refused"]
TaskStatus = Literal["succeeded", "failed", "skipped", "question", "interrupted"]
LEAD = "0"


class Value(BaseModel):
    """Frozen; snake_case in Python and camelCase as JSON."""

    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )


class Usage(Value):
    """What an engine reported. A figure that it left out is None, never zero."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    partial: bool = False


def total_usage(parts: Iterable[Usage | None]) -> Usage | None:
    """The sum; `partial` when a figure is known for some parts only."""
    every = list(parts)
    known = [part for part in every if part]
    if not known:
        return None
    sums: dict[str, Any] = {}
    partial = any(part.partial for part in known)
    for name in ("input_tokens", "output_tokens", "total_tokens", "cost_usd"):
        if figures := [figure for part in known if (figure := getattr(part, name)) is not None]:
            sums[name] = round(sum(figures), 8)
            partial |= len(figures) < len(every)
    return Usage(**sums, partial=partial)


class CheckedTests(Value):
    """A check's tests, beside the baseline's. The child's code wrote their ids."""

    ran: int = 0
    fixed: list[str] = Field(default_factory=list)
    broken: list[str] = Field(default_factory=list)
    """Those that fail and did not before, new ones included."""
    still_failing: list[str] = Field(default_factory=list)
    flaky: list[str] = Field(default_factory=list)


class CheckResult(Value):
    """The latest run of a child's check."""

    command: str
    status: CheckStatus
    exit_code: int | None = None
    output: str = ""
    """Its end. The child's code wrote it."""
    runs: int = 1
    changed_tests: list[str] = Field(default_factory=list)
    baseline: CheckStatus | None = None
    """How the check did on the untouched files."""
    tests: CheckedTests | None = None
    """None where no known runner has run."""
    evidence: Evidence = "none"
    new_tests: list[str] = Field(default_factory=list)
    """The attempt's own tests that fail on the old code and pass on its own."""
    log: str | None = None
    """The file with the whole output."""


class Objection(Value):
    """A passed rival has a new test which fails on this attempt."""

    child_id: str
    """The rival's."""
    test: str
    output: str = ""


class RankedAttempt(Value):
    child_id: str
    engine: str
    model: str | None = None
    record_id: str
    status: Status
    check: CheckStatus | None = None
    changed_tests: list[str] = Field(default_factory=list)
    changed_lines: int = 0
    cost_usd: float | None = None
    reason: str = ""
    """For its rank."""
    evidence: Evidence = "none"
    objections: list[Objection] = Field(default_factory=list)
    toss_up: bool = False
    """No test and no judge tells it from the attempt next to it."""
    judge: str | None = None
    """What the judge said of it."""


class SetAside(Value):
    """An attempt that did not land."""

    child_id: str
    record_id: str
    reason: Obstacle
    message: str


class Landed(Value):
    child_id: str
    record_id: str
    files: list[str]
    notes: list[str] = Field(default_factory=list)


class LandResult(Value):
    landed: list[Landed] = Field(default_factory=list)
    set_aside: list[SetAside] = Field(default_factory=list)
    checks: list[CheckResult] = Field(default_factory=list)
    """Each distinct check, on the files as they have landed."""
    branch: str | None = None
    notes: list[str] = Field(default_factory=list)


class Ranking(Value):
    order: list[str]
    """The ids, best first."""
    attempts: list[RankedAttempt]
    applied: str | None = None
    branch: str | None = None
    """The one that it was applied to, in place of the files."""
    obstacle: Obstacle | None = None
    """What kept the best one from being applied, though it had qualified."""
    held_back: list[str] = Field(default_factory=list)
    """The files that run by themselves, for which the best one was not applied."""
    notes: list[str] = Field(default_factory=list)


class PlanTask(Value):
    """How far one task of a plan has come."""

    name: str
    status: TaskStatus
    needs: list[str] = Field(default_factory=list)
    child_id: str | None = None
    record_id: str | None = None
    """Both of its best attempt."""
    reason: str | None = None
    """Its question, why it has not succeeded, or that it has changed nothing."""


class AcpOutcome(Value):
    """How one turn of a child ended."""

    child_id: str
    engine: str
    record_id: str
    status: Status
    answer: str = ""
    error: str | None = None
    error_class: str | None = None
    stop_reason: str | None = None
    progress_reason: str | None = None
    usage: Usage | None = None
    denied: dict[str, int] = Field(default_factory=dict)
    unasked: dict[str, int] = Field(default_factory=dict)
    changed_files: list[str] = Field(default_factory=list)
    sandboxed: bool = False
    fallback_from: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    check: CheckResult | None = None
    ranking: Ranking | None = None
    """Of the attempts among which this is the best."""
    data: Any = None
    """The value in its answer, if that fits the schema that it was given."""
    question: str | None = None
    """What it needs to know before it can go on. `send` answers it."""
    tasks: list[PlanTask] | None = None
    """If it is a plan."""


class _Event(Value):
    kind: str
    child_id: str
    seq: int = 0


class ChildSpawned(_Event):
    kind: Literal["child_spawned"] = "child_spawned"
    engine: str
    task: str
    policy: str
    sandboxed: bool
    depth: int
    record_id: str


class ChildWaiting(_Event):
    """A scheduler has no slot for it yet."""

    kind: Literal["child_waiting"] = "child_waiting"
    reason: str


class ChildResumed(_Event):
    kind: Literal["child_resumed"] = "child_resumed"


class ChildMessage(_Event):
    kind: Literal["child_message"] = "child_message"
    text: str


class ChildReasoning(_Event):
    kind: Literal["child_reasoning"] = "child_reasoning"
    text: str


class ChildTool(_Event):
    kind: Literal["child_tool"] = "child_tool"
    tool_call_id: str
    tool_kind: ToolKind


class ChildToolDone(_Event):
    kind: Literal["child_tool_done"] = "child_tool_done"
    tool_call_id: str
    status: CallStatus
    exit_code: int | None = None


class ChildPermission(_Event):
    kind: Literal["child_permission"] = "child_permission"
    tool_kind: ToolKind
    decision: Literal["allow", "reject"]
    matched_by: MatchedBy


class ChildGuard(_Event):
    kind: Literal["child_guard"] = "child_guard"
    action: GuardAction
    rule: str
    tool_kind: ToolKind | None
    from_phase: Phase
    to_phase: Phase
    count: int
    steps: int


class ChildCheck(_Event):
    kind: Literal["child_check"] = "child_check"
    check: CheckResult


class ChildrenRanked(Ranking, _Event):
    """Its `child_id` is that of whoever asked for them."""

    kind: Literal["children_ranked"] = "children_ranked"


class PlanEnded(_Event):
    """Its `child_id` is the plan's."""

    kind: Literal["plan_ended"] = "plan_ended"
    job_id: str
    tasks: list[PlanTask]


class ChildCompleted(_Event):
    kind: Literal["child_completed"] = "child_completed"
    outcome: AcpOutcome


class ChildFailed(_Event):
    kind: Literal["child_failed"] = "child_failed"
    outcome: AcpOutcome


class ChildInterrupted(_Event):
    kind: Literal["child_interrupted"] = "child_interrupted"
    outcome: AcpOutcome


FinalEvent = ChildCompleted | ChildFailed | ChildInterrupted
ChildEvent = (
    ChildSpawned
    | ChildWaiting
    | ChildResumed
    | ChildMessage
    | ChildReasoning
    | ChildTool
    | ChildToolDone
    | ChildPermission
    | ChildGuard
    | ChildCheck
    | ChildrenRanked
    | PlanEnded
    | FinalEvent
)
FINAL_EVENTS: dict[Status, type[FinalEvent]] = {
    "completed": ChildCompleted,
    "error": ChildFailed,
    "interrupted": ChildInterrupted,
}


class Edit(Value):
    """A file, or a part of it, before and after. None is no file."""

    path: str
    old: str | None
    new: str | None


class Ask(Value):
    """A question for the user. `question` is the sidecar's wording; the fields after it are an agent's data."""

    child_id: str
    engine: str
    tool_kind: ToolKind
    question: str
    paths: list[str] = Field(default_factory=list)
    command: str | None = None
    diff: str | None = None
    detail: str | None = None
    edits: list[Edit] = Field(default_factory=list)
    """All that `diff` shows, file by file, or nothing."""
    verdict: str | None = None
    """What the checks say of the work that it is about."""
    repeatable: bool = False
    """An editor may offer to allow this kind of call for the rest of the agent's turn."""

    def data(self) -> list[tuple[str, str]]:
        """What to show, quoted, below the question: (caption, text)."""
        parts = {
            "Verdict": self.verdict,
            "Command": self.command,
            "Paths": "\n".join(self.paths),
            "Diff": self.diff,
            "Details": self.detail,
        }
        return [(caption, text) for caption, text in parts.items() if text]


@dataclass(frozen=True, slots=True)
class Step:
    """A finished tool call, or (with `text`) a block of prose. `output` is None when the engine reported none."""

    name: str = ""
    kind: str = "other"
    input: Any = None
    status: CallStatus = "completed"
    output: str | None = None
    text: str | None = None
    thought: bool = False
    subagent: str | None = None
    """Which of the agent's own sub-agents took it."""


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a transcript. `synthetic` marks a user message that no user wrote: a hint, a result."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    tool_calls: tuple[str, ...] = ()
    tool_call_id: str | None = None
    step: Step | None = None
    synthetic: bool = False
    seq: int = 0
