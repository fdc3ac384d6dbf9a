"""An engine: how to launch and drive one kind of agent. All that is special about a vendor is data here."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from sidecar.base.errors import ConfigError, unknown
from sidecar.base.jsonio import merged
from sidecar.base.settings import Settings
from sidecar.config.reading import read_object, shipped_files
from sidecar.permissions.policy import Hosts


def _scalar_as_text(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return value


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


Word = Annotated[str, BeforeValidator(_scalar_as_text)]
Pattern = Annotated[str, AfterValidator(_compiles)]
BridgePart = Literal["read", "write", "terminal"]


class Source(Settings):
    """A value in one of the agent's own files: JSON, TOML or `.env`."""

    file: str
    at: str = ""
    """A dotted path; without one, the whole file."""


class Login(Settings):
    hint: str = ""
    """How a user logs in, as a sentence."""
    command: tuple[str, ...] = ()
    """The interactive command that logs in."""
    method: str | None = None
    """The ACP auth method to try, once, when the agent asks for a login."""
    key_methods: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Auth methods to try when one of their variables is set."""
    keys: tuple[str, ...] = ()
    """The variables that hold this engine's keys. Children of other engines don't get them."""
    shared_keys: tuple[str, ...] = ()
    """Keys that it gets, and that are not kept from others on its account."""
    key_pattern: Pattern = ""
    """Finds the names of more keys in `footprint.base_url_files`: a regular expression with one group."""
    files: tuple[str, ...] = ()
    """Where its login is kept. Hidden from other engines."""
    saved: tuple[str, ...] = ()
    """The files in its state that hold its login. A child gets copies, of which only refreshed tokens come back.

    Where this is left out, it is the small files at the top of its state, but for logs and conversations.
    """
    left_out: tuple[str, ...] = ()
    """The keys at the top of those files that hold the logins of other services. A child's copies lack them."""
    env_files: tuple[str, ...] = ()
    """Where `env_names` are sought, to be passed on. A relative one is in the working folder or above it."""
    env_names: tuple[str, ...] = ()
    keyring: bool = False
    """It may keep its login in the desktop's keyring, which the sandbox shuts out."""
    keychain: bool = False
    """On macOS its login is in the Keychain, which the sandbox then shows, unless it has a key."""
    prompt: str = ""
    """What it prints, outside ACP, when it waits for somebody to log in."""

    @property
    def all_keys(self) -> tuple[str, ...]:
        return *self.keys, *self.shared_keys


class Provider(Settings):
    """What the agent needs while it uses another provider than its usual one."""

    when: tuple[str, ...] = ()
    """It is in use when one of these variables is set, or `footprint.provider_names` or the model names it."""
    hosts: tuple[str, ...] = ()
    """`{region}` stands for each of its regions."""
    regions: tuple[str, ...] = ()
    region_files: tuple[str, ...] = ()
    """Each region, location or resource name that these set is one too."""
    keys: tuple[str, ...] = ()
    unused_keys: tuple[str, ...] = ()
    """Those of the engine's own keys that it then does not need, unless a provider in use has them in `keys`."""
    files: tuple[str, ...] = ()
    """Credentials that the agent may then read."""
    state: tuple[str, ...] = ()
    """Folders among those where it saves a refreshed token."""


class Rules(Settings):
    """The project's instruction files that the agent misses, since its settings there are shut out."""

    first_of: tuple[str, ...] = ()
    """The first of these names that exists in the working folder or above it, wherever it does."""
    all_of: tuple[str, ...] = ()
    """Patterns, sought in the working folder and above it."""
    above: tuple[str, ...] = ()
    """The same, but only above it."""
    named_in: tuple[Source, ...] = ()
    """Project settings that list more."""
    past_repository: bool = False
    """The search goes on above the repository."""
    into: str = ""
    """Its instruction file in the home folder, which the sandbox shows with these added."""


class Additions(Settings):
    """What an agent is started with, besides its own command and variables."""

    args: tuple[str, ...] = ()
    env: dict[str, Any] = Field(default_factory=dict)
    """An object is passed as JSON, merged over the JSON that the variable already holds."""
    files: dict[str, str] = Field(default_factory=dict)
    """Written, read-only for the agent, into the folder `${ACP_SIDECAR_RUN}`."""
    shipped_files: tuple[str, ...] = ()
    """The names of files that come with the shipped engines. Copied into the same folder."""
    session_meta: dict[str, Any] = Field(default_factory=dict)


