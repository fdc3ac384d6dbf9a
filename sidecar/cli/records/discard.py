"""`discard`: of attempts, of jobs, or of all that has failed."""

from collections.abc import Sequence
from pathlib import Path

from sidecar.base import folders
from sidecar.base.errors import ConfigError, LedgerError, Refused
from sidecar.checks.ranking import verdict_word
from sidecar.child.child import is_below
from sidecar.cli.process import complain
from sidecar.cli.records.latest import stored_id
from sidecar.cli.records.project import SHORT_ID, StoredJob, project_jobs, stored_job
from sidecar.cli.records.sessions import opened_store
from sidecar.cli.records.worktrees import attempt_and_record, operations_on, patiently
from sidecar.events import AcpOutcome
from sidecar.history.rows import RecordRow
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import is_open
from sidecar.workspaces.worktree import Worktree


def discard_command(names: Sequence[str], *, failed: bool, everything: bool) -> int:
    """Every name is looked up before anything goes. A worktree that cannot go does not keep the others."""
    if bool(names) + failed + everything != 1:
        raise ConfigError("name attempts or jobs, or give one of --failed and --all; `acp-sidecar status` lists them")
    manager = WorkspaceManager(folders.state_folder())
    if names:
        found = [each for name in map(stored_id, names) for each in _named(manager, name)]
    else:
        found = _loaded(manager, _of_project(only_failed=failed))
    worktrees = list({each.folder: each for each in found}.values())
    kept = []

    async def discard() -> None:
        for worktree in worktrees:
            try:
                await operations_on(worktree, manager).discard()
            except Refused as error:
                if len(worktrees) == 1:
                    raise
                complain(f"{worktree.folder.name[:SHORT_ID]} was kept: {error}")
                kept.append(worktree)

    with manager.removing_many():
        patiently(discard, "nothing more was discarded")
    count = len(worktrees) - len(kept)
    if not worktrees:
        print("There was nothing to discard.")
    elif len(names) == count == 1:
        print("Discarded.")
    else:
        print(f"Discarded {count} worktree{'s' * (count != 1)}.")
    return Refused.exit_code if kept else 0


def _named(manager: WorkspaceManager, name: str) -> list[Worktree]:
    """A job has all its attempts, and a plan its tasks."""
    if stored := _job(name):
        if stored.is_running:
            raise Refused(f"job {stored.label} is still running; wait for it, or stop it")
        if found := _loaded(manager, stored.with_descendants(stored.attempts)):
            return found
        raise Refused(f"job {stored.label} has no worktree to discard")
    worktree, row = attempt_and_record(manager, name)
    tasks = []
    if row and row.terms.get("plan"):
        with opened_store() as store:
            tasks = [each for each in store.records(row.session_id) if is_below(each.child_id, row.child_id)]
    return [*_loaded(manager, tasks[::-1]), worktree]


def _job(name: str) -> StoredJob | None:
    try:
        with opened_store() as store:
            job = store.find_job(name)
            return stored_job(store, job) if job else None
    except LedgerError:  # a worktree outlives its ledger
        return None


def _of_project(*, only_failed: bool) -> list[RecordRow]:
    with opened_store() as store:
        jobs = [each for each in project_jobs(store) if not each.is_running]
    rows = []
    for stored in jobs:
        if only_failed:
            rows += stored.with_descendants(list(filter(_has_failed, stored.unapplied)))
        else:
            rows += [row for row in stored.with_descendants(stored.attempts) if is_open(row.worktree)]
    return rows


def _has_failed(row: RecordRow) -> bool:
    """A plan of which some tasks have succeeded holds good work, and can go on."""
    if row.outcome is None:
        return False
    outcome = AcpOutcome.model_validate(row.outcome)
    if verdict_word(outcome) != "failed":
        return False
    if any(task.status == "succeeded" for task in outcome.tasks or ()):
        print(f"Kept the plan {row.id[:SHORT_ID]}, since some of its tasks succeeded. Name it to discard it.")
        return False
    return True


def _loaded(manager: WorkspaceManager, rows: list[RecordRow]) -> list[Worktree]:
    return [worktree for row in rows if (worktree := manager.load(row, Path.cwd()))]
