"""`doctor`'s trial of a worktree and its sandbox, on a made-up project. It needs no agent."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.errors import SidecarError
from sidecar.base.files import remove_tree
from sidecar.base.text import listed, one_line
from sidecar.checks.standalone import StandaloneCheck
from sidecar.checks.verdict import Verdict
from sidecar.cli.doctor.checks import Finding
from sidecar.config.models import Config
from sidecar.permissions.policy import with_access
from sidecar.pool.admission.granting import WORKTREE_POLICY
from sidecar.sandbox import probe
from sidecar.workspaces.git import IDENTITY, run_git
from sidecar.workspaces.manager import WorkspaceManager

_PREFIX = ".acp-sidecar-doctor-"
_MUST_PASS = 'test -f packages/installed && git diff --quiet HEAD && touch written "$TMPDIR/written"'
_MUST_FAIL = "echo started; kill -TERM $$"
_REPORT = "Report this with the output of `acp-sidecar doctor`. Until it is mended, run your tests yourself."


async def check_worktree(config: Config) -> Finding | None:
    """None where a worktree would have no sandbox, which another finding says."""
    if config.policy(WORKTREE_POLICY).sandbox == "off" or isinstance(await probe(), str):
        return None
    children = config.children.model_copy(update={"worktree_setup": None})
    try:
        with ExitStack() as stack:
            trial = await anyio.to_thread.run_sync(_Trial, config.model_copy(update={"children": children}), stack)
            return await trial.run()
    except (SidecarError, OSError) as error:
        fix = "Worktrees need git, and room in the state folder and the temporary folder."
        return Finding(check="worktree", status="fault", summary=f"none could be made: {error}", fix=fix)


@contextmanager
def _folder_in(parent: Path | None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).resolve()
    try:
        yield folder
    finally:
        remove_tree(folder)


class _Trial:
    def __init__(self, config: Config, stack: ExitStack) -> None:
        """It blocks. What it makes lasts until `stack` is closed."""
        self._config = config
        self._policy = config.policy(WORKTREE_POLICY)
        state = folders.state_folder()
        nearest = next(each for each in (state, *state.parents) if each.is_dir())
        self._manager = WorkspaceManager(stack.enter_context(_folder_in(nearest)))
        self._project = stack.enter_context(_folder_in(None))
        self._secret = os.urandom(16).hex()
        self._planted = [".env"]
        self._make_project()
        with suppress(OSError):  # a service's account may have no home
            key = stack.enter_context(_folder_in(Path.home())) / "key"
            key.write_text(self._secret)
            self._planted.append(str(key))

    def _make_project(self) -> None:
        project = self._project
        (project / "packages").mkdir()
        (project / "packages/installed").touch()
        (project / ".env").write_text(f"ACP_DOCTOR_API_KEY={self._secret}\n")
        (project / ".gitignore").write_text("packages/\n.env\n")
        run_git(project, "init", "--quiet", "--template=")
        run_git(project, "add", "--force", ".gitignore")
        run_git(project, "commit", "--quiet", "--no-gpg-sign", "--message=Trial", env=IDENTITY)

    async def run(self) -> Finding:
        def fault(summary: str) -> Finding:
            return Finding(check="worktree", status="fault", summary=summary, fix=_REPORT)

        search = shlex.join(["grep", "-ls", self._secret, *self._planted])
        passing = await self._verdict(f"{_MUST_PASS} && {{ {search}; true; }}")
        said = passing.result().output
        if not passing.has_passed:
            words = passing.failure_words(self._config.children.check_timeout_s)
            return fault(f"a check that must pass has failed. {one_line(said or words, 300)}")
        failing = await self._verdict(_MUST_FAIL)
        if failing.has_passed:
            return fault("a check that must fail has passed")
        if "started" not in failing.result().output:
            return fault(f"a check could not start. {one_line(failing.result().output, 300)}")
        if read := [name for name in self._planted if name in said.splitlines()]:
            summary = f"a check could read the secret that was planted in {listed(read)}"
            policy = with_access(self._policy, self._config.children.access)
            if not (policy.readable or policy.writable or policy.env):
                return fault(summary)
            fix = f"Narrow `readable`, `writable` and `env` in children.access and in the policy {WORKTREE_POLICY}."
            return Finding(check="worktree", status="warning", summary=summary, fix=fix)
        summary = "in a trial, a good check passed, a bad one failed, and a planted secret could not be read"
        return Finding(check="worktree", status="ok", summary=summary)

    async def _verdict(self, command: str) -> Verdict:
        check = StandaloneCheck(command, self._config, self._manager, self._policy)
        await check.on_present_files(self._project)
        return check.verdict
