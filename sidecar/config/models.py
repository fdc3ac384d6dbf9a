"""The shape of `runtime.json`. Its defaults are the shipped file, so they stand once."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr, model_validator

from sidecar.base.errors import ConfigError, unknown
from sidecar.base.jsonio import Json
from sidecar.base.settings import Settings
from sidecar.config.engine import AcpEngineSpec, Word
from sidecar.config.environment import EnvironmentSettings
from sidecar.config.projects import ProjectEntry
from sidecar.permissions.policy import PASSTHROUGH, Access, Policy
from sidecar.progress.settings import CircuitSettings

AUTO = "auto"


class LeadSettings(Settings):
    engine: str
    """`auto` is the first real engine that is installed."""
    policy: str


class ChildSettings(Settings):
    engine: str
    """`auto` prefers another vendor than the lead's."""
    policy: str
    allowed_policies: tuple[str, ...]
    """What a lead may pick without asking the user."""
    allowed_environments: tuple[str, ...]
    """Where a lead may start children without asking the user."""
    max_parallel: PositiveInt
    max_total: NonNegativeInt
    """Children per user message."""
    max_depth: NonNegativeInt
    max_warm: NonNegativeInt
    """How many finished children of a session keep their processes, stopped, for a quick follow-up."""
    warm_s: NonNegativeFloat
    """For how long they do."""
    worktree_setup: str | None
    """A shell command to run in each new worktree, such as `npm ci`."""
    check: str | None
    """A shell command that judges the work of each child that may edit, such as `pytest -q`."""
    check_retries: NonNegativeInt
    check_timeout_s: PositiveFloat
    no_worse: bool
    """Tests that failed before a child's work may still fail after it."""
    access: Access
    """What the project's commands need, for every policy that may run commands."""


class Limits(Settings):
    handshake_s: PositiveFloat
    timeout_s: PositiveFloat
    """Bounds a child's turn."""
    idle_s: PositiveFloat
    """Bounds a child's silence while no call is open."""
    ask_s: PositiveFloat
    """How long a background child's question waits for the user."""
    cancel_grace_s: NonNegativeFloat
    max_tool_calls: PositiveInt | None
    max_cost_usd: PositiveFloat | None
    max_memory_mb: PositiveInt | None
    """Bounds all of one child's processes together, with its commands and its check."""
    max_processes: PositiveInt | None
    session_cost_usd: PositiveFloat | None
    """Bounds what all the children of a session cost together."""
    max_line_bytes: PositiveInt


class McpServer(Settings):
    """An MCP server that a child can be given, written as in `.mcp.json`."""

    type: Literal["stdio", "http", "sse"] | None = None
    command: Word = ""
    args: tuple[Word, ...] = ()
    env: dict[str, Word] = Field(default_factory=dict)
    url: str = ""
    headers: dict[str, Word] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either a command or a url")
        return self


class ProjectLayers(NamedTuple):
    """What it takes to build a config again for any folder."""

    below: "Config"
    entries: tuple[ProjectEntry, ...]
    engines: tuple[AcpEngineSpec, ...]
    """Each engine as any folder has it."""
    above: tuple[tuple[Json, str | Path], ...] = ()
    """The later layers and their sources: the flags."""
    in_use: tuple[str, ...] = ()
    of_project: tuple[tuple[Json, str], ...] = ()
    """The layer of the project's own file, and its source."""


class Config(Settings):
    """The settings of acp-sidecar."""

    lead: LeadSettings
    children: ChildSettings
    limits: Limits
    circuit: CircuitSettings
    engines: dict[str, AcpEngineSpec]
    policies: dict[str, Policy]
    roles: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each has a `description`, a `prompt` and any options of a request."""
    mcp_servers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], McpServer] = Field(default_factory=dict)
    """What `--mcp` can give a child."""
    environments: dict[Word, EnvironmentSettings] = Field(default_factory=dict)
    """Other machines, for `--on`."""
    projects: dict[Word, dict[str, Any]] = Field(default_factory=dict)
    """Settings by folder, such as `~/src/shop`. They hold in that folder and below it."""
    _files: tuple[Path, ...] = PrivateAttr(())
    _layers: ProjectLayers | None = PrivateAttr(None)
    _notes: tuple[str, ...] = PrivateAttr(())

    @property
    def notes(self) -> tuple[str, ...]:
        """On settings that were left out."""
        return self._notes

    @property
    def files(self) -> tuple[Path, ...]:
        """The user's files that this was read from. No agent may write them."""
        return self._files

    @property
    def projects_in_use(self) -> tuple[str, ...] | None:
        """The keys of the entries that are part of this, outermost first. None if the user has written none."""
        if self._layers and self._layers.entries:
            return self._layers.in_use
        return None

    @property
    def engines_anywhere(self) -> list[AcpEngineSpec]:
        """With those of other folders, whose logins, keys and settings need guarding here too."""
        engines = list(self.engines.values())
        if self._layers:
            engines += self._layers.engines
        return engines

    def engine(self, name: str) -> AcpEngineSpec:
        if name not in self.engines:
            raise ConfigError(unknown("engine", name, self.engines))
        return self.engines[name]

    def environment(self, name: str) -> EnvironmentSettings:
        if name not in self.environments:
            raise ConfigError(f"{unknown('environment', name, self.environments)}. They are set under `environments`")
        return self.environments[name]

    def policy(self, name: str) -> Policy:
        if name == PASSTHROUGH:
            raise ConfigError(f"{PASSTHROUGH} is for the lead only; give a child one of: {', '.join(self.policies)}")
        if name not in self.policies:
            raise ConfigError(unknown("policy", name, self.policies))
        return self.policies[name]


def name_of(spec: AcpEngineSpec) -> str:
    return spec.name or os.path.basename(spec.command)
