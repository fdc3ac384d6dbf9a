"""`open`: a shell in an attempt, in its sandbox."""

import sys
from contextlib import suppress
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.text import listed, printable
from sidecar.checks.standalone import unasking
from sidecar.cli.checking.check import stored_attempt
from sidecar.cli.control.naming import require_user
from sidecar.cli.process import INTERRUPTED, complain
from sidecar.cli.records.latest import stored_id
from sidecar.cli.records.project import SHORT_ID
from sidecar.cli.records.worktrees import operations_on
from sidecar.cli.signals import on_signal
from sidecar.environments.machines import Machines
from sidecar.environments.protocol import EnvironmentSpec
from sidecar.permissions.policy import with_access
from sidecar.workspaces.manager import WorkspaceManager


def open_command(name: str | None, sandbox: str | None, file: str | None) -> int:
    """Returns the shell's exit code."""
    require_user("open")
    if sys.platform == "win32":
        raise Refused("`open` needs a POSIX shell; use `diff`, or `apply --branch NAME` and check that branch out")
    manager = WorkspaceManager(folders.state_folder())
    attempt = stored_attempt(manager, stored_id(name, edits=True), sandbox, file)
    worktree = attempt.worktree
    short = worktree.folder.name[:SHORT_ID]
    worktree.require_files()
    if not worktree.can_be_opened:
        raise Refused(f"{short} worked on a remote machine, and only its changes are here; use `apply --branch NAME`")
    policy = with_access(attempt.policy, attempt.config.children.access)
    roots = tuple(worktree.project / each for each in (worktree.meta.prefix, *worktree.meta.added))
    spec = EnvironmentSpec("shell", policy, roots, worktree=worktree, requires_sandbox=attempt.requires_sandbox)
    refused: list[str] = []
    notes: list[str] = []

    def on_start(cwd: Path, is_sandboxed: bool) -> None:
        where = "in its sandbox" if is_sandboxed else "with no sandbox"
        words = f"A shell in {short}, {where}, at {cwd}\nWhat you change here becomes part of it. `exit` leaves."
        print(printable(words), file=sys.stderr, flush=True)

    async def run() -> int:
        machine = Machines(attempt.config, manager).local
        code = INTERRUPTED
        with anyio.CancelScope() as scope, on_signal(scope.cancel):
            code = await machine.open_shell(spec, unasking(policy, refused, notes), on_start)
        with suppress(Refused):  # so that one with no changes is known to hold no work
            await operations_on(worktree, manager).summary(worktree.meta.record_ids[-1])
        return code

    code = anyio.run(run)
    if refused:
        notes.append(f"its policy has kept the shell from {listed(list(dict.fromkeys(refused)), 8)}")
    for note in dict.fromkeys(notes):
        complain(note)
    return code
