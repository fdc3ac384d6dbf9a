"""`status --engines`: how each engine has done in this project, by what is still stored."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import ConfigDict

from sidecar.base import folders
from sidecar.checks.ranking import has_passed
from sidecar.cli.records.project import project_folders
from sidecar.cli.records.sessions import cost_of_turns, opened_store
from sidecar.cli.tables import dollars, table
from sidecar.events import AcpOutcome, Value
from sidecar.history.rows import RecordRow
from sidecar.history.store import Store
from sidecar.workspaces.metadata import folder_of, read_metadata

_HEADINGS = ["ENGINE", "ATTEMPTS", "CHECKED", "PASSED", "APPLIED", "UNDONE", "COST", "DISK"]
_BLOCK_BYTES = 512


class EngineStatus(Value):
    model_config = ConfigDict(frozen=False)

    engine: str
    attempts: int = 0
    checked: int = 0
    passed: int = 0
    applied: int = 0
    undone: int = 0
    """Of those that were applied, the ones of which nothing is in effect now."""
    cost_usd: float | None = None
    disk_bytes: int = 0


def engines_command(output: str) -> int:
    found: dict[str, EngineStatus] = {}
    with opened_store() as store:
        for _, _, records in store.with_jobs(project_folders(store)):
            for row in (each for each in records if not each.terms.get("plan")):
                _count(found.setdefault(row.engine, EngineStatus(engine=row.engine)), row, store)
    engines = sorted(found.values(), key=lambda each: (-each.attempts, each.engine))
    state = folders.state_folder()
    if output == "json":
        for each in engines:
            print(json.dumps(each.model_dump()))
        print(json.dumps({"stateFolder": str(state), "diskBytes": disk_bytes(state)}))
        return 0
    if engines:
        print(table(_HEADINGS, list(map(_line, engines))))
    else:
        print("No engine has worked in this project yet.")
    print(f"The state folder, for all projects, takes {_size(disk_bytes(state))}: {state}")
    return 0


def _count(status: EngineStatus, row: RecordRow, store: Store) -> None:
    outcome = AcpOutcome.model_validate(row.outcome) if row.outcome else None
    meta = read_metadata(folder_of(row.worktree)) if row.worktree else None
    status.attempts += 1
    if outcome and outcome.check:
        status.checked += 1
        status.passed += has_passed(outcome)
    if meta:
        status.applied += bool(meta.settled or meta.on_branch or meta.state == "applied")
        status.undone += bool(meta.settled and not (meta.landings or meta.on_branch))
    elif outcome and outcome.ranking:
        status.applied += bool(outcome.ranking.applied)
    if (cost := cost_of_turns(row, store)) is not None:
        status.cost_usd = round((status.cost_usd or 0) + cost, 8)
    if row.worktree:
        status.disk_bytes += disk_bytes(folder_of(row.worktree))


def disk_bytes(folder: Path) -> int:
    """A file with several names counts once, and what cannot be read not at all."""
    linked = set()
    total = 0
    for found in _files_below(folder):
        if found.st_nlink > 1:
            if found.st_ino in linked:
                continue
            linked.add(found.st_ino)
        total += found.st_blocks * _BLOCK_BYTES if hasattr(found, "st_blocks") else found.st_size
    return total


def _files_below(folder: Path) -> Iterable[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                yield os.lstat(os.path.join(parent, name))
            except OSError:
                continue


def _size(count: int) -> str:
    if count >= 10**9:
        return f"{count / 10**9:.1f} GB"
    return f"{count / 10**6:.1f} MB"


def _line(status: EngineStatus) -> list[str]:
    counts = [status.attempts, status.checked, status.passed, status.applied, status.undone]
    return [status.engine, *map(str, counts), dollars(status.cost_usd), _size(status.disk_bytes)]
