"""The inbox: no result is lost, and none comes twice unmarked.

A result is `waiting` until it is offered, by a tool call or in a prompt. It is `delivered` when the round in which it
was offered ends normally. If that round ends in any other way, or the sidecar dies, it is offered again, marked.
"""

from dataclasses import dataclass

from sidecar.base.jsonio import Json
from sidecar.events import AcpOutcome
from sidecar.history.entries import Prompted
from sidecar.history.rows import Delivery
from sidecar.pool import envelope
from sidecar.pool.child import Child


@dataclass(eq=False)
class _Letter:
    child: Child
    task: str
    outcome: AcpOutcome
    wakes: bool
    seen: bool = False
    on_offer: bool = False


class Inbox:
    """Holds the undelivered results of every agent in a session, by their parent."""

    def __init__(self) -> None:
        self._letters: list[_Letter] = []
        self._rounds: dict[str, object] = {}

    def round_of(self, parent: str) -> object:
        """Stands for the round that `parent` is in; None between rounds."""
        return self._rounds.get(parent)

    def open_round(self, parent: str) -> None:
        self._rounds.setdefault(parent, object())

    def post(self, child: Child, *, seen: bool = False) -> None:
        assert child.outcome
        quiet = child.terms.by_user or child.outcome.status == "interrupted"  # whoever stopped it knows
        self._letters.append(_Letter(child, child.task, child.outcome, wakes=not quiet, seen=seen))
        _store(child, "offered" if seen else "waiting")

    def children(self) -> set[Child]:
        return {letter.child for letter in self._letters}

    def waiting(self, parent: str) -> list[Child]:
        return [letter.child for letter in self._waiting(parent)]

    def wakes(self, parent: str) -> bool:
        return any(letter.wakes for letter in self._waiting(parent))

    def _waiting(self, parent: str) -> list[_Letter]:
        return [letter for letter in self._letters if letter.child.parent == parent and not letter.on_offer]

    def offer_by_tool(self, caller: str, child: Child, in_round: object) -> Json:
        """The latest outcome of a finished child, for a call made `in_round`.

        It settles nothing when the caller is not the parent, or the call has outlived its round and may go unread.
        """
        assert child.outcome
        letter = next((each for each in self._letters if each.outcome is child.outcome), None)
        if caller != child.parent:
            return envelope.for_model(child.outcome, redelivered=False)
        seen = self._offer(letter) if letter else True
        if letter and (in_round is None or in_round is not self.round_of(caller)):
            letter.on_offer = False
        return envelope.for_model(child.outcome, redelivered=seen)

    def offer_all_by_tool(self, parent: str) -> list[Json]:
        return [envelope.for_model(each.outcome, redelivered=self._offer(each)) for each in self._waiting(parent)]

    def offer_as_prompt(self, parent: str) -> list[Prompted]:
        self.open_round(parent)
        return [
            Prompted.of("delivery", envelope.as_prompt(each.task, each.outcome, redelivered=self._offer(each)))
            for each in self._waiting(parent)
        ]

    def _offer(self, letter: _Letter) -> bool:
        """Returns whether it may have been seen before."""
        seen, letter.seen, letter.on_offer = letter.seen, True, True
        if letter.outcome is letter.child.outcome:
            _store(letter.child, "offered")
        return seen

    def settle(self, parent: str, *, delivered: bool) -> None:
        """The round in which results were offered to `parent` has ended."""
        self._rounds.pop(parent, None)
        self.take_back(parent, delivered=delivered)

    def take_back(self, parent: str, *, delivered: bool = False) -> None:
        """End the offers to `parent`."""
        for letter in [each for each in self._letters if each.child.parent == parent and each.on_offer]:
            letter.on_offer = False
            if delivered:
                self._letters.remove(letter)
                if letter.outcome is letter.child.outcome:
                    _store(letter.child, "delivered")

    def drop(self, child: Child) -> None:
        """A program has taken the result, and needs no reminder."""
        self._letters = [letter for letter in self._letters if letter.child is not child]
        _store(child, "delivered")


def _store(child: Child, delivery: Delivery) -> None:
    child.record.row.delivery = delivery
    child.record.save()
