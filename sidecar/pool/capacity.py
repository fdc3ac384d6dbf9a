"""Whether there is room for one more turn: by slots, depth, count and cost."""

from collections.abc import Callable

from sidecar.base.errors import Refused
from sidecar.child.context import ChildContext
from sidecar.child.state import ENDED, State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import LEAD
from sidecar.pool.admission import caps
from sidecar.pool.admission.spending import Spending
from sidecar.pool.roster import Roster
from sidecar.pool.slots import Slots


class Capacity:
    def __init__(
        self, context: ChildContext, roster: Roster, spending: Spending, is_cancelled: Callable[[], bool]
    ) -> None:
        self._context = context
        self._roster = roster
        self._spending = spending
        self._is_cancelled = is_cancelled
        self._slots: dict[str | None, Slots] = {}
        self._total = 0
        """The turns since the user last spoke."""

    def slots_of(self, machine: str | None) -> Slots:
        if machine not in self._slots:
            self._slots[machine] = Slots(self._context.machines.named(machine).max_parallel)
        return self._slots[machine]

    def depth_below(self, caller: str) -> int:
        parent = self._roster.present.get(caller)
        if parent is None:
            return caller.count(".") + 1
        return parent.depth if parent.grant.plan else parent.depth + 1

    def make_room(self, caller: str, depth: int, machine: str | None, *, by_user: bool, queue: bool) -> bool:
        """Raises Refused unless there is room for one more turn. Returns whether that must wait for its slot."""
        queue = queue or self._context.machines.named(machine).queues
        self.require_room(caller, depth, by_user=by_user, is_counted=not (by_user and queue))
        if not queue:
            self.slots_of(machine).require_free()
        return queue

    def require_room(
        self, caller: str, depth: int, *, by_user: bool = False, is_counted: bool = True, more: int = 0
    ) -> None:
        parent = self._roster.present.get(caller)
        has_ended = parent and parent.state in (State.CLOSING, *ENDED)
        if has_ended or (self._is_cancelled() and caller == LEAD and not by_user):
            raise Refused("your turn has been cancelled, so no child was started")
        self._spending.require_room()
        caps.check_depth(self._context.config.children, depth)
        if is_counted:
            caps.check_total(self._context.config.children, self._total + more)

    def count(self, child: ChildSupervisor, *, has_queued: bool) -> None:
        if not has_queued:
            self.slots_of(child.grant.on).take_now(child.id)
        self._total += 1

    def release(self, child: ChildSupervisor) -> None:
        """A child that could not start does not count."""
        if slots := self._slots.get(child.grant.on):
            slots.release(child.id)
        if child.outcome is None:
            self._total = max(self._total - 1, 0)  # the user may have spoken since it was counted

    def new_epoch(self) -> None:
        self._total = 0
