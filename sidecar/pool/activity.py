"""What each child is doing just now, from the pool's events, for the editor and the terminal to show."""

import time
from collections import deque
from dataclasses import dataclass, field

from sidecar.child.child import Child
from sidecar.child.state import State
from sidecar.events import (
    AcpOutcome,
    ChildCheck,
    ChildEvent,
    ChildGuard,
    ChildMessage,
    ChildPermission,
    ChildReasoning,
    ChildTool,
    ChildToolDone,
    ChildWaiting,
    FinalEvent,
    ToolKind,
)
from sidecar.pool.summary import check_words

_STEPS_SHOWN = 6
_TEXT_SHOWN = 600
_MARKS = {None: "…", "completed": "✓", "failed": "✗"}
_DOING: dict[ToolKind, str] = {
    "read": "reading",
    "edit": "editing",
    "delete": "deleting",
    "move": "moving",
    "search": "searching",
    "execute": "running",
    "think": "planning",
    "fetch": "fetching",
}
_REFUSERS = {"user": "you", "fence": "the fence", "circuit": "the circuit"}


@dataclass
class StepLine:
    call_id: str
    kind: ToolKind
    subject: str = ""
    """The command or the path: the child's own text."""
    status: str | None = None

    @property
    def mark(self) -> str:
        return _MARKS[self.status]

    def __str__(self) -> str:
        return f"{self.mark} {self.kind} {self.subject}".rstrip()


def remark_on(event: ChildEvent) -> str | None:
    """The events that a person should hear of, in words."""
    if isinstance(event, ChildPermission) and event.decision == "reject":
        return f"! {event.tool_kind} refused by {_REFUSERS.get(event.matched_by, 'the policy')}"
    if isinstance(event, ChildWaiting):
        return f"… waiting for a slot: {event.reason}"
    if isinstance(event, ChildCheck):
        return f"{'✓' if event.check.status == 'passed' else '✗'} check {check_words(event.check)}"
    if isinstance(event, ChildGuard) and event.action in ("warn", "block", "stop"):
        return f"! circuit: {event.action} ({event.rule})"
    return None


@dataclass
class ChildActivity:
    """One turn of one child. It holds a bounded amount, however much the child says."""

    child: Child
    lines: deque[StepLine | str] = field(default_factory=lambda: deque(maxlen=_STEPS_SHOWN))
    open_steps: dict[str, StepLine] = field(default_factory=dict)
    calls: int = 0
    text: str = ""
    thinking: bool = False
    outcome: AcpOutcome | None = None
    ended: float | None = None

    def take(self, event: ChildEvent) -> StepLine | None:
        """Returns the step that the event begins or ends."""
        if type(event) is ChildMessage:
            self.text = (self.text + event.text)[-_TEXT_SHOWN:]
            self.thinking = False
        elif type(event) is ChildReasoning:
            self.thinking = True
        elif type(event) is ChildTool:
            step = StepLine(event.tool_call_id, event.tool_kind)
            self.open_steps[event.tool_call_id] = step
            self.lines.append(step)
            self.calls += 1
            self.text = ""
            self.thinking = False
            return self._named(step)
        elif type(event) is ChildToolDone and (done := self.open_steps.pop(event.tool_call_id, None)):
            done.status = event.status
            return self._named(done)
        elif isinstance(event, FinalEvent):
            self.outcome = event.outcome
            self.ended = time.monotonic()
        elif remark := remark_on(event):
            self.lines.append(remark)
        return None

    def _named(self, step: StepLine) -> StepLine:
        step.subject = (self.child.agent.subject_of(step.call_id) if self.child.agent else "") or step.subject
        return step

    def current(self) -> StepLine | None:
        """The newest open step. Some engines say what a call is about only after it has begun."""
        steps = [self._named(step) for step in self.open_steps.values()]
        return steps[-1] if steps else None

    @property
    def state(self) -> str:
        if self.outcome:
            return self.outcome.status
        if self.child.agent and self.child.agent.asking:
            return "waiting for you"
        if self.child.state is State.CHECKING and self.child.grant.check:
            return "checking"
        return "thinking" if self.thinking else "running"

    @property
    def doing(self) -> str:
        """Its state, or the step that it is in. That holds the child's own text."""
        if self.state not in ("running", "thinking"):
            return self.state
        if self.child.state is State.QUEUED:
            return "queued"
        if self.child.state in (State.PREPARING, State.STARTING, State.SWITCHING):
            return "starting"
        if step := self.current():
            return (
                f"{_DOING.get(step.kind, 'using')} {step.subject or ('' if step.kind in _DOING else 'a tool')}".strip()
            )
        return "thinking" if self.thinking else "working"

    @property
    def seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.child.began
