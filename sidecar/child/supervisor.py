"""The one owner of a child's state. Others call `stop`, `send`, `follow_up`, `settle` and `wait_for`."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import TYPE_CHECKING, TypeVar

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.agents.budget import Budget
from sidecar.agents.runner import Prompt
from sidecar.agents.spec import AgentCallbacks, Answer
from sidecar.agents.turn import CANCELLED, Ending, past_time
from sidecar.base import awake, log
from sidecar.base.errors import AcpUnavailable, Refused, SidecarError, explained
from sidecar.base.tasks import first_of, to_the_end
from sidecar.brief.answers import AnswerJudge
from sidecar.child.child import Child, Terms, is_below, require_idle
from sidecar.child.context import ChildContext
from sidecar.child.failover import with_failover
from sidecar.child.live_agent import LiveAgent
from sidecar.child.outcome import bare_outcome, ending_for, merge_attempts, unless_changed
from sidecar.child.prepare import SetUp, operations_of
from sidecar.child.state import ENDED, STOPPABLE, Move, State, after
from sidecar.events import AcpOutcome, Ask, ChildResumed, ChildSpawned, Ranking
from sidecar.history.entries import Prompted
from sidecar.history.record import Record
from sidecar.process.bounds import grouped
from sidecar.sandbox.bubblewrap import lost_a_mount_point
from sidecar.workspaces.layout.layout import Layout

if TYPE_CHECKING:
    from sidecar.child.checks import Checker
    from sidecar.workspaces.operations import WorktreeOperations

_T = TypeVar("_T")
_AT_WORK = (State.WORKING, State.CHECKING, State.CLOSING)  # here an agent gets its grace, and is not cut off


class _Turn:
    """What lasts from a task or a follow-up to its outcome."""

    def __init__(self, child: Child, context: ChildContext, *, known: bool) -> None:
        self.set_up, self.budget = SetUp(child, context), Budget(context.config.limits.idle_s)
        self.checker: Checker | None = None
        if child.terms.check:
            from sidecar.child import checks

            self.checker = checks.Checker(child.terms.check, child, context, self.set_up)
        self.judge = AnswerJudge(child.terms.brief)
        self.scope = anyio.CancelScope()
        self.known = known
        """The child's id has been given out, so even a failure to start must end in an outcome."""
        self.stop: Ending | None = None
        self.start_error: SidecarError | None = None
        self.messages: list[str] = []
        self.attempts: list[AcpOutcome] = []
        self.answers: list[str] = []
        self.engines = 1
        """How many it has gone to."""
        self.prompted = self.queues = False

    @property
    def unaccounted(self) -> bool:
        """Whether it ends before the latest engine has an attempt to show."""
        return len(self.attempts) < self.engines


