"""What becomes of a live session's worktrees, and who has the say."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from sidecar.agents.requests.asking import who
from sidecar.base.errors import Refused
from sidecar.base.tasks import to_the_end
from sidecar.base.text import clip, printable
from sidecar.events import Ask, ToolKind
from sidecar.pool import changes
from sidecar.pool.child import Child, is_below
from sidecar.pool.pool import ChildPool

_T = TypeVar("_T")


async def diff(pool: ChildPool, caller: str, child_id: str) -> str:
    child = await pool.roster.find(caller, child_id)
    return (await changes.worktree_of(child.record.row).diff()).decode(errors="replace")


async def apply(pool: ChildPool, caller: str, child_id: str, *, ask_timeout_s: float | None) -> list[str]:
    """`ask_timeout_s` is how long an agent's call can wait for the user's yes. None: the user has asked for it."""
    child = await _permitted(pool, caller, child_id, "edit", ask_timeout_s)
    return await _settle(
        pool, child, changes.apply(child.record.row, pool.services.config, pool.services.ledger.folder)
    )


async def discard(pool: ChildPool, caller: str, child_id: str, *, ask_timeout_s: float | None) -> None:
    child = await _permitted(pool, caller, child_id, "delete", ask_timeout_s)
    await _settle(pool, child, changes.discard(child.record.row))


async def _settle(pool: ChildPool, child: Child, work: Coroutine[Any, Any, _T]) -> _T:
    async def settle() -> _T:
        try:
            return await work
        finally:
            child.settling = False
            child.save()

    child.settling = True
    return await to_the_end(pool.tasks, settle())


async def _permitted(pool: ChildPool, caller: str, child_id: str, kind: ToolKind, ask_timeout_s: float | None) -> Child:
    child = await pool.roster.find(caller, child_id)
    worktree, outcome = changes.worktree_of(child.record.row), child.outcome
    _check_idle(pool, child)
    if ask_timeout_s is None:
        return child
    verb = "apply" if kind == "edit" else "discard"
    context = pool.context
    if parent := pool.roster.present.get(caller):
        engine = parent.engine
        decision = parent.terms.policy.decide(kind, sandboxed=parent.sandboxed)
    else:
        engine = context.lead_record.row.engine if context.lead_record else ""
        decision = context.lead_policy.decide(kind, sandboxed=context.lead_sandboxed) if context.lead_policy else "ask"
    if decision == "reject":
        raise Refused(f"your policy does not allow {kind}, so you cannot {verb}; the user can")
    if decision == "ask":
        ask = Ask(
            child_id=caller,
            engine=engine,
            tool_kind=kind,
            question=f"{who(caller, engine)} wants to {verb} the changes of child {child.id} ({kind})",
            paths=[printable(path) for path in await worktree.changed_files()],
            diff=printable(clip((await worktree.diff()).decode(errors="replace"), 20_000)),
        )
        await pool.require_yes(ask, ask_timeout_s, f"{verb} (which they can also do themselves)")
    _check_idle(pool, child)
    if child.outcome is not outcome or pool.roster.present.setdefault(child.id, child) is not child:
        raise Refused(f"child {child.id} has done more work meanwhile; look at its diff again")
    return child


def _check_idle(pool: ChildPool, child: Child) -> None:
    if child.settling:
        raise Refused(f"the worktree of child {child.id} is being applied or discarded already")
    if child.running or any(is_below(other.id, child.id) for other in pool.roster.running()):
        raise Refused(f"child {child.id} is still running; wait for it, or stop it")
