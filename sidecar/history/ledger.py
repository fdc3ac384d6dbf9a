"""The ledger as the event loop sees it: writes are queued and committed in batches, on a thread of its own.

That thread never waits for another process's lock to write. What the file turns down is tried again, and whoever needs
it durable waits here, where a cancel can end the wait.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TypeVar

import anyio

from sidecar.base import log
from sidecar.base.errors import LedgerError
from sidecar.base.jsonio import encode
from sidecar.base.redact import masked
from sidecar.base.text import whole
from sidecar.history import database, parts, unsaved
from sidecar.history.damage import JSON_COLUMNS
from sidecar.history.rows import JobRow, RecordRow, SessionRow, Write
from sidecar.history.store import Store

_T = TypeVar("_T")
BATCH_S = 0.05
PATIENCE_S = 3.0
"""For one spell of another process's lock, however many turns it lasts."""
_OTHERS_COMMIT_S = 0.2  # even in a hurry, or sidecars that merely take turns would leave each other's turns unsynced
_RETRY_S = 0.5
_MAX_UNWRITTEN_BYTES = 32 << 20
_TABLES = {SessionRow: "sessions", JobRow: "jobs", RecordRow: "records"}
_FREE_TEXT = frozenset({"title", "task", "outcome"})
_DROPPED = "The oldest of the history that could not be saved is lost: it no longer fits in memory."


