"""What a machine and an environment offer. One test suite holds the local and the remote classes to it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sidecar.base.jsonio import Json
from sidecar.config.engine import AcpEngineSpec
from sidecar.environments.command import Command, CommandResult
from sidecar.environments.launch_spec import LaunchSpec
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.process.bounds import Bound
from sidecar.sandbox import Egress
from sidecar.wire.channel import Sink, Source
from sidecar.workspaces.locks import Tell
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import Stamps
from sidecar.workspaces.worktree import Worktree

Collect = Callable[[bytes], Awaitable[None]]
"""Takes the next piece of a command's output."""


def _ignore(words: str) -> None:
    pass


@dataclass(frozen=True)
class EnvironmentSpec:
    owner: str
    """The id of the agent that it is for."""
    policy: Policy | None
    """None is a lead's passthrough."""
    roots: tuple[Path, ...]
    """The folders to work in, as the user knows them. The first is the working folder."""
    readable: tuple[Path, ...] = ()
    worktree: Worktree | None = None
    """With none, the work is done on the user's own files."""
    engine: AcpEngineSpec | None = None
    """With none, no agent can be started in it, and it only runs commands."""
    requires_sandbox: bool = False
    """Whether it must not open where the policy's `auto` finds no sandbox."""
    on_excess: Callable[[str], None] = _ignore
    """Told of a limit on memory or processes that has been passed."""
    on_waiting: Callable[[str], None] = _ignore
    """Told why a scheduler has no slot for it yet."""


class AgentProcess(Protocol):
    """A running engine, with all the processes below it."""

    @property
    def argv(self) -> Sequence[str]: ...

    @property
    def session_meta(self) -> Json:
        """What the engine's strict profile adds to a new session."""

    @property
    def stdin(self) -> Sink: ...

    @property
    def stdout(self) -> Source: ...

    def has_key(self, name: str) -> bool:
        """Whether it was given this variable of its login."""

    async def wait(self) -> object:
        """Returns when it has exited."""

    async def drain_stderr(self) -> None: ...

    def stderr_tail(self) -> str: ...

    async def ending(self) -> str:
        """How it has ended, such as `exited with code 1`. Raises Lost if it is only out of reach."""

    def exit_cause(self) -> str:
        """A cause of that which its own words do not give, with the fix, on a line of its own."""

    def explain_failure(self, words: str, *, wants_login: bool) -> list[str]:
        """What the sidecar has put in its way, told from the words in which it failed."""

    def explain_command(self, output: str, *, has_failed: bool, tell: Callable[[str], None]) -> None:
        """The same for one of its commands. `tell` may be called a moment later."""

    async def execute(self, argv: list[str], cwd: Path, env: Mapping[str, str], collect: Collect) -> int:
        """Run a command in its sandbox. Returns the exit code, or minus the signal. Cancelling ends the command."""

    def sweep(self) -> None:
        """Move aside the protected files that it has managed to create."""

    async def pause(self, started_before: float) -> bool:
        """Whether it now stands still. It does not if one of its processes has started since that time."""

    async def resume(self) -> bool:
        """Whether it runs again. It does not if its sandbox would now be made in another way."""


class Environment(Protocol):
    """The files, the sandbox and the processes of one agent, or of commands alone."""

    @property
    def fence(self) -> Fence: ...

    @property
    def sandboxed(self) -> bool: ...

    @property
    def reaches_tools(self) -> bool:
        """Whether an agent in it can call the sidecar's tools."""

    @property
    def briefing(self) -> str:
        """The words that tell an agent where it is."""

    @property
    def notes(self) -> Sequence[str]:
        """For the outcome. They are whole only once it is closed or paused, as the next two are."""

    @property
    def stamps_before(self) -> Stamps | None:
        """Of the user's own files as the turn began, if the agent may edit them."""

    @property
    def changed_files(self) -> Sequence[str]:
        """The user's own files that changed while an agent could edit them."""

    @property
    def failure(self) -> str:
        """Why some of the agent's work may be missing from its worktree."""

    def start_agent(self, spec: LaunchSpec, egress: Egress | None) -> AbstractAsyncContextManager[AgentProcess]:
        """The whole process tree has ended after the block. Raises AcpUnavailable."""

    async def sync(self) -> None:
        """Have the worktree hold all that the agent has done so far."""

    async def run(self, command: Command, on: Snapshot, egress: Egress, result: CommandResult) -> None:
        """Run a command on exactly these files. What it writes is not kept, wherever that can be helped."""

    async def read_text(self, path: Path) -> str:
        """Raises OffLimits, TooLarge and OSError, as the next does."""

    async def write_text(self, path: Path, text: str) -> None: ...

    def has_program(self, path: str) -> bool:
        """Whether this is known to be a file."""

    async def pause(self) -> bool:
        """Its agent has ended a turn, and stands still. Returns whether it can wait for another."""

    async def resume(self) -> bool:
        """Whether it shows what a new one would. If so, it is ready for another turn."""


class Machine(Protocol):
    """This machine, or one of the config's `environments`. It is asked before an environment is opened on it."""

    @property
    def where(self) -> str:
        """Follows "in a worktree" in a question to the user."""

    @property
    def max_parallel(self) -> int: ...

    @property
    def queues(self) -> bool:
        """Whether a turn waits for a slot without having been told to, where it would otherwise be refused."""

    @property
    def needs_yes(self) -> bool:
        """Whether an agent must ask the user before it starts a child there."""

    def require_folders_and_servers(self, folders: Sequence[str], servers: Sequence[str]) -> None:
        """Raises ConfigError unless a child there can have these of the user's folders and MCP servers."""

    async def will_confine(self, policy: Policy) -> bool:
        """Whether a child under this policy gets a sandbox, or else does not start."""

    async def missing_sandbox(self, policy: Policy) -> str | None:
        """Why it is known to have no sandbox, if going without one takes the user's yes."""

    async def require_own_code(self, check: str, cwd: Path, policy: Policy) -> None:
        """Raises Refused if, in a worktree, this check is known to test the user's code and not the child's."""

    def limit(self, bound: Bound, on_excess: Callable[[str], None]) -> None:
        """Hold the processes that a turn starts from here to the config's limits, if they are the child's."""

    async def create_worktree(
        self,
        meta: Metadata,
        spec: EnvironmentSpec,
        *,
        sets_up: bool = True,
        parent: Worktree | None = None,
        start: Worktree | None = None,
    ) -> Worktree:
        """For the environment `spec`. It begins with the files of `start`, or else of `parent`, or else of the user."""

    async def update_worktree(self, spec: EnvironmentSpec, *, sets_up: bool, onto: str | None) -> None:
        """Move the work in `spec.worktree` onto the present files, or onto those of a commit."""

    async def fetch(self, worktree: Worktree, tell: Tell) -> None:
        """Take its `unfetched` work, unless a child is at work in it. Raises AcpUnavailable, also at a long wait."""

    def open_environment(self, spec: EnvironmentSpec) -> AbstractAsyncContextManager[Environment]:
        """Leave the block after the agent's processes have ended. Raises AcpUnavailable."""
