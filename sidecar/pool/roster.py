"""Who a session's children are: the recent ones in memory, all of them in the ledger."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import anyio

from sidecar.base.errors import Refused
from sidecar.base.text import one_line
from sidecar.child.child import Child, is_below, parent_of, require_stored_idle
from sidecar.child.context import ChildContext
from sidecar.child.grant import Terms
from sidecar.child.prepare import operations_of
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import LEAD, AcpOutcome
from sidecar.history.damage import is_child_id
from sidecar.history.entries import Prose
from sidecar.history.ledger import Ledger
from sidecar.history.record import CUT_SHORT, Record
from sidecar.history.rows import JobRow, RecordRow
from sidecar.history.store import Store
from sidecar.workspaces.worktree import Worktree

KEPT_FINISHED = 50


class Roster:
    def __init__(self, ledger: Ledger, context: ChildContext, undelivered: Callable[[], set[Child]]) -> None:
        self.ledger = ledger
        self._context = context
        self._undelivered = undelivered
        self._session_id = context.session.session.id
        self.present: dict[str, ChildSupervisor] = {}
        self._born = Counter[str]()

    def next_id(self, parent: str) -> str:
        self._born[parent] += 1
        return f"{parent}.{self._born[parent]}"

    def reserve(self, child_id: str) -> None:
        """Keep an id from being given out again."""
        parent = parent_of(child_id)
        self._born[parent] = max(self._born[parent], int(child_id.rpartition(".")[2]))

    def add(self, record: Record, terms: Terms) -> ChildSupervisor:
        return self.present.setdefault(record.row.child_id, ChildSupervisor(record, terms, self._context, self.running))

    def running(self) -> list[ChildSupervisor]:
        return [child for child in self.present.values() if child.running]

    def trim(self, keep: Child | None = None) -> None:
        """Let the oldest finished children go, but none that is still needed."""
        done = [child for child in self.present.values() if not child.running]
        needed = {keep, *self._undelivered()}
        spare = [child for child in done if child not in needed and child.state is State.IDLE]
        for child in spare[: max(len(done) - KEPT_FINISHED, 0)]:
            del self.present[child.id]

    async def rows(self, below: str = LEAD) -> list[RecordRow]:
        """Each child's latest record."""
        stored = await self.ledger.read(lambda store: store.records(self._session_id))
        latest = {row.child_id: row for row in [*stored, *(child.record.row for child in self.present.values())]}
        return [row for child_id, row in latest.items() if is_below(child_id, below)]

    async def find(self, caller: str, child_id: str) -> ChildSupervisor:
        """By a child's id, or by a job's for its best attempt. An agent reaches only its own descendants."""
        if caller == LEAD and (detached := await self._detached(child_id)):
            return detached
        if not is_child_id(child_id) and (job := await self.job_named(caller, child_id)):
            if job.best is None:
                raise Refused(
                    f"the attempts of job {child_id} have not been ranked; name one: {', '.join(job.attempts)}"
                )
            child_id = job.best
        if is_below(child_id, caller) and child_id.isascii():
            if child_id in self.present:
                return self.present[child_id]
            if rows := await self.ledger.read(lambda store: store.records(self._session_id, child_id)):
                return await self.recall(rows[-1])
        known = ", ".join(each for each in self.present if is_below(each, caller)) or "none"
        raise Refused(f"there is no child {one_line(child_id, 40)!r} of yours; the latest are: {known}")

    async def _detached(self, name: str) -> ChildSupervisor | None:
        """The best attempt of a job that was detached from this session, under this name. Its record is never saved."""
        own = self._context.session.session.settings.get("detached", {})
        if not own or is_child_id(name):
            return None

        def read(store: Store) -> RecordRow | None:
            job = store.find_job(name)
            if job is None or job.id not in own:
                return None
            row = store.best_of(job)
            require_stored_idle(store, row.session_id, row.child_id)
            return replace(row, child_id=name, task=row.task or "")

        row = await self.ledger.read(read)
        if row is None:
            return None
        return ChildSupervisor(Record(self.ledger, row), Terms.of(row), self._context, self.running)

    async def job_named(self, caller: str, name: str) -> JobRow | None:
        """By its name, or by the start of its id."""
        await self.ledger.flush()
        for job in reversed(await self.ledger.read(lambda store: store.jobs(self._session_id))):
            is_callers = job.caller == caller or is_below(job.caller, caller)
            if is_callers and (name == job.name or (len(name) > 3 and job.id.startswith(name))):
                return job
        return None

    async def passed(self, caller: str) -> list[RecordRow]:
        """From each of the caller's unapplied jobs, what `--apply` would take."""
        from sidecar.landing.choosing import passed_among

        await self.ledger.flush()
        jobs = await self.ledger.read(lambda store: store.jobs(self._session_id))
        own = [job for job in jobs if job.caller == caller and job.state == "done"]
        rows = {row.child_id: row for row in await self.rows(caller)}
        return await anyio.to_thread.run_sync(passed_among, own, rows)

    async def worktree_around(self, child_id: str) -> Worktree | None:
        """A child's own, else that of its nearest ancestor. Raises Refused if no work can go on in it."""
        context = self._context
        while child_id != LEAD:
            child = await self.find(LEAD, child_id)
            if child.grant.in_worktree:
                worktree = (await operations_of(child, context)).worktree
                worktree.require_files()
                await anyio.to_thread.run_sync(worktree.find_project, context.session.roots[0])
                return worktree
            if child.grant.reviews and (attempt := context.manager.named(child.grant.reviews)).has_files:
                return attempt
            child_id = parent_of(child_id)
        return None

    def record_of(self, agent_id: str) -> Record | None:
        """The record of a child that is in memory, or the lead's."""
        if agent_id == LEAD:
            return self._context.session.lead_record
        child = self.present.get(agent_id)
        return child.record if child else None

    def engine_of(self, agent_id: str) -> str:
        record = self.record_of(agent_id)
        return record.row.engine if record else ""

    async def recall(self, row: RecordRow) -> ChildSupervisor:
        """A finished child, from its record. One that a crash cut off has no outcome yet."""
        row.task = row.task or ""
        terms = Terms.of(row)
        if terms.grant.damaged:
            await self.ledger.read(lambda store: store.report_damage(f"The `terms` value of record {row.id[:8]}"))
        self.trim(keep=(child := self.add(await Record.reopen(self.ledger, row), terms)))
        return child


async def cut_short(child: Child) -> AcpOutcome:
    """The outcome of a child that was running when its sidecar died."""
    said = [entry.text for entry in await child.record.epoch("prose") if isinstance(entry, Prose) and not entry.thought]
    return AcpOutcome(
        child_id=child.id,
        engine=child.engine,
        record_id=child.record.row.id,
        status="interrupted",
        stop_reason="crashed",
        answer=said[-1].strip() if said else "",
        notes=[f"{CUT_SHORT} `send` lets it go on."],
    )
