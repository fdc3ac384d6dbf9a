"""A look at a child's files while it works, for the circuit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio

from sidecar.environments.protocol import Environment
from sidecar.progress.edits import is_report
from sidecar.workspaces.survey import digest_of

if TYPE_CHECKING:
    from sidecar.workspaces.workspace import Workspace


async def state_of_work(environment: Environment, workspace: Workspace) -> str:
    """A digest of its changes without new reports, or nothing if it has no others. Raises SidecarError and OSError."""
    await environment.sync()
    return await anyio.to_thread.run_sync(_digest, workspace)


def _digest(workspace: Workspace) -> str:
    changes = workspace.own_part(workspace.snapshot(keep=False)).all_changes
    work = [(name, new and new.blob) for name, (old, new) in changes.items() if old or not is_report(name)]
    return digest_of(work) if work else ""
