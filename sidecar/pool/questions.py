"""Asking for the user's yes, on behalf of the pool."""

import anyio

from sidecar.base import awake
from sidecar.base.errors import Refused
from sidecar.child.context import SessionContext
from sidecar.events import AcpOutcome, Ask


class Questions:
    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self._open: set[anyio.CancelScope] = set()

    async def require_yes(self, ask: Ask, timeout_s: float | None, what: str) -> None:
        """Raises Refused unless the user says yes."""
        if self._context.ask is None:
            raise Refused(f"{what} needs the user's yes, and there is nobody to ask; {self._context.nobody_to_ask}")
        with awake.move_on_after(timeout_s) as scope:
            self._open.add(scope)
            try:
                if await self._context.ask(ask) is True and not scope.cancel_called:
                    return
            finally:
                self._open.discard(scope)
        answer = "did not answer" if scope.cancel_called else "said no"
        raise Refused(f"{what} needs the user's yes, and they {answer}")

    async def answer_to(self, outcome: AcpOutcome) -> str | None:
        """What the user says to a child's question, if they can be asked at once."""
        if self._context.answer is None:
            return None
        with anyio.CancelScope() as scope:
            self._open.add(scope)
            try:
                return await self._context.answer(outcome)
            finally:
                self._open.discard(scope)
        return None

    def void(self) -> None:
        """Withdraw those that are open, so that a late yes approves nothing."""
        for scope in self._open:
            scope.cancel()