class Strict(Additions):
    """What makes the agent ask before it acts. Applied under every policy but passthrough."""

    mode: str | None = None
    unenforced: tuple[str, ...] = ()
    """What the agent does without asking all the same."""
    when_sandboxed: Additions = Additions()
    """Added while the OS sandbox holds the agent. Where both set a value, the rest of the profile wins."""
    when_commands_allowed: Additions = Additions()
    """As `when_sandboxed`, but only if the policy also allows every command there."""
    when_nesting_fails: Additions = Additions()
    """Added in a sandbox where no other can start, unless `when_commands_allowed` applies."""
    when_child: Additions = Additions()
    when_fallback: Additions = Additions()
    """Added if another engine can take over."""
    when_given_servers: Additions = Additions()
    """Added to a child that is given MCP servers. `${ACP_SIDECAR_SERVERS}` has their names, with commas."""
    for_each_server: Additions = Additions()
    """Added to a child for each of `footprint.mcp_servers`, whose name is `${ACP_SIDECAR_SERVER}`."""
    rules: Rules = Rules()
    """Their text is in `${ACP_SIDECAR_RUN}/rules.md`."""


class ToolsSetup(Settings):
    """What it takes for the agent to see the sidecar's MCP tools."""

    env: dict[str, Any] = Field(default_factory=dict)
    """As `strict.env`, but applied whenever the agent is given the tools."""
    session_meta: dict[str, Any] = Field(default_factory=dict)
    hint: str = ""
    """What the user can do when the agent does not start the sidecar's MCP server."""


class McpMark(Settings):
    """One way in which an engine marks a call to an MCP tool."""

    when: dict[str, Any] = Field(default_factory=dict)
    """Dotted paths into the call, and the values that they must have."""
    fields: tuple[str, ...]
    """Dotted paths whose values, joined by a space, are matched against `pattern`."""
    pattern: Pattern = r"(?P<server>\S+) (?P<tool>\S+)"


class Dialect(Settings):
    """Where in its updates an engine puts things. Paths are dotted."""

    mcp_calls: tuple[McpMark, ...] = (McpMark(fields=("_meta.mcp.server", "_meta.mcp.tool")),)
    exit_code: tuple[str, ...] = ("rawOutput.exit_code", "rawOutput.exitCode", "_meta.terminal_exit.exit_code")
    output_delta: tuple[str, ...] = ("_meta.terminal_output_delta.data", "_meta.terminal_output.data")
    output: tuple[str, ...] = ("rawOutput", "rawOutput.output", "rawOutput.result.content", "rawOutput.error.message")
    """Where a call's whole output is; without one, its text content is taken."""
    command_reports: tuple[Pattern, ...] = ()
    """Patterns for the whole text of a finished command, with any of the groups `output`, `code` and `failed`."""
    failure_reports: tuple[Pattern, ...] = ()
    """The same, but only for a command that the engine reports as failed."""
    command_in_title: bool = False
    """A call that runs a command has no arguments, and the command as its title."""
    subagent: str | None = None
    """Where an update names the agent's own sub-agent that it comes from."""
    replies: dict[str, Any] = Field(default_factory=dict)
    """An update with one of these values comes with each reply of the model, before its calls.

    For an engine that announces a batch of calls one by one, each after the last has ended.
    """
    late_text_s: NonNegativeFloat = 0.1
    """How long after its answer to a prompt a child may still send text."""
    errors: dict[str, Any] = Field(default_factory=dict)
    """An update with one of these values means that the turn failed, whatever its stop reason."""
    asides: dict[str, Any] = Field(default_factory=dict)
    """A message chunk with one of these values is the adapter's remark, not part of the answer."""
    aside_text: Pattern = ""
    """So is a chunk whose whole text matches this."""
    error_text: Pattern = ""
    """If the last chunk's whole text matches this, the turn failed."""
    restarts: dict[str, Any] = Field(default_factory=dict)
    """A message chunk with one of these values begins the answer anew."""
    error_classes: dict[Literal["login", "quota", "rate_limit", "provider", "context"], Pattern] = Field(
        default_factory=dict
    )
    """Regular expressions for its errors' text and data, tried in order before the general ones."""
    stop_reasons: dict[str, str] = Field(default_factory=dict)
    binary_types: tuple[str, ...] = ("*",)
    """The MIME types, as patterns, of the embedded binary files that reach its model as files."""
    media_alone: bool = False
    """It loses an image that comes with an embedded or linked file."""
    token_totals: Literal["turn", "process", "session"] = "turn"
    """What the token counts in its answer to a prompt cover: that prompt, or all since its process or session began."""
    cost_survives_reload: bool = False
    """Its total cost goes on from where it was when its session is reloaded."""
    asks_for_title: bool = False
    """It has its model name a new session, and does not count that, so the first turn is marked partial."""
    last_call_usage: bool = False
    """The token counts cover the turn's last model call only, so they are marked partial."""


class Program(Settings):
    command: str
    own_copy: str = ""
    """Where the agent keeps one that it has downloaded."""


