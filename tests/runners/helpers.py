"""Running a command through `Environment.run`, on a project that the test writes."""

import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from textwrap import dedent

from sidecar.cli.flags import configured
from sidecar.environments.command import Command, CommandResult
from sidecar.environments.machines import Machines
from sidecar.environments.protocol import EnvironmentSpec
from sidecar.history.rows import new_id
from sidecar.sandbox import Egress
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.in_place import InPlace
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import Metadata

PYTHON = sys.executable
PYTEST = f"{PYTHON} -m pytest -q -p no:cacheprovider -p no:hypothesispytest -p no:asyncio"
UNITTEST = f"{PYTHON} -m unittest"


def write(world, files):
    for name, text in files.items():
        path = world.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"))


async def _refuse(host, port):
    return False


async def run(world, line, *, in_worktree=False, machine=None, edit=None, **options):
    """Its result. In place and without a sandbox, what it writes is kept. `edit` changes the files first."""
    config = configured(None)
    machines = Machines(config, WorkspaceManager(world.state))
    spec = EnvironmentSpec("check", config.policy("edit"), (world.project,))
    result = CommandResult()
    async with AsyncExitStack() as stack:
        if in_worktree or machine:
            if not (world.project / ".git").exists():
                world.make_repository()
            worktree = await machines.named(machine).create_worktree(
                Metadata(child_id="check", record_ids=[new_id()]), spec
            )
            stack.enter_context(worktree.claimed())
            spec = replace(spec, worktree=worktree)
        environment = await stack.enter_async_context(machines.named(machine).open_environment(spec))
        in_place = None if spec.worktree else InPlace(environment.fence)
        if edit and in_place:
            edit(world.project)
        elif edit:
            edit(worktree.written if worktree.is_layered else worktree.tree)
        snapshot = in_place.snapshot() if in_place else snapshot_of(spec.worktree)
        await environment.run(Command(line, True, **options), snapshot, Egress(_refuse, result.notes.append), result)
    return result


def statuses(result):
    assert result.report, result.output.text()
    return {case.id: case.status for case in result.report.cases.values()}


def lacking_names(result):
    return {case.id for case in result.report.cases.values() if case.lacks_name}


def load_errors(result):
    return {case.id: case.file for case in result.report.cases.values() if case.is_load_error}
