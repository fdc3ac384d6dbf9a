"""Sets a child's turn going: its first, or one that follows a message."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import anyio

from sidecar.base.errors import Refused
from sidecar.base.text import whole
from sidecar.brief.plan import ENGINE
from sidecar.brief.request import DelegateRequest
from sidecar.child.child import is_below
from sidecar.child.context import ChildContext
from sidecar.child.grant import FollowUp, Terms
from sidecar.child.prepare import operations_of
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import LEAD
from sidecar.history.ledger import Ledger
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.pool.admission import caps, wording
from sidecar.pool.admission.admitter import Admitter
from sidecar.pool.admission.granting import Admission
from sidecar.pool.capacity import Capacity
from sidecar.pool.inbox import Inbox
from sidecar.pool.questions import Questions
from sidecar.pool.roster import Roster


@dataclass(frozen=True)
class Turns:
    context: ChildContext
    ledger: Ledger
    roster: Roster
    inbox: Inbox
    admitter: Admitter
    questions: Questions
    capacity: Capacity
    reopener_for: Callable[[ChildSupervisor], Awaitable[Callable[[], object] | None]]
    """Gives what has the child's finished job wait for it again, if that job goes on with it."""

    def start(self, caller: str, request: DelegateRequest, granted: Admission, *, queue: bool) -> ChildSupervisor:
        """Set a child going. Its `launched` says whether it came to life."""
        engine = ENGINE if granted.grant.plan else self.admitter.engine_for(caller, request)
        is_free = granted.progress.by_user or bool(request.implied.in_plan)  # a plan was counted as a whole
        queue = self.capacity.make_room(
            caller, self.capacity.depth_below(caller), request.on, by_user=is_free, queue=queue
        )
        row = RecordRow(self.context.session.session.id, self.roster.next_id(caller), engine, granted.policy_name)
        row.source = granted.seed.source if granted.seed else None
        progress = granted.progress.model_copy(update={"model": request.model, "spent": [], "unread": []})
        child = self.roster.add(Record(self.ledger, row), Terms(granted.grant, progress))
        question = None
        if granted.needs_yes:
            question = self.admitter.question_to_start(caller, engine, granted, request)
        child.begin(request.task, question, queue=queue)
        self.count(child, has_queued=queue)
        return child

    def count(self, child: ChildSupervisor, *, has_queued: bool) -> None:
        self.capacity.count(child, has_queued=has_queued)
        self.inbox.store(child)
        self.ledger.save(self.context.session.session)

    async def send(
        self, caller: str, child_id: str, message: FollowUp, *, by_user: bool = False, ask_s: float | None = None
    ) -> ChildSupervisor:
        if not message.text.strip():
            raise Refused("the message is empty; say what the child is to do next")
        caps.check_size(self.context.config, message.text)
        message = replace(message, text=whole(message.text))
        child = await self.roster.find(caller, child_id)
        if child.record.row.session_id != self.context.session.session.id:
            raise Refused(f"that job is detached; in a shell, run `acp-sidecar send {child_id} TEXT`")
        if child.grant.plan and child.running:
            return await self.send(caller, _asking_task(child), message, by_user=by_user, ask_s=ask_s)
        if child.progress.cleared_for == "user" and caller == LEAD and not by_user:  # any other caller has that policy
            question = wording.question_to_send(caller, self.roster.engine_of(caller), child, message.text)
            await self.questions.require_yes(question, ask_s, f"the policy {child.record.row.policy}")
            child.progress.cleared_for = "all"
        if child.running and (message.update is not None or message.check is not None):
            raise Refused(f"child {child.id} is still running; wait for it before you update it or change its check")
        if child.running and caller == child.parent and not by_user:
            child.progress.by_user = False  # the parent now waits for its result too
        if await child.send(message.text):
            return child
        await self._require_can_go_on(caller, child, ask_s)
        update = await self.update_for(child, message)
        grant = child.grant
        if message.check is not None:
            grant = await self.admitter.with_check(caller, child, message.check, by_user=by_user, ask_s=ask_s)
        reopen = await self.reopener_for(child)
        if child.running or self.roster.present.setdefault(child.id, child) is not child:
            return await self.send(caller, child_id, message, by_user=by_user, ask_s=ask_s)
        self._require_not_in_use(child)
        queue = message.update is not None or child.grant.in_plan
        queue = self.capacity.make_room(caller, child.depth, child.grant.on, by_user=by_user, queue=queue)
        child.follow_up(caller, replace(message, update=update), grant, by_user=by_user, queue=queue)
        self.count(child, has_queued=queue)
        if reopen:
            reopen()
        return child

    async def update_for(self, child: ChildSupervisor, message: FollowUp) -> str | None:
        """One whose work has been applied needs an update too. Raises Refused when its worktree is gone."""
        if not child.grant.in_worktree:
            if message.update is not None:
                raise Refused(f"child {child.id} has no worktree to update; it works on the present files")
            await self.roster.worktree_around(child.id)
            return None
        if child.progress.unsent and not child.record.row.worktree:
            return None
        worktree = (await operations_of(child, self.context)).worktree
        await anyio.to_thread.run_sync(worktree.find_project, self.context.session.roots[0])
        if message.update is None and worktree.needs_update:
            return ""
        return message.update

    async def _require_can_go_on(self, caller: str, child: ChildSupervisor, ask_s: float | None) -> None:
        if child.state is State.DROPPED:
            raise Refused(f"child {child.id} could not start; start a new one")
        if child.grant.damaged:
            raise Refused(f"what child {child.id} was granted is damaged in the ledger; start a new child")
        if child.progress.cleared_for == "nobody":
            raise Refused(f"the user never approved child {child.id}, so it cannot go on; start a new one")
        if not (child.progress.unconfined or child.grant.plan):
            child.progress.unconfined = await self.admitter.may_go_unconfined(
                caller, child.grant, [child.engine], ask_s
            )

    def _require_not_in_use(self, child: ChildSupervisor) -> None:
        for other in self.roster.present.values():
            if other.state is State.RESERVED and (other is child or is_below(child.id, other.id)):
                raise Refused(f"the worktree of child {other.id} is being applied or discarded")
            if other.state is State.CLOSING and is_below(child.id, other.id):
                raise Refused(f"child {other.id} is ending, and those below it with it; try again in a moment")


def _asking_task(plan: ChildSupervisor) -> str:
    """A message to a plan that runs is the answer to a task's question."""
    for task in plan.plan_tasks.values():
        if task.status == "question" and task.child_id:
            return task.child_id
    raise Refused(f"{plan.id} is a plan, and none of its tasks has a question; send to one of its children")
