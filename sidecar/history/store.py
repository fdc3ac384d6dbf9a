"""The ledger's queries. They block; `Ledger` runs them off the event loop."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sidecar.base.errors import ConfigError, LedgerError
from sidecar.history import database
from sidecar.history.rows import RecordRow, SessionKind, SessionRow

Write = tuple[str, Sequence[Any]]
_T = TypeVar("_T")
JSON_COLUMNS = frozenset({"settings", "source", "terms", "outcome", "worktree"})


class Store:
    def __init__(self, folder: Path | None, tell: Callable[[str], None]) -> None:
        """Raises LedgerError for a newer ledger, and OSError or sqlite3.Error when the disk won't have one."""
        self.folder, self._tell = folder, tell
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            self._replace_damaged(error)

    def _open(self) -> None:
        self._identity = database.identity(self.folder) if self.folder else None
        self._db = database.connect(self.folder)
        self._identity = database.identity(self.folder) if self.folder else None

    def _follow(self) -> None:
        """Another sidecar may have set the file aside, or the user removed it: writing on would be lost work."""
        if self.folder and database.identity(self.folder) != self._identity:
            self._db.close()
            try:
                self._open()
            except BaseException as error:
                if not database.is_damage(error):
                    self._identity = -1  # no file's, so that the next use tries again
                raise

    def _replace_damaged(self, error: sqlite3.Error) -> None:
        if not (self.folder and database.is_damage(error)):
            raise error
        self._tell(database.set_aside(self.folder, self._identity))
        self._open()

    def _attempt(self, work: Callable[[], _T]) -> _T:
        try:
            try:
                self._follow()
                return work()
            except sqlite3.DatabaseError as error:  # damage deep in the file shows only when it is reached
                if database.is_damage(error):
                    self._db.close()
                self._replace_damaged(error)
                return work()
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(f"the ledger in {self.folder} cannot be used: {error}") from None

    def close(self) -> None:
        self._db.close()

    def write(self, batch: Sequence[Write], *, durable: bool = False) -> None:
        """All or nothing. Any commit survives a crash of the sidecar; a durable one also a power cut."""

        def commit() -> None:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                database.check_version(self._db, self.folder)
                for statement, values in batch:
                    self._db.execute(statement, values)

        self._attempt(commit)

    def sync(self) -> None:
        """Make the earlier commits durable: the log is synced before it is copied."""
        self._rows("PRAGMA wal_checkpoint(PASSIVE)")

    def _rows(self, query: str, *values: Any) -> list[Any]:
        return self._attempt(lambda: self._db.execute(query, values).fetchall())

    def _typed(self, kind: Callable[..., _T], query: str, *values: Any) -> list[_T]:
        return [
            kind(**{key: json.loads(value) if value and key in JSON_COLUMNS else value for key, value in row.items()})
            for row in map(dict, self._rows(query, *values))
        ]

    def session(self, session_id: str) -> SessionRow | None:
        return next(iter(self._typed(SessionRow, "SELECT * FROM sessions WHERE id = ?", session_id)), None)

    def sessions(
        self,
        limit: int,
        kind: SessionKind | None = None,
        cwd: str | None = None,
        before: tuple[float, str] | None = None,
    ) -> list[SessionRow]:
        """Newest first. `before` is the `updated` and `id` of the previous page's last row; -1 is no limit."""
        tests = {"kind = ?": kind and [kind], "cwd = ?": cwd and [cwd], "(updated, id) < (?, ?)": before}
        where = " AND ".join(test for test, values in tests.items() if values) or "1"
        query = f"SELECT * FROM sessions WHERE {where} ORDER BY updated DESC, id DESC LIMIT ?"
        return self._typed(SessionRow, query, *(value for values in tests.values() for value in values or ()), limit)

    def records(self, session_id: str, child_id: str | None = None) -> list[RecordRow]:
        """Oldest first. An agent has several when it moved from one engine to another."""
        query = "SELECT * FROM records WHERE session_id = ? AND child_id = coalesce(?, child_id) ORDER BY rowid"
        return self._typed(RecordRow, query, session_id, child_id)

    def agents_of(self, session_id: str) -> list[tuple[str, str]]:
        """The child id and engine of each record."""
        query = "SELECT child_id, engine FROM records WHERE session_id = ? ORDER BY rowid"
        return [tuple(row) for row in self._rows(query, session_id)]

    def find(self, prefix: str) -> RecordRow:
        """The record whose id starts so; for a session's id, its lead or else its first child."""
        start = prefix.encode("ascii", "replace").decode()  # ids are ASCII, and SQLite takes no stray byte of argv
        span = (start, start + "~")
        rows = self._typed(RecordRow, "SELECT * FROM records WHERE id >= ? AND id < ? LIMIT 6", *span)
        found = {record.id: record for record in rows}
        for row in self._rows("SELECT id FROM sessions WHERE id >= ? AND id < ? LIMIT 6", *span):
            records = self.records(row["id"])
            if firsts := [record for record in records if record.child_id == "0"][-1:] or records[:1]:
                found[row["id"]] = firsts[0]
        ids = {record.id for record in found.values()}
        if not prefix or not ids:
            raise ConfigError(f"no record or session starts with {prefix!r}; `acp-sidecar sessions` lists them")
        if len(ids) > 1:
            raise ConfigError(f"{prefix!r} is ambiguous ({', '.join(sorted(found))}); give more of the id")
        return found.popitem()[1]

    def entries(
        self, record_id: str, *, after: int = 0, limit: int = -1, only: str = ""
    ) -> list[tuple[int, float, str]]:
        """`only` is a type of entry."""
        query = "SELECT seq, at, body FROM entries WHERE record_id = ? AND seq > ? AND body LIKE ? ORDER BY seq LIMIT ?"
        return self._rows(query, record_id, after, f'{{"type":"{only}"%' if only else "%", limit)

    def last_seq(self, record_id: str) -> int:
        return int(self._rows("SELECT max(seq) FROM entries WHERE record_id = ?", record_id)[0][0] or 0)

    def epoch(self, record_id: str, only: str = "") -> list[tuple[int, float, str]]:
        """The entries from the latest real user message on. Earlier ones are not read."""
        query = "SELECT max(seq) FROM entries INDEXED BY epochs WHERE record_id = ? AND opens_epoch = 1"
        return self.entries(record_id, after=(self._rows(query, record_id)[0][0] or 1) - 1, only=only)

    def unended(self, record_id: str) -> list[tuple[int, float, str]]:
        """The entries after the end of the latest turn that has one."""
        query = (
            """SELECT seq FROM entries WHERE record_id = ? AND body LIKE '{"type":"end"%' ORDER BY seq DESC LIMIT 1"""
        )
        return self.entries(record_id, after=next((row[0] for row in self._rows(query, record_id)), 0))

    def check(self) -> str:
        return str(self._rows("PRAGMA quick_check(1)")[0][0])

    def shrink(self) -> None:
        self._attempt(lambda: self._db.execute("VACUUM"))


def deletion(session_id: str, record_id: str | None = None) -> list[Write]:
    """The writes that remove a session, or one record of it."""
    if record_id:
        return [
            ("DELETE FROM entries WHERE record_id = ?", [record_id]),
            ("DELETE FROM records WHERE id = ?", [record_id]),
        ]
    return [
        ("DELETE FROM entries WHERE record_id IN (SELECT id FROM records WHERE session_id = ?)", [session_id]),
        ("DELETE FROM records WHERE session_id = ?", [session_id]),
        ("DELETE FROM sessions WHERE id = ?", [session_id]),
    ]
