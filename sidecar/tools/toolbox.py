"""What each tool does, for one calling agent."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import anyio

from sidecar.base.errors import ConfigError, Refused, unknown
from sidecar.base.jsonio import Json
from sidecar.base.text import clip, defused
from sidecar.brief.request import DelegateRequest
from sidecar.child.child import Child
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.config.reading import validated
from sidecar.events import PlanTask, total_usage
from sidecar.history.damage import is_child_id
from sidecar.landing.request import LandRequest, follow_up_of
from sidecar.pool import envelope
from sidecar.pool.pool import ChildPool
from sidecar.tools.arguments import ids_sent_as_numbers, understood
from sidecar.tools.catalogue import TOOLS, Apply, Nothing, OneChild, Result, Send, Wait
from sidecar.tools.progress import progress_of

if TYPE_CHECKING:
    from sidecar.workspaces.apply.transaction import ApplyResult

_BACKGROUND_START_S = 2  # long enough to report a missing command or a crash at once
_LISTED = 100


class Toolbox:
    def __init__(self, pool: ChildPool, caller: str, wait_s: float, *, flushes: bool = True) -> None:
        """`flushes`: a call returns only once the ledger has stored what it offers."""
        self.pool = pool
        self.caller = caller
        self.wait_s = wait_s
        self._flushes = flushes
        self._told_of: set[tuple[str, str]] = set()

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
        call = _Call(self.pool, self.caller, self.wait_s, self._told_of)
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

    def __init__(self, pool: ChildPool, caller: str, wait_s: float, told_of: set[tuple[str, str]]) -> None:
        """`told_of` has the questions of plans' tasks for which a call has returned early."""
        self._told_of = told_of
        self.pool = pool
        self.caller = caller
        self._wait_s = wait_s
        self._deadline = time.monotonic() + wait_s
        self._mailbox = pool.mailbox(caller)
        self._round = self._mailbox.round

    def _offer(self, child: Child) -> Json:
        return self._mailbox.offer(child, self._round)

    async def _until(self, is_done: Callable[[], bool], children: Sequence[Child]) -> None:
        """Or until one of them has a new question, since that holds work up."""
        while not is_done():
            asked = {(task.child_id or "", task.reason or "") for child in children for task in _asking_tasks(child)}
            has_ended_asking = any(
                each.outcome and each.outcome.question for each in children if self._mailbox.is_due(each)
            )
            if has_ended_asking or asked - self._told_of:
                self._told_of |= asked
                return
            await self.pool.changed()

    def _still_running(self, children: Sequence[ChildSupervisor]) -> Json:
        progress = {"progress": list(map(progress_of, children[:_LISTED]))} if children else {}
        return {"running": [child.id for child in children], **progress}

    async def delegate(self, request: DelegateRequest) -> Json:
        attempts = await self.pool.attempts_of(request)
        request = attempts[0]
        start_s = self._wait_s if len(attempts) > 1 else None  # some may be waiting for a slot
        job = await self.pool.submit(self.caller, attempts, ask_s=self._wait_s)
        await job.launched(self._wait_s, _BACKGROUND_START_S if request.background else start_s)
        if not job.children:
            raise job.errors[0]
        with anyio.move_on_after(0 if request.background else self._deadline - time.monotonic()):
            await self._until(lambda: job.is_done, job.children)
        if job.best or (len(attempts) == 1 and not job.ranks):
            child = job.best or job.children[0]
            if child.outcome and not request.background:
                return self._offer(child)
            return _running(child)
        due = [child for child in job.children if self._mailbox.is_due(child) and not request.background]
        errors = {}
        if job.errors:
            errors = {"errors": [defused(str(error)) for error in job.errors]}
        running = self._still_running([child for child in job.children if child not in due])
        return {"finished": list(map(self._offer, due)), **running, **errors}

    async def send(self, args: Send) -> Json:
        message = follow_up_of(args.message, update=args.update, check=args.check)
        was_running = (await self.pool.find(self.caller, args.child_id)).running
        child = await self.pool.send(self.caller, args.child_id, message, ask_s=self._wait_s)
        if was_running and child.running:
            return _running(child) | {"notes": ["The message was delivered. Its answer comes with its result."]}
        job = await self.pool.find_job(self.caller, child.grant.job) if child.parent == self.caller else None
        if not (job and (job.ranks or child.grant.plan)):
            return await self._outcome_in_time(child)
        with anyio.move_on_after(self._deadline - time.monotonic()):  # an answer has let its job go on
            await self._until(lambda: job.is_done, job.children)
        child = job.best or child
        return self._offer(child) if job.is_done and child.outcome else _running(child)

    async def _outcome_in_time(self, child: ChildSupervisor) -> Json:
        with anyio.move_on_after(self._deadline - time.monotonic()):
            await child.ended()
        if child.outcome:
            return self._offer(child)
        return _running(child)

    async def wait(self, args: Wait) -> Json:
        pool = self.pool
        named: list[Child] = []
        for name in args.child_ids or ():
            job = None if is_child_id(name) else await pool.find_job(self.caller, name)
            named += job.children if job else [await pool.find(self.caller, name)]
        due = (*self._mailbox.waiting, *self._mailbox.expected)
        children = list(dict.fromkeys(named or due))
        with anyio.move_on_after(self._wait_s if args.timeout_s is None else min(args.timeout_s, self._wait_s)):
            await self._until(lambda: not self._unfinished(children), children)
        held = self._mailbox.held
        ended = [
            child
            for child in children
            if child.outcome and child not in held and (named or self._mailbox.is_due(child))
        ]
        earlier = self._mailbox.offer_earlier(children, self._round)
        result = {"finished": [*earlier, *map(self._offer, ended)], **self._still_running(self._unfinished(children))}
        if result["running"] and (args.timeout_s or 0) > self._wait_s and time.monotonic() >= self._deadline:
            result["notes"] = [f"Your client lets a call wait for {self._wait_s:g} s at most. Call `wait` again."]
        return result

    def _unfinished(self, children: Sequence[Child]) -> list[ChildSupervisor]:
        held = set(self._mailbox.held)
        return [each for each in children if isinstance(each, ChildSupervisor) and (each.running or each in held)]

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
            text = await self.pool.worktrees.diff(self.caller, child.id, binary=False)
        elif child.outcome:
            text = child.outcome.answer
            self._mailbox.note_seen(child)
        else:
            return _running(child)
        page, next_offset = envelope.page(text, args.offset)
        shown = {"childId": child.id, "part": args.part, "text": page, "length": len(text), "nextOffset": next_offset}
        if args.part == "diff" and text and not args.offset:
            shown["files"] = defused(clip(await self.pool.worktrees.diff(self.caller, child.id, stat=True), 4000))
        return shown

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
    return {"childId": child.id, "status": "running", **progress_of(child), **unapproved}


def _asking_tasks(child: Child) -> list[PlanTask]:
    return [task for task in child.plan_tasks.values() if task.status == "question"] if child.running else []
