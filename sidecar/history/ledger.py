"""The ledger as the event loop sees it: writes are queued and committed in batches, on a thread of its own."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import anyio

from sidecar.base import log
from sidecar.base.errors import LedgerError
from sidecar.base.jsonio import encode
from sidecar.base.redact import masked
from sidecar.base.text import whole
from sidecar.history.rows import RecordRow, SessionRow
from sidecar.history.store import JSON_COLUMNS, Store, Write

_T = TypeVar("_T")
BATCH_S = 0.05
_MAX_UNWRITTEN_BYTES = 32 << 20
_FREE_TEXT = frozenset({"title", "task", "outcome"})


class Ledger:
    _store: Store

    def __init__(self) -> None:
        self.listeners: list[Callable[[str], None]] = []
        """Told of trouble with the ledger, in words for the user."""
        self.trouble: list[str] = []
        """What a session that opens now should be told."""
        self.drafts: set[Callable[[], None]] = set()
        """Called before the next commit, to write text that is still streaming."""
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._queued: list[Write] = []
        self._unwritten: list[Write] = []  # the thread's own: what a full disk turned down
        self._unsynced, self._complaint = False, ""  # the thread's too
        self._timer: asyncio.TimerHandle | None = None

    @property
    def folder(self) -> Path | None:
        return self._store.folder

    def write(self, *writes: Write) -> None:
        self._queued += writes
        self.commit_soon()

    def save(self, row: SessionRow | RecordRow) -> None:
        values = {name: masked(value) if name in _FREE_TEXT else value for name, value in vars(row).items()}
        stored = [
            encode(value).decode() if name in JSON_COLUMNS and value is not None else storable(value)
            for name, value in values.items()
        ]
        table = "sessions" if isinstance(row, SessionRow) else "records"
        changes = ", ".join(f"{name} = excluded.{name}" for name in values if name != "id")
        marks = ", ".join("?" * len(values))
        self.write(
            (f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks}) ON CONFLICT DO UPDATE SET {changes}", stored)
        )

    def commit_soon(self) -> None:
        if self._timer is None:
            self._timer = self._loop.call_later(BATCH_S, self._submit, False)

    async def flush(self) -> None:
        """Make everything so far durable. A disk that refuses is reported, never raised."""
        await asyncio.shield(self._submit(True))

    async def read(self, query: Callable[[Store], _T]) -> _T:
        """Run `query` after every write so far."""
        self._submit(False)
        return await self._loop.run_in_executor(self._thread, query, self._store)

    def _submit(self, durable: bool) -> asyncio.Future[None]:
        while self.drafts:
            self.drafts.pop()()
        if self._timer:
            self._timer.cancel()
        batch, self._queued, self._timer = self._queued, [], None
        return self._loop.run_in_executor(self._thread, self._commit, batch, durable)

    def _commit(self, batch: list[Write], durable: bool) -> None:
        batch = self._unwritten + batch
        try:
            if batch:
                self._store.write(batch, durable=durable)
            elif durable and self._unsynced:
                self._store.sync()
        except LedgerError as error:
            self._unwritten = _bounded(batch)
            if not self._complaint:
                self._complaint = f"History is not being saved: {error}. Work goes on; if the disk is full, free some."
                self._tell(self._complaint)
        else:
            self._unwritten, self._unsynced = [], not durable and (self._unsynced or bool(batch))
            if self._complaint:
                self._loop.call_soon_threadsafe(self.trouble.remove, self._complaint)
                self._complaint = ""

    def _tell(self, message: str) -> None:
        def announce() -> None:
            self.trouble.append(message)
            for listener in self.listeners:
                listener(message)

        log.warning(message)
        self._loop.call_soon_threadsafe(announce)

    def _open(self, folder: Path | None) -> None:
        try:
            self._store = Store(folder, self._tell)
        except (OSError, sqlite3.Error) as error:
            self._tell(f"History is not being saved: {folder}: {error}. Free some space, or set ACP_SIDECAR_STATE.")
            self._store = Store(None, self._tell)


def storable(value: object) -> object:
    """SQLite takes no half of a surrogate pair."""
    return whole(value) if isinstance(value, str) else value


def _bounded(batch: list[Write]) -> list[Write]:
    """The newest writes that fit in memory."""
    room = _MAX_UNWRITTEN_BYTES
    for index in reversed(range(len(batch))):
        room -= 200 + sum(len(value) for value in batch[index][1] if isinstance(value, str))
        if room < 0:
            return batch[index:]
    return batch


@asynccontextmanager
async def open_ledger(folder: Path | None) -> AsyncIterator[Ledger]:
    """With no folder, nothing is stored. Raises LedgerError for a ledger from a newer version."""
    ledger = Ledger()
    try:
        await ledger._loop.run_in_executor(ledger._thread, ledger._open, folder)
        try:
            yield ledger
        finally:
            with anyio.CancelScope(shield=True):
                await ledger.flush()
                await ledger.read(Store.close)
    finally:
        ledger._thread.shutdown(wait=False)
