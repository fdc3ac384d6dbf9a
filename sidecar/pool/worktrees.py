"""What becomes of a live session's worktrees. Most sessions apply none, so the code for that is imported late."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import anyio

from sidecar.base.errors import Refused
from sidecar.base.tasks import to_the_end
from sidecar.base.text import one_line
from sidecar.child.child import is_below, parent_of
from sidecar.child.context import ChildContext
from sidecar.child.grant import FollowUp
from sidecar.child.prepare import operations_of
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import AcpOutcome, LandResult
from sidecar.landing.request import NOTHING_PASSED, ApplyRequest, LandRequest
from sidecar.pool.consent import Consent
from sidecar.pool.roster import Roster

if TYPE_CHECKING:
    from sidecar.landing.candidate import Candidate
    from sidecar.landing.queue import LandOptions, Outcome
    from sidecar.landing.stage import LandingContext
    from sidecar.workspaces.apply.transaction import ApplyResult
    from sidecar.workspaces.diff_view import FileChange
    from sidecar.workspaces.operations import WorktreeOperations

_T = TypeVar("_T")
SendBack = Callable[[str, str, FollowUp, float | None], Awaitable[AcpOutcome]]
"""Takes the caller, a child's id, the message and `ask_s`."""


class Worktrees:
    """`ask_s` is how long an agent's call can wait for the user's yes. None: it is the user who has asked."""

    def __init__(self, context: ChildContext, roster: Roster, consent: Consent, send_back: SendBack) -> None:
        self._context = context
        self._roster = roster
        self._consent = consent
        self._send_back = send_back

    async def _operations(self, caller: str, child_id: str) -> WorktreeOperations:
        return await operations_of(await self._roster.find(caller, child_id), self._context)

    async def diff(self, caller: str, child_id: str, *, stat: bool = False, binary: bool = True) -> str:
        operations = await self._operations(caller, child_id)
        return (await operations.diff(stat=stat, binary=binary)).decode(errors="replace")

    async def files(self, caller: str, child_id: str) -> list[FileChange]:
        return await (await self._operations(caller, child_id)).files()

    async def apply(
        self, caller: str, child_id: str, request: ApplyRequest, *, ask_s: float | None, is_typed: bool = True
    ) -> ApplyResult:
        """Unless the user has typed this very apply, what runs by itself takes their yes."""
        from sidecar.landing import queue
        from sidecar.workspaces.apply.part import HeldBack

        child = await self._roster.find(caller, child_id)
        operations = await operations_of(child, self._context)
        detail = [f"Only {each}" for each in request.paths]
        if request.branch is None:
            await self._consent.mind_buffers(child, "apply", request.paths, ask_s)
        else:
            detail.insert(0, f"As the new branch {one_line(request.branch)}")
        by_user = ask_s is None
        options = await queue.options_for(operations, request, by_user=by_user, is_typed=is_typed)

        async def apply(accepted: list[str] | None) -> ApplyResult:
            candidate = await _candidate(child, self._context)
            candidate.paths = request.paths
            candidate.accepted = accepted
            return await queue.apply(_landing_context(self._context), candidate, options)

        child = await self._roster.find(caller, child.id)  # it may have left memory during a question
        if request.branch is None and self._consent.would_ask(caller, ask_s):  # not for what cannot land anyway
            child.require_idle()
            await queue.require_merges(operations, child.id, request.paths)
        await self._consent.require(caller, [child], "apply", ask_s, "\n".join(detail))
        try:
            accepted = None if by_user and is_typed else list[str]()
            return await _reserving([child], partial(apply, accepted), self._context)
        except HeldBack as held:
            if not await self._consent.to_self_running(child, held.names, ask_s):
                raise
            return await _reserving([child], partial(apply, held.names), self._context)

    async def land(self, caller: str, request: LandRequest, *, ask_s: float | None) -> LandResult:
        from sidecar.landing.queue import options_for
        from sidecar.landing.retries import land_all

        ids = list(request.child_ids)
        if request.passed:
            ids += [row.child_id for row in await self._roster.passed(caller)]
        children = [await self._roster.find(caller, child_id) for child_id in ids]
        if not children:
            return LandResult(notes=[NOTHING_PASSED])
        detail = ""
        if request.branch is None:
            for child in children:
                await self._consent.mind_buffers(child, "apply", (), ask_s)
        else:
            detail = f"As the new branch {one_line(request.branch)}"
        operations = await operations_of(children[0], self._context)
        options = await options_for(operations, request, by_user=ask_s is None, is_typed=False)
        attempts = _Attempts(self._context, self._roster, self._consent, self._send_back, caller, ask_s, detail)
        return await land_all(attempts, [child.id for child in children], options, request.retries)

    async def latest_applied(self, caller: str) -> str:
        """The caller's own child whose apply is the latest in effect."""
        from sidecar.workspaces.apply.accounts import applied_at

        rows = [row for row in await self._roster.rows(caller) if parent_of(row.child_id) == caller]

        def times() -> dict[str, int]:
            found = {row.child_id: self._context.manager.load(row, self._context.session.roots[0]) for row in rows}
            return {child_id: at for child_id, worktree in found.items() if worktree and (at := applied_at(worktree))}

        applied = await anyio.to_thread.run_sync(times)
        if not applied:
            raise Refused("no child of this session has an apply to take back; name a child or a job")
        return max(applied, key=applied.__getitem__)

    async def undo(self, caller: str, child_id: str, *, ask_s: float | None) -> ApplyResult:
        await self._consent.mind_buffers(await self._roster.find(caller, child_id), "undo", (), ask_s)
        child = await self._roster.find(caller, child_id)
        operations = await operations_of(child, self._context)
        await self._consent.require(caller, [child], "undo", ask_s)
        return await _reserving([child], operations.undo, self._context)

    async def discard(self, caller: str, child_id: str, *, ask_s: float | None) -> None:
        child = await self._roster.find(caller, child_id)
        child.require_idle()
        operations = await operations_of(child, self._context)
        await self._consent.require(caller, [child], "discard", ask_s)
        await _reserving([child], operations.discard, self._context)


