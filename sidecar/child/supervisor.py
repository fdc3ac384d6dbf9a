"""The one owner of a child's state. Others call `stop`, `send`, `follow_up`, `reserve` and `wait_for`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.agents.budget import Budget
from sidecar.agents.questions import INVITATION, closing_question, ending_with
from sidecar.agents.runner import Prompt, note
from sidecar.agents.spec import AgentCallbacks, Answer
from sidecar.agents.turn import CANCELLED, Ending, past_time
from sidecar.base import awake, log
from sidecar.base.errors import AcpUnavailable, Refused, SidecarError, explained
from sidecar.base.redact import masked
from sidecar.base.tasks import first_of, task_group
from sidecar.brief.answers import AnswerJudge
from sidecar.checks.check import Check
from sidecar.child.child import Child, is_below, require_idle
from sidecar.child.context import ChildContext
from sidecar.child.failover import with_failover
from sidecar.child.grant import FollowUp, Grant, Terms
from sidecar.child.live_agent import LiveAgent
from sidecar.child.outcome import bare_outcome, ending_for, merge_legs, unless_changed
from sidecar.child.prepare import Preparation, operations_of
from sidecar.child.prompting import first_prompt, missed_history, working_terms
from sidecar.child.state import ENDED, STOPPABLE, Move, State, after
from sidecar.child.work import state_of_work
from sidecar.events import AcpOutcome, Ask, ChildResumed, ChildSpawned, Ranking
from sidecar.history.entries import Prompted, TurnEnded
from sidecar.history.record import Record
from sidecar.history.rows import new_id
from sidecar.process.bounds import grouped
from sidecar.sandbox.bubblewrap import lost_a_mount_point

if TYPE_CHECKING:
    from sidecar.checks.checker import Checker
    from sidecar.checks.examination import Examination

_T = TypeVar("_T")
_AT_WORK = (State.WORKING, State.CHECKING, State.CLOSING)  # here an agent gets its grace, and is not cut off


def _checker_for(child: Child, check: Check, context: ChildContext) -> Checker:
    from sidecar.checks.checker import Checker, CheckerContext

    manager = context.manager
    is_first_turn = not child.progress.spent
    given = CheckerContext(
        baselines=context.baselines,
        job=child.grant.job if is_first_turn and child.grant.in_worktree else new_id(),
        machine=child.grant.on,
        policy=child.grant.policy,
        is_attempt=child.grant.in_worktree,
        logs=manager.engine_states(context.session.session.id) / "logs" if manager.stores else None,
        tell=context.session.tell,
        is_stopping=lambda: child.stopping,
    )
    return Checker(check, given)


class _Turn:
    """What lasts from a task or a follow-up to its outcome."""

    def __init__(self, child: Child, context: ChildContext, *, known: bool) -> None:
        self.preparation = Preparation(child, context)
        self.budget = Budget(context.config.limits.idle_s)
        self.checker: Checker | None = None
        if child.grant.check and not child.grant.plan:
            self.checker = _checker_for(child, child.grant.check, context)
        self.judge = AnswerJudge(child.grant.brief)
        self.scope = anyio.CancelScope()
        self.last_check = anyio.CancelScope()
        self.known = known
        """The child's id has been given out, so even a failure to start must end in an outcome."""
        self.stop: Ending | None = None
        self.start_error: SidecarError | None = None
        self.messages: list[str] = []
        self.legs: list[AcpOutcome] = []
        self.answers: list[str] = []
        self.question: str | None = None
        self.engines = 1
        """How many it has gone to."""
        self.prompted = False
        self.queues = False

    @property
    def unaccounted(self) -> bool:
        """Whether it ends before the latest engine has a leg to show."""
        return len(self.legs) < self.engines


