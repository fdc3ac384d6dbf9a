"""The pool: a session's whole tree of children."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.base import awake, log
from sidecar.base.errors import Refused
from sidecar.base.tasks import task_group
from sidecar.base.text import whole
from sidecar.events import FINAL_EVENTS, LEAD, AcpOutcome, Ask, ChildEvent
from sidecar.history.entries import Delegated, Prompted
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.history.seed import Seed, seed_from
from sidecar.history.store import deletion
from sidecar.pool import admission
from sidecar.pool.child import Child, DelegateRequest, is_below, parent_of
from sidecar.pool.context import SessionContext, SharedServices
from sidecar.pool.engines import chosen_engine
from sidecar.pool.inbox import Inbox
from sidecar.pool.roster import Roster, cut_short
from sidecar.pool.supervisor import ChildSupervisor, FirstTurn
from sidecar.workspaces.applying.settling import Settling
from sidecar.workspaces.workspace import Workspace


class ChildPool:
    def __init__(self, services: SharedServices, context: SessionContext, tasks: TaskGroup) -> None:
        self.services, self.context = services, context
        self.inbox = Inbox()
        self.roster = Roster(services.ledger, context.session.id, self.inbox.children)
        self.listeners: list[Callable[[ChildEvent], None]] = []
        self.cancel_pending = False
        """The user has cancelled, and has not spoken since."""
        self.last_activity = time.monotonic()
        self.tasks = tasks
        self._seq = self._total = 0
        self._change = asyncio.Event()
        self._questions: set[anyio.CancelScope] = set()

    # Events

    def emit(self, event: ChildEvent) -> None:
        self._seq += 1
        event = event.model_copy(update={"seq": self._seq})
        for listener in self.listeners:
            try:
                listener(event)
            except (Exception, asyncio.CancelledError):  # nothing is awaited here, so the cancellation is not ours
                log.survived("an event listener failed", kind=event.kind)

    def notify(self) -> None:
        """Wake whoever waits in `changed`."""
        self._change.set()
        self._change = asyncio.Event()

    async def changed(self) -> None:
        await self._change.wait()

    # Starting children

    async def spawn(
        self, caller: str, order: DelegateRequest, *, by_user: bool = False, seed: Seed | None = None
    ) -> Child:
        """Admit a child and set it going. `launched` says whether it came to life."""
        config, parent = self.services.config, self.roster.present.get(caller)
        record = self._record_of(caller)
        caller_engine = record.row.engine if record else None
        engine = chosen_engine(config, order.engine or config.children.engine, self.services.breakers, caller_engine)
        fence = self.services.fence(None, self.context.roots)
        granted = await admission.grant(config, order, self.context.child_policy, parent, by_user, fence)
        if record and not by_user:
            admission.check_repeats(config, order.task, await record.epoch("child"))
        if record and order.forks:
            seed = seed_from(record.row, await record.history(), order.fork_turns)
        question = (
            admission.question(caller, caller_engine or "", engine, granted, order) if granted.needs_yes else None
        )
        first = FirstTurn(order, await self.workspace_around(caller), seed, question)

        self._check_room(caller, caller.count(".") + 1, by_user)  # no await from here on: check and insert are one step
        row = RecordRow(self.context.session.id, self.roster.next_id(caller), engine, granted.policy_name)
        row.source = seed.source if seed else None
        child = self.roster.present[row.child_id] = Child(Record(self.services.ledger, row), granted.terms, order.task)
        self._begin(child, first)
        return child

    def _record_of(self, agent_id: str) -> Record | None:
        child = self.roster.present.get(agent_id)
        return child.record if child else self.context.lead_record if agent_id == LEAD else None

    def _check_room(self, caller: str, depth: int, by_user: bool) -> None:
        parent = self.roster.present.get(caller)
        if (parent and (parent.stopping or not parent.running)) or (
            self.cancel_pending and caller == LEAD and not by_user
        ):
            raise Refused("your turn has been cancelled, so no child was started")
        caps = self.services.config.children
        admission.check_caps(caps, depth=depth, running=len(self.roster.running()), total=self._total)

    def _begin(self, child: Child, first: FirstTurn | None) -> None:
        self._total += 1
        child.record.row.task = child.task
        self.inbox.store(child)
        self.services.ledger.save(self.context.session)
        self.tasks.start_soon(ChildSupervisor(self, child, first).run)

    async def launched(
        self, child: Child, ask_timeout_s: float | None = None, handshake_s: float | None = None
    ) -> None:
        """Wait for its approval and handshake, and raise what kept it from starting. A later failure is an outcome."""
        try:
            with awake.move_on_after(ask_timeout_s):
                await child.approved.wait()
                with awake.move_on_after(handshake_s):
                    await child.started.wait()
        finally:
            vanished = child.start_error if self.roster.present.get(child.id) is not child else None
            child.known = True
        if vanished:
            raise vanished
        await self.services.ledger.flush()  # an id that has been given out is never given out again

    async def send(
        self, caller: str, child_id: str, message: str, *, by_user: bool = False, ask_timeout_s: float | None = None
    ) -> Child:
        """Steer a running child, or give a finished one another turn. `ask_timeout_s` bounds a question to the user."""
        if not message.strip():
            raise Refused("the message is empty; say what the child is to do next")
        admission.check_size(self.services.config, message)
        child, message = await self.roster.find(caller, child_id), whole(message)
        if child.terms.cleared_for == "user" and caller == LEAD and not by_user:  # any other caller has that policy
            record = self._record_of(caller)
            ask = admission.question_to_send(caller, record.row.engine if record else "", child, message)
            await self.require_yes(ask, ask_timeout_s, f"the policy {child.record.row.policy}")
            child.amend(cleared_for="all")
        if child.running and caller == child.parent and not by_user:
            child.amend(by_user=False)  # the parent now waits for its result too
        if child.running and child.agent and await child.agent.steer(Prompted.of("user", message)):
            return child
        while child.running and not child.takes_messages:
            await self.changed()  # it is too late for this turn, unless another engine carries it on
        if child.running:
            child.messages.append(message)
            self.notify()
            return child
        if child.terms.damaged:
            raise Refused(f"what child {child.id} was granted is damaged in the ledger; start a new child")
        if child.terms.cleared_for == "nobody":
            raise Refused(f"the user never approved child {child.id}, so it cannot go on; start a new one")
        await self.workspace_around(child.id)  # refuses when its worktree is gone
        if child.running or self.roster.present.setdefault(child.id, child) is not child:
            return await self.send(caller, child_id, message, by_user=by_user, ask_timeout_s=ask_timeout_s)
        for other in self.roster.present.values():
            if other.settling and (other is child or is_below(child.id, other.id)):
                raise Refused(f"the worktree of child {other.id} is being applied or discarded")
        self._check_room(caller, child.id.count("."), by_user)
        if not child.record.seq:  # it was stopped before it had been given its task
            message = f"{child.task}\n\n{message}"
        child.reopen(caller, message, by_user=by_user)
        self._begin(child, None)
        return child

    async def require_yes(self, ask: Ask, ask_timeout_s: float | None, what: str) -> None:
        """Raises Refused unless the user says yes. A cancel voids the question."""
        if self.context.ask is None:
            raise Refused(f"{what} needs the user's yes, and there is nobody to ask; {self.context.nobody_to_ask}")
        with awake.move_on_after(ask_timeout_s) as scope:
            self._questions.add(scope)
            try:
                if await self.context.ask(ask) is True and not scope.cancel_called:
                    return
            finally:
                self._questions.discard(scope)
        raise Refused(f"{what} needs the user's yes, and they {'did not answer' if scope.cancel_called else 'said no'}")

    # Where they work

    async def settling(self, child: Child) -> Settling:
        """Raises Refused unless it has a worktree of its own."""
        services, here = self.services, self.context.roots[0]
        workspace = await anyio.to_thread.run_sync(services.shelf.of_record, child.record.row, here)
        return Settling(services.shelf, workspace, partial(services.fence, None), here)

    async def workspace_around(self, child_id: str) -> Workspace | None:
        """Its own, else that of its nearest ancestor. Raises Refused if no work can go on in it."""
        while child_id != LEAD:
            child = await self.roster.find(LEAD, child_id)
            if child.terms.in_worktree:
                workspace = (await self.settling(child)).workspace
                workspace.require_files()
                await anyio.to_thread.run_sync(workspace.find_project, self.context.roots[0])
                return workspace
            child_id = parent_of(child_id)
        return None

    # Their ends

    def finish(self, child: Child, outcome: AcpOutcome) -> None:
        """In one step, so that one commit holds the outcome, its letter and its place in the parent's record."""
        child.close(outcome)
        self.inbox.post(child)
        if record := self._record_of(child.parent):
            record.append(Delegated(task=child.task, outcome=outcome))
        self.emit(FINAL_EVENTS[outcome.status](child_id=child.id, outcome=outcome))
        self.last_activity = time.monotonic()
        self.roster.trim(keep=child)
        self.notify()

    def forget(self, child: Child) -> None:
        """An engine that cannot start creates no child."""
        del self.roster.present[child.id]
        self._total = max(self._total - 1, 0)  # the user may have spoken since it was counted
        self.services.ledger.write(*deletion(self.context.session.id, child.record.row.id))
        child.release_waiters()
        self.notify()

    async def deliveries(self, parent: str) -> list[Prompted]:
        """The results that `parent` has not been offered, as parts of its next prompt."""
        parts = self.inbox.offer_as_prompt(parent)
        if parts:
            await self.services.ledger.flush()  # or a crash could have them come twice, unmarked
        return parts

    def end_round(self, parent: str, *, delivered: bool, agent: Agent | None = None) -> None:
        if agent:
            self.inbox.doubt(parent, agent.latest_turn.receipts.in_doubt)
        self.inbox.settle(parent, delivered=delivered)
        self.roster.trim()

    def running_under(self, parent: str, *, foreground_only: bool = False) -> list[Child]:
        below = [child for child in self.roster.running() if child.parent == parent]
        return [child for child in below if not (foreground_only and child.terms.background)]

    async def stop(self, children: Iterable[Child]) -> None:
        """Returns when they and their process trees have ended."""
        endings = []
        for child in children:
            if child.running:
                child.stop()
                endings.append(child.finished)
        for finished in endings:
            await finished.wait()

    async def stop_below(self, parent: str) -> None:
        await self.stop([child for child in self.roster.running() if is_below(child.id, parent)])

    # The user

    def new_epoch(self) -> None:
        """The user has spoken."""
        self._total, self.cancel_pending = 0, False
        self.notify()

    def cancel(self) -> None:
        """Latch: void open questions, stop the lead's foreground children, and hold back what would follow."""
        self.cancel_pending = True
        self.services.ledger.hurry()
        for scope in self._questions:
            scope.cancel()
        for child in self.running_under(LEAD, foreground_only=True):
            child.stop()

    async def cancel_lifted(self) -> None:
        while self.cancel_pending:
            await self.changed()

    async def restore(self) -> None:
        """Take up a stored session: no child is running, and what was not delivered still will be."""
        rows = await self.roster.rows()
        for child_id in (*self.context.session.settings.get("ids_taken", ()), *(row.child_id for row in rows)):
            self.roster.reserve(child_id)
        for row in rows:
            if row.outcome is None or row.delivery in ("waiting", "offered") or row.terms.get("unread"):
                self.inbox.restore(child := await self.roster.recall(row))
                if child.outcome is None:
                    self.finish(child, await cut_short(child))


@asynccontextmanager
async def open_pool(services: SharedServices, context: SessionContext) -> AsyncIterator[ChildPool]:
    """Leaving the block stops every child and waits for it, also under cancellation."""
    async with task_group() as tasks:
        pool = ChildPool(services, context, tasks)
        try:
            yield pool
        finally:
            pool.cancel_pending = True
            with anyio.CancelScope(shield=True):
                await pool.stop_below(LEAD)
