"""`sessions`, and opening the ledger for the commands that only read it. No heavy import."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from sidecar.base import folders
from sidecar.base.errors import LedgerError
from sidecar.base.text import one_line
from sidecar.cli.process import complain
from sidecar.cli.tables import table
from sidecar.history import database
from sidecar.history.rows import RecordRow, SessionRow
from sidecar.history.store import Store
from sidecar.workspaces.metadata import FOLDER, is_open, read_metadata

SHORT_ID = 8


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
    folder = cwd and os.path.abspath(os.path.expanduser(cwd))
    with opened_store() as store:
        rows = store.sessions(limit or -1, cwd=folder, empty=False)
        found = [_facts(row, store.records(row.id), store) for row in rows]
        found += _lost_sessions(store, folder)
    if output == "json":
        print("".join(f"{json.dumps(each)}\n" for each in found), end="")
    elif found:
        print(
            table(
                ["ID", "UPDATED", "KIND", "ENGINE", "CHILDREN", "COST", "UNAPPLIED", "FOLDER", "TITLE"],
                list(map(_line, found)),
            )
        )
    else:
        print("No sessions yet. Try: acp-sidecar run -e local 'say hello'")
    return 0


def _facts(row: SessionRow, records: list[RecordRow], store: Store) -> dict[str, Any]:
    leads = [each for each in records if each.child_id == "0"]
    return {"sessionId": row.id, "kind": row.kind, "cwd": row.cwd, "title": row.title, "updated": row.updated} | {
        "engines": list(dict.fromkeys(each.engine for each in leads or records)),
        "children": len({each.child_id for each in records} - {"0"}),
        "unapplied": [each.id for each in records if is_open(each.worktree, with_work=True)],
        "costUsd": _cost(records, store),
    }


def _cost(records: list[RecordRow], store: Store) -> float | None:
    """Of the turns that have ended, where their engine reported one. A fork's copied turns are its source's."""
    usages = []
    for row in {each.child_id: each for each in records if each.child_id != "0"}.values():
        if isinstance(spent := row.terms.get("spent"), list):
            usages += spent
    for row in (each for each in records if each.child_id == "0"):
        for end in store.entries(row.id, only="end"):
            with suppress(ValueError, TypeError, AttributeError):  # `show` names what is damaged
                if end.at >= row.created:
                    usages.append(json.loads(end.body).get("usage"))
    costs = [cost for each in usages if isinstance(each, dict) and isinstance(cost := each.get("costUsd"), int | float)]
    return round(sum(costs), 8) if costs else None


def _lost_sessions(store: Store, cwd: str | None) -> list[dict[str, Any]]:
    """Those that the ledger does not know, but whose unapplied work still describes itself."""
    found: dict[str, dict[str, Any]] = {}
    for folder in sorted((folders.state_folder() / FOLDER).glob("[!.]*")):
        if (meta := read_metadata(folder)) and meta.holds_work and not store.session(meta.session_id):
            place = os.path.normpath(os.path.join(meta.project, meta.prefix))
            row = SessionRow("api", place, meta.session_id, meta.task, updated=meta.created)
            if not cwd or os.path.realpath(cwd) == place:
                facts = found.setdefault(row.id, _facts(row, [], store) | {"kind": "unrecorded"})
                facts["unapplied"].append(folder.name)
                facts["children"] += 1
    return list(found.values())


def _line(facts: dict[str, Any]) -> list[str]:
    return [
        facts["sessionId"][:SHORT_ID],
        time.strftime("%Y-%m-%d %H:%M", time.localtime(facts["updated"])),
        facts["kind"],
        ",".join(facts["engines"]),
        str(facts["children"]),
        "" if facts["costUsd"] is None else f"${facts['costUsd']:.2f}",
        ",".join(each[:SHORT_ID] for each in facts["unapplied"]),
        _home(facts["cwd"]),
        one_line(facts["title"] or "", 60),
    ]


def _home(path: str) -> str:
    home = os.path.expanduser("~")
    if f"{path}{os.sep}".startswith(f"{home}{os.sep}"):
        return "~" + path[len(home) :]
    return path
