"""One turn of a plan: each task runs as a job once those that it needs have joined the plan's copy."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from graphlib import TopologicalSorter

import anyio
from anyio.abc import TaskGroup

from sidecar.base.errors import Refused, SidecarError
from sidecar.base.redact import masked
from sidecar.base.tasks import task_group
from sidecar.base.text import listed, one_line
from sidecar.brief.plan import RESUME, Task
from sidecar.brief.request import InPlan
from sidecar.checks.ranking import has_passed
from sidecar.child.grant import FollowUp
from sidecar.child.prepare import operations_of
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import AcpOutcome, PlanTask, TaskStatus
from sidecar.history.rows import JobRow
from sidecar.landing.request import LandRequest
from sidecar.pool import envelope
from sidecar.pool.job import Job, JobContext
from sidecar.pool.plans.ending import outcome_of
from sidecar.pool.plans.requests import options_of, request_for
from sidecar.pool.roster import Roster
from sidecar.workspaces.apply.branch import tasks_of
from sidecar.workspaces.joined import discarded_tasks
from sidecar.workspaces.metadata import folder_of
from sidecar.workspaces.survey import digest_of
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync


@dataclass(frozen=True)
class PlanContext:
    jobs: JobContext
    roster: Roster
    running_job: Callable[[str], Job | None]
    reopener: Callable[[JobRow], Awaitable[Callable[[], Job]]]
    """Gives what has a stored job wait for its attempts again, and rank them."""


class _Ended(Exception):
    def __init__(self, status: TaskStatus, reason: str) -> None:
        self.status = status
        self.reason = reason


class PlanRun:
    _copy: Worktree
    _group: TaskGroup

    def __init__(self, child: ChildSupervisor, context: PlanContext) -> None:
        assert child.grant.plan
        self._child = child
        self._plan = child.grant.plan
        self._context = context
        self._children = context.jobs.children
        self._tasks = {task.name: task for task in self._plan.tasks}
        self._graph = TopologicalSorter({task.name: task.needs for task in self._plan.tasks})
        self._jobs: dict[str, JobRow] = {}
        """Each task's, also from an earlier turn if that still counts."""
        self._discarded: set[str] = set()
        """The attempts that have joined the copy, and have no worktree any more."""
        self._at_work = 0
        """The tasks that have started, and neither have ended nor wait for an answer."""
        self._room: dict[str | None, anyio.Semaphore] = {}
        self._answer = child.task if child.progress.spent and child.task != RESUME else None

    async def run(self) -> AcpOutcome:
        child = self._child
        child.plan_tasks = {
            task.name: PlanTask(name=task.name, status="skipped", needs=list(task.needs)) for task in self._plan.tasks
        }
        self._copy = (await operations_of(child, self._children)).worktree
        if child.progress.spent:
            await self._take_up()
        self._graph.prepare()
        async with task_group() as self._group:
            self._start_ready()
        for task in self._plan.tasks:
            lacking = [name for name in task.needs if child.plan_tasks[name].status != "succeeded"]
            if lacking:
                self._note(task, "skipped", f"it needs {listed(lacking, 5)}")
        return await outcome_of(child, self._copy, self._children)

    # What earlier turns have done

    def _digest(self, task: Task) -> str:
        options = json.dumps(masked(options_of(self._plan, task)), sort_keys=True)
        return digest_of((options, [self._jobs[name].id for name in task.needs]))

    async def _take_up(self) -> None:
        """Keep the jobs that still count, and take the work of all others out of the copy."""
        context = self._context.jobs
        await context.ledger.flush()
        stored = await context.ledger.read(lambda store: store.jobs(self._children.session.session.id))
        joined = [each.meta for each in await _run(tasks_of, self._copy)]
        self._discarded = await _run(discarded_tasks, self._copy) - {meta.child_id for meta in joined}
        by_task = defaultdict(list)
        for row in stored:
            if row.caller == self._child.id:
                by_task[row.settings.get("task"), row.settings.get("digest")].append(row)
        for task in self._plan.tasks:
            rows = by_task[task.name, self._digest(task)] if self._jobs.keys() >= set(task.needs) else []
            if rows and await self._can_go_on(rows[-1]):
                self._jobs[task.name] = rows[-1]
        kept = {child_id for row in self._jobs.values() for child_id in row.attempts}
        if stuck := self._discarded - kept:
            names = listed([row.settings["task"] for row in stored if not stuck.isdisjoint(row.attempts)], 5)
            raise Refused(
                f"the earlier work of {names} cannot be taken out of the plan's copy, since its worktree has been "
                "discarded. Take that edit of the plan back, or run it anew"
            )
        first_stale = next((number for number, meta in enumerate(joined) if meta.child_id not in kept), len(joined))
        for meta in reversed(joined[first_stale:]):  # those that still count join again
            for _ in meta.landings:
                await context.worktrees.undo(self._child.id, meta.child_id, ask_s=None)

    async def _can_go_on(self, row: JobRow) -> bool:
        """One that has failed, was cut short or is discarded runs anew. Not if another machine still holds its work."""
        attempts = await self._attempts(row)
        if any(child.running or child.id in self._discarded for child in attempts):
            return True
        stored = attempts[0].record.row.worktree
        if attempts[0].grant.in_worktree and not (stored and folder_of(stored).exists()) and row.best:
            return False
        outcomes = [child.outcome for child in attempts if child.outcome]
        if row.settings.get("has_failed") and _turns_of(attempts) == row.settings["has_failed"]:
            return False
        if row.best is None and any(each.status == "interrupted" for each in outcomes):
            return False
        return any(_qualifies(each) or each.question or each.error_class == "environment" for each in outcomes)

    async def _attempts(self, row: JobRow) -> list[ChildSupervisor]:
        return [await self._context.roster.find(self._child.id, child_id) for child_id in row.attempts]

    # The tasks

    def _start_ready(self) -> None:
        for name in self._graph.get_ready():
            self._at_work += 1
            self._group.start_soon(self._do, self._tasks[name])

    def _note(self, task: Task, status: TaskStatus, reason: str | None = None) -> None:
        facts = {"status": status, "reason": reason and one_line(reason, 1000)}
        self._child.plan_tasks[task.name] = self._child.plan_tasks[task.name].model_copy(update=facts)

    async def _do(self, task: Task) -> None:
        try:
            best = await self._best_attempt(task)
            await self._join(task, best)
        except _Ended as ended:
            self._note(task, ended.status, ended.reason)
        except SidecarError as error:
            self._note(task, "failed", str(error))
        else:
            is_idle = best.grant.in_worktree and best.outcome and not best.outcome.changed_files
            self._note(task, "succeeded", "it changed nothing" if is_idle else None)
            self._graph.done(task.name)
            self._start_ready()
        self._at_work -= 1
        self._context.jobs.change.fire()

    async def _best_attempt(self, task: Task) -> ChildSupervisor:
        machine = options_of(self._plan, task).get("on")
        if machine not in self._room:  # a task that only waits for a slot would still cost memory
            self._room[machine] = anyio.Semaphore(self._children.machines.named(machine).max_parallel)
        async with self._room[machine]:
            self._note(task, "interrupted")
            if task.name in self._jobs:
                await self._go_on(self._jobs[task.name])
            else:
                await self._submit(task)
            attempts = await self._finished_attempts(task)
        while True:
            best = attempts[0]
            assert best.outcome
            ids = {"child_id": best.id, "record_id": best.record.row.id}
            self._child.plan_tasks[task.name] = self._child.plan_tasks[task.name].model_copy(update=ids)
            if self._jobs[task.name].settings.get("disagree"):
                self._fail(task, attempts, "its two best attempts disagree about it; give it a judge, or say more")
            if _qualifies(best.outcome):
                if best.grant.in_worktree and best.outcome.check and not best.outcome.changed_files:
                    self._fail(task, attempts, 'it changed nothing; if it need not, give it check: ""')
                return best
            asking = [each for each in attempts if each.outcome and each.outcome.question]
            if not asking:
                raise _Ended("interrupted" if best.outcome.status == "interrupted" else "failed", _cause(best.outcome))
            await self._wait_for_answer(task, asking)
            attempts = await self._finished_attempts(task)

    def _fail(self, task: Task, attempts: list[ChildSupervisor], reason: str) -> None:
        """For a failure that its attempts' outcomes do not show. It runs anew, unless one is sent on meanwhile."""
        row = self._jobs[task.name]
        row.settings["has_failed"] = _turns_of(attempts)
        self._context.jobs.ledger.save(row)
        raise _Ended("failed", reason)

    async def _submit(self, task: Task) -> None:
        children = self._children
        request = await _run(request_for, self._plan, task, children.config, children.session.roots[0])
        answers = []
        for name in task.needs:
            [best, *_] = await self._attempts(self._jobs[name])
            assert best.outcome
            answers.append({"type": "text", "text": envelope.as_background(name, best.outcome)})
        outside = [wish.removeprefix("the file ") for wish in self._plan.approved if wish.startswith("the file ")]
        if self._plan.by_user:
            outside += self._plan.given.get("attach", ())
        is_reviewer = bool(task.needs) and (not request.worktree or request.implied.reads_only)
        in_plan = InPlan(task.name, self._digest(task), self._copy.folder.name if is_reviewer else None, tuple(outside))
        attempts = request.implying(in_plan=in_plan, content=tuple(answers)).attempts(children.config.engines)
        ask_s = children.config.limits.ask_s
        job = await self._context.jobs.submit(self._child.id, attempts, by_user=self._plan.by_user, ask_s=ask_s)
        self._jobs[task.name] = job.row
        await job.launched()
        if not job.children:
            raise job.errors[0]

    async def _go_on(self, row: JobRow) -> None:
        attempts = await self._attempts(row)
        outcomes = [child.outcome for child in attempts if child.outcome]
        if self._context.running_job(row.id) or (row.best and outcomes and _qualifies(outcomes[0])):
            return
        reopen = await self._context.reopener(row)
        for child in attempts:
            if child.outcome and child.outcome.question and self._answer:
                answer = self._answer
                self._answer = None
                await self._send(child, answer)
            elif child.outcome and child.outcome.error_class == "environment":
                await self._send(child, f"The connection was lost. Finish your task, if you have not:\n\n{child.task}")
        reopen()

    async def _send(self, child: ChildSupervisor, text: str) -> None:
        await self._context.jobs.send(self._child.id, child.id, FollowUp(text), by_user=self._plan.by_user)

    async def _finished_attempts(self, task: Task) -> list[ChildSupervisor]:
        """The best first."""
        while True:
            if job := self._context.running_job(self._jobs[task.name].id):
                self._jobs[task.name] = job.row
                await job.ended()
            attempts = await self._attempts(self._jobs[task.name])
            running = next((child for child in attempts if child.running), None)
            if running is None:
                break
            await running.ended()
        for child in attempts:
            self._context.jobs.inbox.drop(child)
        return attempts

    async def _wait_for_answer(self, task: Task, asking: list[ChildSupervisor]) -> None:
        """For as long as other tasks are at work."""
        change = self._context.jobs.change
        first = asking[0]
        assert first.outcome and first.outcome.question
        question = first.outcome.question
        ids = {"child_id": first.id, "record_id": first.record.row.id}
        self._child.plan_tasks[task.name] = self._child.plan_tasks[task.name].model_copy(update=ids)
        self._note(task, "question", question)
        self._at_work -= 1
        change.fire()
        while not (is_answered := self._context.running_job(self._jobs[task.name].id)) and self._at_work:
            await change.wait()
        self._at_work += 1
        if not is_answered:
            raise _Ended("question", question)
        self._note(task, "interrupted")

    async def _join(self, task: Task, best: ChildSupervisor) -> None:
        if not best.grant.in_worktree or best.id in self._discarded:
            return
        meta = (await operations_of(best, self._children)).worktree.meta
        if not meta.holds_work:
            return
        retries = best.grant.check.retries if best.grant.check else best.grant.brief.retries
        request = LandRequest(child_ids=(best.id,), retries=retries)
        result = await self._context.jobs.worktrees.land(self._child.id, request, ask_s=None)
        for each in result.set_aside:
            self._fail(
                task, await self._attempts(self._jobs[task.name]), f"it could not join the others: {each.message}"
            )


def _turns_of(attempts: list[ChildSupervisor]) -> int:
    return sum(len(child.progress.spent) for child in attempts)


def _qualifies(outcome: AcpOutcome) -> bool:
    if outcome.check is None:
        return outcome.status == "completed"
    return has_passed(outcome) and not outcome.check.changed_tests


def _cause(outcome: AcpOutcome) -> str:
    if outcome.status == "completed" and outcome.check:
        return f"it changed tests: {listed(outcome.check.changed_tests, 5)}"
    return outcome.error or "it was stopped"
