"""One agent's end of the inbox."""

from collections.abc import Sequence

from sidecar.agents.agent import Agent
from sidecar.base.jsonio import Json
from sidecar.base.tasks import Signal
from sidecar.child.child import Child
from sidecar.history.entries import Prompted
from sidecar.history.ledger import Ledger
from sidecar.pool.inbox import Inbox
from sidecar.pool.roster import Roster


class Mailbox:
    def __init__(self, reader: str, inbox: Inbox, roster: Roster, ledger: Ledger, change: Signal) -> None:
        self._reader = reader
        self._inbox = inbox
        self._roster = roster
        self._ledger = ledger
        self._change = change

    # What is to come

    @property
    def wakes(self) -> bool:
        """Whether a result waits that is a reason to prompt the reader."""
        return self._inbox.wakes(self._reader)

    @property
    def waiting(self) -> list[Child]:
        """The children whose results have not been offered yet."""
        return self._inbox.waiting(self._reader)

    @property
    def held(self) -> list[Child]:
        """The attempts whose results wait for their ranking."""
        return self._inbox.holds(self._reader)

    @property
    def expected(self) -> list[Child]:
        """The children whose results are still to arrive."""
        running = [child for child in self._roster.running() if child.parent == self._reader]
        return list(dict.fromkeys([*running, *self.held]))

    def is_due(self, child: Child) -> bool:
        return self._inbox.is_due(child)

    # Rounds

    @property
    def round(self) -> object:
        """Stands for the round that the reader is in; None between rounds."""
        return self._inbox.round_of(self._reader)

    def open_round(self) -> None:
        self._inbox.open_round(self._reader)

    def end_round(self, *, delivered: bool, agent: Agent | None = None) -> None:
        if agent:
            self._inbox.doubt(self._reader, agent.latest_turn.receipts.in_doubt)
        self._inbox.end_round(self._reader, delivered=delivered)
        self._roster.trim()

    def end_offers(self, *, delivered: bool) -> None:
        """In the middle of a round."""
        self._inbox.take_back(self._reader, delivered=delivered)
        self._roster.trim()
        self._change.fire()

    def hush_offered(self) -> None:
        self._inbox.hush_offered(self._reader)

    # Offers

    async def deliveries(self) -> list[Prompted]:
        """The results that have not been offered, as parts of the reader's next prompt."""
        parts = self._inbox.offer_as_prompt(self._reader)
        if parts:
            await self._ledger.flush()  # or a crash could have them come twice, unmarked
        return parts

    def offer(self, child: Child, in_round: object) -> Json:
        return self._inbox.offer_by_tool(self._reader, child, in_round)

    def offer_earlier(self, children: Sequence[Child], in_round: object) -> list[Json]:
        return self._inbox.offer_earlier_by_tool(self._reader, list(children), in_round)

    def offer_all(self) -> list[Json]:
        return self._inbox.offer_all_by_tool(self._reader)

    def note_seen(self, child: Child) -> None:
        self._inbox.note_seen(self._reader, child)

    def drop(self, child: Child) -> None:
        """A program has taken the result, and needs no reminder."""
        self._inbox.drop(child)
