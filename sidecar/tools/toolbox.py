"""What each tool does, for one calling agent."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import anyio

from sidecar.base.errors import ConfigError, Refused, unknown
from sidecar.base.jsonio import Json
from sidecar.base.text import defused
from sidecar.brief.request import DelegateRequest
from sidecar.child.child import Child
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.config.reading import validated
from sidecar.events import total_usage
from sidecar.landing.request import LandRequest, follow_up_of
from sidecar.pool import envelope
from sidecar.pool.pool import ChildPool
from sidecar.tools.arguments import ids_sent_as_numbers, understood
from sidecar.tools.catalogue import TOOLS, Apply, Nothing, OneChild, Result, Send, Wait

if TYPE_CHECKING:
    from sidecar.workspaces.apply.transaction import ApplyResult

_BACKGROUND_START_S = 2  # long enough to report a missing command or a crash at once
_LISTED = 100


class Toolbox:
    def __init__(self, pool: ChildPool, caller: str, wait_s: float, *, flushes: bool = True) -> None:
        """`flushes`: a call returns only once the ledger has stored what it offers."""
        self.pool = pool
        self.caller = caller
        self._wait_s = wait_s
        self._flushes = flushes

    async def call(self, name: str, arguments: Json) -> Json:
        """Raises a SidecarError whose message is meant for the model."""
        if name not in TOOLS:
            raise ConfigError(unknown("tool", name, TOOLS))
        if (child := self.pool.child(self.caller)) and not child.running:
            raise Refused("your turn has ended")
        given = understood(TOOLS[name][0], arguments)
        if numbers := ids_sent_as_numbers(arguments):
            known = {state.child_id for state in await self.pool.states(self.caller)}
            if number := next((each for each in numbers if f"{each}0" in known), None):
                raise ConfigError(
                    f'{name}: the number {number} may mean "{number}" or "{number}0"; give the id as a string'
                )
        call = _Call(self.pool, self.caller, self._wait_s)
        result: Json = await getattr(call, name)(validated(TOOLS[name][0], given, name))
        try:
            if self._flushes:
                await self.pool.ledger.flush()  # or after a crash, what was offered could come again unmarked
        except BaseException:
            self.pool.mailbox(self.caller).end_offers(delivered=False)
            raise
        return result


class _Call:
    """One call. Its methods are named after the tools."""

    def __init__(self, pool: ChildPool, caller: str, wait_s: float) -> None:
        self.pool = pool
        self.caller = caller
        self._wait_s = wait_s
        self._deadline = time.monotonic() + wait_s
        self._mailbox = pool.mailbox(caller)
        self._round = self._mailbox.round

    def _offer(self, child: Child) -> Json:
        return self._mailbox.offer(child, self._round)

    async def delegate(self, request: DelegateRequest) -> Json:
        attempts = await self.pool.attempts_of(request)
        request = attempts[0]
        start_s = self._wait_s if len(attempts) > 1 else None  # some may be waiting for a slot
        job = await self.pool.submit(self.caller, attempts, ask_s=self._wait_s)
        await job.launched(self._wait_s, _BACKGROUND_START_S if request.background else start_s)
        if not job.children:
            raise job.errors[0]
        with anyio.move_on_after(0 if request.background else self._deadline - time.monotonic()):
            await job.ended()
        if job.best or (len(attempts) == 1 and not job.ranks):
            child = job.best or job.children[0]
            if child.outcome and not request.background:
                return self._offer(child)
            return _running(child)
        due = [child for child in job.children if self._mailbox.is_due(child) and not request.background]
        errors = {}
        if job.errors:
            errors = {"errors": [defused(str(error)) for error in job.errors]}
        running = [child.id for child in job.children if child not in due]
        return {"finished": list(map(self._offer, due)), "running": running, **errors}

    async def send(self, args: Send) -> Json:
        message = follow_up_of(args.message, update=args.update, check=args.check)
        child = await self.pool.send(self.caller, args.child_id, message, ask_s=self._wait_s)
        return await self._outcome_in_time(child)

    async def _outcome_in_time(self, child: ChildSupervisor) -> Json:
        with anyio.move_on_after(self._deadline - time.monotonic()):
            await child.ended()
        if child.outcome:
            return self._offer(child)
        return _running(child)

    async def wait(self, args: Wait) -> Json:
        pool = self.pool
        named: list[Child] = [await pool.find(self.caller, child_id) for child_id in args.child_ids or ()]
        due = (*self._mailbox.waiting, *self._mailbox.expected)
        children = list(dict.fromkeys(named or due))
        with anyio.move_on_after(self._wait_s if args.timeout_s is None else min(args.timeout_s, self._wait_s)):
            for child in children:
                await child.ended()
            while not set(self._mailbox.held).isdisjoint(children):
                await pool.changed()
        held = self._mailbox.held
        ended = [
            child
            for child in children
            if child.outcome and child not in held and (named or self._mailbox.is_due(child))
        ]
        earlier = self._mailbox.offer_earlier(children, self._round)
        return {
            "finished": [*earlier, *(self._offer(child) for child in ended)],
            "running": [child.id for child in children if child.running or child in held],
        }

    async def children(self, _: Nothing) -> Json:
        states = await self.pool.states(self.caller)
        total = total_usage(state.usage for state in states)
        listed = [  # a child writes its own stop reason, and the tasks of its children
            state.model_dump() | {"task": defused(state.task), "stopReason": defused(state.stop_reason or "") or None}
            for state in states[-_LISTED:]
        ]
        return {"children": listed, "usage": total and total.model_dump()}

    async def result(self, args: Result) -> Json:
        child = await self.pool.find(self.caller, args.child_id)
        if args.part == "diff":
            text = await self.pool.worktrees.diff(self.caller, child.id)
        elif child.outcome:
            text = child.outcome.answer
            self._mailbox.note_seen(child)
        else:
            return _running(child)
        page, next_offset = envelope.page(text, args.offset)
        return {"childId": child.id, "part": args.part, "text": page, "length": len(text), "nextOffset": next_offset}

    async def stop(self, args: OneChild) -> Json:
        child = await self.pool.find(self.caller, args.child_id)
        if child.running:
            child.stop()
        return await self._outcome_in_time(child)

    async def apply(self, args: Apply) -> Json:
        applied = await self.pool.worktrees.apply(self.caller, args.child_id, args, ask_s=self._wait_s)
        return {"childId": args.child_id, "applied": True, **_applied(applied)}

    async def land(self, args: LandRequest) -> Json:
        return envelope.of_landing(await self.pool.worktrees.land(self.caller, args, ask_s=self._wait_s))

    async def undo(self, args: OneChild) -> Json:
        applied = await self.pool.worktrees.undo(self.caller, args.child_id, ask_s=self._wait_s)
        return {"childId": args.child_id, "undone": True, **_applied(applied)}

    async def discard(self, args: OneChild) -> Json:
        await self.pool.worktrees.discard(self.caller, args.child_id, ask_s=self._wait_s)
        return {"childId": args.child_id, "discarded": True}


def _applied(applied: ApplyResult) -> Json:
    notes = {}
    if applied.notes:
        notes = {"notes": list(map(defused, applied.notes))}
    return {"changedFiles": envelope.file_names(applied.files), **notes}


def _running(child: ChildSupervisor) -> Json:
    unapproved = {}
    if child.state is State.APPROVING:
        unapproved = {"notes": ["It has not begun: the user has yet to say yes."]}
    return {"childId": child.id, "status": "running", **unapproved}
