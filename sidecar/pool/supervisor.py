"""One turn of a child, from its approval to its outcome, across as many engines as it takes.

Its process lives only as long as the turn: an idle agent holds hundreds of megabytes, and what its commands left
running would live on with it. A follow-up reloads the session.
"""

import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.agents.confinement import sandbox_under
from sidecar.agents.runner import Prompt, note
from sidecar.agents.spec import AgentCallbacks, AgentSpec
from sidecar.agents.turn import CANCELLED, Ending
from sidecar.base import awake, log
from sidecar.base.errors import AcpUnavailable, Refused, SidecarError, explained
from sidecar.base.redact import masked
from sidecar.base.tasks import task_group
from sidecar.base.text import one_line
from sidecar.config.protected import state_of_engine
from sidecar.events import LEAD, AcpOutcome, Ask, ChildResumed, ChildSpawned, Usage, total_usage
from sidecar.history.entries import Prompted
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.history.seed import Seed, seed_from
from sidecar.history.transcript import after_prefix
from sidecar.permissions.policy import Policy
from sidecar.pool.breakers import ENGINE_FAULTS
from sidecar.pool.child import Child, DelegateRequest, is_below
from sidecar.pool.engines import next_engine
from sidecar.workspaces.attachment import attached_diff
from sidecar.workspaces.description import Description
from sidecar.workspaces.placing.placement import Needs, Place, placed
from sidecar.workspaces.placing.reach import with_hidden
from sidecar.workspaces.workspace import Workspace

if TYPE_CHECKING:
    from sidecar.pool.pool import ChildPool


@dataclass(frozen=True)
class FirstTurn:
    """What only a child's first turn has."""

    order: DelegateRequest
    parent_workspace: Workspace | None
    seed: Seed | None = None
    question: Ask | None = None


class _Stopped(Exception):
    pass


