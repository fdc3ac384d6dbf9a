"""What becomes of a live session's worktrees, and who has the say."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from sidecar.agents.requests.asking import who
from sidecar.base.errors import Refused
from sidecar.base.text import clip, listed, one_line, printable
from sidecar.child.child import Child
from sidecar.child.prepare import operations_of
from sidecar.events import LEAD, Ask, ToolKind
from sidecar.pool.buffers import unsaved
from sidecar.pool.pool import ChildPool

if TYPE_CHECKING:
    from sidecar.workspaces.apply.transaction import ApplyResult
    from sidecar.workspaces.diff_view import FileChange
    from sidecar.workspaces.operations import WorktreeOperations

_T = TypeVar("_T")


async def diff(pool: ChildPool, caller: str, child_id: str, *, stat: bool = False) -> str:
    child = await pool.roster.find(caller, child_id)
    return (await (await operations_of(child, pool.for_children)).diff(stat=stat)).decode(errors="replace")


async def files(pool: ChildPool, caller: str, child_id: str) -> list[FileChange]:
    return await (await operations_of(await pool.roster.find(caller, child_id), pool.for_children)).files()


async def apply(
    pool: ChildPool,
    caller: str,
    child_id: str,
    paths: Sequence[str] = (),
    branch: str | None = None,
    *,
    ask_timeout_s: float | None,
    is_typed: bool = True,
) -> ApplyResult:
    """`ask_timeout_s` is how long an agent's call can wait for the user's yes. None: the user has asked for it.

    Unless they have typed this very apply, what runs by itself takes their yes.
    """
    from sidecar.workspaces.apply.transaction import HeldBack

    detail = "\n".join(
        [*([f"As the new branch {one_line(branch)}"] if branch else []), *(f"Only {each}" for each in paths)]
    )
    if branch is None:
        await _mind_buffers(pool, caller, child_id, "apply", paths, ask_timeout_s)
    by_user = ask_timeout_s is None

    def land(accepted: list[str] | None, operations: WorktreeOperations) -> Awaitable[ApplyResult]:
        return operations.apply(paths, branch, by_user=by_user, accepted=accepted)

    try:
        accepted = None if by_user and is_typed else list[str]()
        return await _operate(pool, caller, child_id, partial(land, accepted), "apply", ask_timeout_s, detail)
    except HeldBack as held:
        child = await pool.roster.find(caller, child_id)
        outcome = child.outcome
        ask = await _question_about(held.names, child, pool)
        try:
            await pool.require_yes(ask, ask_timeout_s, "that")
        except Refused:
            raise held from None
        if child.outcome is not outcome:
            raise
        return await child.settle(partial(land, held.names))


async def _question_about(names: list[str], child: Child, pool: ChildPool) -> Ask:
    operations = await operations_of(child, pool.for_children)
    return Ask(
        child_id=LEAD,
        engine=child.engine,
        tool_kind="edit",
        question=f"Child {child.id} has changed files that run by themselves, or lead out of the project. Apply them?",
        paths=list(map(printable, names)),
        diff=printable(clip((await operations.diff(only=names)).decode(errors="replace"), 20_000)),
    )


async def undo(pool: ChildPool, caller: str, child_id: str, *, ask_timeout_s: float | None) -> ApplyResult:
    await _mind_buffers(pool, caller, child_id, "undo", (), ask_timeout_s)
    return await _operate(pool, caller, child_id, lambda it: it.undo(), "undo", ask_timeout_s)


async def discard(pool: ChildPool, caller: str, child_id: str, *, ask_timeout_s: float | None) -> None:
    await _operate(pool, caller, child_id, lambda it: it.discard(), "discard", ask_timeout_s)


async def _mind_buffers(
    pool: ChildPool, caller: str, child_id: str, verb: str, paths: Sequence[str], ask_timeout_s: float | None
) -> None:
    if editor := pool.context.editor:
        (child := await pool.roster.find(caller, child_id)).require_idle()
        if found := await unsaved(editor, await (await operations_of(child, pool.for_children)).in_project(paths)):
            ask = Ask(
                child_id=LEAD,
                engine=child.engine,
                tool_kind="edit",
                question=f"You have unsaved changes. {verb.capitalize()} the work of child {child.id} all the same?",
                paths=[printable(str(path)) for path in found],
                detail="Reject and save first to keep both. If you allow it, your editor and the disk will differ.",
            )
            names = listed([path.name for path in found])
            try:
                await pool.require_yes(ask, ask_timeout_s, verb)
            except Refused:
                raise Refused(f"nothing was changed: the editor has unsaved changes in {names}. Save first") from None


async def _operate(
    pool: ChildPool,
    caller: str,
    child_id: str,
    action: Callable[[WorktreeOperations], Awaitable[_T]],
    verb: str,
    ask_timeout_s: float | None,
    detail: str = "",
) -> _T:
    child = await pool.roster.find(caller, child_id)
    if ask_timeout_s is not None:
        child.require_idle()
        outcome = child.outcome
        await _permit(pool, caller, child, verb, ask_timeout_s, detail)
        child.require_idle()
        if child.outcome is not outcome or pool.roster.present.setdefault(child.id, child) is not child:
            raise Refused(f"child {child.id} has done more work meanwhile; look at its diff again")
    return await child.settle(action)


async def _permit(pool: ChildPool, caller: str, child: Child, verb: str, ask_timeout_s: float, detail: str) -> None:
    """It is decided as the caller's own edit."""
    kind: ToolKind = "delete" if verb == "discard" else "edit"
    context, operations = pool.context, await operations_of(child, pool.for_children)
    if parent := pool.roster.present.get(caller):
        engine = parent.engine
        decision = parent.terms.policy.decide(kind, sandboxed=parent.sandboxed)
    else:
        engine = context.lead_record.row.engine if context.lead_record else ""
        decision = context.lead_policy.decide(kind, sandboxed=context.lead_sandboxed) if context.lead_policy else "ask"
    if decision == "reject":
        raise Refused(f"your policy does not allow {kind}, so you cannot {verb}; the user can")
    if decision == "ask":
        edits = [each.edit for each in await operations.files()]
        ask = Ask(
            child_id=caller,
            engine=engine,
            tool_kind=kind,
            question=f"{who(caller, engine)} wants to {verb} the changes of child {child.id} ({kind})",
            paths=[printable(path) for path in (await operations.summary()).files],
            diff=printable(clip((await operations.diff()).decode(errors="replace"), 20_000)),
            detail=printable(clip(detail, 4000)) or None,
            edits=list(filter(None, edits)) if all(edits) else [],
        )
        await pool.require_yes(ask, ask_timeout_s, f"{verb} (which they can also do themselves)")