class ChildSupervisor(Child):
    def __init__(
        self, record: Record, terms: Terms, context: ChildContext, running: Callable[[], list[ChildSupervisor]]
    ) -> None:
        """A new one, or a stored one if the record has a task. `running` gives the session's running children."""
        super().__init__(record, terms, State.IDLE if record.row.task is not None else State.APPROVING)
        self._context = context
        self._running = running
        self._turn = _Turn(self, context, known=True)
        self._processes: set[int] = set()
        self.examination: Examination | None = None
        """The latest one of its latest turn, for its job to cross with its rivals'."""

    # What others ask of it

    def begin(self, task: str, question: Ask | None, *, queue: bool = False) -> None:
        self._start_turn(task, question, known=False)
        self._turn.queues = queue

    def follow_up(self, caller: str, message: FollowUp, grant: Grant, *, by_user: bool, queue: bool = False) -> None:
        """Another turn, in the foreground. One that was stopped before it had been given its task gets that first."""
        if message.update is not None:
            self.progress.update = message.update
        self.grant = grant
        self._move(Move.QUEUE if queue else self._first_move)
        self.progress.background = False
        self.progress.by_user = by_user
        self.progress.reports_to = caller
        self._start_turn(message.text if self.record.seq else f"{self.task}\n\n{message.text}", None, known=True)

    @property
    def _first_move(self) -> Move:
        return Move.PREPARE if self.progress.unsent or self.progress.update is not None else Move.START

    async def launched(self, ask_s: float | None = None, handshake_s: float | None = None) -> None:
        """Wait for its approval and handshake, and raise what kept it from starting. A later failure is an outcome."""
        turn = self._turn
        begun = (State.WORKING, State.CHECKING, *ENDED)
        try:
            with awake.move_on_after(ask_s):
                await self.wait_for(*(set(State) - {State.APPROVING}))
                with awake.move_on_after(handshake_s):
                    if turn.prompted:
                        await anyio.lowlevel.checkpoint()
                    else:
                        await self.wait_for(*begun)
        finally:
            turn.known = True
        if self.state is State.DROPPED and turn.start_error:
            raise turn.start_error
        await self.record.ledger.flush()  # an id that has been given out is never given out again

    async def send(self, message: str) -> bool:
        """Whether its present turn takes the message, at once or with its next round."""
        if self.agent and await self.agent.steer(Prompted.of("user", message)):
            return True
        while self.state is State.CLOSING:  # it is too late for this turn, unless another engine carries it on
            await self.wait_for(State.SWITCHING, *ENDED)
        if self.running:
            self._turn.messages.append(message)
            self._context.changed(self.id, False)
        return self.running

    def stop(self, reason: Ending = CANCELLED) -> None:
        """It and all its descendants, at once. `ended` waits for their processes."""
        if self.state is State.RESERVED:
            self._turn.scope.cancel()
        if not self.running:
            return
        for child in (self, *self._below()):
            why = reason if child is self else CANCELLED
            at_work = child.state in _AT_WORK and not child.grant.plan
            child._turn.stop = child._turn.stop or why
            child._close()
            child._turn.last_check.cancel()
            if not at_work:
                child._turn.scope.cancel()
            elif child.agent:
                child.agent.stop(why)

    @property
    def stopping(self) -> bool:
        return self.running and self._turn.stop is not None

    @property
    def checker(self) -> Checker | None:
        """The checker of its present turn."""
        return self._turn.checker

    def reserve(self, scope: anyio.CancelScope) -> None:
        """Its worktree is to be applied, undone or discarded. `stop` cancels the scope. `release` ends that."""
        self.require_idle()
        self._move(Move.RESERVE)
        self._turn.scope = scope

    def release(self) -> None:
        self._move(Move.REST)

    def require_idle(self) -> None:
        if self.state is State.RESERVED:
            raise Refused(f"the worktree of child {self.id} is being applied or discarded already")
        require_idle(self.id, (child.id for child in self._running()))

    def conclude(self, outcome: AcpOutcome) -> None:
        """Also for a stored child that was running when its sidecar died."""
        self.outcome = outcome
        self.agent = None
        self.progress.spent.append(outcome.usage)
        self._context.changed(self.id, True)

    def rank(self, ranking: Ranking) -> None:
        """It is the best of several attempts."""
        self.outcome = self.outcome and self.outcome.model_copy(update={"ranking": ranking})

    # Its moves

    def _move(self, move: Move) -> None:
        self._enter(after(self.state, move))
        self._context.changed(self.id, False)

    async def _advance(self, move: Move) -> None:
        """A stop has moved it on already, and cancels whoever comes here."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._move(move)

    def _close(self) -> None:
        if self.state in STOPPABLE:
            self._move(Move.CLOSE)

    def _below(self) -> list[ChildSupervisor]:
        return [child for child in self._running() if is_below(child.id, self.id)]

    def _wind_down(self) -> None:
        """At its turn's end, or when its own runner stops it for a limit, a loop or a violation."""
        self._close()
        for child in self._below():
            child.stop()

    def _on_excess(self, limit: str) -> None:
        self.stop(Ending("budget", f"{self.engine} was stopped: {limit}. Raise that, or ask for less.", "limit"))

    # One turn

    def _start_turn(self, task: str, question: Ask | None, *, known: bool) -> None:
        self.record.row.task = task
        self.outcome = None
        self.began = time.monotonic()
        self._turn = _Turn(self, self._context, known=known)
        self._context.tasks.start_soon(self._run, question)

    async def _run(self, question: Ask | None) -> None:
        """Never raises, unless cancelled: one child's fault must not reach the others."""
        turn = self._turn
        context = self._context
        ending = None
        try:
            with turn.scope:
                async with grouped(self._processes) as bound:
                    context.machines.named(self.grant.on).limit(bound, self._on_excess)
                    await self._prepare(question)
                    if self.grant.plan:
                        await self._run_plan()
                    else:
                        await with_failover(context.config, context.breakers, self.engine, self._leg, self._switch)
        except Exception as error:
            if not isinstance(error, SidecarError):
                log.survived("a child could not be run", child=self.id)
                error = SidecarError(f"acp-sidecar could not run this child: {explained(error)}")
            turn.start_error = error
            ending = ending_for(error)
        finally:
            if ending or turn.unaccounted:
                turn.legs.append(bare_outcome(self.record.row, ending or turn.stop or CANCELLED))
            with anyio.CancelScope(shield=True):
                await self._finish()

    async def _run_plan(self) -> None:
        self._announce()
        await self._advance(Move.PROMPT)
        self._turn.prompted = True
        self.progress.unsent = None
        self.record.append(Prompted.of("user", self.task))
        self.save()
        self._turn.legs.append(await self._context.run_plan(self.id))

    async def _prepare(self, question: Ask | None) -> None:
        turn = self._turn

        async def in_time() -> None:
            await turn.budget.clock.run_out()
            self.stop(past_time("Making its worktree and diff", turn.budget.clock, "timeout"))

        if question:
            await self._context.require_yes(question, self._ask_s, f"the policy {self.record.row.policy}")
            self.progress.cleared_for = "all"
            self.save()
        if turn.queues:
            await self._advance(Move.QUEUE)
        if self.state is State.QUEUED:
            await self._context.take_slot(self.id)
        if self.state in (State.APPROVING, State.QUEUED):
            await self._advance(self._first_move)
        if self.state is State.PREPARING:
            with turn.budget.counting(self._timeout_s):
                await first_of(turn.preparation.prepare, in_time)
            await self._advance(Move.START)

    @property
    def _timeout_s(self) -> float:
        config = self._context.config
        asked = self.grant.timeout_s
        if self.grant.plan:
            return config.limits.timeout_s
        longest = config.engine(self.engine).timeout_s or config.limits.timeout_s
        if self.progress.by_user:
            return asked or longest
        return min(asked or longest, longest)

    @property
    def _ask_s(self) -> float | None:
        """Nobody is waiting for a background child, nor for those that work for one."""
        running = {each.id: each for each in self._running()}
        child = self
        while not child.progress.background and child.parent in running:
            child = running[child.parent]
        if not child.progress.background:
            return None
        return self._context.config.limits.ask_s

    async def _ask(self, question: Ask) -> Answer:
        """The clocks of its ancestors stand still too, since they are waiting for it."""
        assert self._context.session.ask
        with ExitStack() as pauses:
            for other in self._running():
                if is_below(self.id, other.id):
                    pauses.enter_context(other._turn.budget.clock.paused())
            return await self._context.session.ask(question)

    async def _leg(self, engine: str, shunned: bool, starts: int = 3) -> tuple[AcpOutcome, str | None]:
        """The turn on one engine. Its outcome is kept before anything else is waited for."""
        turn = self._turn
        context = self._context
        row = self.record.row
        opened_before = len(turn.preparation.environments)
        await anyio.lowlevel.checkpoint_if_cancelled()
        try:
            if shunned:
                await context.warm.end(self.id.__eq__)
                raise AcpUnavailable(f"{engine} failed a moment ago.")
            warm = await context.warm.woken(self.record)
            async with AsyncExitStack() as stack:
                stack.callback(context.end_round, self.id, False, None)
                live = warm or LiveAgent(context.tasks, self._new_agent)
                agent = await stack.enter_async_context(live.for_turn())
                self.agent = agent
                stack.callback(self._close)
                beside = await stack.enter_async_context(task_group())
                stack.callback(beside.cancel_scope.cancel)
                if self.grant.in_worktree:  # its baseline runs while it starts
                    await self._begin(agent, beside)
                if not warm:
                    await agent.start(earlier=row.native_id)
                if not self.grant.in_worktree:
                    await self._begin(agent, beside)
                prompt = await self._first_prompt(agent)
                self._announce()
                await self._advance(Move.PROMPT)
                turn.prompted = True
                self.progress.unsent = None
                self.save()
                with turn.budget.counting(self._timeout_s):
                    turn.legs.append(await agent.turn(prompt, self._next_round, budget=turn.budget))
                    await self._check_as_it_stands(agent)
                if turn.legs[-1].status == "completed" and not turn.stop:
                    await context.warm.offer(self.id, live)
        except AcpUnavailable as error:
            if starts > 1 and not turn.stop and lost_a_mount_point(str(error)):
                self._close()
                await self._start_again()
                return await self._leg(engine, shunned, starts - 1)
            turn.start_error = error
            turn.legs.append(bare_outcome(row, ending_for(error)))
        for environment in turn.preparation.environments[opened_before:]:
            if environment.failure:
                lost = Ending("crashed", environment.failure, "environment")
                if turn.legs[-1].status == "completed":  # which its history says by now
                    self.record.append(TurnEnded(status=lost.status, stop_reason=lost.stop_reason, error=lost.error))
                turn.legs[-1] = turn.legs[-1].model_copy(update={"status": "error", **vars(lost)})
        self._close()
        return turn.legs[-1], "cancelled" if turn.stop else turn.legs[-1].error_class

    async def _new_agent(self, stack: AsyncExitStack, tasks: TaskGroup) -> Agent:
        context = self._context
        session = context.session
        spec = await self._turn.preparation.agent_spec(stack, self._on_excess)
        has_users_files = await context.worktree_around(self.id) is None
        callbacks = AgentCallbacks(
            context.emit,
            ask=self._ask if session.ask else None,
            editor=session.editor if has_users_files else None,
            tool_bridge=session.tool_bridge,
            on_question=self._on_question if self._can_be_answered else None,
            on_stop=self._wind_down,
            on_cost=context.spent,
            ask_s=lambda: self._ask_s,
        )
        return Agent(spec, callbacks, self.record, tasks)

    @property
    def _can_be_answered(self) -> bool:
        """An agent that has started it can, and the user where there is a way to reach them."""
        return self._context.session.takes_questions or not self.progress.by_user

    def _on_question(self, question: str) -> None:
        if not self._turn.stop:
            self._turn.question = question
            self.stop(ending_with(question))

    async def _begin(self, agent: Agent, tasks: TaskGroup) -> None:
        turn = self._turn
        await turn.preparation.begin(agent.spec.environment)
        if turn.checker and turn.preparation.workspace:
            turn.checker.begin(agent, turn.preparation.workspace, tasks)
        if turn.preparation.workspace and agent.spec.config.circuit.profile == "balanced":
            look = partial(state_of_work, agent.spec.environment, turn.preparation.workspace)
            tasks.start_soon(agent.watch_files, look, self.grant.in_worktree and not self.progress.spent)

    async def _check_as_it_stands(self, agent: Agent) -> None:
        """After a stop by the circuit. The work may be done, and whoever gets the outcome should know."""
        turn = self._turn
        stop = agent.latest_turn.stop
        if not (turn.checker and stop and stop.stop_reason == "no_progress") or turn.stop:
            return
        with turn.last_check:
            await turn.checker.check_unanswered(agent)
        if turn.stop:
            turn.legs[-1] = turn.legs[-1].model_copy(update={"status": turn.stop.status, **vars(turn.stop)})

    async def _first_prompt(self, agent: Agent) -> Prompt:
        turn = self._turn
        preparation = turn.preparation
        environment = agent.spec.environment
        words: list[Prompted] = []
        if environment.briefing and not agent.holds_history:
            terms = working_terms(agent.spec, self._timeout_s, has_own_files=self.grant.in_worktree)
            words.append(note(f"{environment.briefing} {terms}"))
        if self._can_be_answered and not agent.holds_history:
            words.append(note(INVITATION))
        words += preparation.news
        if turn.checker:
            words += await turn.checker.briefing(agent)
        history = await missed_history(self, agent)
        if history and len(preparation.environments) == 1:
            agent.remark(f"{self.engine} could not reload its session, so it was given the history as background.")
        words += self.grant.brief.words(knows_role=agent.holds_history or agent.has_system_prompt)
        words += await self._context.deliveries(self.id)
        return first_prompt(self, agent, history, preparation.background, words, taking_over=turn.prompted)

    def _announce(self) -> None:
        turn = self._turn
        row = self.record.row
        if self.progress.spent and not turn.legs:
            self._context.emit(ChildResumed(child_id=self.id))
        else:
            spawned = ChildSpawned(
                child_id=self.id,
                engine=self.engine,
                task=self.task,
                policy=row.policy,
                sandboxed=self.sandboxed,
                depth=self.id.count("."),
                record_id=row.id,
            )
            self._context.emit(spawned)
        turn.known = True

    async def _next_round(self) -> Prompt:
        """Its turn goes on while it has messages to read, or children of its own to hear from."""
        turn = self._turn
        context = self._context
        self._move(Move.ANSWER)
        context.end_round(self.id, True, self.agent)
        await context.results_due(self.id, lambda: turn.messages)
        results: Prompt = await context.deliveries(self.id)
        if self.agent and not (results or turn.messages) and (question := closing_question(self.agent.last_words)):
            turn.question = question
            self._close()
            return ()
        if turn.checker and self.agent and not (results or turn.messages):
            results = await turn.checker.feedback(self.agent)
            if results:
                turn.answers.append(self.agent.answer_so_far)
        if self.agent and not (results or turn.messages):
            results = await turn.judge.feedback(self.agent)
        if self.state is State.CLOSING or not (results or turn.messages):
            self._close()
            return ()
        messages = turn.messages
        turn.messages = []
        if messages and self.agent:
            turn.answers.append(self.agent.answer_so_far)
        self._move(Move.PROMPT)
        return [*results, *(Prompted.of("user", text) for text in messages)]

    async def _switch(self, engine: str, failure: AcpOutcome) -> None:
        self._turn.engines += 1
        await self._start_again()
        self._turn.start_error = None
        self._change_engine(engine, failure)

    async def _start_again(self) -> None:
        await self._advance(Move.SWITCH)
        await self._context.cancel_lifted()
        await self._advance(Move.START)

    async def _finish(self) -> None:
        turn = self._turn
        context = self._context
        row = self.record.row
        self._wind_down()
        for child in self._below():
            await child.ended()
        if turn.start_error and not turn.known and row.worktree:
            with suppress(SidecarError):  # `prune` finds it
                await (await operations_of(self, context)).discard()
        if turn.start_error and not turn.known:  # its id may have been given out during the discard
            self._move(Move.DROP)
            return context.changed(self.id, True)
        outcome = merge_legs(turn.legs, turn.answers)
        files, notes = await self._changes(outcome)
        if not (row.worktree and self.progress.spent):  # there, the files may be those of an earlier turn
            outcome = unless_changed(outcome, files)
        if turn.question and (outcome.status == "completed" or outcome.error_class == "question"):
            asking = {"status": "error", "question": masked(turn.question), **vars(ending_with(masked(turn.question)))}
            outcome = outcome.model_copy(update=asking)
        elif self.grant.plan:
            outcome = outcome.model_copy(update={"tasks": list(self.plan_tasks.values())})
            self.record.append(TurnEnded(status=outcome.status, stop_reason=outcome.stop_reason, error=outcome.error))
        elif turn.checker:
            outcome = await turn.checker.verdict(outcome)
            notes += turn.checker.notes
            self.progress.checked = turn.checker.digest
            self.examination = turn.checker.examination
        outcome = await turn.judge.verdict(outcome, self.record)
        if self.agent and self.agent.latest_turn.lacked_a_yes and context.session.when_denied:
            notes.append(context.session.when_denied)
        if turn.messages:
            notes.append(f"It ended before it had read {len(turn.messages)} message(s) sent to it.")
        self._move(Move.REST)
        self._turn = _Turn(self, context, known=True)  # a long answer is not held twice
        self.conclude(outcome.model_copy(update={"changed_files": sorted(files), "notes": list(dict.fromkeys(notes))}))

    async def _changes(self, outcome: AcpOutcome) -> tuple[set[str], list[str]]:
        """The files that the turn has changed, and all notes so far."""
        preparation = self._turn.preparation
        row = self.record.row
        files = {name for each in preparation.environments for name in each.changed_files}
        notes = [
            *outcome.notes,
            *preparation.notes,
            *(words for each in preparation.environments for words in each.notes),
        ]
        if preparation.workspace:
            with suppress(SidecarError, OSError):
                files = await anyio.to_thread.run_sync(preparation.workspace.changed_files, files)
        files.update(outcome.changed_files)
        if not row.worktree:
            return files, notes
        try:
            work = await (await operations_of(self, self._context)).summary(row.id)
        except SidecarError as error:
            return files, [*notes, f"The changes in its worktree, {row.worktree['path']}, could not be read: {error}"]
        in_added_folders = {name for name in files if os.path.isabs(name) and self.grant.added}
        return in_added_folders.union(work.files), notes + work.notes
