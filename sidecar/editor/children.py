"""Children in the editor: each one a live tool call, or a session of its own where the editor offers `subagents`.

Their display coalesces. A child is never paused for a slow editor, and its stream never appears as the lead's.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from sidecar.base.jsonio import Json
from sidecar.base.text import label
from sidecar.child.child import Child, parent_of
from sidecar.child.state import State
from sidecar.editor import frames
from sidecar.editor.writer import SessionWriter
from sidecar.events import (
    LEAD,
    AcpOutcome,
    ChildEvent,
    ChildMessage,
    ChildReasoning,
    ChildrenRanked,
    ChildSpawned,
    ChildTool,
    FinalEvent,
    PlanEnded,
)
from sidecar.pool.activity import ChildActivity, StepLine
from sidecar.pool.pool import ChildPool
from sidecar.session.markdown import code, inert, line, set_off, split_last_block, title_text
from sidecar.session.wording import answer_text, facts_text

TICK_S = 0.125  # with a child's first and last update, at most ten a second
_ANSWER_SHOWN = 16_000
_LIVE_SHOWN = 2000
_TEXT_WAITING = 64_000
_UPDATES_WAITING = 200
_STOP_REASONS = {"completed": "end_turn", "interrupted": "cancelled", "error": "error"}

_STEP_STATUS: dict[str | None, frames.ToolStatus] = {None: "in_progress", "completed": "completed", "failed": "failed"}


def title_of(child_id: str, engine: str, task: str, doing: str = "") -> str:
    """With no colon of ours, since CodeCompanion cuts a title there."""
    return " · ".join(filter(None, [f"Child {child_id} ({engine})", title_text(doing, 50), title_text(task, 80)]))


def ended(call_id: str, task: str, outcome: AcpOutcome, steps: str = "") -> Json:
    """A finished turn of a child, as a tool call."""
    text = "\n\n".join(filter(None, [steps, answer_text(outcome, _ANSWER_SHOWN)])) or outcome.status
    check = None
    if outcome.check and (outcome.status == "completed" or outcome.error_class == "check"):
        check = f"check {outcome.check.status.replace('timeout', 'timed out')}"
    if outcome.question:
        title = title_of(outcome.child_id, outcome.engine, task, "has a question")
        return frames.tool_call(call_id, title, "other", "completed", text)
    title = title_of(outcome.child_id, outcome.engine, task, check or outcome.status.replace("error", "failed"))
    return frames.tool_call(call_id, title, "other", "completed" if outcome.status == "completed" else "failed", text)


def _steps(activity: ChildActivity) -> str:
    rows = []
    for each in activity.lines:
        if isinstance(each, StepLine):
            subject = code(each.subject) if each.subject else ""
            rows.append(f"{each.mark} {each.kind} {subject}".rstrip())
        else:
            rows.append(line(each))
    return "  \n".join(rows)


def ended_session(parent: str, task: str, outcome: AcpOutcome) -> list[tuple[str, Json]]:
    """The same as a sub-agent's session: each update, after the id of the session that it goes to."""
    own = f"{parent}:{outcome.child_id}"
    title = title_of(outcome.child_id, outcome.engine, task)
    text = answer_text(outcome, _ANSWER_SHOWN)
    updates = [
        (parent, frames.subagent(own, title=title, capabilities={"cancel": {}}, state={"state": "running"})),
        (own, frames.task_message(parent, task)),
    ]
    if text:
        updates.append((own, frames.own_words(text)))
    updates.append((parent, frames.subagent(own, state={"state": "idle", "stopReason": _STOP_REASONS[outcome.status]})))
    return updates


@dataclass
class _Card:
    """One turn of a child on display."""

    call_id: str
    activity: ChildActivity
    shown: str = ""
    waiting: deque[Json | StepLine] = field(default_factory=lambda: deque(maxlen=_UPDATES_WAITING))
    open_steps: list[StepLine] = field(default_factory=list)
    """Those that the editor has been shown as in progress."""
    text: str = ""
    prose: str | None = ""
    """`text` as it is shown; None when more has come."""
    thought: bool = False


