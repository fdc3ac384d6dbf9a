"""What a lead is told of children that still run."""

import time

from sidecar.base.jsonio import Json
from sidecar.base.redact import masked
from sidecar.base.text import defused, framed, one_line
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor

_STEPS = {
    State.APPROVING: "waits for the user's yes",
    State.QUEUED: "waits for a slot",
    State.PREPARING: "starting",
    State.STARTING: "starting",
    State.SWITCHING: "starting",
    State.CHECKING: "being checked",
    State.CLOSING: "ending",
}


def progress_of(child: ChildSupervisor) -> Json:
    if not child.running:
        return {"childId": child.id, "step": "done; waits for the other attempts and their ranking"}
    shown: Json = {"childId": child.id, "seconds": round(time.monotonic() - child.began), "step": _step(child)}
    if child.agent and (words := one_line(masked(child.agent.glimpse()[1][-1000:]))[-200:]):
        shown["latest"] = framed("untrusted_tool_result", defused(words))
    if questions := open_questions(child):
        shown["questions"] = questions
    return shown


def open_questions(child: ChildSupervisor) -> list[Json]:
    """Those of a running plan's tasks."""
    return [
        {"childId": task.child_id, "question": framed("untrusted_tool_result", defused(task.reason or ""))}
        for task in child.plan_tasks.values()
        if task.status == "question"
    ]


def _step(child: ChildSupervisor) -> str:
    if child.plan_tasks:
        done = sum(task.status == "succeeded" for task in child.plan_tasks.values())
        return f"{done} of {len(child.plan_tasks)} tasks have succeeded"
    if child.agent and child.agent.asking:
        return _STEPS[State.APPROVING]
    if child.state is State.WORKING and child.agent:
        return defused(one_line(masked(child.agent.glimpse()[0]), 200)) or "thinking"
    return _STEPS.get(child.state, "working")
