"""Finding a stored child's worktree, and `undo`."""

import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import anyio

from sidecar.base import folders
from sidecar.base.errors import ConfigError, LedgerError, Refused
from sidecar.base.jsonio import as_text
from sidecar.base.text import one_line, printable
from sidecar.child.child import require_stored_idle
from sidecar.cli.process import complain
from sidecar.cli.records.latest import stored_id
from sidecar.cli.records.project import SHORT_ID, project_top
from sidecar.cli.records.sessions import opened_store
from sidecar.cli.signals import on_signal
from sidecar.config.loading import for_folder, load_config
from sidecar.config.protected import fence_for
from sidecar.events import LEAD
from sidecar.history.rows import RecordRow
from sidecar.history.store import Store
from sidecar.workspaces.apply.accounts import applied_at
from sidecar.workspaces.apply.transaction import ApplyResult
from sidecar.workspaces.locks import Tell
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import folder_of, is_open
from sidecar.workspaces.operations import WorktreeOperations
from sidecar.workspaces.reserve import free_reserve
from sidecar.workspaces.worktree import Worktree

_T = TypeVar("_T")


def attempt_and_record(
    manager: WorkspaceManager, prefix: str, *, idle: bool = True
) -> tuple[Worktree, RecordRow | None]:
    free_reserve(manager.state)
    try:
        with opened_store() as store:
            row = _holder(store, prefix)
            if idle and row.worktree:
                require_stored_idle(store, row.session_id, row.child_id)
        return manager.of_record(row, Path.cwd()), row
    except (ConfigError, LedgerError):
        if worktree := manager.called(prefix, Path.cwd()):  # a worktree outlives its ledger
            return worktree, None
        raise


def operations_on(worktree: Worktree, manager: WorkspaceManager, file: str | None = None) -> WorktreeOperations:
    async def fetch(worktree: Worktree, tell: Tell) -> None:
        from sidecar.environments.machines import Machines

        config = for_folder(load_config(file or config_file_of(worktree)), worktree.project / worktree.meta.prefix)
        await Machines(config, manager).fetch(worktree, tell)

    return WorktreeOperations(
        manager,
        worktree,
        lambda roots: fence_for(for_folder(load_config(file), roots[0]), None, roots),
        Path.cwd(),
        complain,
        fetch,
    )


def config_file_of(worktree: Worktree) -> str | None:
    """The one that its child was started with, if that is still there."""
    try:
        with opened_store() as store:
            session = store.session(worktree.meta.session_id)
    except LedgerError:
        return None
    file = as_text(session.settings.get("config")) if session else ""
    return file if os.path.isfile(file) else None


def _holder(store: Store, prefix: str) -> RecordRow:
    """The record that holds the child's worktree now. A session's id will do where only one can be meant."""
    named = store.find(prefix)
    if named.child_id == LEAD or named.session_id.startswith(prefix):
        rows = [row for row in store.records(named.session_id) if row.worktree]
        kept = [row for row in rows if is_open(row.worktree)]
        kept = kept or [row for row in rows if row.worktree and folder_of(row.worktree).exists()]
        if len(kept) > 1:
            choices = ", ".join(f"{row.id[:SHORT_ID]} ({row.child_id} {row.engine})" for row in kept)
            raise Refused(f"that session has several worktrees; name one: {choices}")
        if kept:
            named = kept[0]
    return store.records(named.session_id, named.child_id)[-1]


def patiently(work: Callable[[], Awaitable[_T]], effect: str) -> _T:
    """A signal ends it only where that leaves nothing half done."""

    async def run() -> _T:
        with anyio.CancelScope() as scope, on_signal(scope.cancel, patient=True):
            return await work()
        complain(f"interrupted; {effect}")
        raise KeyboardInterrupt

    return anyio.run(run)


def undo_command(prefix: str | None, file: str | None) -> int:
    manager = WorkspaceManager(folders.state_folder())
    worktree, _ = attempt_and_record(manager, _latest_applied(manager) if prefix is None else stored_id(prefix))
    applied = patiently(operations_on(worktree, manager, file).undo, "nothing was undone")
    return report(applied, "Undone:", "No file had to change.")


def _latest_applied(manager: WorkspaceManager) -> str:
    top = project_top(Path.cwd())
    applied = [each for each in manager.all() if each.project == top and each.meta.landings and not each.meta.parent]
    if not applied:
        raise Refused(
            "nothing that has been applied to this project can be undone; `acp-sidecar status` lists its jobs"
        )
    meta = max(applied, key=applied_at).meta
    print(f"The latest apply is of {meta.record_ids[-1][:SHORT_ID]} ({one_line(meta.task, 40)})", file=sys.stderr)
    return meta.record_ids[-1]


def report(applied: ApplyResult, heading: str, otherwise: str) -> int:
    print(
        printable("\n".join(["\n  ".join([heading, *applied.files]) if applied.files else otherwise, *applied.notes]))
    )
    return 0