class ChildrenView:
    """Each child as one tool call."""

    def __init__(self, pool: ChildPool, writer: SessionWriter) -> None:
        self._pool = pool
        self._writer = writer
        self._cards: dict[str, _Card] = {}
        self._timer: asyncio.TimerHandle | None = None

    def session_for(self, child_id: str) -> str:
        """The session in which the user is asked about this child."""
        return self._writer.session_id

    def on_move(self, child_id: str) -> None:
        """A new child is shown from its start, so children stand in order, whichever engine is up first."""
        child = self._pool.child(child_id)
        card = self._cards.get(child_id)
        if card and not child:
            self._writer.update(frames.tool_update(card.call_id, "failed", self._title(card, "could not start")))
            del self._cards[child_id]
        elif child and not card and child.state in (State.QUEUED, State.PREPARING) and not child.progress.spent:
            self._add(child, 1)

    def _add(self, child: Child, number: int) -> _Card:
        turn = f"-{number}" if number > 1 else ""
        card = _Card(f"sidecar-child-{child.id}{turn}", ChildActivity(child))
        self._cards[child.id] = card
        self._open(card)
        self._timer = self._timer or asyncio.get_running_loop().call_later(TICK_S, self._tick)
        return card

    def on_event(self, event: ChildEvent) -> None:
        if event.child_id == LEAD or not self._writer.known:  # the ends of those that a crash cut off are replayed
            return
        if isinstance(event, ChildrenRanked | PlanEnded):  # whoever asked for the attempts may have ended
            return
        card = self._cards.get(event.child_id)
        if card is None:
            child = self._pool.child(event.child_id)
            assert child
            ended_turns = len(child.progress.spent)
            card = self._add(child, ended_turns if isinstance(event, FinalEvent) else ended_turns + 1)
        elif isinstance(event, ChildSpawned):
            self._retitle(card)
        self._take(card, event)
        if card.activity.outcome:
            del self._cards[event.child_id]
            self._close(card, card.activity.outcome)

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick) if self._cards else None
        for card in self._cards.values():
            if not self._writer.stalled:
                self._refresh(card)

    def _open(self, card: _Card) -> None:
        title = self._title(card, card.activity.doing)
        text = self._text(card)
        card.shown = title + text
        self._writer.update(frames.tool_call(card.call_id, title, "other", "in_progress", text))

    def _retitle(self, card: _Card) -> None:
        """Another engine has taken the child over. The next tick shows that."""

    def _take(self, card: _Card, event: ChildEvent) -> None:
        card.activity.take(event)
        if isinstance(event, ChildMessage):
            card.text = card.text + event.text[: _ANSWER_SHOWN - len(card.text)]
            card.prose = None
        elif isinstance(event, ChildTool):
            card.text = ""
            card.prose = ""

    def _refresh(self, card: _Card) -> None:
        title = self._title(card, card.activity.doing)
        text = self._text(card)
        if title + text != card.shown:
            card.shown = title + text
            self._writer.update(frames.tool_update(card.call_id, "in_progress", title, text))

    def _close(self, card: _Card, outcome: AcpOutcome) -> None:
        child = card.activity.child
        if child.progress.by_user and child not in self._pool.mailbox(LEAD).held:  # its answer follows as a message
            outcome = outcome.model_copy(update={"answer": ""})
        final = ended(card.call_id, child.task, outcome, _steps(card.activity))
        self._writer.update(final | {"sessionUpdate": "tool_call_update"})

    def _title(self, card: _Card, doing: str = "") -> str:
        child = card.activity.child
        return title_of(child.id, child.engine, child.task, doing)

    def _text(self, card: _Card) -> str:
        activity = card.activity
        child = card.activity.child
        activity.current()
        if card.prose is None:
            card.text = split_last_block(card.text)[1]
            card.prose = inert(card.text[:_LIVE_SHOWN])
        sandbox = []
        if child.agent:
            sandbox = ["sandboxed" if child.sandboxed else "not sandboxed"]
        head = " · ".join([activity.state, label(child.record.row.policy), *sandbox, f"{activity.calls} calls"])
        return "\n\n".join(filter(None, [head, _steps(activity), card.prose and set_off(card.prose)]))


