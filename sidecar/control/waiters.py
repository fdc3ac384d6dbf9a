"""Those who wait for a detached job, and can put its questions to the user."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sidecar.base.errors import SidecarError
from sidecar.base.tasks import Signal
from sidecar.events import Ask
from sidecar.wire.rpc import Rpc


class Waiters:
    def __init__(self) -> None:
        self._attached: list[Rpc] = []
        self._arrival = Signal()

    @contextmanager
    def attached(self, rpc: Rpc | None) -> Iterator[None]:
        if rpc:
            self._attached.append(rpc)
            self._arrival.fire()
        try:
            yield
        finally:
            if rpc:
                self._attached.remove(rpc)

    async def ask(self, ask: Ask) -> bool:
        """It waits for one to attach. If that one leaves before the answer, the next is asked."""
        while True:
            for rpc in [each for each in self._attached if not each.ended.is_set()][-1:]:
                with suppress(SidecarError):
                    return (await rpc.request("ask", ask=ask.model_dump())).get("yes") is True
            if all(each.ended.is_set() for each in self._attached):
                await self._arrival.wait()
