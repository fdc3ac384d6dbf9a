"""What a lead's agent lacks of the conversation. A long history is slow to read, so that waits until it is used."""

from functools import partial

from sidecar.agents.runner import note
from sidecar.history.entries import Prompted
from sidecar.history.record import Record, Stored, whole_history
from sidecar.history.seed import seed_from
from sidecar.history.transcript import unanswered_messages

_FIRST_ENTRIES = 200


class Background:
    def __init__(self, record: Record | None = None) -> None:
        """All that `record` holds now."""
        self._record = record if record and (record.seq or record.row.source) else None
        self._entries = record.seq if record else 0
        self._seed: list[Prompted] = []
        self._unanswered: list[Prompted] = []

    async def has_rounds(self) -> bool:
        """Whether any was completed. The first entries usually tell."""
        record = None
        if self._entries > _FIRST_ENTRIES:
            record = self._record
        if record and seed_from(record.row, await _history(record, _FIRST_ENTRIES)):
            return True
        await self._read()
        return bool(self._seed)

    async def unanswered(self) -> list[Prompted]:
        """The user's messages that the last engine failed on."""
        await self._read()
        return self._unanswered

    async def before(self, said: Prompted | None) -> list[Prompted]:
        """What goes before a message."""
        unanswered = await self.unanswered()
        earlier = unanswered[:-1] if said and said.again else unanswered
        texts = dict.fromkeys(each.text for each in earlier if not (said and each.text == said.text))
        return [*self._seed, *(note(f"This message of the user's was not answered:\n{text}") for text in texts)]

    async def _read(self) -> None:
        if record := self._record:
            seed = seed_from(record.row, history := await _history(record, self._entries))
            self._seed = [Prompted.of("seed", seed.text)] if seed else []
            self._unanswered = unanswered_messages([stored.entry for stored in history])
            self._record = None


async def _history(record: Record, entries: int) -> list[Stored]:
    return await record.ledger.read(partial(whole_history, row=record.row, limit=entries))
