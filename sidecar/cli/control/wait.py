"""`wait`: follow a job to its end, ask what it has to ask, and end as `run` would have."""

import json
import sys
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.errors import ConfigError, SidecarError
from sidecar.base.text import one_line, printable
from sidecar.child.grant import FollowUp
from sidecar.cli.control.naming import require_user
from sidecar.cli.control.sending import Sending
from sidecar.cli.process import INTERRUPTED, complain
from sidecar.cli.programs import as_typed
from sidecar.cli.records.latest import stored_id
from sidecar.cli.records.project import SHORT_ID, project_jobs
from sidecar.cli.records.sessions import opened_store
from sidecar.cli.run.exit_codes import job_exit_code
from sidecar.cli.run.reporters import print_result
from sidecar.cli.signals import on_signal
from sidecar.cli.terminal import Terminal
from sidecar.control.status import ChildStatus
from sidecar.control.waiting import until_done
from sidecar.events import LEAD, AcpOutcome, ChildrenRanked, PlanEnded
from sidecar.history.rows import JobRow, RecordRow
from sidecar.history.store import Store
from sidecar.pool.job import JobResult
from sidecar.workspaces.metadata import is_open


def wait_command(prefix: str | None, output: str, file: str | None) -> int:
    require_user("wait")
    with opened_store() as store:
        job = _job_named(store, prefix and stored_id(prefix))
    return anyio.run(_Wait(job, output, file).run)


def _job_named(store: Store, prefix: str | None) -> JobRow:
    if prefix is None:
        jobs = project_jobs(store)
        running = [each.job for each in jobs if each.is_running]
        if len(running) > 1:
            choices = ", ".join(f"{job.name or job.id[:SHORT_ID]} ({one_line(job.task, 30)})" for job in running)
            raise ConfigError(f"several jobs are running; name one: {choices}")
        if not jobs:
            raise ConfigError("this project has no job; start one with `acp-sidecar run --detach`")
        return running[0] if running else jobs[-1].job
    if job := store.find_job(prefix):
        return job
    row = store.find(prefix)
    for job in reversed(store.jobs(row.session_id)):
        if row.child_id in job.attempts or row.child_id == LEAD:
            return job
    raise ConfigError(f"{prefix} belongs to no job; `acp-sidecar status` lists them")


class _Wait:
    def __init__(self, job: JobRow, output: str, file: str | None) -> None:
        self._job = job
        self._output = output
        self._file = file
        self._state: Path = folders.state_folder()
        self._terminal = Terminal() if output == "text" and sys.stderr.isatty() else None
        self._put_off: set[str] = set()
        """The questions that the user has left for later."""

    async def run(self) -> int:
        with anyio.CancelScope() as scope, on_signal(scope.cancel):
            return await self._follow()
        complain(f"the job is not stopped by this; {as_typed('stop', self._job.id[:SHORT_ID])} does that")
        return INTERRUPTED

    async def _follow(self) -> int:
        ask = self._terminal.ask if self._terminal else None
        on_news = _print_news if self._output == "text" else None
        while True:
            await until_done(self._state, self._job, ask, self._on_question, on_news)
            rows = self._attempts()
            outcomes = [AcpOutcome.model_validate(row.outcome) for row in rows if row.outcome]
            asking = next((each for each in outcomes if each.question), None)
            is_applied = any(each.ranking and each.ranking.applied for each in outcomes)
            if is_applied or not (asking and await self._answer(asking)):
                return self._conclude(rows, outcomes)

    def _attempts(self) -> list[RecordRow]:
        with opened_store() as store:
            self._job = store.find_job(self._job.id) or self._job
            rows = {row.child_id: row for row in store.records(self._job.session_id)}
        return [rows[child_id] for child_id in self._job.attempts if child_id in rows]

    async def _on_question(self, outcome: AcpOutcome) -> None:
        if self._terminal:
            await self._answer(outcome)
        else:
            short = outcome.record_id[:SHORT_ID]
            words = f"Child {outcome.child_id} asks: {outcome.question}\nTo answer: {as_typed('send', short)} ANSWER"
            print(printable(words), file=sys.stderr, flush=True)

    async def _answer(self, outcome: AcpOutcome) -> bool:
        """Whether the user has answered, and the child has had its turn."""
        if self._terminal is None or outcome.question in self._put_off:
            return False
        text = await self._terminal.answer(outcome)
        if text is None:
            self._put_off.add(outcome.question or "")
            return False
        with opened_store() as store:
            row = store.records(self._job.session_id, outcome.child_id)[-1]
            session = store.session(row.session_id)
        assert session
        try:
            await Sending(session, row, FollowUp(text), self._file, None).outcome()
        except SidecarError as error:
            complain(error)
            return False
        return True

    def _conclude(self, rows: list[RecordRow], outcomes: list[AcpOutcome]) -> int:
        job = self._job
        short = job.id[:SHORT_ID]
        for note in job.settings.get("notes", ()):
            complain(note)
        if job.state != "done" or len(outcomes) < len(rows) or not rows:
            is_plan = any(row.terms.get("plan") for row in rows)
            how = (
                as_typed("run", "--resume", short)
                if is_plan
                else f"{as_typed('send', rows[0].id[:8] if rows else short)} TEXT"
            )
            complain(f"the sidecar that ran this job has ended before it. Its work is kept, and {how} lets it go on")
            return INTERRUPTED
        result = JobResult(list(outcomes))
        best = result.best
        shown = [best] if best and self._output != "json" else outcomes
        for outcome in shown:
            worktree = next(row.worktree for row in rows if row.child_id == outcome.child_id)
            print_result(outcome, self._output, has_work=is_open(worktree, with_work=True))
        if self._output == "json":
            _print_closing_events(job, best, outcomes[0])
        applies = bool(job.settings.get("request", {}).get("apply"))
        was_stopped = all(each.status == "interrupted" for each in outcomes)
        return job_exit_code(result, applies=applies, was_cancelled=was_stopped)


def _print_news(status: ChildStatus) -> None:
    print(f"[{status.child_id} {status.engine}] {status.news}", file=sys.stderr, flush=True)


def _print_closing_events(job: JobRow, best: AcpOutcome | None, first: AcpOutcome) -> None:
    if best and best.ranking:
        print(json.dumps(ChildrenRanked(child_id=job.caller, **vars(best.ranking)).model_dump()))
    if first.tasks is not None:
        print(json.dumps(PlanEnded(child_id=first.child_id, job_id=job.id, tasks=first.tasks).model_dump()))
