"""SQLite does not notice damage inside a value. One such value must not cost the user more than itself."""

import json
import re
from collections.abc import Callable
from typing import Any, get_args

from sidecar.history.rows import Delivery, JobRow, JobState, RecordRow, SessionKind, SessionRow

Report = Callable[[str], None]
"""Takes the name of what is damaged."""
_Check = Callable[[Any], object]
_MISFIT = (ValueError, TypeError, KeyError, RecursionError)
JSON_COLUMNS = frozenset({"settings", "source", "terms", "outcome", "worktree", "attempts"})


def sentence(what: str, file: object) -> str:
    return f"{what} is damaged, and is left out. To get it back, restore {file} from a backup."


def is_time(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e11


def is_child_id(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"0(\.[0-9]{1,9})*", value))


def is_text(value: Any) -> bool:
    return isinstance(value, str) and "\0" not in value


def _is_settings(value: Any) -> bool:
    kinds = {"notes": list, "ids_taken": list, "choices": dict, "child_policy": str}
    return (
        isinstance(value, dict)
        and all(isinstance(value.get(key, kind()), kind) for key, kind in kinds.items())
        and all(isinstance(note, str) for note in value.get("notes", ()))
        and all(is_child_id(each) and each != "0" for each in value.get("ids_taken", ()))
    )


def _is_outcome(value: Any) -> object:
    from sidecar.events import AcpOutcome  # a heavy import, which listing sessions does without

    return AcpOutcome.model_validate(value)


def _is_worktree(value: Any) -> bool:
    older = () if "kind" in value else ("git_dir", "repository", "base")
    return all(is_text(value[key]) for key in ("path", "project", "prefix", *older))


# For each column: its check, and what stands in for a value that fails it.
_SESSION: dict[str, tuple[_Check, Any]] = {
    "kind": (get_args(SessionKind).__contains__, "run"),
    "cwd": (is_text, "/"),
    "created": (is_time, 0.0),
    "updated": (is_time, 0.0),
    "settings": (_is_settings, "{}"),
}
_RECORD: dict[str, tuple[_Check, Any]] = {
    "engine": (is_text, "?"),
    "policy": (is_text, "?"),
    "created": (is_time, 0.0),
    "source": (lambda value: is_text(value["recordId"]) and isinstance(value["seq"], int), None),
    "terms": (lambda value: isinstance(value, dict), "{}"),
    "outcome": (_is_outcome, None),
    "delivery": (get_args(Delivery).__contains__, "none"),
    "worktree": (_is_worktree, None),
}
_JOB: dict[str, tuple[_Check, Any]] = {
    "caller": (is_child_id, "0"),
    "task": (is_text, ""),
    "created": (is_time, 0.0),
    "state": (get_args(JobState).__contains__, "done"),
    "attempts": (lambda value: isinstance(value, list) and all(map(is_child_id, value)), "[]"),
    "is_ranked": ((0, 1).__contains__, 0),
    "settings": (lambda value: isinstance(value, dict), "{}"),
}
_OTHER: tuple[_Check, Any] = (lambda value: isinstance(value, str), None)


def _salvaged(row: dict[str, Any], columns: dict[str, tuple[_Check, Any]], owner: str, report: Report) -> list[str]:
    """Parse `row` in place. Returns the columns that did not fit."""
    misfits = []
    for name, stored in row.items():
        check, stand_in = columns.get(name, _OTHER)
        try:
            if name in JSON_COLUMNS and stored is not None:
                row[name] = json.loads(stored)
            else:
                row[name] = stored
            fits = stored is None is stand_in or check(row[name])
        except _MISFIT:
            fits = False
        if not fits:
            if name in JSON_COLUMNS and stand_in:
                row[name] = json.loads(stand_in)
            else:
                row[name] = stand_in
            misfits.append(name)
            report(f"The `{name}` value of {owner}")
    return misfits


def session_of(row: dict[str, Any], report: Report) -> SessionRow | None:
    """None for a row that has no place."""
    if not is_text(row["id"]):
        report("A session")
        return None
    _salvaged(row, _SESSION, f"session {row['id'][:8]}", report)
    return SessionRow(**row)


def job_of(row: dict[str, Any], report: Report) -> JobRow | None:
    if not (is_text(row["id"]) and is_text(row["session_id"])):
        report("A job")
        return None
    _salvaged(row, _JOB, f"job {row['id'][:8]}", report)
    row["is_ranked"] = bool(row["is_ranked"])
    return JobRow(**row)


def record_of(row: dict[str, Any], report: Report) -> RecordRow | None:
    short = str(row["id"])[:8]
    if not (is_text(row["id"]) and is_text(row["session_id"]) and is_child_id(row["child_id"])):
        report(f"Record {short}")
        return None
    if "outcome" in _salvaged(row, _RECORD, f"record {short}", report):  # none would say that it never ended
        ids = {"childId": row["child_id"], "engine": row["engine"], "recordId": row["id"]}
        row["outcome"] = ids | {"status": "error", "error": "Its stored outcome is damaged."}
    return RecordRow(**row)
