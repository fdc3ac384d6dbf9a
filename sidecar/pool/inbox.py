"""The inbox: no result is lost, and none comes twice unmarked.

A result is `waiting` until it is offered, by a tool call or in a prompt. It is `delivered` when the round in which it
was offered ends normally. If that round ends in any other way, or the sidecar dies, it is offered again, marked.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sidecar.base.jsonio import Json
from sidecar.child.child import Child
from sidecar.child.grant import Unread
from sidecar.events import AcpOutcome
from sidecar.history.entries import Prompted
from sidecar.pool import envelope


@dataclass(eq=False)
class PendingResult:
    child: Child
    task: str
    outcome: AcpOutcome
    reader: str
    wakes: bool
    seen: bool = False
    on_offer: bool = False
    in_prompt: bool = False

    @property
    def is_latest(self) -> bool:
        return self.outcome is self.child.outcome


class Inbox:
    """Holds the undelivered results of every agent in a session, by their parent."""

    def __init__(self) -> None:
        self._results: list[PendingResult] = []
        self._held: set[Child] = set()
        self._rounds: dict[str, object] = {}

    def round_of(self, parent: str) -> object:
        """Stands for the round that `parent` is in; None between rounds."""
        return self._rounds.get(parent)

    def open_round(self, parent: str) -> None:
        self._rounds.setdefault(parent, object())

    def post(self, child: Child, *, seen: bool = False) -> None:
        assert child.outcome
        quiet = child.progress.by_user or child.outcome.status == "interrupted"  # whoever stopped it knows
        self._results.append(PendingResult(child, child.task, child.outcome, child.parent, wakes=not quiet, seen=seen))
        self.store(child)

    def restore(self, child: Child) -> None:
        """Take up what `store` has written."""
        self._results += [PendingResult(child, **vars(each)) for each in child.progress.unread]
        if child.outcome and (delivery := child.record.row.delivery) in ("waiting", "offered"):
            self.post(child, seen=delivery == "offered")

    def store(self, child: Child) -> None:
        """Save a child with the state of its results. Its record has room for one outcome; the rest are `unread`."""
        results = [each for each in self._results if each.child is child]
        row = child.record.row
        if latest := next((each for each in results if each.is_latest), None):
            row.delivery = "offered" if latest.seen else "waiting"
        else:
            row.delivery = "delivered" if child.outcome else "none"
        child.progress.unread = [Unread.model_validate(vars(each)) for each in results if not each.is_latest]
        child.save()

    def hold(self, attempts: Iterable[Child]) -> None:
        """Their results wait for their ranking. They are stored as any others, so that a crash loses none."""
        self._held.update(attempts)

    def holds(self, parent: str) -> list[Child]:
        return [child for child in self._held if child.parent == parent]

    def release(self, attempts: Sequence[Child], best: Child | None) -> None:
        """The best one's result, which now has the ranking, stands for them all."""
        self._held.difference_update(attempts)
        results = [each for each in self._results if each.child in attempts]
        if best:
            for child in attempts:
                self.drop(child)
        if best and best.outcome and results:
            wakes = any(each.wakes for each in results)
            self._results.append(PendingResult(best, best.task, best.outcome, best.parent, wakes))
        if best:
            self.store(best)

    def is_due(self, child: Child) -> bool:
        return child not in self._held and self._latest(child) is not None

    def children(self) -> set[Child]:
        return {*self._held, *(result.child for result in self._results)}

    def waiting(self, parent: str) -> list[Child]:
        return [result.child for result in self._waiting(parent)]

    def wakes(self, parent: str) -> bool:
        return any(result.wakes for result in self._waiting(parent))

    def _waiting(self, parent: str) -> list[PendingResult]:
        return [
            result
            for result in self._results
            if result.reader == parent and not (result.on_offer or result.child in self._held)
        ]

    def _latest(self, child: Child) -> PendingResult | None:
        return next((each for each in self._results if each.child is child and each.is_latest), None)

    def offer_by_tool(self, caller: str, child: Child, in_round: object) -> Json:
        """The latest outcome of a finished child, for a call made `in_round`. Only its parent's call takes it."""
        assert child.outcome
        if caller == child.parent and (result := self._latest(child)):
            return self._by_tool(result, in_round)
        return envelope.for_model(child.outcome, redelivered=caller == child.parent)

    def offer_earlier_by_tool(self, caller: str, children: list[Child], in_round: object) -> list[Json]:
        """The results that these children had waiting when a follow-up began."""
        earlier = [each for each in self._waiting(caller) if each.child in children and not each.is_latest]
        return [self._by_tool(each, in_round) for each in earlier]

    def offer_all_by_tool(self, parent: str) -> list[Json]:
        return [self._by_tool(each, self.round_of(parent)) for each in self._waiting(parent)]

    def _by_tool(self, result: PendingResult, in_round: object) -> Json:
        was_on_offer = result.on_offer
        seen = self._offer(result)
        if in_round is None or in_round is not self.round_of(result.reader):
            result.on_offer = was_on_offer  # a call that has outlived its round may go unread
        return envelope.for_model(result.outcome, redelivered=seen)

    def note_seen(self, caller: str, child: Child) -> None:
        """The caller has read the answer without its outcome, which is still to come."""
        if (result := self._latest(child)) and result.reader == caller:
            result.seen = True
            self.store(child)

    def offer_as_prompt(self, parent: str) -> list[Prompted]:
        self.open_round(parent)
        return [
            Prompted.of(
                "delivery", envelope.as_prompt(each.task, each.outcome, redelivered=self._offer(each, in_prompt=True))
            )
            for each in self._waiting(parent)
        ]

    def _offer(self, result: PendingResult, *, in_prompt: bool = False) -> bool:
        """Returns whether it may have been seen before."""
        result.in_prompt = in_prompt or (result.on_offer and result.in_prompt)
        seen = result.seen
        result.seen = True
        result.on_offer = True
        self.store(result.child)
        return seen

    def doubt(self, parent: str, in_doubt: Callable[[str], bool]) -> None:
        """Take back what was offered by a tool call that `parent` may have given up on."""
        for result in self._results:
            if result.reader == parent and not result.in_prompt and in_doubt(result.outcome.record_id):
                result.on_offer = False

    def hush_offered(self, parent: str) -> None:
        """What is on offer comes again with the next prompt, but causes none: that round could end the same way."""
        for result in self._results:
            if result.reader == parent and result.on_offer:
                result.wakes = False

    def end_round(self, parent: str, *, delivered: bool) -> None:
        """The round in which results were offered to `parent` has ended."""
        self._rounds.pop(parent, None)
        self.take_back(parent, delivered=delivered)

    def take_back(self, parent: str, *, delivered: bool = False) -> None:
        """End the offers to `parent`."""
        for result in [each for each in self._results if each.reader == parent and each.on_offer]:
            result.on_offer = False
            if delivered:
                self._results.remove(result)
                self.store(result.child)

    def drop(self, child: Child) -> None:
        """A program has taken the result, and needs no reminder."""
        if any(result.child is child for result in self._results):
            self._results = [result for result in self._results if result.child is not child]
            self.store(child)
