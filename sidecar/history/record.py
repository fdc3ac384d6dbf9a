"""One agent's transcript in the ledger."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from sidecar.base.jsonio import decode, encode
from sidecar.base.redact import masked
from sidecar.events import Usage
from sidecar.history import damage, parts
from sidecar.history.entries import (
    ENTRY_TYPES,
    CallFinished,
    CallStarted,
    Delegated,
    Entry,
    Prose,
    Shown,
    TurnEnded,
    opens_epoch,
)
from sidecar.history.ledger import Ledger
from sidecar.history.rows import RecordRow, Write
from sidecar.history.store import RawEntry, Store

_INSERT = "INSERT OR REPLACE INTO entries (record_id, seq, at, opens_epoch, body) VALUES (?, ?, ?, ?, ?)"
_COPY = """INSERT OR REPLACE INTO entries (record_id, seq, at, opens_epoch, body)
    SELECT ?, seq + ? * (seq > 0), at, opens_epoch, body FROM entries WHERE record_id = ? AND seq <= ?"""
CUT_SHORT = "The sidecar stopped before this turn had ended."


class Stored(NamedTuple):
    seq: int
    at: float
    entry: Entry


def parsed(rows: Iterable[RawEntry]) -> list[Stored]:
    """A damaged entry is reported, and left out. What was not known to be secret when it was stored is masked now."""
    found = []
    for seq, at, text, damaged in rows:
        try:
            body = masked(decode(text.encode()))
            entry = ENTRY_TYPES[body["type"]].model_validate(body)
        except (ValueError, KeyError, TypeError, AttributeError):
            entry = None
        if entry and isinstance(seq, int) and damage.is_time(at) and _is_whole(entry):
            found.append(Stored(seq, at, entry))
        else:
            damaged(seq)
    return found


def _is_whole(entry: Entry) -> bool:
    """What its readers count on, beyond its type."""
    if type(entry) is Shown:
        return isinstance(entry.update.get("sessionUpdate"), str)
    if type(entry) is CallFinished:
        return all(isinstance(diff.get("path"), str) for diff in entry.diffs)
    return type(entry) is not Delegated or damage.is_child_id(entry.outcome.child_id)


def whole_history(store: Store, row: RecordRow, limit: int = -1) -> list[Stored]:
    """The first `limit` entries of `row`, after those of the records that its agent had on other engines."""
    records = [record.id for record in store.records(row.session_id, row.child_id)]
    if row.id in records:
        upto = records[: records.index(row.id) + 1]
    else:
        upto = records
    return [stored for each in upto for stored in parsed(store.entries(each, limit=limit if each == row.id else -1))]


class Record:
    def __init__(self, ledger: Ledger, row: RecordRow, seq: int = 0) -> None:
        self.ledger = ledger
        self.row = row
        self.seq = seq
        self.on_entry: Callable[[Entry], None] | None = None
        """Called with each entry, as stored, after it has been recorded."""
        self.streaming: Callable[[], Prose | None] = lambda: None
        """The prose that has begun and not ended."""
        self._draft_due = False

    @classmethod
    def new(cls, ledger: Ledger, row: RecordRow) -> "Record":
        ledger.save(row)
        return cls(ledger, row)

    @classmethod
    async def copy_of(cls, ledger: Ledger, sources: list[RecordRow], row: RecordRow) -> "Record":
        """A new record that holds the entries of these, one after the other."""
        lengths = await ledger.read(lambda store: [store.last_seq(source.id) for source in sources])
        row.source = sources[-1].as_source(lengths[-1])
        record = cls.new(ledger, row)
        for source, length in zip(sources, lengths, strict=True):
            ledger.write((_COPY, (row.id, record.seq, source.id, length)))
            record.seq += length
        return record

    @classmethod
    async def reopen(cls, ledger: Ledger, row: RecordRow) -> "Record":
        """Go on with a record whose session we own, first ending a turn that a crash left open."""
        record = cls(ledger, row, await ledger.read(lambda store: store.last_seq(row.id)))
        open_calls: dict[str, CallStarted] = {}
        in_turn = False
        for _, _, entry in await ledger.read(lambda store: parsed(store.unended(row.id))):
            if isinstance(entry, CallStarted):
                open_calls[entry.call_id] = entry
            elif isinstance(entry, CallFinished):
                open_calls.pop(entry.call_id, None)
            in_turn = in_turn or opens_epoch(entry) or bool(open_calls)
        for call in open_calls.values():
            record.append(CallFinished(call_id=call.call_id, tool_kind=call.tool_kind, status="failed"))
        if in_turn:
            record.append(TurnEnded(status="interrupted", stop_reason="crashed", error=CUT_SHORT))
        return record

    def save(self) -> None:
        self.ledger.save(self.row)

    def append(self, entry: Entry) -> None:
        if isinstance(entry, TurnEnded):  # entries are found only through the row, which a replaced ledger lacks
            self.save()
        self.seq += 1
        stored = self._put(self.seq, entry)
        self.touch()  # the entry took the draft's place
        if self.on_entry:
            self.on_entry(stored)

    def touch(self) -> None:
        """The streaming prose has grown: have it in the next commit, as a draft that later entries overwrite."""
        if not self._draft_due:
            self._draft_due = True
            self.ledger.drafts.add(self._put_draft)
            self.ledger.commit_soon()

    def _put_draft(self) -> None:
        self._draft_due = False
        if prose := self.streaming():
            self._put(self.seq + 1, prose)

    def _put(self, seq: int, entry: Entry) -> Entry:
        plain = entry.model_dump()
        body = masked(plain)
        writes: list[Write] = []
        text = encode(parts.split(self.row.id, body, writes)).decode()
        self.ledger.write(*writes, (_INSERT, (self.row.id, seq, time.time(), opens_epoch(entry), text)))
        if body == plain:
            return entry
        return type(entry).model_validate(body)

    async def epoch(self, only: str = "") -> list[Entry]:
        if not self.seq:
            return []
        return await self.ledger.read(lambda store: [stored.entry for stored in parsed(store.epoch(self.row.id, only))])

    async def usages(self) -> list[Usage | None]:
        """Of its turns that have ended."""
        ends = await self.ledger.read(lambda store: parsed(store.entries(self.row.id, only="end")))
        return [stored.entry.usage for stored in ends if isinstance(stored.entry, TurnEnded)]

    async def history(self) -> list[Stored]:
        return await self.ledger.read(lambda store: whole_history(store, self.row))
