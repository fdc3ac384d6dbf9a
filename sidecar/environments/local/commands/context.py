"""What the commands of one environment have in common."""

from dataclasses import dataclass

from sidecar.config.models import Config
from sidecar.workspaces.layout.layout import LayoutSpec
from sidecar.workspaces.manager import WorkspaceManager


@dataclass(frozen=True)
class CommandContext:
    child_id: str
    config: Config
    manager: WorkspaceManager
    layout: LayoutSpec
    """The child's, with a fence that has no engine's login in it. With no worktree, it has the user's own files."""
