"""The pool: a session's whole tree of children."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.agents.connection.confinement import missing_sandbox, require_sandbox
from sidecar.agents.connection.variables import remember_secrets
from sidecar.agents.spec import Tools
from sidecar.base import awake, log
from sidecar.base.errors import Refused
from sidecar.base.files import remove_tree
from sidecar.base.tasks import task_group
from sidecar.base.text import whole
from sidecar.brief.request import DelegateRequest
from sidecar.brief.roles import with_role
from sidecar.child.child import Terms, Unsent, is_below, parent_of
from sidecar.child.context import ChildContext, SessionContext
from sidecar.child.failover import Breakers
from sidecar.child.live_agent import WarmAgents
from sidecar.child.prepare import named_worktree, operations_of
from sidecar.child.state import ENDED, State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.events import FINAL_EVENTS, LEAD, Ask, ChildEvent
from sidecar.history.entries import Delegated, Prompted
from sidecar.history.ledger import Ledger
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.history.seed import Seed, seed_from
from sidecar.history.store import deletion
from sidecar.permissions.policy import can_write
from sidecar.pool.admission import granting
from sidecar.pool.admission.engines import chosen_engine
from sidecar.pool.admission.granting import Grant
from sidecar.pool.admission.inputs import inputs_for
from sidecar.pool.admission.reuse import attempts_among, source_named, with_check_of
from sidecar.pool.admission.spending import Spending
from sidecar.pool.inbox import Inbox
from sidecar.pool.roster import Roster, cut_short
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.worktree import Worktree


@dataclass
class SharedServices:
    config: Config
    ledger: Ledger
    issue_tools: Callable[["ChildPool", str, AcpEngineSpec], AbstractAsyncContextManager[Tools]]
    """Gives an agent, by its id and engine, a way back to the pool for as long as the block lasts."""
    breakers: Breakers = field(default_factory=Breakers)


class ChildPool:
    def __init__(self, services: SharedServices, context: SessionContext, tasks: TaskGroup) -> None:
        self.services, self.context = services, context
        self._spending = Spending(services.config.limits.session_cost_usd, lambda: self.roster.running())
        self.for_children = ChildContext(
            *(services.config, context, WorkspaceManager(services.ledger.folder), services.breakers),
            *(WarmAgents(services.config.children, tasks), tasks, self.emit),
            tools_for=partial(services.issue_tools, self),
            worktree_around=self._worktree_around,
            require_yes=self.require_yes,
            place_free=self._place_free,
            cancel_lifted=self._cancel_lifted,
            results_due=self._results_due,
            deliveries=self.deliveries,
            end_round=self.end_round,
            changed=self._on_change,
            spent=self._spending.add,
        )
        self.inbox = Inbox()
        self.roster = Roster(services.ledger, self.for_children, self.inbox.children)
        self.listeners: list[Callable[[ChildEvent], None]] = []
        self.watchers: list[Callable[[str], None]] = []
        """Told the id of a child that has moved, which it does before it has any event."""
        self.cancel_pending = False
        """The user has cancelled, and has not spoken since."""
        self.last_activity = time.monotonic()
        self.tasks = tasks
        self._seq = self._total = 0
        self._goes_unconfined = False
        self._asking_about_sandbox = anyio.Lock()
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

    async def attempts_of(self, request: DelegateRequest) -> list[DelegateRequest]:
        """One for each engine and try, with its role's options."""
        config = self.services.config
        if request.role:
            request = await anyio.to_thread.run_sync(with_role, request, config, self.context.roots[0])
        return request.attempts(config.engines)

    def is_full(self) -> bool:
        return len(self.roster.running()) >= self.services.config.children.max_parallel

    async def admit(
        self,
        caller: str,
        attempts: Sequence[DelegateRequest],
        *,
        by_user: bool = False,
        seed: Seed | None = None,
        ask_s: float | None = None,
    ) -> Grant:
        """The terms for attempts that differ only in engine and model. The user is asked once for them all."""
        config, parent, record = self.services.config, self.roster.present.get(caller), self._record_of(caller)
        request, own = attempts[0], record.row.engine if record else ""
        fence = self.for_children.fence(None, self.context.roots)
        source = None
        if request.from_:
            source = await source_named(request.from_, caller, by_user, self.roster, self.for_children)
            request = await with_check_of(source, request, self.services.ledger)
        grant = await granting.grant(config, request, self.context.child_policy, parent, by_user, fence)
        if record and not by_user:
            granting.check_repeats(config, request.task, await record.epoch("child"))
        if len(attempts) > 1 and not by_user:
            self._check_room(caller, caller.count(".") + 1, False, queue=True, more=len(attempts) - 1)
        if record and request.forks:
            seed = seed_from(record.row, await record.history(), request.fork_turns)
        compared = await attempts_among(request.diff, caller, by_user, self.roster, self.for_children)
        reviewed = next(iter(compared.values())) if len(compared) == 1 else None
        if reviewed and not request.worktree and can_write(grant.terms.policy, sandboxed=True):
            raise Refused("a child that reviews an attempt must not edit it; give it a worktree, or the policy review")
        source = source or (reviewed if reviewed and reviewed.has_files else None)
        brief, content = await inputs_for(request, grant, parent, self.for_children)
        first = {"history": seed and seed.text, "diff": request.diff, "protect": request.protect, "content": content}
        folders = {ref: attempt.folder.name for ref, attempt in compared.items()}
        unsent = Unsent.model_validate(first | {"source": source and source.folder.name, "attempts": folders})
        more: dict[str, object] = {"unsent": unsent, "brief": brief, "reviews": reviewed and reviewed.folder.name}
        engines = [self._engine_for(caller, each) for each in attempts]
        more["unconfined"] = await self._may_go_unconfined(caller, grant.terms, engines, ask_s)
        grant, asks = await granting.weigh_check(grant, request, fence, config)
        if asks:
            await self.require_yes(granting.question_to_check(caller, own, grant), ask_s, "that check")
        if grant.needs_yes and len(attempts) > 1:
            names = ", ".join(dict.fromkeys(engines))
            question = granting.question(caller, own, f"{len(attempts)} attempts ({names})", grant, request)
            await self.require_yes(question, ask_s, f"the policy {grant.policy_name}")
            grant, more["cleared_for"] = replace(grant, needs_yes=False), "all"
        return replace(grant, terms=grant.terms.model_copy(update=more), seed=seed)

    async def _may_go_unconfined(self, caller: str, terms: Terms, engines: list[str], ask_s: float | None) -> bool:
        """Whether there is no sandbox, and the user has said yes to that, once for the session. Raises if they must."""
        needed = any(self.services.config.engine(name).needs_sandbox for name in engines)
        cause = await missing_sandbox(terms.policy) if needed and not (terms.on or terms.needs_sandbox) else None
        if cause is None:
            return False
        async with self._asking_about_sandbox:
            if not self._goes_unconfined:
                try:
                    await self.require_yes(granting.question_without_sandbox(caller, engines[0], cause), ask_s, "that")
                except Refused:
                    await require_sandbox(terms.policy)
                self._goes_unconfined = True
        return True

    def start(self, caller: str, request: DelegateRequest, grant: Grant, *, queue: bool = False) -> ChildSupervisor:
        """Set a child going. Its `launched` says whether it came to life."""
        engine, record, queue = self._engine_for(caller, request), self._record_of(caller), queue or bool(request.on)
        self._check_room(caller, caller.count(".") + 1, grant.by_user, queue=queue)
        row = RecordRow(self.context.session.id, self.roster.next_id(caller), engine, grant.policy_name)
        row.source = grant.seed.source if grant.seed else None
        child = self.roster.add(
            Record(self.services.ledger, row), grant.terms.model_copy(update={"model": request.model})
        )
        own = record.row.engine if record else ""
        question = granting.question(caller, own, engine, grant, request) if grant.needs_yes else None
        child.begin(request.task, question, queue=queue)
        self._count(child)
        return child

    def _engine_for(self, caller: str, request: DelegateRequest) -> str:
        config, record = self.services.config, self._record_of(caller)
        name = request.engine or config.children.engine
        return chosen_engine(config, name, self.services.breakers, record.row.engine if record else None)

    def _record_of(self, agent_id: str) -> Record | None:
        child = self.roster.present.get(agent_id)
        return child.record if child else self.context.lead_record if agent_id == LEAD else None

    def _check_room(self, caller: str, depth: int, by_user: bool, *, queue: bool = False, more: int = 0) -> None:
        parent = self.roster.present.get(caller)
        if (parent and parent.state in (State.CLOSING, *ENDED)) or (
            self.cancel_pending and caller == LEAD and not by_user
        ):
            raise Refused("your turn has been cancelled, so no child was started")
        self._spending.require_room()
        here = [child for child in self.roster.running() if not child.terms.on]
        running = 0 if queue else sum(child.state is not State.QUEUED for child in here)
        total = None if by_user and queue else self._total + more
        granting.check_caps(self.services.config.children, depth=depth, running=running, total=total)

    def _count(self, child: ChildSupervisor) -> None:
        self._total += 1
        self.inbox.store(child)
        self.services.ledger.save(self.context.session)

    async def _place_free(self, child_id: str) -> None:
        """Its ancestors do not count: they may be waiting for it. Each environment has places of its own."""
        config, on = self.services.config, self.roster.present[child_id].terms.on

        def taken() -> int:
            laid_out = (each for each in self.roster.running() if each.state not in (State.APPROVING, State.QUEUED))
            return sum(each.terms.on == on and not is_below(child_id, each.id) for each in laid_out)

        while taken() >= (config.environment(on) if on else config.children).max_parallel:
            await self.changed()

    async def send(
        self, caller: str, child_id: str, message: str, *, by_user: bool = False, ask_timeout_s: float | None = None
    ) -> ChildSupervisor:
        """Steer a running child, or give a finished one another turn. `ask_timeout_s` bounds a question to the user."""
        if not message.strip():
            raise Refused("the message is empty; say what the child is to do next")
        granting.check_size(self.services.config, message)
        child, message = await self.roster.find(caller, child_id), whole(message)
        if child.terms.cleared_for == "user" and caller == LEAD and not by_user:  # any other caller has that policy
            record = self._record_of(caller)
            ask = granting.question_to_send(caller, record.row.engine if record else "", child, message)
            await self.require_yes(ask, ask_timeout_s, f"the policy {child.record.row.policy}")
            child.amend(cleared_for="all")
        if child.running and caller == child.parent and not by_user:
            child.amend(by_user=False)  # the parent now waits for its result too
        if await child.send(message):
            return child
        if child.state is State.DROPPED:
            raise Refused(f"child {child.id} could not start; start a new one")
        if child.terms.damaged:
            raise Refused(f"what child {child.id} was granted is damaged in the ledger; start a new child")
        if child.terms.cleared_for == "nobody":
            raise Refused(f"the user never approved child {child.id}, so it cannot go on; start a new one")
        if not child.terms.unconfined:
            child.amend(unconfined=await self._may_go_unconfined(caller, child.terms, [child.engine], ask_timeout_s))
        if not child.terms.unsent or child.record.row.worktree:
            await self._worktree_around(child.id)  # refuses when its worktree is gone
        if child.running or self.roster.present.setdefault(child.id, child) is not child:
            return await self.send(caller, child_id, message, by_user=by_user, ask_timeout_s=ask_timeout_s)
        for other in self.roster.present.values():
            if other.state is State.RESERVED and (other is child or is_below(child.id, other.id)):
                raise Refused(f"the worktree of child {other.id} is being applied or discarded")
            if other.state is State.CLOSING and is_below(child.id, other.id):
                raise Refused(f"child {other.id} is ending, and those below it with it; try again in a moment")
        self._check_room(caller, child.id.count("."), by_user)
        child.follow_up(caller, message, by_user=by_user)
        self._count(child)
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

    async def _worktree_around(self, child_id: str) -> Worktree | None:
        """Its own, else that of its nearest ancestor. Raises Refused if no work can go on in it."""
        while child_id != LEAD:
            child = await self.roster.find(LEAD, child_id)
            if child.terms.in_worktree:
                worktree = (await operations_of(child, self.for_children)).worktree
                worktree.require_files()
                await anyio.to_thread.run_sync(worktree.find_project, self.context.roots[0])
                return worktree
            if child.terms.reviews and (attempt := named_worktree(child.terms.reviews, self.for_children)).has_files:
                return attempt
            child_id = parent_of(child_id)
        return None

    # Their ends

    def _on_change(self, child_id: str, ended: bool) -> None:
        """An end is one step, so one commit holds the outcome, its delivery and its place in the parent's record."""
        child = self.roster.present[child_id] if ended else None
        if child and child.outcome:
            self._spending.add(child.engine, None)
            self.inbox.post(child)
            if record := self._record_of(child.parent):
                record.append(Delegated(task=child.task, outcome=child.outcome))
            self.emit(FINAL_EVENTS[child.outcome.status](child_id=child.id, outcome=child.outcome))
            self.last_activity = time.monotonic()
            self.roster.trim(keep=child)
        elif child:  # an engine that cannot start creates no child
            del self.roster.present[child.id]
            self._total = max(self._total - 1, 0)  # the user may have spoken since it was counted
            self.services.ledger.write(*deletion(self.context.session.id, child.record.row.id))
        for watcher in self.watchers:
            watcher(child_id)
        self.notify()

    async def _results_due(self, parent: str, has_mail: Callable[[], object]) -> None:
        while not (has_mail() or self.inbox.waiting(parent)) and (
            self.running_under(parent) or self.inbox.holds(parent)
        ):
            await self.changed()

    async def deliveries(self, parent: str) -> list[Prompted]:
        """The results that `parent` has not been offered, as parts of its next prompt."""
        parts = self.inbox.offer_as_prompt(parent)
        if parts:
            await self.services.ledger.flush()  # or a crash could have them come twice, unmarked
        return parts

    def end_round(self, parent: str, delivered: bool, agent: Agent | None = None) -> None:
        if agent:
            self.inbox.doubt(parent, agent.latest_turn.receipts.in_doubt)
        self.inbox.settle(parent, delivered=delivered)
        self.roster.trim()

    def running_under(self, parent: str, *, foreground_only: bool = False) -> list[ChildSupervisor]:
        below = [child for child in self.roster.running() if child.parent == parent]
        return [child for child in below if not (foreground_only and child.terms.background)]

    async def stop(self, children: Iterable[ChildSupervisor]) -> None:
        """Returns when they and their process trees have ended."""
        for child in (children := list(children)):
            child.stop()
        for child in children:
            while child.stopping:
                await child.ended()

    # The user

    def new_epoch(self) -> None:
        """The user has spoken."""
        self._total, self.cancel_pending = 0, False
        self.notify()

    def cancel(self) -> None:
        """Void open questions, stop the lead's foreground children, and hold back what would follow."""
        self.cancel_pending = True
        self.services.ledger.hurry()
        for scope in self._questions:
            scope.cancel()
        settling = [child for child in self.roster.present.values() if child.state is State.RESERVED]
        for child in (*self.running_under(LEAD, foreground_only=True), *settling):
            child.stop()

    async def _cancel_lifted(self) -> None:
        while self.cancel_pending:
            await self.changed()

    async def restore(self) -> None:
        """Take up a stored session: no child is running, and what was not delivered still will be."""
        rows = await self.roster.rows()
        if self.context.session.kind != "mcp":  # there a restart is the user's only way to begin afresh
            self._spending.restore(rows)
        for child_id in (*self.context.session.settings.get("ids_taken", ()), *(row.child_id for row in rows)):
            self.roster.reserve(child_id)
        for row in rows:
            if row.outcome is None or row.delivery in ("waiting", "offered") or row.terms.get("unread"):
                self.inbox.restore(child := await self.roster.recall(row))
                if child.outcome is None:
                    child.conclude(await cut_short(child))


@asynccontextmanager
async def open_pool(services: SharedServices, context: SessionContext) -> AsyncIterator[ChildPool]:
    """Leaving the block stops every child and waits for it, also under cancellation."""
    remember_secrets(os.environ)
    async with task_group() as tasks:
        pool = ChildPool(services, context, tasks)
        try:
            yield pool
        finally:
            pool.cancel_pending = True
            with anyio.CancelScope(shield=True):
                await pool.stop(pool.roster.running())
                await pool.for_children.warm.close()
                if not pool.for_children.manager.stores:
                    await anyio.to_thread.run_sync(
                        remove_tree, pool.for_children.manager.engine_states(context.session.id)
                    )
