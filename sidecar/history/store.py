"""The ledger's queries. They block; `Ledger` runs them off the event loop."""

import json
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sidecar.base.errors import ConfigError
from sidecar.base.folders import in_state_folder
from sidecar.base.text import whole as whole_text
from sidecar.history import damage, database, parts, unsaved
from sidecar.history.rows import JobRow, RecordRow, SessionKind, SessionRow, Write

_T = TypeVar("_T")
_BACKGROUND_WAIT_S = 3
_SHORTEST_JOB_ID = 6
_IN_ORDER = "seq BETWEEN 1 AND 1e15"  # neither a part of a long text, nor damaged


class RawEntry(NamedTuple):
    """As the file has it, so possibly damaged."""

    seq: Any
    at: Any
    body: Any
    damaged: Callable[[object], None]
    """Tells the user of the entry with this `seq`."""


class Store:
    _db: sqlite3.Connection

    def __init__(self, folder: Path | None, tell: Callable[[str], None], *, in_background: bool = False) -> None:
        """Raises LedgerError for a newer ledger, and OSError or sqlite3.Error when the disk won't have one.

        `in_background`, it waits only briefly, and a file that is locked or finds no room is opened at a later use.
        """
        self.folder = folder
        self._tell = tell
        self._in_background = in_background
        self._file = folder and folder / database.FILE_NAME
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._told = set[str]()
        self._identity: int | None = -1
        if folder is None:
            self._open()
            return
        try:
            self._patiently(lambda: None, database.QUIET_S if in_background else database.BUSY_S)
        except (OSError, sqlite3.Error) as error:
            if not (in_background and (database.is_locked(error) or database.is_full(error)) and folder.is_dir()):
                raise

    def _open(self) -> None:
        self._identity = database.identity(self.folder) if self.folder else None
        try:
            self._db = database.connect(self.folder)
        except BaseException as error:
            if not database.is_damage(error):
                self._identity = -1  # no file's, so that the next use tries again
            raise
        self._identity = database.identity(self.folder) if self.folder else None

    def _follow(self) -> None:
        """Another sidecar may have set the file aside, or the user removed it: writing on would be lost work."""
        if self.folder and database.identity(self.folder) != self._identity:
            self._db.close()
            self._open()

    def _once(self, work: Callable[[], _T]) -> _T:
        try:
            self._follow()
            return work()
        except sqlite3.DatabaseError as error:  # damage deep in the file shows only when it is reached
            if not (self.folder and database.is_damage(error)):
                raise
            self._db.close()
            damaged = self._identity
            self._identity = -1
            self._tell(database.set_aside(self.folder, damaged))
            self._open()
            return work()

    def _patiently(self, work: Callable[[], _T], seconds: float) -> _T:
        began = time.monotonic()
        silent = not self._in_background
        while True:
            try:
                return self._once(work)
            except (sqlite3.Error, OSError) as error:
                waited = time.monotonic() - began
                if not database.is_locked(error) or waited >= seconds:
                    raise
            if silent and waited >= database.QUIET_S:
                self._tell(f"Waiting for up to {seconds:g} s: another process holds the ledger in {self.folder}.")
                silent = False
            time.sleep(0.01)

    def _attempt(self, work: Callable[[], _T], *, wait: bool = True) -> _T:
        if self._in_background:
            seconds = _BACKGROUND_WAIT_S
        else:
            seconds = database.BUSY_S
        try:
            return self._patiently(work, seconds if wait else 0)
        except (sqlite3.Error, OSError) as error:
            raise database.unusable(self.folder, error) from None

    def close(self) -> None:
        self._db.close()

    def write(self, batch: Sequence[Write], *, durable: bool = False, wait: bool = True) -> None:
        """All or nothing, after what was left unsaved. Any commit survives a crash; a durable one also a power cut."""
        for file in unsaved.files(self.folder):
            self._attempt(partial(self._take_in, file), wait=wait)
        if batch:
            self._attempt(partial(self._commit, batch, durable), wait=wait)

    def _commit(self, batch: Iterable[Write], durable: bool) -> None:
        self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            database.check_version(self._db, self.folder)
            for statement, values in batch:
                self._db.execute(statement, values)

    def _take_in(self, file: Path) -> None:
        """It is read under the lock, and gone before anything newer is written, so it never undoes that."""
        try:
            self._commit(unsaved.writes_in(file), True)
        except (ValueError, TypeError, sqlite3.Error) as error:
            if isinstance(error, sqlite3.Error) and not database.is_misfit(error):
                raise
            aside = file.replace(file.with_suffix(".damaged"))
            self._tell(f"The unsaved history in {aside} is damaged, and is left out. Remove that file.")
        file.unlink(missing_ok=True)

    def preview(self, batch: Sequence[Write]) -> "Store":
        """A throw-away copy that holds what the file has not taken. SQLite moves a large one to a nameless file."""
        copy = Store(None, self._tell)
        copy._file = self._file
        copy._told = self._told
        try:
            if self._identity != -1:
                copy.close()
                copy._db = database.readable(sqlite3.connect("", isolation_level=None))
                self._db.backup(copy._db)
            for file in unsaved.files(self.folder):
                with suppress(ValueError, TypeError):
                    copy._commit(unsaved.writes_in(file), False)
            copy.write(batch)
        except (sqlite3.Error, OSError) as error:
            copy.close()
            raise database.unusable(self.folder, error) from None
        return copy

    def sync(self) -> None:
        """Make the earlier commits durable: the log is synced before it is copied."""
        self._rows("PRAGMA wal_checkpoint(PASSIVE)")

    def _rows(self, query: str, *values: Any) -> list[Any]:
        return self._attempt(lambda: self._db.execute(query, values).fetchall())

    def report_damage(self, what: str) -> None:
        if what not in self._told and len(self._told) < 20:
            self._told.add(what)
            self._tell(damage.sentence(what, self._file))

    def _sessions(self, query: str, *values: Any) -> list[SessionRow]:
        found = (damage.session_of(dict(row), self.report_damage) for row in self._rows(query, *values))
        return list(filter(None, found))

    def _records(self, query: str, *values: Any) -> list[RecordRow]:
        rows = self._rows(query, *values)
        whole = (dict(row, outcome=parts.joined(row["id"], row["outcome"], self._rows)) for row in rows)
        records = list(filter(None, (damage.record_of(row, self.report_damage) for row in whole)))
        for record in records:
            if record.worktree and self.folder:
                record.worktree["path"] = str(in_state_folder(self.folder, record.worktree["path"]))
        return records

    def session(self, session_id: str) -> SessionRow | None:
        return next(iter(self._sessions("SELECT * FROM sessions WHERE id = ?", session_id)), None)

    def sessions(
        self,
        limit: int,
        kind: SessionKind | None = None,
        cwd: str | None = None,
        before: tuple[float, str] | None = None,
        *,
        empty: bool = True,
    ) -> list[SessionRow]:
        """Newest first. `before` is the `updated` and `id` of the previous page's last row; -1 is no limit.

        An editor's session is `empty` until it has a child, or a title from its first message.
        """
        names = self._names_of(cwd) if cwd else []
        in_folder = f"cwd IN ({', '.join('?' * len(names))})"
        tests = {"kind = ?": kind and [kind], in_folder: names, "(updated, id) < (?, ?)": before}
        if cwd and not names:
            return []
        where = " AND ".join(test for test, values in tests.items() if values) or "1"
        a_child = "SELECT 1 FROM records WHERE session_id = sessions.id AND child_id != '0'"
        if not empty:
            where += f" AND (kind != 'editor' OR title IS NOT NULL OR EXISTS ({a_child}))"
        query = f"SELECT * FROM sessions WHERE {where} ORDER BY updated DESC, id DESC LIMIT ?"
        return self._sessions(query, *(value for values in tests.values() for value in values or ()), limit)

    def folders(self) -> list[str]:
        """The working folders of all sessions. Each is as it was named, which may be through a link."""
        query = """WITH RECURSIVE named(name) AS (SELECT min(cwd) FROM sessions
            UNION SELECT (SELECT min(cwd) FROM sessions WHERE cwd > name) FROM named) SELECT name FROM named"""
        return [name for (name,) in self._rows(query) if damage.is_text(name)]  # DISTINCT would read every session

    def _names_of(self, folder: str) -> list[str]:
        real = os.path.realpath(folder)
        return [name for name in self.folders() if os.path.realpath(name) == real]

    def with_jobs(self, folders: Sequence[str]) -> list[tuple[SessionRow, list[JobRow], list[RecordRow]]]:
        """The sessions of these folders that have jobs, with those and their children's records."""
        chosen = "SELECT id FROM sessions WHERE cwd IN (SELECT value FROM json_each(?))"
        names = json.dumps(list(folders))
        jobs = defaultdict(list)
        for job in self._jobs(f"SELECT * FROM jobs WHERE session_id IN ({chosen}) ORDER BY created, rowid", names):
            jobs[job.session_id].append(job)
        records = defaultdict(list)
        query = f"SELECT * FROM records WHERE session_id IN ({chosen}) AND child_id != '0' ORDER BY rowid"
        for record in self._records(query, names):
            records[record.session_id].append(record)
        sessions = self._sessions(f"SELECT * FROM sessions WHERE id IN ({chosen})", names)
        return [(each, jobs[each.id], records[each.id]) for each in sessions if each.id in jobs]

    def records(self, session_id: str, child_id: str | None = None) -> list[RecordRow]:
        """Oldest first. An agent has several when it moved from one engine to another."""
        query = "SELECT * FROM records WHERE session_id = ? AND child_id = coalesce(?, child_id) ORDER BY rowid"
        return self._records(query, session_id, child_id)

    def agents_of(self, session_id: str) -> list[tuple[str, str]]:
        """The child id and engine of each record."""
        query = "SELECT child_id, engine FROM records WHERE session_id = ? ORDER BY rowid"
        rows = self._rows(query, session_id)
        if not all(damage.is_child_id(child_id) and damage.is_text(engine) for child_id, engine in rows):
            return [(record.child_id, record.engine) for record in self.records(session_id)]
        return [tuple(row) for row in rows]

    def _jobs(self, query: str, *values: Any) -> list[JobRow]:
        found = (damage.job_of(dict(row), self.report_damage) for row in self._rows(query, *values))
        return list(filter(None, found))

    def jobs(self, session_id: str) -> list[JobRow]:
        """Oldest first."""
        return self._jobs("SELECT * FROM jobs WHERE session_id = ? ORDER BY created, rowid", session_id)

    def find_job(self, prefix: str) -> JobRow | None:
        """The newest job of this name, or else the only one whose id starts so."""
        named = self._jobs("SELECT * FROM jobs WHERE name = ? ORDER BY created DESC LIMIT 1", whole_text(prefix))
        if named or len(prefix) < _SHORTEST_JOB_ID:
            return next(iter(named), None)
        found = self._jobs("SELECT * FROM jobs WHERE id >= ? AND id < ? LIMIT 2", *_span(prefix))
        return found[0] if len(found) == 1 else None

    def best_of(self, job: JobRow) -> RecordRow:
        """The latest record of the attempt that a job stands for."""
        latest = {row.child_id: row for row in self.records(job.session_id) if row.child_id in job.attempts}
        if job.best in latest:
            return latest[job.best]
        if not latest:
            raise ConfigError(f"no attempt of job {job.name or job.id[:8]} could start")
        choices = ", ".join(f"{row.id[:8]} ({row.engine})" for row in latest.values())
        raise ConfigError(f"the attempts of job {job.name or job.id[:8]} have not been ranked; name one: {choices}")

    def find(self, prefix: str) -> RecordRow:
        """The record whose id starts so. A job stands for its best attempt, a session for its lead or first child."""
        if job := self.find_job(prefix):
            return self.best_of(job)
        span = _span(prefix)
        rows = self._records("SELECT * FROM records WHERE id >= ? AND id < ? LIMIT 6", *span)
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
        self, record_id: str, *, after: int = 0, limit: int = -1, only: str = "", but: tuple[str, ...] = ()
    ) -> list[RawEntry]:
        """`only` and `but` are types of entry."""
        tests = " AND body LIKE ?" * bool(only) + " AND (body LIKE ?) IS NOT 1" * len(but)
        query = f"SELECT seq, at, body FROM entries WHERE record_id = ? AND seq > ?{tests} ORDER BY seq LIMIT ?"
        rows = self._rows(query, record_id, after, *(f'{{"type":"{each}"%' for each in (only, *but) if each), limit)

        def damaged(seq: object) -> None:
            self.report_damage(f"{f'Entry {seq}' if isinstance(seq, int) else 'An entry'} of record {record_id[:8]}")

        return [RawEntry(seq, at, parts.joined(record_id, body, self._rows), damaged) for seq, at, body in rows]

    def latest_turns(self, record_ids: Sequence[str]) -> dict[str, tuple[float, float]]:
        """For each record that has entries: when it was last given a message, and when it last did anything."""
        last = f"record_id = value AND {_IN_ORDER} ORDER BY seq DESC LIMIT 1"
        query = f"""SELECT value, (SELECT at FROM entries INDEXED BY epochs WHERE opens_epoch = 1 AND {last}),
            (SELECT at FROM entries WHERE {last}) FROM json_each(?)"""
        rows = self._rows(query, json.dumps(list(record_ids)))
        return {name: (began if damage.is_time(began) else 0, at) for name, began, at in rows if damage.is_time(at)}

    def last_seq(self, record_id: str) -> int:
        return int(
            self._rows(f"SELECT max(seq) FROM entries WHERE record_id = ? AND {_IN_ORDER}", record_id)[0][0] or 0
        )

    def epoch(self, record_id: str, only: str = "") -> list[RawEntry]:
        """The entries from the latest real user message on. Earlier ones are not read."""
        query = (
            f"SELECT max(seq) FROM entries INDEXED BY epochs WHERE record_id = ? AND opens_epoch = 1 AND {_IN_ORDER}"
        )
        return self.entries(record_id, after=(self._rows(query, record_id)[0][0] or 1) - 1, only=only)

    def unended(self, record_id: str) -> list[RawEntry]:
        """The entries after the end of the latest turn that has one."""
        query = f"""SELECT seq FROM entries WHERE record_id = ? AND {_IN_ORDER} AND body LIKE '{{"type":"end"%'
            ORDER BY seq DESC LIMIT 1"""
        return self.entries(record_id, after=next((row[0] for row in self._rows(query, record_id)), 0))

    def check(self) -> str:
        return str(self._rows("PRAGMA quick_check(1)")[0][0])

    def shrink(self) -> None:
        self._attempt(lambda: self._db.execute("VACUUM"))


def _span(prefix: str) -> tuple[str, str]:
    """The ids that start so lie between these."""
    start = prefix.encode("ascii", "replace").decode()  # ids are ASCII, and SQLite takes no stray byte of argv
    return start, start + "~"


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
        ("DELETE FROM jobs WHERE session_id = ?", [session_id]),
        ("DELETE FROM sessions WHERE id = ?", [session_id]),
    ]
