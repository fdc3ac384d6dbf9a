"""`sessions` and `prune`, and opening the ledger for the commands that only read it. No heavy import."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sidecar.base import folders
from sidecar.base.errors import LedgerError
from sidecar.base.text import one_line
from sidecar.cli.process import complain
from sidecar.cli.tables import table
from sidecar.history import database, locks
from sidecar.history.store import Store, deletion

SHORT_ID = 8
_DAY_S = 86_400


@contextmanager
def opened_store() -> Iterator[Store]:
    """Looking at a ledger that does not exist does not make one."""
    folder = folders.state_folder()
    try:
        store = Store(folder if os.path.lexists(folder / database.FILE_NAME) else None, complain)
    except (OSError, sqlite3.Error) as error:
        raise database.unusable(folder, error) from None
    with closing(store):
        try:
            store.write([])
        except LedgerError as error:
            complain(f"the history in {folder / 'unsaved'} is not part of this yet: {error}")
        yield store


def sessions_command(cwd: str | None, limit: int, output: str) -> int:
    with opened_store() as store:
        rows = store.sessions(limit or -1, cwd=cwd and os.path.abspath(os.path.expanduser(cwd)))
        casts = [store.agents_of(row.id) for row in rows]
    lines = []
    for row, cast in zip(rows, casts, strict=True):
        leads = [engine for child_id, engine in cast if child_id == "0"]
        engines = list(dict.fromkeys(leads or [engine for _, engine in cast]))
        children = len({child_id for child_id, _ in cast} - {"0"})
        if output == "json":
            facts = {"sessionId": row.id, "kind": row.kind, "cwd": row.cwd, "title": row.title, "updated": row.updated}
            print(json.dumps(facts | {"engines": engines, "children": children}))
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(row.updated))
        lines.append(
            [
                row.id[:SHORT_ID],
                when,
                row.kind,
                ",".join(engines),
                str(children),
                _home(row.cwd),
                one_line(row.title or "", 60),
            ]
        )
    if output == "text":
        headings = ["ID", "UPDATED", "KIND", "ENGINE", "CHILDREN", "FOLDER", "TITLE"]
        print(table(headings, lines) if lines else "No sessions yet. Try: acp-sidecar run -e local 'say hello'")
    return 0


def _home(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path[len(home) :] if f"{path}{os.sep}".startswith(f"{home}{os.sep}") else path


def prune_command(days: float, dry_run: bool) -> int:
    """A session that is open, or that has unapplied work, is kept."""
    removed = 0
    with opened_store() as store:
        for row in store.sessions(-1, before=(time.time() - days * _DAY_S, "")):
            try:
                with locks.owning(store.folder, row.id):
                    if kept := [record.id[:SHORT_ID] for record in store.records(row.id) if record.has_worktree]:
                        print(f"Kept {row.id[:SHORT_ID]}: apply or discard the worktree of {', '.join(kept)} first.")
                        continue
                    removed += 1
                    if not dry_run:
                        store.write(deletion(row.id))
                        locks.forget(store.folder, row.id)
            except locks.Busy:
                print(f"Kept {row.id[:SHORT_ID]}: it is open.")
        if removed and not dry_run:
            store.shrink()
    print(
        f"{'Would remove' if dry_run else 'Removed'} {removed} session{'s' * (removed != 1)} unused for {days:g} days."
    )
    return 0