@dataclass(frozen=True)
class _Attempts:
    """A caller's children, for `land_all`."""

    context: ChildContext
    roster: Roster
    consent: Consent
    send_back: SendBack
    caller: str
    ask_s: float | None
    detail: str

    async def land(self, names: Sequence[str], accepted: dict[str, list[str]], options: LandOptions) -> Outcome:
        from sidecar.landing.queue import land

        children = [await self.roster.find(self.caller, name) for name in names]

        async def run() -> Outcome:
            candidates = [await _candidate(child, self.context) for child in children]
            for candidate in candidates:
                candidate.accepted = accepted.get(candidate.name, ())
            return await land(_landing_context(self.context), candidates, options)

        await self.consent.require(self.caller, children, "land", self.ask_s, self.detail)
        return await _reserving(children, run, self.context)

    async def accepts(self, candidate: Candidate, names: list[str]) -> bool:
        child = await self.roster.find(self.caller, candidate.name)
        return await self.consent.to_self_running(child, names, self.ask_s)

    async def send(self, name: str, message: FollowUp) -> AcpOutcome:
        return await self.send_back(self.caller, name, message, self.ask_s)


async def _reserving(
    children: Sequence[ChildSupervisor], action: Callable[[], Awaitable[_T]], context: ChildContext
) -> _T:
    """If the caller is cancelled it goes on. A stop of one of the children ends it while it waits or checks."""
    scope = anyio.CancelScope()

    async def run() -> _T:
        with reserved:
            await context.warm.end(lambda other: any(other == each.id or is_below(other, each.id) for each in children))
            with scope:
                return await action()
            raise Refused("it was cancelled, and nothing was changed")

    with ExitStack() as stack:
        for child in children:
            child.reserve(scope)
            stack.callback(child.release)
        reserved = stack.pop_all()
    return await to_the_end(context.tasks, run())


async def _candidate(child: ChildSupervisor, context: ChildContext) -> Candidate:
    from sidecar.landing.candidate import Candidate

    return Candidate.of(child.id, await operations_of(child, context), child.record.row)


def _landing_context(context: ChildContext) -> LandingContext:
    from sidecar.landing.stage import LandingContext

    return LandingContext(context.config, context.manager, context.machines, context.baselines)
