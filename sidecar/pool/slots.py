"""The slots of one machine. Every turn of a child holds one, follow-ups included."""

from sidecar.base.errors import Refused
from sidecar.base.tasks import Signal
from sidecar.child.child import is_below


class Slots:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._holders: set[str] = set()
        self._released = Signal()

    @property
    def are_full(self) -> bool:
        return len(self._holders) >= self._limit

    def require_free(self) -> None:
        if self.are_full:
            raise Refused(
                f"children.max_parallel ({self._limit}) is reached; wait for a child to end, or stop one, "
                "or delegate with `queue: true`"
            )

    def take_now(self, child_id: str) -> None:
        self.require_free()
        self._holders.add(child_id)

    async def take(self, child_id: str) -> None:
        """Wait for one. The child's ancestors do not count, since they may be waiting for it."""
        while sum(not is_below(child_id, holder) for holder in self._holders) >= self._limit:
            await self._released.wait()
        self._holders.add(child_id)

    def release(self, child_id: str) -> None:
        self._holders.discard(child_id)
        self._released.fire()