class SubagentView(ChildrenView):
    """Each child as a native sub-agent session."""

    def on_move(self, child_id: str) -> None:
        """A session cannot be taken back, so it waits for the handshake."""

    def session_for(self, child_id: str) -> str:
        if card := self._cards.get(child_id):
            self._refresh(card)
        if card:
            return self._session(child_id)
        return self._writer.session_id

    def _session(self, child_id: str) -> str:
        return self._writer.session_id + ("" if child_id == LEAD else f":{child_id}")

    def _tell_parent(self, card: _Card, **fields: object) -> None:
        child = card.activity.child
        self._writer.update(frames.subagent(self._session(child.id), **fields), self._parent(card))

    def _parent(self, card: _Card) -> str:
        parent = parent_of(card.activity.child.id)
        return self._session(parent if parent in self._cards else LEAD)

    def _open(self, card: _Card) -> None:
        child = card.activity.child
        card.shown = "running"
        if child.agent:
            cwd = child.agent.spec.cwd
        else:
            cwd = self._pool.context.roots[0]
        self._tell_parent(
            card, title=self._title(card), capabilities={"cancel": {}}, cwd=str(cwd), state={"state": card.shown}
        )
        self._writer.update(frames.task_message(self._parent(card), child.task), self._session(child.id))

    def _retitle(self, card: _Card) -> None:
        self._tell_parent(card, title=self._title(card))

    def _take(self, card: _Card, event: ChildEvent) -> None:
        step = card.activity.take(event)
        if isinstance(event, ChildMessage | ChildReasoning):
            if card.thought != isinstance(event, ChildReasoning):
                self._queue_text(card)
            card.text = (card.text + event.text)[-_TEXT_WAITING:]
            card.thought = isinstance(event, ChildReasoning)
            card.prose = None
        elif step and step.status is None:
            self._queue_text(card)
            card.waiting.append(step)

    def _step_update(self, card: _Card, step: StepLine, *, is_new: bool) -> Json:
        """A step is shown as it stands now, so no update names a call that was dropped from the queue."""
        title = title_text(f"{step.kind} {step.subject}", 100)
        call_id = f"{card.call_id}-{step.call_id}"
        status = _STEP_STATUS[step.status]
        if step.status is None:
            card.open_steps.append(step)
        if is_new:
            return frames.tool_call(call_id, title, step.kind, status)
        return frames.tool_update(call_id, status, title)

    def _queue_text(self, card: _Card, *, more_may_follow: bool = False) -> None:
        """Block by block, since only a whole one can be made inert."""
        if more_may_follow:
            done, card.text = split_last_block(card.text)
        else:
            done = card.text
            card.text = ""
        if markdown := done and inert(done):
            card.waiting.append(
                frames.chunk(f"{markdown if card.thought else set_off(markdown)}\n\n", thought=card.thought)
            )

    def _refresh(self, card: _Card) -> None:
        if card.prose is None or card.activity.outcome:
            self._queue_text(card, more_may_follow=not card.activity.outcome)
            card.prose = ""
        card.activity.current()
        ended = [self._step_update(card, step, is_new=False) for step in card.open_steps if step.status]
        card.open_steps = [step for step in card.open_steps if not step.status]
        new = [
            self._step_update(card, each, is_new=True) if isinstance(each, StepLine) else each for each in card.waiting
        ]
        card.waiting.clear()
        for update in (*ended, *new):
            self._writer.update(update, self._session(card.activity.child.id))
        if card.activity.state == "waiting for you":
            state = "requires_action"
        else:
            state = "running"
        if state != card.shown and not card.activity.outcome:
            card.shown = state
            self._tell_parent(card, state={"state": state})

    def _close(self, card: _Card, outcome: AcpOutcome) -> None:
        self._refresh(card)
        if facts := facts_text(outcome):
            self._writer.update(frames.own_words(facts), self._session(outcome.child_id))
        self._tell_parent(card, state={"state": "idle", "stopReason": _STOP_REASONS[outcome.status]})
