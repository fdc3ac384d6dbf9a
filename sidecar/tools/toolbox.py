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
from sidecar.pool import envelope, worktrees
from sidecar.pool.job import FanOut
from sidecar.pool.pool import ChildPool
from sidecar.pool.summary import state_of
from sidecar.tools.arguments import ids_sent_as_numbers, understood
from sidecar.tools.catalogue import TOOLS, Apply, Nothing, OneChild, Result, Send, Wait

if TYPE_CHECKING:
    from sidecar.workspaces.apply.transaction import ApplyResult

_BACKGROUND_START_S = 2  # long enough to report a missing command or a crash at once
_LISTED = 100


class Toolbox:
    def __init__(self, pool: ChildPool, caller: str, wait_s: float, *, flushes: bool = True) -> None:
        """`flushes`: a call returns only once the ledger has stored what it offers."""
        self.pool, self.caller, self._wait_s, self._flushes = pool, caller, wait_s, flushes

    async def call(self, name: str, arguments: Json) -> Json:
        """Raises a SidecarError whose message is meant for the model."""
        if name not in TOOLS:
            raise ConfigError(unknown("tool", name, TOOLS))
        if (child := self.pool.roster.present.get(self.caller)) and not child.running:
            raise Refused("your turn has ended")
        given = understood(TOOLS[name][0], arguments)
        if numbers := ids_sent_as_numbers(arguments):
            known = {row.child_id for row in await self.pool.roster.rows(self.caller)}
            if copy := next((each for each in numbers if f"{each}0" in known), None):
                raise ConfigError(f'{name}: the number {copy} may mean "{copy}" or "{copy}0"; give the id as a string')
        call = _Call(self.pool, self.caller, self._wait_s)
        result: Json = await getattr(call, name)(validated(TOOLS[name][0], given, name))
        try:
            if self._flushes:
                await self.pool.services.ledger.flush()  # or after a crash, what was offered could come again unmarked
        except BaseException:
            self.pool.inbox.take_back(self.caller)
            self.pool.notify()
            raise
        return result


class _Call:
    """One call. Its methods are named after the tools."""

    def __init__(self, pool: ChildPool, caller: str, wait_s: float) -> None:
        self.pool, self.caller, self._wait_s = pool, caller, wait_s
        self._deadline, self._round = time.monotonic() + wait_s, pool.inbox.round_of(caller)

    def _offer(self, child: Child) -> Json:
        return self.pool.inbox.offer_by_tool(self.caller, child, self._round)

    async def delegate(self, request: DelegateRequest) -> Json:
        attempts = await self.pool.attempts_of(request)
        request = attempts[0]
        start_s = self._wait_s if len(attempts) > 1 else None  # some may be waiting for a place
        fan = await FanOut.start(self.pool, self.caller, attempts, ask_s=self._wait_s)
        await fan.launched(self._wait_s, _BACKGROUND_START_S if request.background else start_s)
        if not fan.children:
            raise fan.errors[0]
        with anyio.move_on_after(0 if request.background else self._deadline - time.monotonic()):
            await fan.ended()
        if fan.best or (len(attempts) == 1 and not fan.is_ranked):
            child = fan.best or fan.children[0]
            return self._offer(child) if child.outcome and not request.background else _running(child)
        due = [child for child in fan.children if self.pool.inbox.is_due(child) and not request.background]
        errors = {"errors": [defused(str(error)) for error in fan.errors]} if fan.errors else {}
        running = [child.id for child in fan.children if child not in due]
        return {"finished": list(map(self._offer, due)), "running": running, **errors}

    async def send(self, args: Send) -> Json:
        child = await self.pool.send(self.caller, args.child_id, args.message, ask_timeout_s=self._wait_s)
        return await self._outcome_in_time(child)

    async def _outcome_in_time(self, child: ChildSupervisor) -> Json:
        with anyio.move_on_after(self._deadline - time.monotonic()):
            await child.ended()
        return self._offer(child) if child.outcome else _running(child)

    async def wait(self, args: Wait) -> Json:
        pool = self.pool
        named: list[Child] = [await pool.roster.find(self.caller, child_id) for child_id in args.child_ids or ()]
        due = (*pool.inbox.waiting(self.caller), *pool.running_under(self.caller), *pool.inbox.holds(self.caller))
        children = list(dict.fromkeys(named or due))
        with anyio.move_on_after(self._wait_s if args.timeout_s is None else min(args.timeout_s, self._wait_s)):
            for child in children:
                await child.ended()
            while not set(pool.inbox.holds(self.caller)).isdisjoint(children):
                await pool.changed()
        held = pool.inbox.holds(self.caller)
        ended = [
            child for child in children if child.outcome and child not in held and (named or pool.inbox.is_due(child))
        ]
        earlier = pool.inbox.offer_earlier_by_tool(self.caller, children, self._round)
        return {
            "finished": [*earlier, *(self._offer(child) for child in ended)],
            "running": [child.id for child in children if child.running or child in held],
        }

    async def children(self, _: Nothing) -> Json:
        states = [state_of(row) for row in await self.pool.roster.rows(self.caller)]
        total = total_usage(state.usage for state in states)
        listed = [  # a child writes its own stop reason, and the tasks of its children
            state.model_dump() | {"task": defused(state.task), "stopReason": defused(state.stop_reason or "") or None}
            for state in states[-_LISTED:]
        ]
        return {"children": listed, "usage": total and total.model_dump()}

    async def result(self, args: Result) -> Json:
        child = await self.pool.roster.find(self.caller, args.child_id)
        if args.part == "diff":
            text = await worktrees.diff(self.pool, self.caller, child.id)
        elif child.outcome:
            text = child.outcome.answer
            self.pool.inbox.note_seen(self.caller, child)
        else:
            return _running(child)
        page, next_offset = envelope.page(text, args.offset)
        return {"childId": child.id, "part": args.part, "text": page, "length": len(text), "nextOffset": next_offset}

    async def stop(self, args: OneChild) -> Json:
        child = await self.pool.roster.find(self.caller, args.child_id)
        if child.running:
            child.stop()
        return await self._outcome_in_time(child)

    async def apply(self, args: Apply) -> Json:
        asked = (args.child_id, args.paths, args.branch)
        landed = await worktrees.apply(self.pool, self.caller, *asked, ask_timeout_s=self._wait_s)
        return {"childId": args.child_id, "applied": True, **_landed(landed)}

    async def undo(self, args: OneChild) -> Json:
        landed = await worktrees.undo(self.pool, self.caller, args.child_id, ask_timeout_s=self._wait_s)
        return {"childId": args.child_id, "undone": True, **_landed(landed)}

    async def discard(self, args: OneChild) -> Json:
        await worktrees.discard(self.pool, self.caller, args.child_id, ask_timeout_s=self._wait_s)
        return {"childId": args.child_id, "discarded": True}


def _landed(landed: ApplyResult) -> Json:
    notes = {"notes": list(map(defused, landed.notes))} if landed.notes else {}
    return {"changedFiles": envelope.file_names(landed.files), **notes}


def _running(child: ChildSupervisor) -> Json:
    unapproved = {"notes": ["It has not begun: the user has yet to say yes."]} if child.state is State.APPROVING else {}
    return {"childId": child.id, "status": "running", **unapproved}
