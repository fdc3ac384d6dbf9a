"""Workspaces that a test makes and edits itself, with no agent."""

import os
import shutil
import stat
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from sidecar.checks.baselines import Baselines
from sidecar.cli.flags import configured
from sidecar.config.loading import layered
from sidecar.config.protected import fence_for
from sidecar.environments.local.machine import LocalMachine
from sidecar.environments.machines import Machines
from sidecar.environments.protocol import EnvironmentSpec
from sidecar.history.rows import new_id
from sidecar.landing import queue
from sidecar.landing.candidate import Candidate
from sidecar.landing.request import ApplyRequest
from sidecar.landing.stage import LandingContext
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.operations import WorktreeOperations

LINES = "".join(f"line {number}\n" for number in range(20))


def put(folder, files):
    """None deletes a file."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if data is None:
            (folder / name).unlink()
        else:
            (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)


def contents(folder):
    files = (path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts and path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def exactly(folder, *, git=True):
    """Each file's mode and bytes, each link's target, and each folder."""
    found = {}
    for top, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if git or name != ".git"]
        for path in (Path(top, name) for name in (*folders, *files)):
            mode = path.lstat().st_mode
            body = os.readlink(path) if stat.S_ISLNK(mode) else None if stat.S_ISDIR(mode) else path.read_bytes()
            found[str(path.relative_to(folder))] = (mode, body)
    return found


def lend(world, *tools):
    """Put more of this machine's programs on the world's PATH. Returns whether all were found."""
    found = {tool: shutil.which(tool, path="/usr/local/bin:/usr/bin:/bin:/opt/homebrew/bin") for tool in tools}
    for tool, path in found.items():
        if path and not (world.bin / tool).exists():
            (world.bin / tool).symlink_to(path)
    return all(found.values())


class Attempt(WorktreeOperations):
    @asynccontextmanager
    async def files(self):
        """The folder in which a child would work."""
        async with self.manager.files_of(self.worktree) as root:
            yield root

    async def apply(self, paths=(), branch=None, *, by_user=True, accepted=None):
        config = configured(None)
        context = LandingContext(config, self.manager, Machines(config, self.manager), Baselines(None))
        options = await queue.options_for(self, ApplyRequest(branch=branch), by_user=by_user, is_typed=True)
        return await queue.apply(context, Candidate("0.1", self, paths=paths, accepted=accepted), options)

    async def put(self, files):
        async with self.files() as root:
            put(root, files)

    @property
    def id(self):
        return self.worktree.folder.name


async def attempt(world, files=None, setup=None):
    """A layer if the world's sandbox is on, and else a copy."""
    config = layered(configured(None), {"children": {"worktree_setup": setup}} if setup else {}, "the test")
    manager = WorkspaceManager(world.state)
    meta = Metadata(session_id=new_id(), child_id="0.1", record_ids=[new_id()], task="Fix it")
    spec = EnvironmentSpec("0.1", config.policy("edit"), (world.project,))
    worktree = await LocalMachine(config, manager).create_worktree(meta, spec)
    made = Attempt(manager, worktree, partial(fence_for, config, None), world.project)
    await made.put(files or {})
    return made