class Footprint(Settings):
    """What the agent needs inside the sandbox, and what no agent may change."""

    state: tuple[str, ...] = ()
    """Folders that it must write. Each child has its own. By default, those that are named after the program."""
    shared: tuple[str, ...] = ()
    """Folders that it writes on the disk itself. What a child leaves there, the same engine may later obey."""
    shown: tuple[str, ...] = ()
    """Patterns for the parts of your own state that a child can read, such as programs that the engine has fetched."""
    settings: tuple[str, ...] = ()
    """Its settings in the home folder: never writable. A folder's name ends with a slash."""
    never_made: tuple[str, ...] = ()
    """Files among its settings where an empty one would mask another. While missing they are watched, not covered."""
    needed_files: dict[str, str] = Field(default_factory=dict)
    """Files among its settings that it would make at its start, and their text. The sidecar makes them instead."""
    project_settings: tuple[str, ...] = ()
    """The names of its settings in a project: never writable."""
    hidden_settings: tuple[str, ...] = ()
    """Folders among those that the sandbox hides from it, since it cannot be told to ignore what they approve."""
    provider_hosts: Hosts = ()
    needless_hosts: Hosts = ()
    """Hosts that it tries by itself and works without. Refused without asking the user."""
    start_hosts: Hosts = ()
    """As `needless_hosts`, but only until its first tool call, since a task may have a use for them."""
    base_url_variables: tuple[str, ...] = ()
    base_url_files: tuple[str, ...] = ()
    variables: tuple[Source, ...] = ()
    """Where its settings hold variables, which may choose a provider or a proxy."""
    provider_names: tuple[Source, ...] = ()
    """Where its files name the providers in use."""
    catalogues: tuple[str, ...] = ()
    """JSON files of providers by name, each with its URL as `api` and its key variables as `env`."""
    mcp_servers: tuple[Source, ...] = ()
    """Where its settings name your own MCP servers."""
    secrets: tuple[Source, ...] = ()
    """Where its settings hold more that a child must not read. There, as in `mcp_servers`, it gets stand-ins."""
    commands: tuple[Source, ...] = ()
    """Where its settings hold commands. The programs that those name are shown."""
    file_pattern: Pattern = ""
    """Finds the files that `base_url_files` name, which are then shown: a regular expression with one group."""
    listens: bool = False
    """It talks to itself on loopback, which `srt` must be told."""
    system_tls: bool = False
    """It checks certificates through the system's service, which `srt` must be told."""
    programs: dict[str, Program] = Field(default_factory=dict)
    """What it would download if that is not on PATH, by the name of its package. `doctor` looks for each."""

    @property
    def is_known(self) -> bool:
        return bool(self.state) or "state" in self.model_fields_set


class AcpEngineSpec(Settings):
    """How to launch and drive one kind of agent. Only `command` is needed."""

    command: Annotated[Word, Field(min_length=1)]
    args: tuple[Word, ...] = ()
    env: dict[str, Word | None] = Field(default_factory=dict)
    """Added to the sidecar's own environment; null takes a variable away."""
    cwd: Word | None = None
    timeout_s: PositiveFloat | None = None
    name: str = ""
    """Its key under `engines`; there is no need to write it."""
    description: str = ""
    """Shown to the lead, to help it choose."""
    model: str | None = None
    fallback: tuple[str, ...] = ()
    """The engines that carry on when this one fails."""
    hosts: Hosts = ()
    wait_s: PositiveFloat = 25
    """How long its MCP client lets a call block."""
    vendor: str = ""
    auto: bool = True
    """Whether engine `auto` may pick it."""
    needs_sandbox: bool = True
    """False for one that does nothing without asking, and so may run where there is no sandbox."""
    secondary: bool = False
    """`auto` picks it last, and an entry of its name that has a `command` and no `extends` replaces it."""
    extends: str | None = None
    """The engine whose fields it starts from."""
    install: str = ""
    """The command that installs it."""
    cli: str = ""
    """The vendor's own command, when the ACP adapter is a separate program."""
    min_node: int | None = None
    bridge: tuple[BridgePart, ...] = ("read", "write", "terminal")
    """The parts of the tool bridge that it is offered."""
    login: Login = Login()
    providers: dict[str, Provider] = Field(default_factory=dict)
    strict: Strict = Strict()
    tools: ToolsSetup = ToolsSetup()
    dialect: Dialect = Dialect()
    footprint: Footprint = Footprint()

    @classmethod
    def named(cls, name: str, **changes: Any) -> "AcpEngineSpec":
        """A shipped engine, such as `claude` or `local`, with any fields changed."""
        files = shipped_files("engines")
        if name not in files:
            raise ConfigError(unknown("engine", name, files))
        shipped = AcpEngineSpec.model_validate(read_object(files[name]) | {"name": name})
        return cls.model_validate(merged(shipped.model_dump(exclude_unset=True), changes))
