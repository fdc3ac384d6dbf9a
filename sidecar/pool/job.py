"""A job: one request with its attempts. If they are checked, it ranks them, and may apply the best."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import anyio

from sidecar.base import log
from sidecar.base.errors import SidecarError
from sidecar.base.tasks import Signal, task_group
from sidecar.brief.request import DelegateRequest
from sidecar.checks.ranking import Entrant, disagree, in_order, ranked, would_apply
from sidecar.child.context import ChildContext
from sidecar.child.grant import FollowUp
from sidecar.child.prepare import operations_of
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import AcpOutcome, ChildrenRanked, PlanEnded, Ranking
from sidecar.history.ledger import Ledger
from sidecar.history.rows import JobRow, JobState
from sidecar.landing.request import ApplyRequest
from sidecar.pool.inbox import Inbox
from sidecar.pool.worktrees import Worktrees

_NEXT: dict[JobState, tuple[JobState, ...]] = {
    "waiting": ("running", "done"),
    "running": ("ranking", "done"),
    "ranking": ("applying", "done"),
    "applying": ("done",),
    "done": (),
}


@dataclass(frozen=True)
class JobContext:
    """The same for all jobs of a session."""

    children: ChildContext
    ledger: Ledger
    inbox: Inbox
    worktrees: Worktrees
    change: Signal
    """Fires at each move of a child or a job."""
    is_cancelled: Callable[[], bool]
    submit: Callable[..., Awaitable["Job"]]
    send: Callable[..., Awaitable[ChildSupervisor]]
    answer_to: Callable[[AcpOutcome], Awaitable[str | None]]


@dataclass(frozen=True)
class JobResult:
    results: list[AcpOutcome | SidecarError]
    """For each attempt, its outcome or what kept it from starting."""

    @property
    def best(self) -> AcpOutcome | None:
        """The outcome that has the ranking, if they were ranked."""
        return next((each for each in self.results if isinstance(each, AcpOutcome) and each.ranking), None)

    def outcome(self) -> AcpOutcome:
        """The best, or else the first. Raises the first error if none started."""
        for each in [self.best, *self.results]:
            if isinstance(each, AcpOutcome):
                return each
        raise next(each for each in self.results if isinstance(each, SidecarError))


class Job:
    def __init__(
        self, row: JobRow, request: DelegateRequest, context: JobContext, *, by_user: bool, is_queued: bool
    ) -> None:
        """`request` is that of any attempt. `is_queued`: its caller lets it wait for a slot, and none is free."""
        self.row = row
        self.request = request
        self._context = context
        self._by_user = by_user
        self._is_queued = is_queued
        self._applies = request.apply
        self._asked: dict[str, AcpOutcome] = {}
        """The latest outcome of each child whose question has been put to the user."""
        self._asking: set[ChildSupervisor] = set()
        self._done = asyncio.Event()
        self._comparing = anyio.CancelScope()
        self.attempts: list[ChildSupervisor | SidecarError] = []
        """For each attempt, its child or what kept it from starting."""
        self.ranks = False
        self.best: ChildSupervisor | None = None
        """Once they are ranked. Its outcome has the ranking, and is the one result for their caller."""

    @property
    def id(self) -> str:
        return self.row.id

    @property
    def children(self) -> list[ChildSupervisor]:
        return [each for each in self.attempts if isinstance(each, ChildSupervisor) and each.state is not State.DROPPED]

    @property
    def errors(self) -> list[SidecarError]:
        return [each for each in self.attempts if isinstance(each, SidecarError)]

    def begin(self, attempts: list[ChildSupervisor | SidecarError], *, ranks: bool) -> None:
        self.attempts = attempts
        self.ranks = ranks
        request = self.request.model_dump(include={"apply", "branch", "first", "judge", "background"})
        self.row.settings |= {"request": request, "ranks": ranks, "by_user": self._by_user}
        self._save()
        if ranks:
            self._context.inbox.hold(self.children)

    async def launched(self, ask_s: float | None = None, handshake_s: float | None = None) -> None:
        """As a child's own, but one that cannot start does not hold up the others."""

        async def launch(number: int, child: ChildSupervisor) -> None:
            try:
                await child.launched(ask_s, 0 if self._is_queued else handshake_s)
            except SidecarError as error:
                self.attempts[number] = error

        async with task_group() as tasks:
            for number, each in enumerate(self.attempts):
                if isinstance(each, ChildSupervisor):
                    tasks.start_soon(launch, number, each)

    @property
    def is_done(self) -> bool:
        return self._done.is_set()

    async def ended(self) -> None:
        await self._done.wait()

    def stop_comparing(self) -> None:
        """They are ranked by what is known so far."""
        self._comparing.cancel()

    async def stop(self) -> None:
        """Returns when its children's processes have ended. Nothing is applied."""
        self._applies = False
        self.stop_comparing()
        await stop_all(self.children)

    async def run(self) -> None:
        """Never raises, unless cancelled."""
        held = self.children
        try:
            await self._wait_for_attempts()
            if self.ranks and self.row.state == "running":
                with anyio.CancelScope(shield=True):
                    await self._rank()
        except Exception:  # their results then come one by one
            log.survived("the attempts could not be ranked")
        finally:
            if self.ranks:
                self._context.inbox.release(held, self.best)
            for child in held:
                child.examination = None
            self._move("done")
            for child in held:
                if child.grant.plan and child.outcome:
                    tasks = child.outcome.tasks or []
                    self._context.children.emit(PlanEnded(child_id=child.id, job_id=self.id, tasks=tasks))
            self._done.set()

    def _move(self, state: JobState) -> None:
        if state not in _NEXT[self.row.state]:
            raise RuntimeError(f"a job that is {self.row.state} cannot become {state}")
        self.row.state = state
        self._save()
        self._context.change.fire()

    def _save(self) -> None:
        if not self.row.is_ranked:
            self.row.attempts = [child.id for child in self.children]
        if self.row.attempts:
            self._context.ledger.save(self.row)
        else:  # an engine that cannot start creates no child, and so no job
            self._context.ledger.write(("DELETE FROM jobs WHERE id = ?", [self.id]))

    async def _wait_for_attempts(self) -> None:
        """An attempt that is sent on after its end is waited for again only if it is still to be ranked."""
        awaited = self.children
        async with task_group() as questions:
            while True:
                if self.row.state == "waiting" and any(
                    child.state not in (State.APPROVING, State.QUEUED) for child in self.children
                ):
                    self._move("running")
                for child in awaited:
                    if self._has_new_question(child):
                        self._asking.add(child)
                        questions.start_soon(self._have_answered, child)
                candidates = self.children if self.ranks else awaited
                awaited = [child for child in candidates if child.running or child in self._asking]
                if not awaited:
                    return
                if self.request.first and any(child.outcome and would_apply(child.outcome) for child in self.children):
                    questions.cancel_scope.cancel()
                    with anyio.CancelScope(shield=True):
                        await stop_all(awaited)
                    return
                await self._context.change.wait()

    def _has_new_question(self, child: ChildSupervisor) -> bool:
        outcome = child.outcome
        if not (outcome and outcome.question and self._by_user and self._context.children.session.answer):
            return False
        is_new = self._asked.get(child.id) is not outcome
        self._asked[child.id] = outcome
        return is_new and not (child.grant.plan or self._context.is_cancelled())

    async def _have_answered(self, child: ChildSupervisor) -> None:
        try:
            if text := await self._context.answer_to(self._asked[child.id]):
                await self._context.send(self.row.caller, child.id, FollowUp(text), by_user=True)
        except SidecarError as error:
            self._context.children.session.tell(f"The answer did not reach child {child.id}: {error}")
        finally:
            self._asking.discard(child)
            self._context.change.fire()

    async def _rank(self) -> None:
        self._move("ranking")
        ended = {child.id: (child, child.outcome) for child in self.children if child.outcome}
        entrants = [await self._entrant(child, outcome) for child, outcome in ended.values()]
        if not entrants:
            return
        notes = [f"An attempt could not start: {error}" for error in self.errors]
        if len(entrants) > 1:
            with self._comparing:
                notes += await self._compare(entrants)
        attempts = ranked(entrants)
        best, outcome = ended[attempts[0].child_id]
        ranking = Ranking(
            order=[each.child_id for each in attempts],
            attempts=attempts,
            notes=notes,
        )
        self.row.attempts = ranking.order
        self.row.is_ranked = True
        self.row.settings.pop("disagree", None)
        best_two = in_order(entrants)[:2]
        if len(best_two) == 2 and disagree(*best_two):
            self.row.settings["disagree"] = True
            ranking.notes.append(_disagreement(best_two, applies=self._applies))
        elif self._applies:
            ranking = await self._apply(best, outcome, ranking)
        if best.outcome is outcome:
            self.best = best
            best.rank(ranking)
        self._context.children.emit(ChildrenRanked(child_id=self.row.caller, **vars(ranking)))

    async def _compare(self, entrants: list[Entrant]) -> list[str]:
        """Cross their tests, and ask the judge. Returns notes."""
        from sidecar.pool.cross_testing import cross

        if self._context.is_cancelled() and not self.request.background:
            return []
        notes = await cross(entrants, {child.id: child for child in self.children}, self._context.children)
        if self.request.judge and (fault := await self._ask_judge(entrants)):
            notes.append(f"The judge changed no order: {fault}")
        return notes

    async def _ask_judge(self, entrants: list[Entrant]) -> str | None:
        """Returns why its answer does not count."""
        from sidecar.pool import judging

        context = self._context
        level = judging.level_with_the_best(entrants)
        check = self.children[0].grant.check
        if not (level and check):
            return None
        config = context.children.config
        requests = judging.request_for(level, self.request, check.command).attempts(config.engines)
        try:
            job = await context.submit(self.row.caller, requests, by_user=self._by_user, ask_s=config.limits.ask_s)
        except SidecarError as error:
            return str(error)
        job.row.settings["judges"] = self.id
        [judge] = job.children
        context.inbox.hold([judge])
        try:
            await job.launched()
            await job.ended()
        finally:
            with anyio.CancelScope(shield=True):
                await job.stop()
                context.inbox.release([judge], None)
                context.inbox.drop(judge)
                with suppress(SidecarError):
                    await context.worktrees.discard(self.row.caller, judge.id, ask_s=None)
        if judge.outcome is None:
            return str(job.errors[0])
        if judge.outcome.status != "completed":
            return judge.outcome.error or "it was stopped."
        if judging.take_order(level, judge.outcome.data):
            return None
        return "it did not name each attempt once."

    async def _apply(self, best: ChildSupervisor, outcome: AcpOutcome, ranking: Ranking) -> Ranking:
        """Returns the ranking, with what came of it."""
        from sidecar.landing.candidate import obstacle_of
        from sidecar.workspaces.apply.part import HeldBack

        def noting(*notes: str, **fields: object) -> Ranking:
            return ranking.model_copy(update={"notes": [*ranking.notes, *notes], **fields})

        if outcome.question:
            return noting("Nothing was applied yet. Once the question has its answer, the job goes on to that.")
        if outcome.tasks and not would_apply(outcome):
            return noting("Nothing was applied, since the plan has not succeeded or has changed nothing.")
        if not would_apply(outcome):
            return noting(f"Nothing was applied: no attempt qualified. The best {ranking.attempts[0].reason}.")
        if self._context.is_cancelled() or self._comparing.cancel_called or best.outcome is not outcome:
            return noting(f"Nothing was applied, since the work was interrupted. The best attempt is {best.id}.")
        self._move("applying")
        request = ApplyRequest(branch=self.request.branch)
        ask_s = None
        if not self._by_user:
            ask_s = self._context.children.config.limits.ask_s
        try:
            applied = await self._context.worktrees.apply(
                self.row.caller, best.id, request, ask_s=ask_s, is_typed=False
            )
        except HeldBack as error:
            return noting(
                f"The best attempt, {best.id}, was held back: {error}.", held_back=error.names, obstacle="held_back"
            )
        except SidecarError as error:
            return noting(f"The best attempt, {best.id}, could not be applied: {error}", obstacle=obstacle_of(error))
        self.row.settings["request"] |= {"apply": False, "branch": None}  # if it is taken up again
        return noting(*applied.notes, applied=best.id, branch=self.request.branch)

    async def _entrant(self, child: ChildSupervisor, outcome: AcpOutcome) -> Entrant:
        try:
            operations = await operations_of(child, self._context.children)
            return Entrant(outcome, await operations.patch(), child.progress.model, await operations.changed_lines())
        except SidecarError:  # it has no worktree, or none that can be read
            return Entrant(outcome, "", child.progress.model)


def _disagreement(best_two: list[Entrant], *, applies: bool) -> str:
    names = " and ".join(each.id for each in best_two)
    words = f"{names} disagree about the task: each fails a new test of the other."
    if applies:
        return f"Nothing was applied. {words} Read those tests and apply one, or add --judge."
    return words


async def stop_all(children: list[ChildSupervisor]) -> None:
    """Returns when they and their process trees have ended."""
    for child in children:
        child.stop()
    for child in children:
        while child.stopping:
            await child.ended()
