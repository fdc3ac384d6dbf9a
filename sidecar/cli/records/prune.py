"""`prune`: removing old sessions with their workspaces, and whatever a kill has left."""

import time
from contextlib import suppress
from pathlib import Path

from sidecar.base import folders
from sidecar.base.errors import LedgerError, Refused
from sidecar.base.files import remove_tree
from sidecar.checks import baselines
from sidecar.cli.records.project import SHORT_ID, StoredJob, session_jobs
from sidecar.cli.records.sessions import opened_store
from sidecar.control import address
from sidecar.environments.local.launching.logins import recover_logins
from sidecar.history import locks
from sidecar.history.rows import RecordRow, SessionRow
from sidecar.history.store import Store, deletion
from sidecar.worker import site
from sidecar.workspaces.apply.recovery import require_finished
from sidecar.workspaces.layout.throwaway import remove_abandoned
from sidecar.workspaces.manager import ENGINE_STATES, WorkspaceManager
from sidecar.workspaces.metadata import is_open
from sidecar.workspaces.worktree import InUse, Worktree

_DAY_S = 86_400


def prune_command(days: float, dry_run: bool) -> int:
    """A session that is open, or that has unapplied work, is kept."""
    manager = WorkspaceManager(folders.state_folder())
    before = time.time() - days * _DAY_S
    outdone: list[str] = []
    with opened_store() as store, manager.removing_many():
        old = store.sessions(-1, before=(before, ""))
        sessions = sum(_prune_session(store, manager, row, outdone, dry_run) for row in old)
        if sessions and not dry_run:
            with suppress(LedgerError):  # that takes room, and the space is used again in any case
                store.shrink()
        known = {row.id for row in store.sessions(-1)}
    strays = 0
    for worktree in manager.leftovers():
        strays += 1
        if not dry_run:
            manager.remove(worktree)
    for worktree in manager.all():
        meta = worktree.meta
        if meta.session_id not in known and meta.created < before and meta.state != "making":
            if meta.holds_work:
                print(f"Kept the worktree {worktree.folder.name[:SHORT_ID]}: apply or discard it first.")
            else:
                try:
                    _remove(manager, worktree, dry_run)
                    strays += 1
                except Refused as error:
                    print(f"Kept the worktree {worktree.folder.name[:SHORT_ID]}: {error}.")
    if not dry_run:
        recover_logins()
        for folder in (manager.state / ENGINE_STATES).glob("*"):
            if folder.name not in known and not locks.is_owned(manager.state, folder.name):
                remove_tree(folder)
        manager.drop_frozen(unused_since=before)
        remove_abandoned(manager.state)
        baselines.remove_unused(manager.state, before)
        address.sweep(manager.state)
        site.remove_abandoned(before)
    more = ""
    if strays:
        more = f", and {strays} leftover workspace{'s' * (strays != 1)}"
    if outdone:
        more = f", {len(outdone)} other attempt{'s' * (len(outdone) != 1)} of applied jobs{more}"
    verb = "Would remove" if dry_run else "Removed"
    print(f"{verb} {sessions} session{'s' * (sessions != 1)} unused for {days:g} days{more}.")
    return 0


def _outdone(jobs: list[StoredJob]) -> dict[str, RecordRow]:
    """The other attempts of each job that has one applied, and what is left of an applied plan's tasks."""
    found = []
    for stored in (each for each in jobs if each.applied):
        plans = [row for row in stored.applied if row.terms.get("plan")]
        found += [row for row in stored.with_descendants([*stored.unapplied, *plans]) if row not in plans]
    return {row.id: row for row in found if is_open(row.worktree, with_work=True)}


def _prune_session(
    store: Store, manager: WorkspaceManager, session: SessionRow, outdone: list[str], dry_run: bool
) -> bool:
    """`outdone` gains the attempts that go although they hold work."""
    session_id = session.id
    jobs = session_jobs(store, session)
    try:
        with locks.owning(store.folder, session_id):
            going = _outdone(jobs)
            for record in going.values():
                if other := manager.load(record, Path.cwd()):
                    _remove(manager, other, dry_run, with_work=True)
                    outdone.append(record.id)
            records = [each for each in store.records(session_id) if each.id not in going]
            if kept := [each.id[:SHORT_ID] for each in records if is_open(each.worktree, with_work=True)]:
                print(f"Kept {session_id[:SHORT_ID]}: apply or discard the worktree of {', '.join(kept)} first.")
                return False
            for record in records:
                if worktree := record.worktree and manager.load(record, Path.cwd()):
                    _remove(manager, worktree, dry_run)
            if not dry_run:
                store.write(deletion(session_id))
                locks.forget(store.folder, session_id)
    except (locks.Busy, InUse):
        print(f"Kept {session_id[:SHORT_ID]}: it is open.")
        return False
    except Refused as error:
        print(f"Kept {session_id[:SHORT_ID]}: {error}.")
        return False
    return True


def _remove(manager: WorkspaceManager, worktree: Worktree, dry_run: bool, *, with_work: bool = False) -> None:
    with worktree.claimed():
        worktree.reload()
        if worktree.meta.holds_work and not with_work:  # an undo may have come between
            raise Refused("it has unapplied work")
        require_finished(worktree)
        if not dry_run:
            manager.remove(worktree)
