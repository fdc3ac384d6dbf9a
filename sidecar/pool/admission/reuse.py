"""Finding the attempt that `from` or `diff` names."""

from collections.abc import Iterable

import anyio

from sidecar.base.errors import Refused
from sidecar.base.text import one_line
from sidecar.brief.request import DelegateRequest
from sidecar.child.child import require_stored_idle
from sidecar.child.context import ChildContext
from sidecar.child.grant import Terms
from sidecar.child.prepare import operations_of
from sidecar.history.ledger import Ledger
from sidecar.pool.roster import Roster
from sidecar.workspaces.attachment import is_ref
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync


async def attempt_named(
    name: str, caller: str, by_user: bool, roster: Roster, context: ChildContext
) -> Worktree | None:
    """By a child's id or the start of its record's. An agent reaches only its own descendants; the user, any here."""
    here = context.session.roots[0]
    ledger = roster.ledger
    job = await (ledger.read(lambda store: store.find_job(name)) if by_user else roster.job_named(caller, name))
    if job:
        name = (await ledger.read(lambda store: store.best_of(job))).id
    rows = [
        row for row in await roster.rows(caller) if name == row.child_id or (len(name) > 3 and row.id.startswith(name))
    ]
    if len(rows) == 1:
        child = await roster.find(caller, rows[0].child_id)
        try:
            child.require_idle()
        except Refused as error:
            raise Refused(f"{error}. To line up work that builds on other work, use a `plan`") from None
        return (await operations_of(child, context)).worktree
    worktree = None
    if by_user and len(name) > 3:
        worktree = await _run(context.manager.called, name, here)
    if worktree:
        await _run(worktree.find_project, here)
        if not here.resolve().is_relative_to(worktree.project):
            raise Refused(f"{name} is an attempt in {worktree.project}; run this there")
        await ledger.read(lambda store: require_stored_idle(store, worktree.meta.session_id, worktree.meta.child_id))
    return worktree


async def source_named(name: str, caller: str, by_user: bool, roster: Roster, context: ChildContext) -> Worktree:
    """The attempt that a worktree is to start from."""
    source = await attempt_named(name, caller, by_user, roster, context)
    if source is None:
        raise Refused(f"from: there is no attempt {one_line(name, 40)!r}; give the id of a child that had a worktree")
    source.require_files()
    return source


async def attempts_among(
    refs: Iterable[str], caller: str, by_user: bool, roster: Roster, context: ChildContext
) -> dict[str, Worktree]:
    """Those that `diff` names. A git ref of the same name wins."""
    found = {}
    for ref in refs:
        may_be_id = ".." not in ref and not await _run(is_ref, context.session.roots[0], ref)
        if may_be_id and (attempt := await attempt_named(ref, caller, by_user, roster, context)):
            found[ref] = attempt
    return found


async def with_check_of(source: Worktree, request: DelegateRequest, ledger: Ledger) -> DelegateRequest:
    """A request that names no check keeps that of the attempt which it starts from."""
    if request.check is not None:
        return request
    meta = source.meta
    await ledger.flush()
    rows = await ledger.read(lambda store: store.records(meta.session_id, meta.child_id))
    terms = Terms.of(rows[-1]) if rows else None
    if terms is None or terms.grant.check is None:
        return request
    if request.retries is None:
        retries = terms.grant.check.retries
    else:
        retries = request.retries
    if request.no_worse is None:
        no_worse = terms.grant.check.no_worse
    else:
        no_worse = request.no_worse
    kept = request.model_copy(update={"check": terms.grant.check.command, "retries": retries, "no_worse": no_worse})
    if terms.progress.by_user:
        return kept
    return kept.implying(options=request.implied.options | {"check"})
