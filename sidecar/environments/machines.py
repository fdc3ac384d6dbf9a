"""The machines that one session can use. A new kind of machine is chosen here."""

from sidecar.base.errors import AcpUnavailable, ConfigError, explained
from sidecar.config.models import Config
from sidecar.environments.local.machine import LocalMachine
from sidecar.environments.protocol import Machine
from sidecar.workspaces.locks import Tell
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.worktree import Worktree


class Machines:
    def __init__(self, config: Config, manager: WorkspaceManager) -> None:
        self._config = config
        self._manager = manager
        self.local = LocalMachine(config, manager)
        self._remote: dict[str, Machine] = {}

    def named(self, name: str | None) -> Machine:
        """One of the config's `environments`, or with no name this machine. Raises ConfigError."""
        if not name:
            return self.local
        if name not in self._remote:
            from sidecar.environments.remote.machine import RemoteMachine

            self._remote[name] = RemoteMachine(name, self._config, self._manager)
        return self._remote[name]

    async def fetch(self, worktree: Worktree, tell: Tell) -> None:
        """Bring home what a lost connection has left of its work. `tell` hears if that cannot be done now."""
        if turn := worktree.unfetched:
            try:
                await self.named(turn.environment).fetch(worktree, tell)
            except (AcpUnavailable, ConfigError, OSError) as error:
                tell(
                    f"The last work of child {worktree.meta.child_id} may still be on {turn.environment}, so this is "
                    f"only what had come before. `send` fetches the rest. {explained(error)}"
                )
