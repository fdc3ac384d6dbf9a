"""What a session's children have cost together, against `limits.session_cost_usd`."""

from collections.abc import Callable, Iterable

from sidecar.agents.turn import Ending
from sidecar.base.errors import Refused
from sidecar.child.grant import Terms
from sidecar.child.supervisor import ChildSupervisor
from sidecar.history.rows import RecordRow


class Spending:
    def __init__(self, limit_usd: float | None, running: Callable[[], list[ChildSupervisor]]) -> None:
        self._limit_usd = limit_usd
        self._running = running
        self._by_engine: dict[str, float | None] = {}

    def add(self, engine: str, cost_usd: float | None) -> None:
        """With None it only learns that the engine has run."""
        known = self._by_engine.get(engine)
        self._by_engine[engine] = known if cost_usd is None else (known or 0) + cost_usd
        if cost_usd and (reached := self._reached()):
            for child in reversed(self._running()):  # those below first, or they would be cancelled with no reason
                child.stop(Ending("budget", f"{child.engine} was stopped: {reached}.", "budget"))

    def restore(self, rows: Iterable[RecordRow]) -> None:
        if self._limit_usd:
            for row in rows:
                for usage in Terms.of(row).progress.spent:
                    self.add(row.engine, usage.cost_usd if usage else None)

    def require_room(self) -> None:
        if reached := self._reached():
            raise Refused(f"{reached}; report to the user, who can raise the limit or start a new session")

    def _reached(self) -> str | None:
        total = round(sum(cost or 0 for cost in self._by_engine.values()), 8)
        if self._limit_usd is None or total < self._limit_usd:
            return None
        engines = {*self._by_engine, *(child.engine for child in self._running())}
        silent = ", ".join(sorted(name for name in engines if self._by_engine.get(name) is None))
        words = f"the session's children have cost ${total:g}, and limits.session_cost_usd is ${self._limit_usd:g}"
        return words + (f" (not counted, since they have reported no cost: {silent})" if silent else "")
