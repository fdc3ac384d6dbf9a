"""The pool: a session's jobs, and its whole tree of children. Entry points use only its public methods."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.base import log
from sidecar.base.errors import Refused, SidecarError
from sidecar.base.files import remove_tree
from sidecar.base.redact import masked
from sidecar.base.tasks import Signal, task_group
from sidecar.base.text import one_line
from sidecar.brief.plan import RESUME, Plan, overridden
from sidecar.brief.request import DelegateRequest
from sidecar.brief.roles import with_role
from sidecar.checks.baselines import Baselines
from sidecar.child.child import is_below
from sidecar.child.context import ChildContext, SessionContext
from sidecar.child.failover import Breakers
from sidecar.child.grant import FollowUp
from sidecar.child.live_agent import LiveAgent, Making, WarmAgents
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.config.reading import validated
from sidecar.environments.launch_spec import Tools
from sidecar.environments.local.launching.variables import remember_secrets
from sidecar.environments.machines import Machines
from sidecar.environments.protocol import Environment, EnvironmentSpec
from sidecar.events import FINAL_EVENTS, LEAD, AcpOutcome, ChildEvent
from sidecar.history.entries import Delegated
from sidecar.history.ledger import Ledger
from sidecar.history.rows import JobRow
from sidecar.history.seed import Seed
from sidecar.history.store import deletion
from sidecar.permissions.policy import Policy
from sidecar.pool.admission.admitter import Admitter
from sidecar.pool.admission.granting import Admission
from sidecar.pool.admission.spending import Spending
from sidecar.pool.capacity import Capacity
from sidecar.pool.consent import Consent
from sidecar.pool.inbox import Inbox
from sidecar.pool.job import Job, JobContext, JobResult, stop_all
from sidecar.pool.mailbox import Mailbox
from sidecar.pool.questions import Questions
from sidecar.pool.roster import Roster, cut_short
from sidecar.pool.summary import ChildState, state_of
from sidecar.pool.turns import Turns
from sidecar.pool.worktrees import Worktrees
from sidecar.workspaces.manager import WorkspaceManager


@dataclass
class SharedServices:
    config: Config
    ledger: Ledger
    issue_tools: Callable[["ChildPool", str, AcpEngineSpec], AbstractAsyncContextManager[Tools]]
    """Gives an agent, by its id and engine, a way back to the pool for as long as the block lasts."""
    breakers: Breakers = field(default_factory=Breakers)


class ChildPool:
    def __init__(self, services: SharedServices, context: SessionContext, tasks: TaskGroup) -> None:
        self.config = services.config
        self.ledger = services.ledger
        self.breakers = services.breakers
        self.context = context
        self.listeners: list[Callable[[ChildEvent], None]] = []
        self.watchers: list[Callable[[str], None]] = []
        """Told the id of a child that has moved, which it does before it has any event."""
        self._services = services
        self._tasks = tasks
        self._change = Signal()
        self._questions = Questions(context)
        self._spending = Spending(self.config.limits.session_cost_usd, self.running)
        self._inbox = Inbox()
        self._children = self._child_context()
        self._roster: Roster = Roster(self.ledger, self._children, self._inbox.children)
        self._admitter = Admitter(self._children, self._roster, self._questions)
        self._capacity: Capacity = Capacity(self._children, self._roster, self._spending, lambda: self._is_cancelled)
        self._turns = Turns(
            self._children,
            self.ledger,
            self._roster,
            self._inbox,
            self._admitter,
            self._questions,
            self._capacity,
            self._reopener_for,
        )
        consent = Consent(self._children, self._roster, self._questions)
        self.worktrees = Worktrees(self._children, self._roster, consent, self._send_back)
        """`diff`, `apply`, `land`, `undo` and `discard`."""
        self._for_jobs = JobContext(
            self._children,
            self.ledger,
            self._inbox,
            self.worktrees,
            self._change,
            lambda: self._is_cancelled,
            self.submit,
            self.send,
            self._questions.answer_to,
        )
        self._jobs: dict[str, Job] = {}
        """Those that are not done."""
        self._is_cancelled = False
        self._last_activity = time.monotonic()
        self._seq = 0

    def _child_context(self) -> ChildContext:
        manager = WorkspaceManager(self.ledger.folder)
        return ChildContext(
            config=self.config,
            session=self.context,
            manager=manager,
            machines=Machines(self.config, manager),
            baselines=Baselines(self.ledger.folder),
            breakers=self.breakers,
            warm=WarmAgents(self.config.children, self._tasks),
            tasks=self._tasks,
            emit=self.emit,
            tools_for=self.issue_tools,
            worktree_around=lambda child_id: self._roster.worktree_around(child_id),
            require_yes=self._questions.require_yes,
            take_slot=lambda child_id: self._capacity.slots_of(self._roster.present[child_id].grant.on).take(child_id),
            cancel_lifted=self._cancel_lifted,
            results_due=self._results_due,
            deliveries=lambda child_id: self.mailbox(child_id).deliveries(),
            end_round=self._end_round,
            changed=self._on_change,
            run_plan=self._run_plan,
            spent=self._spending.add,
        )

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
        self._change.fire()

    async def changed(self) -> None:
        await self._change.wait()

    # Looking

    def running(self) -> list[ChildSupervisor]:
        return self._roster.running()

    def child(self, child_id: str) -> ChildSupervisor | None:
        """One that is in memory, as each is while it runs and while its events are told."""
        return self._roster.present.get(child_id)

    async def find(self, caller: str, child_id: str) -> ChildSupervisor:
        """By a child's id, or by a job's for its best attempt. Raises Refused unless it is below `caller`."""
        return await self._roster.find(caller, child_id)

    async def find_job(self, caller: str, name: str) -> Job | None:
        """One that is not done, by its name, its id or the id of one of its attempts."""
        for job in self._jobs.values():
            if is_below(name, caller) and name in job.row.attempts:
                return job
        row = None
        if self._jobs:
            row = await self._roster.job_named(caller, name)
        return self._jobs.get(row.id) if row else None

    async def states(self, below: str = LEAD) -> list[ChildState]:
        return [state_of(row) for row in await self._roster.rows(below)]

    def mailbox(self, reader: str) -> Mailbox:
        return Mailbox(reader, self._inbox, self._roster, self.ledger, self._change)

    @property
    def is_cancelled(self) -> bool:
        """Whether the user has cancelled, and has not spoken since."""
        return self._is_cancelled

    @property
    def is_empty(self) -> bool:
        """Whether it has no child in memory."""
        return not self._roster.present

    @property
    def idle_s(self) -> float:
        """For how long no child has been running."""
        if self.running():
            return 0
        return time.monotonic() - self._last_activity

    # Jobs

    async def attempts_of(self, request: DelegateRequest) -> list[DelegateRequest]:
        """One for each engine and try, with its role's options."""
        if request.role:
            request = await anyio.to_thread.run_sync(with_role, request, self.config, self.context.roots[0])
        return request.attempts(self.config.engines)

    async def submit(
        self,
        caller: str,
        attempts: Sequence[DelegateRequest],
        *,
        by_user: bool = False,
        seed: Seed | None = None,
        ask_s: float | None = None,
    ) -> Job:
        """`attempts` differ only in engine and model. Raises what concerns them all, such as a refusal."""
        request = attempts[0]
        in_plan = request.implied.in_plan
        is_several = len(attempts) > 1
        if request.detach:
            raise Refused("only the user can detach a job; use `background`")
        if is_several and not (by_user or in_plan):
            self._capacity.require_room(caller, self._capacity.depth_below(caller), more=len(attempts) - 1)
        if request.plan is None:
            granted = await self._admitter.admit(caller, attempts, by_user=by_user, seed=seed, ask_s=ask_s)
        else:
            granted, request = await self._admit_plan(caller, request, by_user=by_user, ask_s=ask_s)
            attempts = [request]
        row = JobRow(self.context.session.id, caller, one_line(masked(request.task[:4000]), 200), name=request.name)
        if in_plan:
            row.settings = {"task": in_plan.name, "digest": in_plan.digest}
        granted = granted.granting(job=row.id)
        is_queued = request.queue and self._capacity.slots_of(request.on).are_full
        started: list[ChildSupervisor | SidecarError] = []
        for attempt in attempts:
            try:
                started.append(
                    self._turns.start(caller, attempt, granted, queue=is_several or is_queued or bool(in_plan))
                )
            except SidecarError as error:
                if not is_several:
                    raise
                started.append(error)
        ranks = bool(granted.grant.check and granted.grant.in_worktree and (is_several or request.apply))
        return self._begin(
            Job(row, request, self._for_jobs, by_user=by_user, is_queued=is_queued), started, ranks=ranks
        )

    def _begin(self, job: Job, attempts: list[ChildSupervisor | SidecarError], *, ranks: bool) -> Job:
        self._jobs[job.id] = job
        job.begin(attempts, ranks=ranks)
        self._tasks.start_soon(self._run_job, job)
        self.notify()
        return job

    async def _reopener(self, row: JobRow, asked: DelegateRequest | None = None) -> Callable[[], Job]:
        """What has a finished job wait for its attempts again, and do what it was to do. `asked` may ask for more."""
        attempts: list[ChildSupervisor | SidecarError] = [await self.find(LEAD, each) for each in row.attempts]
        request = DelegateRequest(task=row.task or RESUME, **row.settings.get("request", {}))
        if asked and asked.apply:
            request = request.model_copy(update={"apply": True, "branch": asked.branch})

        def reopen() -> Job:
            if row.id in self._jobs:
                return self._jobs[row.id]
            row.state = "waiting"
            row.is_ranked = False
            job = Job(row, request, self._for_jobs, by_user=bool(row.settings.get("by_user")), is_queued=True)
            return self._begin(job, attempts, ranks=bool(row.settings.get("ranks") or request.apply))

        return reopen

    async def _reopener_for(self, child: ChildSupervisor) -> Callable[[], Job] | None:
        goes_on = child.grant.plan or child.grant.in_plan or (child.outcome and child.outcome.question)
        if goes_on and child.grant.job not in self._jobs and (job := await self._job_of(child)):
            return await self._reopener(job)
        return None

    async def _job_of(self, child: ChildSupervisor) -> JobRow | None:
        return await self._roster.job_named(LEAD, child.grant.job) if child.grant.job else None

    # Plans

    async def _admit_plan(
        self,
        caller: str,
        request: DelegateRequest,
        *,
        by_user: bool,
        ask_s: float | None,
        approved: tuple[str, ...] = (),
    ) -> tuple[Admission, DelegateRequest]:
        """With the request for the plan as a whole."""
        from sidecar.pool.plans.admission import PlanAdmitter, title_of, written_plan

        reading = partial(written_plan, request, self.context.roots[0], by_user=by_user)
        plan, locate = await anyio.to_thread.run_sync(reading)
        admitter = PlanAdmitter(self._children, self._admitter, self._questions, caller)
        granted = await admitter.weigh(plan.model_copy(update={"approved": approved}), locate, request)
        self._capacity.require_room(
            caller, self._capacity.depth_below(caller), by_user=by_user, is_counted=not by_user, more=admitter.attempts
        )
        own = request.model_dump(include={"name", "apply", "branch", "background", "queue"})
        return await admitter.approved(granted, request, ask_s), DelegateRequest(
            task=request.task or title_of(plan), **own
        )

    async def validated_plan(self, request: DelegateRequest) -> Plan:
        """The user's plan, found free of faults. Nothing is started or asked."""
        from sidecar.pool.plans.admission import PlanAdmitter, written_plan

        plan, locate = written_plan(request, self.context.roots[0], by_user=True)
        await PlanAdmitter(self._children, self._admitter, self._questions, LEAD).weigh(plan, locate, request)
        return plan

    async def resume(self, child_id: str, asked: DelegateRequest) -> Job:
        """The user has a plan go on, as its file now stands. `asked` has the options that they give now."""
        child = await self.find(LEAD, child_id)
        plan = child.grant.plan
        row = await self._job_of(child)
        if not (plan and row):
            raise Refused("that is no plan; `send` lets a child go on")
        child.require_idle()
        file = asked.plan or (plan.file if plan.file and os.path.exists(plan.file) else None)
        typed = {name: getattr(asked, name) for name in asked.model_fields_set} | {"plan": file or plan.written()}
        request = validated(DelegateRequest, overridden(plan.given, typed), "run").implying(**vars(asked.implied))
        granted, _ = await self._admit_plan(LEAD, request, by_user=True, ask_s=None, approved=plan.approved)
        grant = granted.grant.model_copy(update={"job": row.id})
        reopen = await self._reopener(row, asked)
        update = await self._turns.update_for(child, FollowUp(RESUME))
        child.follow_up(LEAD, FollowUp(RESUME, update), grant, by_user=True, queue=True)
        self._turns.count(child, has_queued=True)
        return reopen()

    async def _run_plan(self, child_id: str) -> AcpOutcome:
        from sidecar.pool.plans.running import PlanContext, PlanRun

        context = PlanContext(self._for_jobs, self._roster, self._jobs.get, self._reopener)
        return await PlanRun(self._roster.present[child_id], context).run()

    async def _run_job(self, job: Job) -> None:
        try:
            await job.run()
        finally:
            del self._jobs[job.id]
            self.notify()

    async def result(self, job: Job) -> JobResult:
        """Wait for a job as a program does, which needs no other delivery. Cancelling the wait stops the job."""
        try:
            await job.launched()
            await job.ended()
        except anyio.get_cancelled_exc_class():
            self.ledger.hurry()
            with anyio.CancelScope(shield=True):
                await job.stop()
            raise
        return JobResult(
            [each if isinstance(each, SidecarError) else await self.outcome(each) for each in job.attempts]
        )

    async def outcome(self, child: ChildSupervisor) -> AcpOutcome:
        """The same for one turn. Raises what kept it from starting."""
        try:
            await child.launched()
            while child.outcome is None:
                await child.ended()
        except anyio.get_cancelled_exc_class():
            self.ledger.hurry()
            with anyio.CancelScope(shield=True):
                await self.stop([child])
            raise
        outcome = child.outcome
        self._inbox.drop(child)
        await self.ledger.flush()  # a turn is durable before it is answered
        return outcome

    async def until_idle(self) -> None:
        while self.running() or self._jobs:
            await self.changed()

    # Turns

    async def send(
        self, caller: str, child_id: str, message: FollowUp, *, by_user: bool = False, ask_s: float | None = None
    ) -> ChildSupervisor:
        """Steer a running child, or give a finished one another turn. `ask_s` bounds a question to the user."""
        return await self._turns.send(caller, child_id, message, by_user=by_user, ask_s=ask_s)

    async def _send_back(self, caller: str, child_id: str, message: FollowUp, ask_s: float | None) -> AcpOutcome:
        return await self.outcome(await self.send(caller, child_id, message, by_user=ask_s is None, ask_s=ask_s))

    async def stop(self, children: Iterable[ChildSupervisor]) -> None:
        """Returns when they and their process trees have ended."""
        await stop_all(list(children))

    def _on_change(self, child_id: str, ended: bool) -> None:
        """An end is one step, so one commit holds the outcome, its delivery and its entry in the parent's record."""
        if ended:
            self._on_end(self._roster.present[child_id])
        for watcher in self.watchers:
            watcher(child_id)
        self.notify()

    def _on_end(self, child: ChildSupervisor) -> None:
        self._capacity.release(child)
        if child.outcome is None:  # an engine that cannot start creates no child
            del self._roster.present[child.id]
            self.ledger.write(*deletion(self.context.session.id, child.record.row.id))
            return
        if not child.grant.plan:
            self._spending.add(child.engine, None)
        self._inbox.post(child)
        if record := self._roster.record_of(child.parent):
            record.append(Delegated(task=child.task, outcome=child.outcome))
        self.emit(FINAL_EVENTS[child.outcome.status](child_id=child.id, outcome=child.outcome))
        self._last_activity = time.monotonic()
        self._roster.trim(keep=child)

    async def _results_due(self, parent: str, has_mail: Callable[[], object]) -> None:
        mailbox = self.mailbox(parent)
        while mailbox.expected and not (has_mail() or mailbox.waiting):
            await self.changed()

    def _end_round(self, parent: str, delivered: bool, agent: Agent | None) -> None:
        self.mailbox(parent).end_round(delivered=delivered, agent=agent)

    # The lead

    def open_lead_environment(
        self, engine: AcpEngineSpec, policy: Policy | None
    ) -> AbstractAsyncContextManager[Environment]:
        spec = EnvironmentSpec(LEAD, policy, self.context.roots, engine=engine)
        return self._children.machines.local.open_environment(spec)

    def engine_state(self, agent_id: str) -> Path:
        return self._children.manager.engine_states(self.context.session.id) / agent_id

    def issue_tools(self, agent_id: str, engine: AcpEngineSpec) -> AbstractAsyncContextManager[Tools]:
        return self._services.issue_tools(self, agent_id, engine)

    def keep_agent(self, make: Making) -> LiveAgent:
        """It lives until it is ended, and at most as long as the pool."""
        return LiveAgent(self._tasks, make)

    # The user

    def new_epoch(self) -> None:
        """The user has spoken."""
        self._capacity.new_epoch()
        self._is_cancelled = False
        self.notify()

    def in_foreground(self) -> list[ChildSupervisor]:
        """The lead's running children that are not in the background."""
        return [child for child in self.running() if child.parent == LEAD and not child.progress.background]

    def cancel(self) -> None:
        """Void open questions, stop the lead's foreground children, and hold back what would follow."""
        self._is_cancelled = True
        self.ledger.hurry()
        self._questions.void()
        for job in self._jobs.values():
            if job.row.state == "ranking" and not job.request.background:
                job.stop_comparing()
        for child in (*self.in_foreground(), *self._reserved()):
            child.stop()

    def _reserved(self) -> list[ChildSupervisor]:
        return [child for child in self._roster.present.values() if child.state is State.RESERVED]

    async def _cancel_lifted(self) -> None:
        while self._is_cancelled:
            await self.changed()

    # The session

    def reserve_ids(self, up_to: str) -> None:
        """No new child gets this id, nor a lower one."""
        self._roster.reserve(up_to)

    async def restore(self) -> None:
        """Take up a stored session: no child is running, and what was not delivered still will be."""
        session = self.context.session
        rows = await self._roster.rows()
        if session.kind != "mcp":  # there a restart is the user's only way to begin afresh
            self._spending.restore(rows)
        for child_id in (*session.settings.get("ids_taken", ()), *(row.child_id for row in rows)):
            self._roster.reserve(child_id)
        for row in rows:
            if row.outcome is None or row.delivery in ("waiting", "offered") or row.terms.get("unread"):
                self._inbox.restore(child := await self._roster.recall(row))
                if child.outcome is None:
                    child.conclude(await cut_short(child))
        for job in await self.ledger.read(lambda store: store.jobs(session.id)):
            if job.state != "done":
                job.state = "done"
                self.ledger.save(job)

    async def close(self) -> None:
        """Stop every child, and wait for it. Cannot be cancelled."""
        self._is_cancelled = True
        for job in self._jobs.values():
            job.stop_comparing()
        manager = self._children.manager
        with anyio.CancelScope(shield=True):
            await self.stop([*self.running(), *self._reserved()])
            await self._children.warm.close()
            if not manager.stores:
                await anyio.to_thread.run_sync(remove_tree, manager.engine_states(self.context.session.id))


@asynccontextmanager
async def open_pool(services: SharedServices, context: SessionContext) -> AsyncIterator[ChildPool]:
    remember_secrets(os.environ)
    async with task_group() as tasks:
        pool = ChildPool(services, context, tasks)
        try:
            yield pool
        finally:
            await pool.close()
