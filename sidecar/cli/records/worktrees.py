"""`diff`, `apply` and `discard`: what becomes of a stored child's worktree."""

import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.text import printable
from sidecar.cli.records.sessions import opened_store
from sidecar.config.loading import load_config
from sidecar.history import locks
from sidecar.history.ledger import open_ledger
from sidecar.history.rows import RecordRow
from sidecar.pool import changes

_T = TypeVar("_T")


def _child(prefix: str) -> tuple[RecordRow, bool]:
    """The record that holds the child's worktree now, and whether the child is running."""
    with opened_store() as store:
        named = store.find(prefix)
        if named.child_id == "0" or named.session_id.startswith(prefix):
            kept = [row for row in store.records(named.session_id) if row.has_worktree]
            if len(kept) > 1:
                choices = ", ".join(f"{row.id[:8]} ({row.child_id} {row.engine})" for row in kept)
                raise Refused(f"that session has several worktrees; name one: {choices}")
            named = kept[0] if kept else named
        row = store.records(named.session_id, named.child_id)[-1]
        return row, row.outcome is None and locks.is_owned(store.folder, row.session_id)


def diff_command(prefix: str) -> int:
    patch = anyio.run(changes.worktree_of(_child(prefix)[0]).diff)
    if sys.stdout.isatty():
        print(printable(patch.decode(errors="replace")) or "No changes.\n", end="")
    else:
        sys.stdout.buffer.write(patch)  # exactly, so that `git apply` can take it
    return 0


def apply_command(prefix: str, file: str | None) -> int:
    config = load_config(file)
    files = _settle(prefix, lambda row: changes.apply(row, config))
    print(printable("\n  ".join(["Applied:", *files])) if files else "There were no changes to apply.")
    return 0


def discard_command(prefix: str) -> int:
    _settle(prefix, changes.discard)
    print("Discarded.")
    return 0


def _settle(prefix: str, work: Callable[[RecordRow], Awaitable[_T]]) -> _T:
    row, running = _child(prefix)
    changes.worktree_of(row)
    if running:
        raise Refused(f"child {row.child_id} is still running; wait for it, or stop it")

    async def settle() -> _T:
        async with open_ledger(folders.state_folder()) as ledger:
            with anyio.CancelScope(shield=True):
                result = await work(row)
            # Only this column: the session may be open in another sidecar.
            ledger.write(("UPDATE records SET worktree = NULL WHERE id = ?", [row.id]))
        return result

    return anyio.run(settle)