class ChildSupervisor(Child):
    def __init__(
        self, record: Record, terms: Terms, context: ChildContext, running: Callable[[], list[ChildSupervisor]]
    ) -> None:
        """A new one, or a stored one if the record has a task. `running` gives the session's running children."""
        super().__init__(record, terms, State.IDLE if record.row.task is not None else State.APPROVING)
        self._context, self._running, self._turn = context, running, _Turn(self, context, known=True)
        self._processes: set[int] = set()

    # What others ask of it

    def begin(self, task: str, question: Ask | None, *, queue: bool = False) -> None:
        self._start_turn(task, question, known=False)
        self._turn.queues = queue

    def follow_up(self, caller: str, message: str, *, by_user: bool) -> None:
        """Another turn, in the foreground. One that was stopped before it had been given its task gets that first."""
        self._move(Move.PREPARE if self.terms.unsent else Move.START)
        self.amend(background=False, by_user=by_user, reports_to=caller)
        self._start_turn(message if self.record.seq else f"{self.task}\n\n{message}", None, known=True)

    async def launched(self, ask_s: float | None = None, handshake_s: float | None = None) -> None:
        """Wait for its approval and handshake, and raise what kept it from starting. A later failure is an outcome."""
        turn, begun = self._turn, (State.WORKING, State.CHECKING, *ENDED)
        try:
            with awake.move_on_after(ask_s):
                await self.wait_for(*(set(State) - {State.APPROVING}))
                with awake.move_on_after(handshake_s):
                    await (anyio.lowlevel.checkpoint() if turn.prompted else self.wait_for(*begun))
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
        for child in (self, *self._below()) if self.running else ():
            why, at_work = reason if child is self else CANCELLED, child.state in _AT_WORK
            child._turn.stop = child._turn.stop or why
            child._close()
            if not at_work:
                child._turn.scope.cancel()
            elif child.agent:
                child.agent.stop(why)

    @property
    def stopping(self) -> bool:
        return self.running and self._turn.stop is not None

    @property
    def checker(self) -> Checker | None:
        """Of its present turn."""
        return self._turn.checker

    async def settle(self, action: Callable[[WorktreeOperations], Awaitable[_T]]) -> _T:
        """Apply, undo or discard its worktree. If the caller is cancelled it goes on; `stop` ends it while it waits."""

        async def settle() -> _T:
            try:
                await self._context.warm.end(lambda other: other == self.id or is_below(other, self.id))
                with self._turn.scope:
                    return await action(await operations_of(self, self._context))
                raise Refused("it was cancelled, and nothing was changed")
            finally:
                self._move(Move.REST)

        self.require_idle()
        self._move(Move.RESERVE)
        self._turn.scope = anyio.CancelScope()
        return await to_the_end(self._context.tasks, settle())

    def require_idle(self) -> None:
        if self.state is State.RESERVED:
            raise Refused(f"the worktree of child {self.id} is being applied or discarded already")
        require_idle(self.id, (child.id for child in self._running()))

    def conclude(self, outcome: AcpOutcome) -> None:
        """Also for a stored child that was running when its sidecar died."""
        self.outcome, self.agent = outcome, None
        self.amend(spent=[*self.terms.spent, outcome.usage])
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
        self.record.row.task, self.outcome, self.began = task, None, time.monotonic()
        self._turn = _Turn(self, self._context, known=known)
        self._context.tasks.start_soon(self._run, question)

    async def _run(self, question: Ask | None) -> None:
        """Never raises, unless cancelled: one child's fault must not reach the others."""
        turn, context, ending = self._turn, self._context, None
        try:
            with turn.scope:
                limits = context.config.limits
                async with grouped(self._processes) as bound:
                    if not self.terms.on:  # else the worker does
                        bound(limits.max_memory_mb, limits.max_processes, self._on_excess)
                    await self._prepare(question)
                    await with_failover(context.config, context.breakers, self.engine, self._attempt, self._switch)
        except Exception as error:
            if not isinstance(error, SidecarError):
                log.survived("a child could not be run", child=self.id)
                error = SidecarError(f"acp-sidecar could not run this child: {explained(error)}")
            turn.start_error, ending = error, ending_for(error)
        finally:
            if ending or turn.unaccounted:
                turn.attempts.append(bare_outcome(self.record.row, ending or turn.stop or CANCELLED))
            with anyio.CancelScope(shield=True):
                await self._finish()

    async def _prepare(self, question: Ask | None) -> None:
        turn = self._turn

        async def in_time() -> None:
            await turn.budget.clock.run_out()
            self.stop(past_time("Making its worktree and diff", turn.budget.clock, "timeout"))

        if question:
            await self._context.require_yes(question, self._ask_s, f"the policy {self.record.row.policy}")
            self.amend(cleared_for="all")
            self.save()
        if turn.queues:
            await self._advance(Move.QUEUE)
            await self._context.place_free(self.id)
        if self.state in (State.APPROVING, State.QUEUED):
            await self._advance(Move.PREPARE)
        if self.state is State.PREPARING:
            with turn.budget.counting(self._timeout_s):
                await first_of(turn.set_up.prepare, in_time)
            await self._advance(Move.START)

    @property
    def _timeout_s(self) -> float:
        config, asked = self._context.config, self.terms.timeout_s
        longest = config.engine(self.engine).timeout_s or config.limits.timeout_s
        return (asked or longest) if self.terms.by_user else min(asked or longest, longest)

    @property
    def _ask_s(self) -> float | None:
        """Nobody is waiting for a background child, nor for those that work for one."""
        running, child = {each.id: each for each in self._running()}, self
        while not child.terms.background and child.parent in running:
            child = running[child.parent]
        return self._context.config.limits.ask_s if child.terms.background else None

    async def _ask(self, question: Ask) -> Answer:
        """The clocks of its ancestors stand still too, since they are waiting for it."""
        assert self._context.session.ask
        with ExitStack() as pauses:
            for other in self._running():
                if is_below(self.id, other.id):
                    pauses.enter_context(other._turn.budget.clock.paused())
            return await self._context.session.ask(question)

    async def _attempt(self, engine: str, shunned: bool, starts: int = 3) -> tuple[AcpOutcome, str | None]:
        """The turn on one engine. Its outcome is kept before anything else is waited for."""
        turn, context, row = self._turn, self._context, self.record.row
        await anyio.lowlevel.checkpoint_if_cancelled()
        try:
            if shunned:
                await context.warm.end(self.id.__eq__)
                raise AcpUnavailable(f"{engine} failed a moment ago.")
            warm = await context.warm.woken(self.record)
            async with AsyncExitStack() as stack:
                stack.callback(context.end_round, self.id, False, None)
                live = warm or LiveAgent(context.tasks, self._new_agent)
                agent = self.agent = await stack.enter_async_context(live.for_turn())
                stack.callback(self._close)
                if warm:
                    turn.set_up.places.append(warm.place)
                else:
                    await agent.start(earlier=row.native_id)
                if turn.checker:
                    await turn.checker.begin()
                prompt = await turn.set_up.prompt(agent, taking_over=turn.prompted)
                self._announce()
                await self._advance(Move.PROMPT)
                turn.prompted = True
                self.amend(unsent=None)
                self.save()
                with turn.budget.counting(self._timeout_s):
                    turn.attempts.append(await agent.turn(prompt, self._next_round, budget=turn.budget))
                if turn.attempts[-1].status == "completed" and not turn.stop:
                    await context.warm.offer(self.id, live)
        except AcpUnavailable as error:
            if starts > 1 and not turn.stop and lost_a_mount_point(str(error)):
                self._close()
                await self._start_again()
                return await self._attempt(engine, shunned, starts - 1)
            turn.start_error = error
            turn.attempts.append(bare_outcome(row, ending_for(error)))
        if (visit := turn.set_up.visit) and visit.failure:
            lost = {"status": "error", "error": visit.failure, "error_class": "environment", "stop_reason": "crashed"}
            turn.attempts[-1] = turn.attempts[-1].model_copy(update=lost)
        self._close()
        return turn.attempts[-1], "cancelled" if turn.stop else turn.attempts[-1].error_class

    async def _new_agent(self, stack: AsyncExitStack, tasks: TaskGroup) -> tuple[Agent, Layout]:
        context, set_up, session = self._context, self._turn.set_up, self._context.session
        job = await set_up.job(stack)
        ask, editor = self._ask if session.ask else None, None if job.in_worktree else session.editor
        if job.far:
            job.far.on_excess = self._on_excess
        bridges = (job.far, None) if job.far else (editor, session.tool_bridge)
        host = AgentCallbacks(
            context.emit, ask, *bridges, on_stop=self._wind_down, on_cost=context.spent, ask_s=lambda: self._ask_s
        )
        return Agent(job, host, self.record, tasks), set_up.places[-1]

    def _announce(self) -> None:
        turn, row = self._turn, self.record.row
        if self.terms.spent and not turn.attempts:
            self._context.emit(ChildResumed(child_id=self.id))
        else:
            facts = {
                "policy": row.policy,
                "sandboxed": self.sandboxed,
                "depth": self.id.count("."),
                "record_id": row.id,
            }
            self._context.emit(ChildSpawned(child_id=self.id, engine=self.engine, task=self.task, **facts))
        turn.known = True

    async def _next_round(self) -> Prompt:
        """Its turn goes on while it has messages to read, or children of its own to hear from."""
        turn, context = self._turn, self._context
        self._move(Move.ANSWER)
        context.end_round(self.id, True, self.agent)
        await context.results_due(self.id, lambda: turn.messages)
        results: Prompt = await context.deliveries(self.id)
        if turn.checker and self.agent and not (results or turn.messages):
            results = await turn.checker.feedback(self.agent)
        if self.agent and not (results or turn.messages):
            results = await turn.judge.feedback(self.agent)
        if self.state is State.CLOSING or not (results or turn.messages):
            self._close()
            return ()
        messages, turn.messages = turn.messages, []
        turn.answers += [self.agent.answer_so_far] if messages and self.agent else []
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
        turn, context, row = self._turn, self._context, self.record.row
        self._wind_down()
        for child in self._below():
            await child.ended()
        if turn.start_error and not turn.known and row.worktree:
            with suppress(SidecarError):  # `prune` finds it
                await (await operations_of(self, context)).discard()
        if turn.start_error and not turn.known:  # its id may have been given out during the discard
            self._move(Move.DROP)
            return context.changed(self.id, True)
        outcome, places = merge_attempts(turn.attempts, turn.answers), turn.set_up.places
        files = {name for place in places for name in place.changed_files} - turn.set_up.not_the_childs
        files |= {*outcome.changed_files}
        notes = [*outcome.notes, *turn.set_up.notes, *(words for place in places for words in place.notes)]
        if row.worktree:
            try:
                work = await (await operations_of(self, context)).summary(row.id)
                files, notes = (
                    {*work.files, *filter(os.path.isabs, files if self.terms.added else ())},
                    notes + work.notes,
                )
            except SidecarError as error:
                notes.append(f"The changes in its worktree, {row.worktree['path']}, could not be read: {error}")
        if not (row.worktree and self.terms.spent):  # there, the files may be those of an earlier turn
            outcome = unless_changed(outcome, files)
        if turn.checker:
            outcome = await turn.checker.verdict(outcome)
            notes += turn.checker.notes
        outcome = await turn.judge.verdict(outcome, self.record)
        if outcome.denied and context.session.ask is None and context.session.when_denied:
            notes.append(context.session.when_denied)
        if turn.messages:
            notes.append(f"It ended before it had read {len(turn.messages)} message(s) sent to it.")
        self._move(Move.REST)
        self._turn = _Turn(self, context, known=True)  # a long answer is not held twice
        self.conclude(outcome.model_copy(update={"changed_files": sorted(files), "notes": list(dict.fromkeys(notes))}))
