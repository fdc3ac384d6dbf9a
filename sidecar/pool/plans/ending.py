"""A plan's outcome: its own check on the whole, and how its tasks have ended."""

from collections import Counter
from contextlib import suppress

import anyio

from sidecar.agents.turn import Ending
from sidecar.base.errors import Refused
from sidecar.base.text import listed
from sidecar.checks.standalone import StandaloneCheck
from sidecar.checks.verdict import Verdict
from sidecar.child.child import is_below
from sidecar.child.context import ChildContext
from sidecar.child.outcome import bare_outcome
from sidecar.child.prepare import environment_of, policy_of
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import AcpOutcome, ChildCheck
from sidecar.history.entries import Decided
from sidecar.history.rows import new_id
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync


async def outcome_of(plan: ChildSupervisor, copy: Worktree, context: ChildContext) -> AcpOutcome:
    tasks = list(plan.plan_tasks.values())
    counts = Counter(task.status for task in tasks)
    asking = [task for task in tasks if task.status == "question"]
    failed = [task.name for task in tasks if task.status in ("failed", "interrupted")]
    verdict = await _checked(plan, copy, context) if counts["succeeded"] else None
    ending = Ending("end_turn")
    if failed:
        ending = Ending("plan", f"These tasks did not succeed: {listed(failed, 10)}.", "plan")
    elif asking:
        ending = Ending("plan", f"The task {asking[0].name} asks: {asking[0].reason}", "question")
    elif verdict and not verdict.has_passed:
        ending = Ending("check", verdict.failure_words(context.config.children.check_timeout_s), "check")
    facts: dict[str, object] = {"answer": f"{counts['succeeded']} of {len(tasks)} tasks succeeded."}
    if asking:
        facts["question"] = asking[0].reason
    if verdict:
        event = ChildCheck(child_id=plan.id, check=verdict.result())
        plan.record.append(Decided(event=event))
        context.emit(event)
        is_confined = await context.machines.local.will_confine(plan.grant.policy)
        facts |= {"check": event.check, "notes": verdict.all_notes, "sandboxed": is_confined}
    return bare_outcome(plan.record.row, ending).model_copy(update=facts)


async def _checked(plan: ChildSupervisor, copy: Worktree, context: ChildContext) -> Verdict | None:
    """Where the plan's tasks run by default."""
    asked = plan.grant.check
    assert plan.grant.plan
    if asked is None:
        return None
    await context.warm.end(lambda other: is_below(other, plan.id))
    machine = plan.grant.plan.shared.get("on")
    policy = policy_of(plan, context)
    check = StandaloneCheck(asked.command, context.config, context.manager, policy, asked.is_users, asked.no_worse)
    spec = environment_of(plan, context, None, in_worktree=True)
    if machine is None:
        await check.on_attempt(copy, None, requires_sandbox=spec.requires_sandbox)
    else:
        meta = Metadata(child_id="check", record_ids=[new_id()])
        there = await context.machines.named(machine).create_worktree(meta, spec, start=copy)
        try:
            await check.on_attempt(there, machine, requires_sandbox=spec.requires_sandbox)
        finally:
            with anyio.CancelScope(shield=True), suppress(Refused), there.claimed():
                await _run(context.manager.remove, there)
    plan.progress.checked = (await _run(snapshot_of, copy)).digest
    return check.verdict
