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
from sidecar.cli.display import Display
from sidecar.cli.process import complain
from sidecar.cli.records.project import SHORT_ID
from sidecar.cli.tables import dollars, table
from sidecar.history import database
from sidecar.history.rows import RecordRow, SessionRow
from sidecar.history.store import Store
from sidecar.workspaces.metadata import FOLDER, is_open, read_metadata

_HEADINGS = ["ID", "UPDATED", "KIND", "ENGINE", "CHILDREN", "COST", "UNAPPLIED", "FOLDER", "TITLE"]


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
        rows_shown = [_line(each, is_whole=Display.of().width is None) for each in found]
        optional = ("KIND", "CHILDREN", "FOLDER", "ENGINE", "COST", "UNAPPLIED")
        print(table(_HEADINGS, rows_shown, optional=optional, widest={"ENGINE": 16, "FOLDER": 32}, wraps=False))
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
    children = {each.child_id: each for each in records if each.child_id != "0"}
    leads = [cost_of_turns(each, store) for each in records if each.child_id == "0"]
    return _sum([cost_of(list(children.values())), *leads])


def cost_of(children: list[RecordRow]) -> float | None:
    """From the latest record of each. It is of the turns that have ended, where their engine reported one."""
    usages = []
    for row in children:
        if isinstance(spent := row.terms.get("spent"), list):
            usages += spent
    return _sum([each.get("costUsd") for each in usages if isinstance(each, dict)])


def cost_of_turns(row: RecordRow, store: Store) -> float | None:
    """Of this one record, and so of one engine. A fork's copied turns are its source's."""
    costs = []
    for end in store.entries(row.id, only="end"):
        with suppress(ValueError, TypeError, AttributeError):  # `show` names what is damaged
            if end.at >= row.created:
                costs.append(json.loads(end.body).get("usage").get("costUsd"))
    return _sum(costs)


def _sum(costs: list[Any]) -> float | None:
    known = [cost for cost in costs if isinstance(cost, int | float)]
    return round(sum(known), 8) if known else None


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


def _line(facts: dict[str, Any], *, is_whole: bool) -> list[str]:
    unapplied = ",".join(each[:SHORT_ID] for each in facts["unapplied"])
    if len(facts["unapplied"]) > 1 and not is_whole:
        unapplied = f"{len(facts['unapplied'])} attempts"
    return [
        facts["sessionId"][:SHORT_ID],
        time.strftime("%Y-%m-%d %H:%M", time.localtime(facts["updated"])),
        facts["kind"],
        ",".join(facts["engines"]),
        str(facts["children"]),
        dollars(facts["costUsd"]),
        unapplied,
        _home(facts["cwd"]),
        one_line(facts["title"] or "", 200),
    ]


def _home(path: str) -> str:
    home = os.path.expanduser("~")
    if f"{path}{os.sep}".startswith(f"{home}{os.sep}"):
        return "~" + path[len(home) :]
    return path