class Ledger:
    _store: Store

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.listeners: list[Callable[[str], None]] = [tell]
        """Told of trouble with the ledger, in words for the user."""
        self.trouble: list[str] = []
        """What a session that opens now should be told."""
        self.drafts: set[Callable[[], None]] = set()
        """Called before the next commit, to write text that is still streaming."""
        self.refusal: LedgerError | None = None
        """Why the latest commit failed."""
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._queued: list[Write] = []
        self._unwritten: list[Write] = []  # the thread's own: what the file turned down
        # These three are the thread's too, as is `refusal`.
        self._unsynced = False
        self._complaint = ""
        self._refused_since = 0.0
        self._hurried_until = 0.0
        self._closed = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def folder(self) -> Path | None:
        return self._store.folder

    def write(self, *writes: Write) -> None:
        self._queued += writes
        self.commit_soon()

    def save(self, row: SessionRow | JobRow | RecordRow) -> None:
        values = {name: masked(value) if name in _FREE_TEXT else value for name, value in vars(row).items()}
        if values.get("outcome"):
            values["outcome"] = parts.split(row.id, values["outcome"], self._queued)
        stored = [
            encode(value).decode() if name in JSON_COLUMNS and value is not None else storable(value)
            for name, value in values.items()
        ]
        table = _TABLES[type(row)]
        changes = ", ".join(f"{name} = excluded.{name}" for name in values if name != "id")
        marks = ", ".join("?" * len(values))
        self.write(
            (
                f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks}) ON CONFLICT(id) DO UPDATE SET {changes}",
                stored,
            )
        )

    def commit_soon(self) -> None:
        if self._timer is None and not self._closed:
            self._timer = self._loop.call_later(_RETRY_S if self._complaint else BATCH_S, self._submit, False)

    def commit_now(self) -> None:
        """Begin a commit, and wait for none."""
        self._submit(False)

    async def flush(self, *, may_hurry: bool = True) -> bool:
        """Make everything so far durable, and return whether it is. A refusal is reported, never raised."""
        while not await asyncio.shield(self._submit(True)):
            hurried = may_hurry and self._refused_since + _OTHERS_COMMIT_S < time.monotonic() < self._hurried_until
            if self._complaint or hurried:
                return False
            await asyncio.sleep(BATCH_S)
        return True

    def hurry(self) -> None:
        """For a cancel or a time limit: nobody waits out a lock that is held now."""
        self._hurried_until = time.monotonic() + PATIENCE_S

    async def read(self, query: Callable[[Store], _T]) -> _T:
        """Run `query` after every write so far, also those that the file has not taken."""
        self._submit(False)
        return await self._loop.run_in_executor(self._thread, self._read, query)

    def _read(self, query: Callable[[Store], _T]) -> _T:
        if self.refusal:
            with suppress(database.Unusable), closing(self._store.preview(self._unwritten)) as copy:
                return query(copy)
        return query(self._store)

    def _submit(self, durable: bool) -> asyncio.Future[bool]:
        while self.drafts:
            self.drafts.pop()()
        if self._timer:
            self._timer.cancel()
        batch = self._queued
        self._queued = []
        self._timer = None
        return self._loop.run_in_executor(self._thread, self._commit, batch, durable)

    def _commit(self, batch: list[Write], durable: bool) -> bool:
        batch = self._unwritten + batch
        durable = durable or bool(self._complaint)
        try:
            self._store.write(batch, durable=durable, wait=False)
            if durable and self._unsynced and not batch:
                self._store.sync()
        except LedgerError as error:
            self._refused(error, batch)
            return False
        self._unwritten = []
        self._unsynced = not durable and (self._unsynced or bool(batch))
        if self._complaint:
            self._loop.call_soon_threadsafe(self.trouble.remove, self._complaint)
            self._loop.call_soon_threadsafe(self._announce, "History is being saved again.")
        self.refusal = None
        self._complaint = ""
        return True

    def _refused(self, error: LedgerError, batch: list[Write]) -> None:
        if not self.refusal:
            self._refused_since = time.monotonic()
        self.refusal = error
        self._unwritten = batch
        may_pass = isinstance(error, database.Locked) and time.monotonic() - self._refused_since < PATIENCE_S
        if not (self._complaint or may_pass):
            self._complaint = f"History is not being saved: {error}. Work goes on, and saving is tried again."
            self._tell(self._complaint)
        if first := _first_that_fits(batch):
            self._unwritten = [] if self._keep(batch) else batch[first:]
            if self._unwritten and _DROPPED not in self.trouble:
                self._tell(_DROPPED)
        self._loop.call_soon_threadsafe(self.commit_soon)

    def _keep(self, batch: list[Write]) -> Path | None:
        try:
            return self.folder and unsaved.keep(self.folder, batch)
        except OSError:
            return None

    def _tell(self, message: str) -> None:
        self._loop.call_soon_threadsafe(self.trouble.append, message)
        self._loop.call_soon_threadsafe(self._announce, message)

    def _announce(self, message: str) -> None:
        for listener in self.listeners:
            with suppress(OSError):  # stderr may be on the full disk too
                listener(message)

    def _open(self, folder: Path | None) -> None:
        try:
            self._store = Store(folder, self._tell, in_background=True)
        except (OSError, sqlite3.Error) as error:
            self._tell(f"History is not being saved: {database.unusable(folder, error)}.")
            self._store = Store(None, self._tell)

    def _close(self) -> None:
        self._store.close()
        if self._unwritten:
            file = self._keep(self._unwritten)
            if file:
                fate = f"is kept in {file}, and saved by the next command that can"
            else:
                fate = "is lost"
            cause = "" if self._complaint else f": {self.refusal}"
            self._tell(f"The history that could not be saved {fate}{cause}.")


def storable(value: object) -> object:
    """SQLite takes no half of a surrogate pair."""
    return whole(value) if isinstance(value, str) else value


def _first_that_fits(batch: list[Write]) -> int:
    """Where the newest writes begin that may wait in memory."""
    room = _MAX_UNWRITTEN_BYTES
    for index in reversed(range(len(batch))):
        room -= 200 + sum(len(value) for value in batch[index][1] if isinstance(value, str | parts.Part))
        if room < 0:
            return index
    return 0


@asynccontextmanager
async def open_ledger(folder: Path | None, tell: Callable[[str], None] = log.notice) -> AsyncIterator[Ledger]:
    """With no folder, nothing is stored. Raises LedgerError for a ledger from a newer version."""
    ledger = Ledger(tell)
    try:
        await ledger._loop.run_in_executor(ledger._thread, ledger._open, folder)
        try:
            yield ledger
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    await ledger.flush()
                finally:
                    ledger._closed = True
                    ledger._submit(False)
                    await asyncio.shield(ledger._loop.run_in_executor(ledger._thread, ledger._close))
    finally:
        ledger._thread.shutdown(wait=False)