class ChildSupervisor:
    def __init__(self, pool: "ChildPool", child: Child, first: FirstTurn | None) -> None:
        self._pool, self._child, self._first = pool, child, first
        self._config = pool.services.config
        self._context: list[Prompted] = []
        self._failed: list[AcpOutcome] = []
        self._answers: list[str] = []  # those that it gave before a message that had waited for its next round
        self._was_prompted = False
        self._notes: list[str] = []
        self._places: list[Place] = []

    async def run(self) -> None:
        """Never raises, unless cancelled: one child's fault must not reach the others."""
        child, ending = self._child, CANCELLED
        outcome = None
        try:
            await self._prepare()
            outcome = await self._with_failover()
        except _Stopped:
            pass
        except Exception as error:
            if not isinstance(error, SidecarError):
                log.survived("a child could not be run", child=child.id)
                error = SidecarError(f"acp-sidecar could not run this child: {explained(error)}")
            child.start_error, ending = error, _ending_for(error)
        finally:
            child.winding_down = True
            with anyio.CancelScope(shield=True):
                await self._pool.stop_below(child.id)
                await self._finish(outcome or self._bare_outcome(ending))

    @contextmanager
    def _stoppable(self) -> Iterator[None]:
        """For the waits outside a turn, which `Child.stop` ends at once."""
        if self._child.stopping:
            raise _Stopped
        with anyio.CancelScope() as self._child.setting_up:
            yield
        if self._child.stopping:
            raise _Stopped

    async def _prepare(self) -> None:
        child, first = self._child, self._first
        if first is None:
            return
        with self._stoppable():
            if first.question:
                await self._pool.require_yes(first.question, self._ask_s, f"the policy {child.record.row.policy}")
                child.amend(cleared_for="all")
                child.save()
            child.approved.set()
            if first.seed:
                self._context.append(Prompted.of("seed", first.seed.text))
            if first.order.diff or first.order.worktree:
                await self._take_from_project(first)

    @property
    def _policy(self) -> Policy:
        terms = self._child.terms
        return terms.policy.model_copy(update={"sandbox": "required"}) if terms.needs_sandbox else terms.policy

    def _roots(self, in_worktree: bool) -> tuple[Path, ...]:
        """A worktree stands for the working folder alone, so the session's other folders are not its to change."""
        own = self._pool.context.roots
        return tuple(dict.fromkeys([*(own[:1] if in_worktree else own), *map(Path, self._child.terms.added)]))

    async def _take_from_project(self, first: FirstTurn) -> None:
        child, row, services, run = self._child, self._child.record.row, self._pool.services, anyio.to_thread.run_sync
        source = await run(with_hidden, services.fence(None, self._roots(True)), self._policy)
        if first.order.diff:
            patch, self._notes = await run(attached_diff, source, first.order.diff, first.parent_workspace)
            self._context.append(Prompted.of("seed", patch))
        if not first.order.worktree:
            return
        # The set-up runs outside the sandbox, and a parent that is a child may have written what it runs.
        setup = self._config.children.worktree_setup if child.parent == LEAD else None
        about = Description("copy", "", "", [], row.session_id, child.id, [row.id], one_line(masked(child.task), 200))
        sandbox, _ = await sandbox_under(self._policy)
        with awake.move_on_after(self._config.limits.timeout_s):
            row.worktree = (await services.shelf.create(about, source, sandbox, setup, first.parent_workspace)).stored()
        if not row.worktree:
            raise Refused("children.worktree_setup did not end within limits.timeout_s")
        child.save()

    async def _ask(self, question: Ask) -> bool:
        """The clocks of its ancestors stand still too, since they are waiting for it."""
        assert self._pool.context.ask
        with ExitStack() as pauses:
            for other in self._pool.roster.running():
                if other.agent and is_below(self._child.id, other.id):
                    pauses.enter_context(other.agent.latest_turn.clock.paused())
            return await self._pool.context.ask(question)

    @property
    def _ask_s(self) -> float | None:
        """Nobody is waiting for a background child, nor for those that work for one."""
        child: Child | None = self._child
        while child and not child.terms.background:
            child = self._pool.roster.present.get(child.parent)
        return self._config.limits.ask_s if child else None

    async def _with_failover(self) -> AcpOutcome:
        child, breakers = self._child, self._pool.services.breakers
        while True:
            tried = [*(each.engine for each in self._failed), child.engine]
            if breakers.is_open(child.engine) and next_engine(self._config, tried, breakers):
                outcome = self._bare_outcome(
                    Ending("engine_error", f"{child.engine} failed a moment ago.", "unavailable")
                )
            else:
                try:
                    outcome = await self._attempt()
                except AcpUnavailable as error:
                    child.start_error, outcome = error, self._bare_outcome(_ending_for(error))
                breakers.note(child.engine, outcome.error_class if outcome.status != "interrupted" else "cancelled")
            follower = next_engine(self._config, tried, breakers) if outcome.error_class in ENGINE_FAULTS else None
            if follower is None:
                return outcome
            child.winding_down = False
            self._pool.notify()
            with self._stoppable():
                await self._pool.cancel_lifted()
            self._failed.append(outcome)
            self._move_to(follower, outcome)

    def _move_to(self, engine: str, failure: AcpOutcome) -> None:
        child, old = self._child, self._child.record
        child.start_error = None
        child.amend(model=None)
        if not old.seq:
            old.row.engine = engine
            return
        source = old.row.as_source(old.seq)
        row = RecordRow(old.row.session_id, child.id, engine, old.row.policy, task=old.row.task, source=source)
        row.worktree, old.row.worktree = old.row.worktree, None
        old.row.outcome, old.row.delivery = failure.model_dump(), "none"
        old.save()
        child.record = Record.new(old.ledger, row)
        child.save()

    async def _attempt(self) -> AcpOutcome:
        """The turn on the child's present engine. Raises AcpUnavailable."""
        async with task_group() as tasks, AsyncExitStack() as stack:
            stack.callback(self._pool.end_round, self._child.id, delivered=False)
            agent = await self._started_agent(tasks, stack)
            with self._stoppable():
                prompt = await self._prompt(agent)
            self._announce(agent)
            if self._child.stopping:  # by a listener to that event
                raise _Stopped
            outcome = await agent.turn(prompt, self._follow_up)
            self._child.winding_down = True
            return outcome

    async def _started_agent(self, tasks: TaskGroup, stack: AsyncExitStack) -> Agent:
        pool, child, context = self._pool, self._child, self._pool.context
        spec, terms, row = self._config.engine(child.engine), child.terms, child.record.row
        policy, worktree = self._policy, await pool.workspace_around(child.id)
        sandbox, remark = await sandbox_under(policy)
        fence = pool.services.fence(spec, self._roots(worktree is not None))
        needs = Needs(replace(fence, readable=context.roots[1:]), policy, sandbox, state_of_engine(spec), worktree)
        self._places.append(place := await stack.enter_async_context(placed(pool.services.shelf, needs)))
        longest = spec.timeout_s or self._config.limits.timeout_s
        job = AgentSpec(
            child.id,
            spec,
            self._config,
            place.fence,
            policy,
            sandbox,
            model=terms.model,
            timeout_s=(terms.timeout_s or longest) if terms.by_user else min(terms.timeout_s or longest, longest),
            ask_s=self._ask_s,
        )
        if child.id.count(".") < self._config.children.max_depth:
            job = replace(job, tools=await stack.enter_async_context(pool.services.issue_tools(pool, child.id, spec)))
        host = AgentCallbacks(
            pool.emit, self._ask if context.ask else None, None if worktree else context.editor, context.tool_bridge
        )
        with self._stoppable():
            agent = child.agent = Agent(job, host, child.record, tasks)
            stack.push_async_callback(agent.close)
            await agent.start(earlier=row.native_id)
        if remark:
            agent.remark(remark)
        return agent

    async def _prompt(self, agent: Agent) -> Prompt:
        """An agent that does not hold the child's history is given it, with the task last."""
        child, task = self._child, Prompted.of("user", self._child.task)
        history = await child.record.history() if not self._first or child.record.row.source else []
        briefing = [note(words)] if (words := self._places[-1].briefing) and not agent.opened.reloaded else []
        if agent.opened.reloaded or not history:
            return [*self._context, *briefing, *await self._pool.deliveries(child.id), task]
        seed = seed_from(child.record.row, history)
        parts = [Prompted.of("hint", seed.text)] if seed else []
        told = [task.repeated() if each.text == masked(task.text) else each for each in after_prefix(history)]
        if self._was_prompted:
            parts.append(note("Another agent began this task and could not finish. Its changes to files still stand."))
            told = told if task.repeated() in told else [task.repeated(), *told]
        else:
            told.append(task)
        if not self._failed:
            agent.remark(f"{child.engine} could not reload its session, so it was given the history as background.")
        return [*parts, *briefing, *await self._pool.deliveries(child.id), *told]

    def _announce(self, agent: Agent) -> None:
        child, row = self._child, self._child.record.row
        if self._first or self._failed:
            self._pool.emit(
                ChildSpawned(
                    child_id=child.id,
                    engine=child.engine,
                    task=child.task,
                    policy=row.policy,
                    sandboxed=bool(agent.job.sandbox),
                    depth=child.id.count("."),
                    record_id=row.id,
                )
            )
        else:
            self._pool.emit(ChildResumed(child_id=child.id))
        child.known = self._was_prompted = True
        child.started.set()

    async def _follow_up(self) -> Prompt:
        """A child's turn goes on while it has messages to read, or children of its own to hear from."""
        pool, child = self._pool, self._child
        pool.end_round(child.id, delivered=True, agent=child.agent)
        while not (child.messages or pool.inbox.waiting(child.id)) and pool.running_under(child.id):
            await pool.changed()
        results = await pool.deliveries(child.id)
        messages, child.messages = child.messages, []
        if messages and child.agent:
            self._answers.append(child.agent.answer_so_far)
        child.winding_down = not (results or messages)
        return [*results, *(Prompted.of("user", text) for text in messages)]

    def _bare_outcome(self, ending: Ending) -> AcpOutcome:
        child = self._child
        ids = {"child_id": child.id, "engine": child.engine, "record_id": child.record.row.id}
        return AcpOutcome.model_validate(ids | vars(ending) | {"status": ending.status})

    async def _finish(self, outcome: AcpOutcome) -> None:
        child, row = self._child, self._child.record.row
        if child.start_error and not child.known and row.worktree:
            with suppress(SidecarError):  # `prune` finds it
                await (await self._pool.settling(child)).discard()
        if child.start_error and not child.known:  # its id may have been given out during the discard
            return self._pool.forget(child)
        attempts = [*self._failed, outcome]
        files = {name for each in attempts for name in each.changed_files}
        files |= {name for place in self._places for name in place.changed_files}
        notes = [f"Carried on from {each.engine}: {each.error}" for each in self._failed] + outcome.notes
        notes += dict.fromkeys([*self._notes, *(words for place in self._places for words in place.notes)])
        if row.worktree:
            try:
                work = await (await self._pool.settling(child)).summary(row.id)
                files = {*work.files, *filter(os.path.isabs, files if child.terms.added else ())}
                notes += work.notes
            except (SidecarError, OSError) as error:
                notes.append(f"The changes in its worktree, {row.worktree['path']}, could not be read: {error}")
        if outcome.denied and self._pool.context.ask is None and self._pool.context.when_denied:
            notes.append(self._pool.context.when_denied)
        if child.messages:
            notes.append(f"It ended before it had read {len(child.messages)} message(s) sent to it.")
        spent: list[Usage | None] = [each.usage for each in attempts if each.usage or each is outcome]
        answer = outcome.answer
        if outcome.error:
            answer = next((each.answer for each in reversed(attempts) if each.answer), "")
        whole = {
            "changed_files": sorted(files),
            "fallback_from": [each.engine for each in self._failed],
            "notes": notes,
            "usage": total_usage(spent),
            "answer": "\n\n".join(filter(None, dict.fromkeys([*self._answers, answer]))),
        }
        self._pool.finish(child, outcome.model_copy(update=whole))


def _ending_for(error: SidecarError) -> Ending:
    if isinstance(error, AcpUnavailable):
        return Ending("engine_error", str(error), error.error_class)
    return Ending("denied" if isinstance(error, Refused) else "engine_error", str(error), "not_started")
