"""Opening the ledger's SQLite file: its schema, its migrations, and what to do with one that cannot be used."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from sidecar.base.errors import LedgerError, is_full_disk

FILE_NAME = "ledger.sqlite3"
BUSY_S = 15
QUIET_S = 1.0
"""A longer wait for another process is announced."""
_ONE_TRY_S = 0.02  # SQLite's own wait is silent, and deaf to Ctrl-C

# MIGRATIONS[n] takes a ledger from version n to n + 1. Released steps are never edited.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        """CREATE TABLE sessions (
            id TEXT PRIMARY KEY, kind TEXT NOT NULL, cwd TEXT NOT NULL, title TEXT,
            created REAL NOT NULL, updated REAL NOT NULL, settings TEXT NOT NULL)""",
        "CREATE INDEX sessions_by_time ON sessions (updated, id)",
        "CREATE INDEX sessions_by_kind ON sessions (kind, updated, id)",
        "CREATE INDEX sessions_by_folder ON sessions (cwd, kind, updated, id)",
        """CREATE TABLE records (
            id TEXT PRIMARY KEY, session_id TEXT NOT NULL, child_id TEXT NOT NULL, engine TEXT NOT NULL,
            policy TEXT NOT NULL, created REAL NOT NULL, model TEXT, task TEXT, native_id TEXT, source TEXT,
            terms TEXT NOT NULL, outcome TEXT, delivery TEXT NOT NULL, worktree TEXT)""",
        "CREATE INDEX records_by_session ON records (session_id, child_id)",
        """CREATE TABLE entries (
            record_id TEXT NOT NULL, seq INTEGER NOT NULL, at REAL NOT NULL, opens_epoch INTEGER NOT NULL,
            body TEXT NOT NULL, PRIMARY KEY (record_id, seq))""",
        "CREATE INDEX epochs ON entries (record_id, seq) WHERE opens_epoch = 1",
    ),
    (
        """CREATE TABLE jobs (
            id TEXT PRIMARY KEY, session_id TEXT NOT NULL, caller TEXT NOT NULL, task TEXT NOT NULL, name TEXT,
            created REAL NOT NULL, state TEXT NOT NULL, attempts TEXT NOT NULL, is_ranked INTEGER NOT NULL,
            settings TEXT NOT NULL)""",
        "CREATE INDEX jobs_by_session ON jobs (session_id, created)",
        "CREATE INDEX jobs_by_name ON jobs (name, created) WHERE name IS NOT NULL",
        # All children of one `run` were one request. Of other sessions that is not known, so each child is a job.
        """INSERT INTO jobs
            SELECT lower(hex(randomblob(8))), session_id, '0', coalesce(substr(min(task), 1, 200), ''), NULL,
                min(records.created), 'done', json_group_array(DISTINCT child_id), 0, '{}'
            FROM records JOIN sessions ON sessions.id = session_id
            WHERE child_id GLOB '0.[0-9]*' AND child_id NOT GLOB '0.*[^0-9]*'
            GROUP BY session_id, CASE kind WHEN 'run' THEN '' ELSE child_id END""",
    ),
]


class Unusable(LedgerError):
    """The disk or SQLite has turned something down."""


class Locked(Unusable):
    """By another process."""


def connect(folder: Path | None) -> sqlite3.Connection:
    """Open the ledger in `folder`, or one in memory. Raises LedgerError, OSError and sqlite3.Error."""
    if folder is None:
        return _migrated(sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / FILE_NAME
    if path.exists():
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=_ONE_TRY_S)) as reader:
            _refuse_newer(_version(reader), path)
    else:
        path.touch(mode=0o600)
    connection = sqlite3.connect(path, timeout=_ONE_TRY_S, isolation_level=None, check_same_thread=False)
    try:
        connection.execute("PRAGMA journal_mode = WAL")
        return _migrated(connection, path)
    except BaseException:
        connection.close()
        raise


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def check_version(connection: sqlite3.Connection, folder: Path | None) -> None:
    """A newer sidecar may migrate the ledger while this one has it open."""
    _refuse_newer(_version(connection), folder and folder / FILE_NAME)


def _refuse_newer(version: int, path: Path | None) -> None:
    if version > len(MIGRATIONS):
        raise LedgerError(
            f"the ledger {path} was written by a newer acp-sidecar (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}) and was left untouched. Upgrade acp-sidecar, or point ACP_SIDECAR_STATE elsewhere"
        )


def _migrated(connection: sqlite3.Connection, path: Path | None = None) -> sqlite3.Connection:
    if _version(connection) != len(MIGRATIONS):
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            version = _version(connection)  # another sidecar may have been quicker
            _refuse_newer(version, path)
            for statements in MIGRATIONS[version:]:
                for statement in statements:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    return readable(connection)


def readable(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.row_factory = sqlite3.Row
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_damage(error: BaseException) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_locked(error: BaseException) -> bool:
    return _code(error) == sqlite3.SQLITE_BUSY or isinstance(error, TimeoutError)


def is_misfit(error: BaseException) -> bool:
    """The fault is the statement's, or that of its values."""
    return _code(error) in (0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)


def is_full(error: BaseException) -> bool:
    """Where the log's index finds no room, SQLite reports an I/O error."""
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) or is_full_disk(error)


def unusable(folder: Path | None, error: BaseException) -> Unusable:
    if is_locked(error):
        return Locked(f"another process holds the ledger in {folder}. Let it finish, or resume or end it")
    if is_full(error):
        fix = "Free some space on its disk"
    else:
        fix = "Check its permissions and free space"
    return Unusable(f"the ledger in {folder} cannot be used: {error}. {fix}, or point ACP_SIDECAR_STATE elsewhere")


def identity(folder: Path) -> int | None:
    """Tells this file from one that later takes its name."""
    try:
        return (folder / FILE_NAME).stat().st_ino
    except OSError:
        return None


def set_aside(folder: Path, damaged: int | None) -> str:
    """Rename the damaged ledger, unless another sidecar just has. Returns what to tell the user."""
    from filelock import FileLock

    aside = folder / f"ledger.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.sqlite3"
    with FileLock(folder / "repair.lock", timeout=_ONE_TRY_S):
        if identity(folder) != damaged:
            return f"The ledger in {folder} was damaged; another acp-sidecar has set it aside."
        for suffix in ("-wal", "-shm", ""):
            if os.path.exists(source := f"{folder / FILE_NAME}{suffix}"):
                os.replace(source, f"{aside}{suffix}")
    return (
        f"The ledger was damaged. It was set aside as {aside}, and a new one started; `sqlite3 .recover` may read it."
    )
