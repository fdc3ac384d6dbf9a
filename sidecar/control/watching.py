"""What an open session tells a watcher. It costs nothing while nobody watches."""

import asyncio
import time
from collections import deque
from contextlib import suppress

from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.control.status import ChildStatus, last_lines
from sidecar.events import ChildEvent, ChildResumed, ChildSpawned, ChildToolDone, FinalEvent
from sidecar.pool.activity import remark_on
from sidecar.pool.pool import ChildPool
from sidecar.wire.rpc import Rpc

_TICK_S = 0.25
_NEWS_KEPT = 1000


def status_of(pool: ChildPool, child: ChildSupervisor, news: str = "") -> ChildStatus:
    agent = child.agent
    outcome = child.outcome
    checker = child.checker
    row = child.record.row
    doing, output = agent.glimpse() if agent else ("", "")
    if agent and agent.asking:
        state = "asking"
    else:
        state = child.state.name.lower()
    check = checker.result if checker else None
    if outcome:
        check = outcome.check
        state = outcome.status
        doing = outcome.error or ""
        output = outcome.answer
    elif child.state is State.CHECKING and checker and child.grant.check and checker.output is not None:
        doing = child.grant.check.command
        output = checker.output.decode(errors="replace")
    elif child.state is State.CHECKING and pool.mailbox(child.id).expected:
        state = "waiting"
    elif agent and not (doing or output or agent.asking):
        doing = "waiting for its model"
    spent = [*child.progress.spent, agent.usage_so_far if agent else None]
    costs = [usage.cost_usd for usage in spent if usage and usage.cost_usd is not None]
    return ChildStatus(
        session_id=row.session_id,
        child_id=child.id,
        record_id=row.id,
        engine=one_line(child.engine),
        folder=one_line(pool.context.session.cwd),
        task=one_line(masked(child.task[:4000]), 200),
        state=state,
        running=child.running,
        seconds=time.monotonic() - child.began,
        cost_usd=sum(costs) if costs else None,
        check=check.status if check else None,
        doing=one_line(masked(doing), 300),
        output=last_lines(output),
        news=one_line(masked(news), 300),
    )


def _news(child: ChildSupervisor, event: ChildEvent) -> str | None:
    if isinstance(event, ChildToolDone):
        subject = ""
        if child.agent:
            subject = child.agent.subject_of(event.tool_call_id)
        return f"{'✓' if event.status == 'completed' else '✗'} {subject or 'a call'}"
    if isinstance(event, ChildSpawned | ChildResumed):
        return "started"
    if isinstance(event, FinalEvent):
        return ": ".join(filter(None, (event.outcome.status, event.outcome.error)))
    return remark_on(event)


async def report(pool: ChildPool, rpc: Rpc, closing: asyncio.Event) -> None:
    """At each tick the news since the last, then all that run. A watcher that does not read loses the oldest news."""
    news: deque[ChildStatus] = deque(maxlen=_NEWS_KEPT)

    def listener(event: ChildEvent) -> None:
        if (child := pool.child(event.child_id)) and (words := _news(child, event)):
            news.append(status_of(pool, child, words))

    pool.listeners.append(listener)
    try:
        while True:
            last = closing.is_set()
            seen = [*news, *(status_of(pool, child) for child in pool.running())]
            news.clear()
            await rpc.notify("status", children=list(map(vars, seen)))
            if last:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(closing.wait(), _TICK_S)
    finally:
        pool.listeners.remove(listener)
